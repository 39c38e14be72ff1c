// The object compression_training.
#include "driver/config/config.h"

#include <inttypes.h>
#include <xxhash.h>

#define CHOICES(...) ((const char *const[]){__VA_ARGS__, NULL})

enum { USUAL_OFFSET = 1000 };

static bool chooses_second(JsonSection *section, const char *key, const char *const *choices) {
    int index = 0;
    section_choice(section, key, choices, &index);
    return index == 1;
}

static void require_key(JsonSection *section, const char *key, const char *wanted) {
    if (!section_value(section, key))
        section_throw(section, key, "it is required, and takes %s", wanted);
}

static json_t *read_list(JsonSection *section, const char *key, const char *wanted) {
    json_t *list = section_value(section, key);
    if (list && !json_is_array(list))
        section_throw(section, key, "it takes %s", wanted);
    return list;
}

static void read_weight_settings(JsonSection *shared, TechniqueConfig *technique) {
    technique->quantize_groups = 1;
    technique->change_ratio = 0.001;
    section_integer(shared, "quantize_groups", 1, MAX_ELEMENTS, &technique->quantize_groups);
    technique->stochastic = chooses_second(shared, "rounding", CHOICES("nearest", "stochastic"));
    section_switch(shared, "quantize_weight_in_forward", &technique->in_forward);
    section_switch(shared, "quantize_verbose", &(bool){false});
    bool has_kernel = false;
    section_switch(shared, "quantizer_kernel", &has_kernel);
    if (has_kernel)
        section_ignore(shared, "quantizer_kernel");
    JsonSection mixing = section_enter(shared, "fp16_mixed_quantize");
    section_switch(&mixing, "enabled", &technique->mixes);
    section_number(&mixing, "quantize_change_ratio", 0, 1, &technique->change_ratio);
    section_finish(&mixing);
}

static void read_method(JsonSection *shared, Technique kind, TechniqueConfig *technique) {
    enum { L1, TOPK, SNIP_MOMENTUM };
    int method = kind == TECHNIQUE_HEADS ? TOPK : L1;
    const char *given = json_string_value(section_value(shared, "method"));
    if (kind == TECHNIQUE_SPARSE && given && strcmp(given, "snip_momentum") == 0)
        method = SNIP_MOMENTUM;
    else
        section_choice(shared, "method", CHOICES("l1", "topk"), &method);
    if (method == SNIP_MOMENTUM && technique->enabled)
        section_throw(shared, "method", "shardc does not support snip_momentum; it takes l1 or topk");
    if (method == SNIP_MOMENTUM)
        section_ignore(
            shared, "block_pattern dense_ratio schedule_offset_stride schedule_offset_end excluded_modules");
    technique->learned = method == TOPK;
}

static void read_shared(JsonSection *parent, Technique kind, TechniqueConfig *technique) {
    JsonSection shared = section_enter(parent, "shared_parameters");
    section_switch(&shared, "enabled", &technique->enabled);
    if (kind == TECHNIQUES && technique->enabled)
        section_throw(
            &shared, "enabled",
            "shardc does not support channel_pruning, since it has no convolutions; it takes false");
    technique->offset = kind == TECHNIQUE_WEIGHTS ? 0 : USUAL_OFFSET;
    section_integer(&shared, "schedule_offset", 0, MAX_STEPS, &technique->offset);
    if (kind == TECHNIQUE_WEIGHTS || kind == TECHNIQUE_ACTIVATIONS)
        technique->asymmetric =
            chooses_second(&shared, "quantization_type", CHOICES("symmetric", "asymmetric"));
    else
        read_method(&shared, kind, technique);
    if (kind == TECHNIQUE_WEIGHTS)
        read_weight_settings(&shared, technique);
    if (kind == TECHNIQUE_ACTIVATIONS)
        technique->is_static = chooses_second(&shared, "range_calibration", CHOICES("dynamic", "static"));
    if (kind == TECHNIQUE_HEADS &&
        !section_integer(&shared, "num_heads", 1, MAX_ELEMENTS, &technique->heads) && technique->enabled)
        require_key(&shared, "num_heads", "the number of attention heads");
    section_finish(&shared);
}

