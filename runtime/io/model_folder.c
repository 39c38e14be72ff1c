#include "runtime/io/model_folder.h"

#include "support/json.h"

#include <fnmatch.h>
#include <sys/stat.h>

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

static const struct {
    const char *pattern;
    ModelPart part;
} PARTS[] = {
    {MODEL_WEIGHTS, PART_WEIGHTS},
    {"model*-of-*.safetensors", PART_WEIGHTS},
    {"model.*.safetensors", PART_WEIGHTS},
    {"consolidated*.safetensors", PART_WEIGHTS},
    {"consolidated*.pth", PART_WEIGHTS},
    {"model*.gguf", PART_WEIGHTS},
    {"model*.onnx", PART_WEIGHTS},
    {"optimizer.pt", PART_WEIGHTS},
    {"scheduler.pt", PART_WEIGHTS},
    {"rng_state*.pth", PART_WEIGHTS},
    {"training_args.bin", PART_WEIGHTS},
    {"*.safetensors.index.json", PART_WEIGHTS},
    {"optimizer-*-????????????????.safetensors", PART_WEIGHTS},
    {"pytorch_model*.bin", PART_WEIGHTS},
    {"pytorch_model.bin.index.json", PART_WEIGHTS},
    {"tf_model.h5", PART_WEIGHTS},
    {"flax_model.msgpack", PART_WEIGHTS},
    {"adapter_model.*", PART_WEIGHTS},
    {"adapter_config.json", PART_WEIGHTS},
    {MODEL_SOURCE, PART_STRUCTURE},
    {"tokenizer*.json", PART_TOKENIZER},
    {"tokenizer.model*", PART_TOKENIZER},
    {"*.model", PART_TOKENIZER},
    {"*.tiktoken", PART_TOKENIZER},
    {"tekken.json", PART_TOKENIZER},
    {"vocab.json", PART_TOKENIZER},
    {"vocab.txt", PART_TOKENIZER},
    {"vocab.bpe", PART_TOKENIZER},
    {"merges.txt", PART_TOKENIZER},
    {"special_tokens_map.json", PART_EXTRA},
    {"added_tokens.json", PART_EXTRA},
    {"chat_template.*", PART_EXTRA},
    {"generation_config.json", PART_EXTRA},
};

static bool describes_model(Context *context, const char *path) {
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode) || status.st_size > MAX_JSON_FILE_BYTES)
        return false;
    const char *text = file_read(context, path, MAX_JSON_FILE_BYTES).data;
    return strstr(text, "\"model_type\"") || strstr(text, "\"architectures\"");
}

static bool is_named_by_config(Context *context, const char *path) {
    TRY (context) {
        const char *folder = path_folder(context, path), *name = folder_named_weights(context, folder);
        return name && file_is_same(path, path_in(context, folder, name));
    }
    require_answer(context);
    return false;
}

ModelPart model_part(Context *context, const char *path) {
    const char *name = basename(path);
    if (strcmp(name, "config.json") == 0)
        return describes_model(context, path) ? PART_STRUCTURE : PART_NONE;
    for (int i = 0; i < COUNT_OF(PARTS); i++)
        if (fnmatch(PARTS[i].pattern, name, 0) == 0)
            return path_is_folder(path) ? PART_NONE : PARTS[i].part;
    return ends_with(name, ".safetensors") && is_named_by_config(context, path) ? PART_WEIGHTS : PART_NONE;
}

ModelFiles model_files(Context *context, const char *folder) {
    Names names = path_is_folder(folder) ? folder_list(context, folder) : (Names){0};
    ModelFiles files = {0};
    VEC_EACH (name, &names) {
        const char *path = path_in(context, folder, *name);
        ModelPart part = model_part(context, path);
        if (part != PART_NONE)
            VEC_PUSH(context, &files, (ModelFile){path, part});
    }
    return files;
}
