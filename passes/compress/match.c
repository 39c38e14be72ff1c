// Gives the layers that a configuration names their quantisers and masks, and declares what those store.
#include "passes/compress/compress.h"

#include <inttypes.h>
#include <math.h>

typedef struct {
    const TechniqueGroup *group;
    const LayerPattern *pattern;
} Match;

typedef struct {
    Context *context, *scratch;
    Model *model;
    const CompressionConfig *config;
    Searcher *searcher;
    Map names;        // of all parameters
    Map compressions; // by the name of a weight
    Technique technique;
    Map matches; // of that technique, by path
    VEC(ScheduledQuantizer) falling;
} LayerMatcher;

static const TechniqueConfig *settings_of(const LayerMatcher *matcher) {
    return &matcher->config->techniques[matcher->technique];
}

// The arguments say what is wrong with the layer, as for printf.
#define REFUSE_LAYER(matcher, pattern, layer, reason, ...)                                \
    throw_error((matcher)->context, "%s: %s is \"%.200s\", but that matches %s, " reason, \
                (matcher)->config->path, (pattern)->place, (pattern)->text, (layer)->path, __VA_ARGS__)

// Why the technique cannot take the layer, or NULL if it can.
static const char *obstacle(const LayerMatcher *matcher, const Layer *layer) {
    const Match *earlier = map_get(&matcher->matches, layer->path);
    const Shape *shape = &layer->weight->shape;
    if (earlier)
        return format_string(matcher->scratch, "as does \"%.200s\" (%s); a technique takes each layer once",
                             earlier->pattern->text, earlier->pattern->place);
    if (layer->kind == LAYER_EMBEDDING && matcher->technique != TECHNIQUE_WEIGHTS)
        return "which is an embedding; those take only weight_quantization";
    if (matcher->technique == TECHNIQUE_ACTIVATIONS)
        return NULL;
    if (layer->weight->packing)
        return "which is already packed; compress the model that it was exported from";
    if (!size_is_constant(shape->sizes[0]) || !size_is_constant(shape->sizes[1]))
        return "whose weight has a shape that depends on a dim; compression needs a constant one";
    return NULL;
}

static void find_matches(LayerMatcher *matcher) {
    matcher->matches = (Map){.context = matcher->scratch};
    VEC_EACH (group, &settings_of(matcher)->groups) {
        VEC_EACH (pattern, &group->modules) {
            Layers layers = search_layers(matcher->searcher, pattern);
            VEC_EACH (layer, &layers) {
                const char *reason = obstacle(matcher, *layer);
                if (reason)
                    REFUSE_LAYER(matcher, pattern, *layer, "%s", reason);
                map_put(&matcher->matches, (*layer)->path,
                        duplicate(matcher->scratch, &(Match){group, pattern}, 1, sizeof(Match)));
            }
        }
        // The graph says what shrinks with a layer, so these are only checked.
        VEC_EACH (pattern, &group->related)
            search_layers(matcher->searcher, pattern);
    }
}

static Declaration *declare(LayerMatcher *matcher, const Layer *layer, const char *name, Shape shape,
                            Initializer initializer) {
    Declaration *declaration = NEW(matcher->context, Declaration);
    *declaration = (Declaration){format_string(matcher->context, "%s.%s", layer->path, name),
                                 layer->weight->site,
                                 DTYPE_F32,
                                 shape,
                                 NO_AXIS,
                                 initializer,
                                 .frozen = true,
                                 .optional = true};
    const Declaration *other = map_get(&matcher->names, declaration->name);
    if (other)
        throw_at(matcher->context, other->site, "%s needs the name '%s'; rename this parameter",
                 technique_name(matcher->technique), other->name);
    VEC_PUSH(matcher->context, &matcher->model->parameters, declaration);
    return declaration;
}

static Shape matrix(const LayerMatcher *matcher, int64_t rows, int64_t columns) {
    return (Shape){
        2, {size_constant(matcher->model->sizes, rows), size_constant(matcher->model->sizes, columns)}};
}

static Quantizer *scheduled_quantizer(const LayerMatcher *matcher, const Match *match) {
    Quantizer *quantizer =
        quantizer_create(matcher->context, (int)match->group->target_bits, settings_of(matcher)->asymmetric);
    quantizer->phases.items[0].start = settings_of(matcher)->offset;
    return quantizer;
}

static void quantize_input(LayerMatcher *matcher, Layer *layer, const Match *match) {
    layer->input_quantizer = scheduled_quantizer(matcher, match);
    if (settings_of(matcher)->is_static)
        layer->input_range =
            declare(matcher, layer, STATIC_RANGE, (Shape){1, {size_constant(matcher->model->sizes, 2)}},
                    (Initializer){.kind = INIT_ZEROS});
}

static const Quantizer *quantize_weight(LayerMatcher *matcher, const Layer *layer, const Match *match) {
    const TechniqueConfig *settings = settings_of(matcher);
    int64_t rows = constant_size(layer->weight, 0), elements = rows * constant_size(layer->weight, 1);
    Quantizer *quantizer = scheduled_quantizer(matcher, match);
    quantizer->groups =
        layer->kind == LAYER_EMBEDDING && settings->in_forward ? rows : settings->quantize_groups;
    quantizer->output_axis = layer->output_axis;
    quantizer->salt = dropout_salt(layer->weight->name, -2);
    if (elements % quantizer->groups != 0)
        REFUSE_LAYER(matcher, match->pattern, layer,
                     "whose %" PRId64
                     " weights do not divide by shared_parameters.quantize_groups, which is %" PRId64,
                     elements, quantizer->groups);
    if (!settings->in_forward)
        VEC_PUSH(matcher->scratch, &matcher->falling, (ScheduledQuantizer){quantizer, match->group});
    return quantizer;
}

