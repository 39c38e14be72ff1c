#include "runtime/io/model_folder.h"

#include "support/folder.h"
#include "support/json.h"

#define WEIGHTS_KEY "transformers_weights"
#define END_KEY "eos_token_id"

bool leaves_folder(Context *context, const char *name) {
    return name[0] == '/' || strstr(format_string(context, "/%s/", name), "/../");
}

static const json_t *value_in(Context *context, const char *path, Bytes text, const char *key) {
    const json_t *value = json_object_get(parse_json_object(context, text, path), key);
    return json_is_null(value) ? NULL : value;
}

// Other programs have a config.json too, which need not even be JSON. So one without the key is not parsed.
static const json_t *config_entry(Context *context, const char *path, const char *key) {
    if (!path_exists(path))
        return NULL;
    Bytes text = json_file_text(context, path);
    return strstr(text.data, key) ? value_in(context, path, text, key) : NULL;
}

const char *folder_named_weights(Context *context, const char *folder) {
    const char *path = path_in(context, folder, "config.json");
    const json_t *value = config_entry(context, path, WEIGHTS_KEY);
    if (!value)
        return NULL;
    const char *name = json_string_value(value);
    if (!name || leaves_folder(context, name) ||
        !(ends_with(name, ".safetensors") || ends_with(name, INDEX_ENDING)))
        throw_error(context, "%s: " WEIGHTS_KEY " must name a .safetensors file or index within the folder",
                    path);
    if (!path_exists(path_in(context, folder, name)))
        throw_error(context,
                    "%s: " WEIGHTS_KEY " names '%.200s', which is missing; add that file, or remove the key",
                    path, name);
    return name;
}

void folder_refuse_adapter(Context *context, const char *folder) {
    static const char *const names[] = {"adapter_config.json", "adapter_model.safetensors",
                                        "adapter_model.bin"};
    for (int i = 0; i < COUNT_OF(names); i++)
        if (path_exists(path_in(context, folder, names[i])))
            throw_error(context,
                        "%s holds an adapter (%s), which shardc cannot apply; " ADAPTER_ADVICE
                        ". To do without it, name the base model's file after --weights",
                        folder, names[i]);
}

Ids folder_end_tokens(Context *context, const char *folder) {
    const char *path = path_in(context, folder, "generation_config.json");
    const json_t *value = NULL;
    if (path_exists(path)) {
        value = value_in(context, path, json_file_text(context, path), END_KEY);
    } else {
        path = path_in(context, folder, "config.json");
        value = config_entry(context, path, END_KEY);
    }
    Ids ids = {0};
    for (size_t i = 0; i < (json_is_array(value) ? json_array_size(value) : value != NULL); i++) {
        const json_t *id = json_is_array(value) ? json_array_get(value, i) : value;
        if (!json_is_integer(id))
            throw_error(context, "%s: " END_KEY " must be a whole number, or a list of them", path);
        VEC_PUSH(context, &ids, json_integer_value(id));
    }
    return ids;
}
