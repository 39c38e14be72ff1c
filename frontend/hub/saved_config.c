// The config that goes with a model's trained weights.
#include "frontend/hub/hub.h"

#include <errno.h>

static bool change(Context *context, json_t *config, const char *key, json_t *value) {
    if (json_equal(json_object_get(config, key), value))
        return false;
    config_set(context, config, key, value);
    return true;
}

// Only a const that has a plain key to itself can be written back.
static const char *own_key(const HubModel *model, const char *name) {
    json_t *rules = json_object_get(model->family, "consts"), *rule = json_object_get(rules, name),
           *other = NULL;
    const char *key = rule_key(rule, model->config), *other_name = NULL;
    if (!key || strchr(key, '.') || json_object_get(rule, "when"))
        return NULL;
    json_object_foreach(rules, other_name, other) {
        if (other != rule && json_equal(json_object_get(other, "key"), json_object_get(rule, "key")))
            return NULL;
    }
    return key;
}

static bool is_dim(const Model *built, const char *name) {
    VEC_EACH (dim, &built->dims)
        if (strcmp(dim->name, name) == 0)
            return true;
    return false;
}

static bool write_define(Context *context, const HubModel *model, json_t *config, const Define *define,
                         const Model *built) {
    const char *key = own_key(model, define->name), *text = constants_find(&built->constants, define->name);
    errno = 0;
    json_t *value = key && text ? json_loads(text, JSON_DECODE_ANY, NULL) : NULL;
    if (!value && errno != ENOMEM)
        throw_usage(context,
                    "-D %s=%s cannot be written into the saved " HUB_CONFIG "; edit the model's " HUB_CONFIG
                    " instead",
                    define->name, define->value);
    own_json(context, value);
    const json_t *rule = json_object_get(json_object_get(model->family, "consts"), define->name);
    // transformers checks that a float is one.
    if (strcmp(json_string_value(json_object_get(rule, "kind")), "number") == 0)
        value = own_json(context, json_real(json_number_value(value)));
    return change(context, config, key, value);
}

Bytes hub_saved_config(Context *context, const HubModel *model, const Defines *defines, const Model *built) {
    static const char *const type_keys[] = {"dtype", "torch_dtype"};
    json_t *config = parse_json_object(context, model->config_text, model->config_path);
    bool changed = false;
    // The weights are saved in f32, and transformers would round them to the type that the config names.
    for (int i = 0; i < COUNT_OF(type_keys); i++)
        if (json_is_string(json_object_get(config, type_keys[i])))
            changed |= change(context, config, type_keys[i], own_json(context, json_string("float32")));
    VEC_EACH (define, defines)
        if (!is_dim(built, define->name))
            changed |= write_define(context, model, config, define, built);
    // transformers wants one for each layer.
    json_t *types = json_object_get(config, "layer_types");
    while (changed && (json_int_t)json_array_size(types) >
                          json_integer_value(json_object_get(config, "num_hidden_layers")))
        json_array_remove(types, json_array_size(types) - 1);
    if (!changed)
        return model->config_text;
    const char *text = json_text(context, config, JSON_INDENT(2));
    return (Bytes){text, strlen(text)};
}
