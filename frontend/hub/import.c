// Writes a family's source with a config's values in its `const` lines. Only numbers and words of this file
// get there, never the config's own text.
#include "frontend/hub/hub.h"

#include "support/number.h"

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

const char *rule_key(const json_t *rule, const json_t *config) {
    const char *alias = json_string_value(json_object_get(rule, "alias"));
    return alias && config_value(config, alias) ? alias : json_string_value(json_object_get(rule, "key"));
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
    const char *spelt =
        spell_value(context, json_string_value(json_object_get(rule, "kind")), value, &wanted);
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