static void read_bits(JsonSection *params, const TechniqueConfig *technique, TechniqueGroup *group) {
    require_key(params, "start_bits", "a whole number from 1 to 32");
    require_key(params, "target_bits", "a whole number from 1 to 32");
    section_integer(params, "start_bits", 1, MOST_BITS, &group->start_bits);
    section_integer(params, "target_bits", 1, MOST_BITS, &group->target_bits);
    group->period = 1;
    section_integer(params, "quantization_period", 0, MAX_STEPS, &group->period);
    if (!technique->enabled)
        return;
    if (!technique->in_forward && group->start_bits < group->target_bits)
        section_throw(params, "start_bits", "it must be at least target_bits, which is %" PRId64,
                      group->target_bits);
    if (group->target_bits <= TERNARY_BITS && technique->asymmetric)
        section_throw(params, "target_bits", "an asymmetric quantization_type takes 3 bits or more");
    if (group->target_bits <= TERNARY_BITS && technique->stochastic && !technique->in_forward)
        section_throw(params, "target_bits", "stochastic rounding takes 3 bits or more");
}

static void read_params(JsonSection *parent, Technique kind, const TechniqueConfig *technique,
                        TechniqueGroup *group) {
    require_key(parent, "params", "an object");
    JsonSection params = section_enter(parent, "params");
    if (kind == TECHNIQUE_WEIGHTS) {
        read_bits(&params, technique, group);
    } else if (kind == TECHNIQUE_ACTIVATIONS) {
        require_key(&params, "bits", "4 or 8");
        const json_t *given = section_value(&params, "bits");
        double bits = json_number_value(given);
        if (bits != 4 && bits != 8)
            section_throw(&params, "bits", "it takes 4 or 8%s",
                          json_is_string(given) ? ", without quotes" : "");
        group->target_bits = (int64_t)bits;
    } else {
        require_key(&params, "dense_ratio", "the share to keep, from 0 to 1");
        const json_t *given = section_value(&params, "dense_ratio");
        group->dense_ratio = json_number_value(given);
        if (!json_is_number(given) || group->dense_ratio < 0)
            section_throw(&params, "dense_ratio", "it takes the share to keep, from 0 to 1%s",
                          json_is_string(given) ? ", without quotes" : "");
        if (group->dense_ratio > 1 && technique->enabled)
            section_warn(&params,
                         "dense_ratio is %s, so nothing is pruned; it is the share to keep, from 0 to 1",
                         format_number(params.context, group->dense_ratio));
    }
    section_finish(&params);
}

// `key` is the list's, for errors. `place` is the item's own, within the section.
static LayerPattern read_pattern(const JsonSection *section, const char *key, const char *place,
                                 const json_t *item) {
    if (!json_is_string(item))
        section_throw(section, key, "%s must be a regular expression in quotes", place);
    return (LayerPattern){json_string_value(item),
                          .place = format_string(section->context, "%s%s", section->prefix, place)};
}

static void read_patterns(JsonSection *section, bool enabled, TechniqueGroup *group) {
    Context *context = section->context;
    const char *wanted = "a list of regular expressions";
    const json_t *modules = read_list(section, "modules", wanted);
    const json_t *related =
        read_list(section, "related_modules", "a list of regular expressions for each of modules");
    if (enabled)
        require_key(section, "modules", wanted);
    if (enabled && json_array_size(modules) == 0)
        section_warn(section, "modules is empty, so it matches no layer");
    for (size_t i = 0; i < json_array_size(modules); i++)
        VEC_PUSH(context, &group->modules,
                 read_pattern(section, "modules", format_string(context, "modules[%zu]", i),
                              json_array_get(modules, i)));
    for (size_t i = 0; i < json_array_size(related); i++) {
        const json_t *list = json_array_get(related, i);
        if (!json_is_array(list) || (enabled && i >= json_array_size(modules)))
            section_throw(section, "related_modules",
                          "it takes %s for each of modules, as in [[\"a\", \"b\"]]", wanted);
        if (i < (size_t)group->modules.count)
            group->modules.items[i].has_related = json_array_size(list) > 0;
        for (size_t j = 0; j < json_array_size(list); j++)
            VEC_PUSH(context, &group->related,
                     read_pattern(section, "related_modules",
                                  format_string(context, "related_modules[%zu][%zu]", i, j),
                                  json_array_get(list, j)));
    }
}

