// Writes a family's source with a config's values in its `const` lines. Only numbers and words of this file
// get there, never the config's own text. For trained weights, the consts that -D has set go back to the
// config.
#include "frontend/hub/hub.h"

#include <errno.h>

typedef struct {
    Context *context;
    const HubModel *model;
    Text assumptions;
} Importer;

static const char *const ACTIVATIONS[][2] = {
    {"gelu", "gelu"},           {"gelu_python", "gelu"},
    {"gelu_new", "gelu_tanh"},  {"gelu_pytorch_tanh", "gelu_tanh"},
    {"gelu_fast", "gelu_tanh"}, {"gelu_accurate", "gelu_tanh"},
    {"relu", "relu"},           {"silu", "silu"},
    {"swish", "silu"},          {"sigmoid", "sigmoid"},
    {"tanh", "tanh"},
};

static const char *spell_activation(const json_t *value, Text *wanted) {
    text_add(wanted, "an activation that shardc knows:");
    for (int i = 0; i < COUNT_OF(ACTIVATIONS); i++) {
        if (json_is_string(value) && strcmp(json_string_value(value), ACTIVATIONS[i][0]) == 0)
            return ACTIVATIONS[i][1];
        text_printf(wanted, "%s %s", i ? "," : "", ACTIVATIONS[i][0]);
    }
    return NULL;
}

// The value as the source spells it, or NULL after saying what it should have been.
static const char *spell_value(Context *context, const char *kind, const json_t *value, Text *wanted) {
    if (strcmp(kind, "id") == 0) {
        text_add(wanted, "a whole number");
        // As in Python, a negative one counts from the end.
        const char *start = json_integer_value(value) < 0 ? "vocab + " : "";
        return json_is_integer(value)
                   ? format_string(context, "%s%s", start, config_value_text(context, value))
                   : NULL;
    }
    if (strcmp(kind, "count") == 0) {
        text_add(wanted, "a whole number above 0");
        return json_integer_value(value) > 0 ? config_value_text(context, value) : NULL;
    }
    if (strcmp(kind, "number") == 0) {
        text_add(wanted, "a number, 0 or more");
        double number = json_number_value(value);
        return json_is_number(value) && number >= 0 ? format_float(context, number) : NULL;
    }
    if (strcmp(kind, "flag") == 0) {
        text_add(wanted, "true or false");
        return json_is_boolean(value) ? config_value_text(context, value) : NULL;
    }
    return strcmp(kind, "activation") == 0 ? spell_activation(value, wanted) : NULL;
}

// The key that a rule reads in this config.
static const char *rule_key(const json_t *rule, const json_t *config) {
    const char *alias = member_string(rule, "alias");
    return alias && config_value(config, alias) ? alias : member_string(rule, "key");
}

// The rest of the const's line, or NULL if it stays as it is.
static const char *apply_rule(Importer *importer, const json_t *rule) {
    Context *context = importer->context;
    const json_t *config = importer->model->config;
    if (json_is_string(rule))
        return json_string_value(rule);
    if (!rule || !config_meets(config, json_object_get(rule, "when")))
        return NULL;
    const char *key = rule_key(rule, config);
    const json_t *given = config_value(config, key),
                 *value = given ? given : json_object_get(rule, "assumed");
    if ((!value || json_is_null(value)) && json_is_true(json_object_get(rule, "optional")))
        return NULL;
    if (!value)
        throw_error(context, "%s lacks %s", importer->model->config_path, config_key_text(key));
    if (!given)
        text_printf(&importer->assumptions, "%s%s = %s", importer->assumptions.length ? ", " : "",
                    config_key_text(key), config_value_text(context, value));
    Text wanted = {.context = context};
    const char *spelt = spell_value(context, member_string(rule, "kind"), value, &wanted);
    if (!spelt)
        throw_error(context, "%s: %s is %s, but must be %s", importer->model->config_path,
                    config_key_text(key), config_value_text(context, value), text_string(&wanted));
    return format_string(context, "%s  # %s%s", spelt, config_key_text(key), given ? "" : ", assumed");
}

static void add_line(Importer *importer, Text *source, const char *line, size_t length) {
    const char *name = starts_with(line, "const ") ? line + strlen("const ") : "";
    int name_length = (int)strcspn(name, " ");
    const json_t *rules = json_object_get(importer->model->family, "consts");
    const char *rest = apply_rule(importer, json_object_getn(rules, name, (size_t)name_length));
    if (rest)
        text_printf(source, "const %.*s = %s", name_length, name, rest);
    else
        text_append(source, line, length);
    text_add(source, "\n");
}

const Source *hub_source(Context *context, const HubModel *model) {
    Importer importer = {context, model, {.context = context}};
    Text source = {.context = context};
    const json_t *parts = json_object_get(model->family, "source");
    const char *part = NULL;
    for (size_t i = 0; i < json_array_size(parts); i++) {
        part = json_string_value(json_array_get(parts, i));
        for (const char *line = family_file(context, part), *end; (end = strchr(line, '\n')); line = end + 1)
            add_line(&importer, &source, line, (size_t)(end - line));
    }
    if (importer.assumptions.length)
        notify(context, "%s lacks some keys, so they are as transformers assumes: %s", model->config_path,
               text_string(&importer.assumptions));
    return source_create(context, path_in(context, model->folder, format_string(context, "<%s>", part)),
                         (Bytes){source.bytes, source.length});
}

static bool change(Context *context, json_t *config, const char *key, json_t *value) {
    if (json_equal(json_object_get(config, key), value))
        return false;
    add_member(context, config, key, json_incref(value));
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
    if (strcmp(member_string(rule, "kind"), "number") == 0)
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
