// Reads a config.json, and brings it to one layout, so that a family's mapping need not know the others.
#include "frontend/hub/hub.h"

#define ROPE "rope_parameters"
#define TIED "tie_word_embeddings"

enum { USUAL_FULL_LAYERS = 28 }; // Qwen2's

json_t *config_value(const json_t *config, const char *key) {
    const char *dot = strchr(key, '.');
    return dot ? config_value(json_object_getn(config, key, (size_t)(dot - key)), dot + 1)
               : json_object_get(config, key);
}

const char *config_key_text(const char *key) {
    const char *dot = strrchr(key, '.');
    return dot ? dot + 1 : key;
}

const char *config_value_text(Context *context, const json_t *value) {
    const char *text =
        json_text(context, value, JSON_ENCODE_ANY | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15));
    return format_string(context, "%.200s", text);
}

static void fill_in(Context *context, json_t *object, const char *key, json_t *value) {
    if (value && !json_is_null(value) && !json_object_get(object, key))
        add_member(context, object, key, json_incref(value));
}

// transformers 5 may give each type of layer its own. shardc has one rope for all.
static json_t *rope_of_all_layers(Context *context, const HubModel *model, json_t *rope) {
    json_t *common = NULL, *nested = NULL;
    const char *layer_type = NULL;
    json_object_foreach(rope, layer_type, nested) {
        if (json_is_object(nested) && common && !json_equal(common, nested))
            throw_error(context, "%s: " ROPE " differs between types of layer, which shardc does not support",
                        model->config_path);
        common = json_is_object(nested) ? nested : common;
    }
    return common ? common : rope;
}

// As in transformers, the old key wins, and what lies inside it wins over what lies beside it.
static void modernise_rope(Context *context, const HubModel *model) {
    json_t *config = model->config, *old = json_object_get(config, "rope_scaling");
    const char *key =
        !old || json_is_null(old) || (json_is_object(old) && !json_object_size(old)) ? ROPE : "rope_scaling";
    json_t *rope = json_object_get(config, key);
    if (!rope || json_is_null(rope))
        rope = own_json(context, json_object());
    if (!json_is_object(rope))
        throw_error(context, "%s: %s is %s, but must be an object or null", model->config_path, key,
                    config_value_text(context, rope));
    // Not json_copy, which leaves out what it has no memory for.
    json_t *given = rope_of_all_layers(context, model, rope);
    rope = own_json(context, json_object());
    if (json_object_update(rope, given) != 0)
        throw_error(context, "out of memory");
    fill_in(context, rope, "rope_type", json_object_get(rope, "type"));
    fill_in(context, rope, "rope_theta", json_object_get(config, "rope_theta"));
    fill_in(context, rope, "partial_rotary_factor", json_object_get(config, "partial_rotary_factor"));
    json_t *original = json_object_get(config, "original_max_position_embeddings");
    if (json_is_integer(original))
        add_member(context, rope, "original_max_position_embeddings", json_incref(original));
    fill_in(context, rope, "original_max_position_embeddings",
            json_object_get(config, "max_position_embeddings"));
    if (json_object_get(rope, "factor") && !json_is_string(json_object_get(rope, "rope_type")))
        throw_error(context, "%s: %s has a factor, but no rope_type", model->config_path, key);
    add_member(context, config, ROPE, json_incref(rope));
}

// With linear scaling, max_position_embeddings is the context from before it was stretched.
static void stretch_context(Context *context, json_t *config) {
    const char *type = json_string_value(config_value(config, ROPE ".rope_type"));
    double factor = json_number_value(config_value(config, ROPE ".factor"));
    double stretched =
        factor * (double)json_integer_value(json_object_get(config, "max_position_embeddings"));
    if (type && strcmp(type, "linear") == 0 && factor > 1 && stretched >= 1 &&
        stretched <= (double)MAX_ELEMENTS)
        add_member(context, config, "max_position_embeddings", json_integer((json_int_t)stretched));
}

static bool has_sliding_layer(const json_t *config) {
    const json_t *types = json_object_get(config, "layer_types");
    const json_t *full_layers = json_object_get(config, "max_window_layers");
    if (!json_is_array(types))
        return (full_layers ? json_integer_value(full_layers) : USUAL_FULL_LAYERS) <
               json_integer_value(json_object_get(config, "num_hidden_layers"));
    for (size_t i = 0; i < json_array_size(types); i++) {
        const char *type = json_string_value(json_array_get(types, i));
        if (!type || strcmp(type, "full_attention") != 0)
            return true;
    }
    return false;
}

// For the text that trained weights are saved with. A `value` of NULL removes the key.
static void edit_text(Context *context, HubModel *model, const char *key, json_t *value) {
    json_t *config = parse_json_object(context, model->config_text, model->config_path);
    if (value)
        add_member(context, config, key, json_incref(value));
    else
        json_object_del(config, key);
    const char *text = json_text(context, config, JSON_INDENT(2));
    model->config_text = (Bytes){text, strlen(text)};
}

json_t *hub_ties(const HubModel *model) {
    const json_t *tied = json_object_get(model->config, TIED);
    if (!tied || json_is_null(tied))
        tied = json_object_get(model->family, "tied_by_default");
    return json_is_true(tied) ? json_object_get(model->family, "ties") : NULL;
}

void hub_untie(Context *context, HubModel *model) {
    add_member(context, model->config, TIED, json_false());
    edit_text(context, model, TIED, json_false());
}

void config_read(Context *context, HubModel *model) {
    const char *path = model->config_path = path_in(context, model->folder, HUB_CONFIG);
    if (!path_exists(path))
        throw_error(context, "%s is a folder without " HUB_CONFIG ", so it is no Hugging Face model; %s%s",
                    model->folder,
                    model->download ? "to complete it, run: "
                                    : "a folder of weights alone goes after --weights",
                    model->download ? model->download : "");
    model->config_text = json_file_text(context, path);
    model->config = parse_json_object(context, model->config_text, path);

    const json_t *quantization = json_object_get(model->config, "quantization_config");
    if (quantization && !json_is_null(quantization))
        throw_error(
            context,
            "%s has a quantization_config, and shardc cannot read such weights; use the unquantized model",
            path);
    // Weights are saved under the usual name, whichever they were read from.
    if (json_object_get(model->config, "transformers_weights"))
        edit_text(context, model, "transformers_weights", NULL);
    modernise_rope(context, model);
    stretch_context(context, model->config);
    // No config has this key. It is for the families in which only some layers slide.
    add_member(context, model->config, "has_sliding_layer", json_boolean(has_sliding_layer(model->config)));
}