// How a kind of pruning differs from the others.
typedef struct {
    const char *scores, *mask;
    Shape shape;
    Initializer largest;
} MaskForm;

static MaskForm mask_form(const LayerMatcher *matcher, const Layer *layer, const Match *match) {
    int output_axis = layer->output_axis, input_axis = 1 - output_axis;
    int64_t heads = settings_of(matcher)->heads, inputs = constant_size(layer->weight, input_axis);
    if (matcher->technique == TECHNIQUE_SPARSE)
        return (MaskForm){"sparse_mask_scores",
                          "sparse_pruning_mask",
                          layer->weight->shape,
                          {INIT_LARGEST_ELEMENTS, .axis = output_axis}};
    if (matcher->technique == TECHNIQUE_ROWS)
        return (MaskForm){"row_mask_scores",
                          "row_pruning_mask",
                          matrix(matcher, constant_size(layer->weight, output_axis), 1),
                          {INIT_LARGEST_BLOCKS, .axis = output_axis}};
    if (inputs % heads != 0)
        REFUSE_LAYER(matcher, match->pattern, layer,
                     "whose %" PRId64
                     " input features do not divide by shared_parameters.num_heads, which is %" PRId64,
                     inputs, heads);
    return (MaskForm){"head_pruning_scores",
                      "head_pruning_mask",
                      matrix(matcher, 1, heads),
                      {INIT_LARGEST_BLOCKS, .axis = input_axis}};
}

static Pruner prune(LayerMatcher *matcher, const Layer *layer, const Match *match) {
    const TechniqueConfig *settings = settings_of(matcher);
    MaskForm form = mask_form(matcher, layer, match);
    int64_t count = size_value(shape_elements(matcher->model->sizes, &form.shape));
    if (count > INT64_C(1) << PLACE_BITS)
        REFUSE_LAYER(matcher, match->pattern, layer,
                     "whose mask would have more than the limit of 2^%d entries", PLACE_BITS);
    Pruner pruner = {.learned = settings->learned,
                     .shrinks = match->pattern->has_related,
                     .start = settings->offset,
                     .keep = keep_count(match->group->dense_ratio, count),
                     .output_axis = matcher->technique == TECHNIQUE_SPARSE ? layer->output_axis : 0};
    if (!pruner.learned) {
        form.largest.source = layer->weight->name;
        form.largest.keep = pruner.keep;
        pruner.tensor = declare(matcher, layer, form.mask, form.shape, form.largest);
        return pruner;
    }
    double fan_in = (double)size_value(form.shape.sizes[1 - pruner.output_axis]);
    pruner.tensor = declare(matcher, layer, form.scores, form.shape,
                            (Initializer){INIT_UNIFORM, .deviation = 1 / sqrt(fan_in)});
    pruner.tensor->frozen = false;
    pruner.tensor->clock = 1 + (int)matcher->technique;
    return pruner;
}

static void compress_weight(LayerMatcher *matcher, const Layer *layer, const Match *match) {
    WeightCompression *compression = map_get(&matcher->compressions, layer->weight->name);
    if (!compression)
        map_put(&matcher->compressions, layer->weight->name,
                compression = NEW(matcher->context, WeightCompression));
    if (compression->deciders[matcher->technique])
        return;
    compression->deciders[matcher->technique] = layer;
    if (matcher->technique == TECHNIQUE_WEIGHTS)
        compression->quantizer = quantize_weight(matcher, layer, match);
    else
        compression->pruners[matcher->technique] = prune(matcher, layer, match);
}

static void share_with_tied(LayerMatcher *matcher, Layer *layer) {
    layer->compression = map_get(&matcher->compressions, layer->weight->name);
    const Layer *decider = layer->compression ? layer->compression->deciders[matcher->technique] : NULL;
    if (decider && decider != layer)
        notify(matcher->context, "%s shares its weight with %s, and so its %s", layer->path, decider->path,
               technique_name(matcher->technique));
}

static void choose_technique(LayerMatcher *matcher) {
    find_matches(matcher);
    VEC_EACH (layer, &matcher->model->layers) {
        const Match *match = map_get(&matcher->matches, (*layer)->path);
        if (match && matcher->technique == TECHNIQUE_ACTIVATIONS)
            quantize_input(matcher, *layer, match);
        else if (match)
            compress_weight(matcher, *layer, match);
    }
    VEC_EACH (layer, &matcher->model->layers)
        share_with_tied(matcher, *layer);
    matcher->model->compression.starts[matcher->technique] = settings_of(matcher)->offset;
}

void choose_compression(Model *model, const CompressionConfig *config) {
    if (!config->fingerprint)
        return;
    Context *scratch = context_child(model->context);
    LayerMatcher matcher = {model->context,
                            scratch,
                            model,
                            config,
                            searcher_create(scratch, model, config->path),
                            .names.context = scratch,
                            .compressions.context = scratch};
    VEC_EACH (parameter, &model->parameters)
        map_put(&matcher.names, (*parameter)->name, *parameter);
    for (; matcher.technique < TECHNIQUES; matcher.technique++)
        if (settings_of(&matcher)->enabled)
            choose_technique(&matcher);
    schedule_bit_reductions(model->context, &config->techniques[TECHNIQUE_WEIGHTS], matcher.falling.items,
                            matcher.falling.count);
    if (config->reduction.prefix)
        reduce_layers(model, config);
    model->compression.fingerprint = config->fingerprint;
    context_destroy(scratch);
}