// TECHNIQUES stands for channel pruning, which must be off.
static TechniqueConfig read_technique(JsonSection *parent, Technique kind) {
    TechniqueConfig technique = {0};
    JsonSection section =
        section_enter(parent, kind == TECHNIQUES ? "channel_pruning" : technique_name(kind));
    if (json_object_size(section.object) == 0)
        return technique;
    read_shared(&section, kind, &technique);
    require_key(&section, "different_groups", "an object of named groups");
    JsonSection groups = section_enter(&section, "different_groups");
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach(groups.object, name, value) {
        if (is_comment_key(name) && !json_is_object(value))
            continue;
        JsonSection entry = section_inside(&groups, name);
        TechniqueGroup group = {0};
        read_params(&entry, kind, &technique, &group);
        read_patterns(&entry, technique.enabled, &group);
        section_finish(&entry);
        VEC_PUSH(section.context, &technique.groups, group);
    }
    if (technique.enabled && technique.groups.count == 0)
        section_warn(&section, "different_groups is empty, so it matches no layer");
    section_finish(&section);
    return technique;
}

static LayerReduction read_reduction(JsonSection *parent) {
    JsonSection section = section_enter(parent, "layer_reduction");
    LayerReduction reduction = {0};
    bool enabled = false;
    section_switch(&section, "enabled", &enabled);
    const json_t *prefix = section_value(&section, "module_name_prefix"),
                 *layers = section_value(&section, "teacher_layer");
    section_value(&section, "other_module_name");
    section_value(&section, "keep_number_layer");
    section_finish(&section);
    if (!enabled)
        return reduction;
    reduction.prefix = json_string_value(prefix);
    if (!reduction.prefix)
        section_throw(&section, "module_name_prefix", "it takes the path of an array of layers, in quotes");
    for (size_t i = 0; i < json_array_size(layers) || i == 0; i++) {
        const json_t *layer = json_array_get(layers, i);
        if (!json_is_integer(layer) || json_integer_value(layer) < 0)
            section_throw(&section, "teacher_layer",
                          "it takes a list of the teacher's layer numbers, from 0");
        VEC_PUSH(section.context, &reduction.teacher_layers, json_integer_value(layer));
    }
    const json_t *others = read_list(&section, "other_module_name", "a list of paths");
    for (size_t i = 0; i < json_array_size(others); i++) {
        if (!json_is_string(json_array_get(others, i)))
            section_throw(&section, "other_module_name", "it takes a list of paths, each in quotes");
        VEC_PUSH(section.context, &reduction.others, json_string_value(json_array_get(others, i)));
    }
    int64_t kept = 0;
    if (section_integer(&section, "keep_number_layer", 0, MAX_ELEMENTS, &kept) &&
        kept != reduction.teacher_layers.count)
        section_warn(&section, "keep_number_layer is %" PRId64 ", but teacher_layer decides, and lists %d",
                     kept, reduction.teacher_layers.count);
    return reduction;
}

void config_read_compression(JsonSection *top, CompressionConfig *compression) {
    JsonSection section = section_enter(top, "compression_training");
    compression->path = top->file->path;
    compression->reduction = read_reduction(&section);
    bool is_on = compression->reduction.prefix != NULL;
    for (Technique kind = 0; kind < TECHNIQUES; kind++) {
        compression->techniques[kind] = read_technique(&section, kind);
        is_on |= compression->techniques[kind].enabled;
    }
    read_technique(&section, TECHNIQUES);
    section_finish(&section);
    const char *text = is_on ? json_text(top->context, section.object, JSON_COMPACT | JSON_SORT_KEYS) : NULL;
    compression->fingerprint = text ? XXH3_64bits(text, strlen(text)) | 1 : 0;
}
