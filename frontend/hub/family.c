// The shipped families, and which of them a config is of.
#include "frontend/hub/hub.h"

#include <fnmatch.h>

extern const EmbeddedFile family_files[];

const char *family_file(Context *context, const char *name) {
    for (const EmbeddedFile *file = family_files; file->name; file++)
        if (strcmp(file->name, name) == 0)
            return file->text;
    throw_error(context, "a fault in shardc: a family names the file %s, which it lacks", name);
}

static json_t *read_family(Context *context, const char *name) {
    const char *text = family_file(context, name);
    json_t *family = parse_json_object(context, (Bytes){text, strlen(text)}, name);
    const char *extended = member_string(family, "extends");
    if (!extended)
        return family;
    json_t *merged = read_family(context, extended);
    if (json_object_update_recursive(merged, family) != 0)
        throw_error(context, "out of memory");
    return merged;
}

static bool lists(const json_t *list, const json_t *value) {
    for (size_t i = 0; i < json_array_size(list); i++)
        if (json_equal(json_array_get(list, i), value))
            return true;
    return false;
}

bool config_meets(const json_t *config, const json_t *conditions) {
    const char *key = NULL;
    json_t *allowed = NULL;
    json_object_foreach((json_t *)conditions, key, allowed) {
        if (!lists(allowed, config_value(config, key)))
            return false;
    }
    return true;
}

static void require_supported(Context *context, const HubModel *model, const json_t *family) {
    const char *key = NULL;
    json_t *allowed = NULL;
    json_object_foreach(json_object_get(family, "only"), key, allowed) {
        const json_t *value = config_value(model->config, key);
        if (value && !json_is_null(value) && !lists(allowed, value))
            throw_error(context, "%s: %s is %s, but shardc supports only %s", model->config_path,
                        config_key_text(key), config_value_text(context, value),
                        config_value_text(context, allowed));
    }
}

static _Noreturn void throw_unknown(Context *context, const HubModel *model, const json_t *architecture,
                                    const json_t *type, const char *known) {
    if (!architecture)
        throw_error(
            context,
            "%s lists no architectures, and its model_type%s%s does not tell which it is; shardc knows %s",
            model->config_path, type ? " " : "", type ? config_value_text(context, type) : "", known);
    throw_error(context,
                "%s: shardc does not know the architecture %s%s%s; it knows %s. Any other model can be "
                "written as a .sg file",
                model->config_path, config_value_text(context, architecture), type ? " of model_type " : "",
                type ? config_value_text(context, type) : "", known);
}

typedef enum { HEAD_NONE, HEAD_LANGUAGE, HEAD_OTHER } Head;

// Classes are named as in LlamaForCausalLM, BertForTokenClassification, GPT2LMHeadModel and BertModel, but
// wrappers and forks add to those names, and respell them.
static Head head_of(const json_t *architecture) {
    const char *name = json_is_string(architecture) ? json_string_value(architecture) : "";
    if (fnmatch("*For[A-Z]*", name, 0) != 0)
        return strstr(name, "LMHead") ? HEAD_LANGUAGE : HEAD_NONE;
    const char *task = strstr(name, "For");
    return strstr(task, "LM") || strstr(task, "Lm") || strcasestr(task, "PreTraining") ? HEAD_LANGUAGE
                                                                                       : HEAD_OTHER;
}

// As in transformers, model_type says what the layers are. The class then only says which head they have.
static bool is_of_family(const json_t *family, const json_t *architecture, const json_t *type) {
    const json_t *names = json_object_get(family, "architectures");
    if (!type)
        return !architecture || lists(names, architecture);
    bool has_head = !architecture;
    for (size_t i = 0; i < json_array_size(names); i++)
        has_head |= head_of(json_array_get(names, i)) == head_of(architecture);
    return has_head && json_equal(type, json_object_get(family, "model_type"));
}

static const json_t *choose_family(Context *context, const HubModel *model) {
    const json_t *listed = json_object_get(model->config, "architectures");
    const json_t *architecture = json_is_string(listed) ? listed : json_array_get(listed, 0);
    const json_t *type = json_object_get(model->config, "model_type"), *chosen = NULL;
    Text known = {.context = context};
    int fitting = 0;
    for (const EmbeddedFile *file = family_files; file->name; file++) {
        if (!ends_with(file->name, ".json"))
            continue;
        const json_t *family = read_family(context, file->name),
                     *names = json_object_get(family, "architectures");
        text_printf(&known, "%s%s", known.length ? ", " : "", json_string_value(json_array_get(names, 0)));
        if (is_of_family(family, architecture, type)) {
            chosen = family;
            fitting++;
        }
    }
    if (fitting != 1)
        throw_unknown(context, model, architecture, type, text_string(&known));
    const json_t *names = json_object_get(chosen, "architectures");
    if (architecture && !lists(names, architecture))
        notify(context, "%s: by its model_type, %s is read as %s", model->config_path,
               config_value_text(context, architecture), json_string_value(json_array_get(names, 0)));
    require_supported(context, model, chosen);
    return chosen;
}

HubModel *hub_open(Context *context, const char *path) {
    HubModel *model = NEW(context, HubModel);
    if (path_is_folder(path))
        model->folder = hub_main_snapshot(context, path);
    else if (path_exists(path) || !hub_find_in_cache(context, path, model))
        return NULL;
    config_read(context, model);
    model->family = choose_family(context, model);
    return model;
}

Names hub_unused_tensors(Context *context, const HubModel *model) {
    const json_t *patterns = json_object_get(model->family, "unused_tensors");
    Names names = {0};
    for (size_t i = 0; i < json_array_size(patterns); i++)
        VEC_PUSH(context, &names, json_string_value(json_array_get(patterns, i)));
    return names;
}
