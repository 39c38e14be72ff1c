// Gives the layers that a configuration names their quantisers and masks, and declares what those store.
#include "passes/compress/choose.h"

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
    VEC(FallingBits) falling;
} Chooser;

static const TechniqueConfig *settings_of(const Chooser *chooser) {
    return &chooser->config->techniques[chooser->technique];
}

static _Noreturn void refuse_layer(const Chooser *chooser, const LayerPattern *pattern, const Layer *layer,
                                   const char *reason) {
    throw_error(chooser->context, "%s: %s is \"%.200s\", but that matches %s, %s", chooser->config->path,
                pattern->place, pattern->text, layer->path, reason);
}

// Or NULL.
static const char *obstacle(const Chooser *chooser, const Layer *layer) {
    const Match *earlier = map_get(&chooser->matches, layer->path);
    const Shape *shape = &layer->weight->shape;
    if (earlier)
        return format_string(chooser->scratch, "as does \"%.200s\" (%s); a technique takes each layer once",
                             earlier->pattern->text, earlier->pattern->place);
    if (layer->kind == LAYER_EMBEDDING && chooser->technique != TECHNIQUE_WEIGHTS)
        return "which is an embedding; those take only weight_quantization";
    if (chooser->technique == TECHNIQUE_ACTIVATIONS)
        return NULL;
    if (layer->weight->packing)
        return "which is already packed; compress the model that it was exported from";
    if (!size_is_constant(shape->sizes[0]) || !size_is_constant(shape->sizes[1]))
        return "whose weight has a shape that depends on a dim; compression needs a constant one";
    return NULL;
}

static void find_matches(Chooser *chooser) {
    chooser->matches = (Map){.context = chooser->scratch};
    VEC_EACH (group, &settings_of(chooser)->groups) {
        VEC_EACH (pattern, &group->modules) {
            Layers layers = search_layers(chooser->searcher, pattern);
            VEC_EACH (layer, &layers) {
                const char *reason = obstacle(chooser, *layer);
                if (reason)
                    refuse_layer(chooser, pattern, *layer, reason);
                map_put(&chooser->matches, (*layer)->path,
                        duplicate(chooser->scratch, &(Match){group, pattern}, 1, sizeof(Match)));
            }
        }
        // The graph says what shrinks with a layer, so these are only checked.
        VEC_EACH (pattern, &group->related)
            search_layers(chooser->searcher, pattern);
    }
}

static Declaration *declare(Chooser *chooser, const Layer *layer, const char *name, Shape shape,
                            Initializer initializer) {
    Declaration *declaration = NEW(chooser->context, Declaration);
    *declaration = (Declaration){format_string(chooser->context, "%s.%s", layer->path, name),
                                 layer->weight->site,
                                 DTYPE_F32,
                                 shape,
                                 NO_AXIS,
                                 initializer,
                                 .frozen = true,
                                 .optional = true};
    const Declaration *other = map_get(&chooser->names, declaration->name);
    if (other)
        throw_at(chooser->context, other->site, "%s needs the name '%s'; rename this parameter",
                 technique_name(chooser->technique), other->name);
    VEC_PUSH(chooser->context, &chooser->model->parameters, declaration);
    return declaration;
}

static Shape matrix(const Chooser *chooser, int64_t rows, int64_t columns) {
    return (Shape){
        2, {size_constant(chooser->model->sizes, rows), size_constant(chooser->model->sizes, columns)}};
}

static Quantizer *scheduled_quantizer(const Chooser *chooser, const Match *match) {
    Quantizer *quantizer =
        quantizer_create(chooser->context, (int)match->group->target_bits, settings_of(chooser)->asymmetric);
    quantizer->phases.items[0].start = settings_of(chooser)->offset;
    return quantizer;
}

static void quantize_input(Chooser *chooser, Layer *layer, const Match *match) {
    layer->input_quantizer = scheduled_quantizer(chooser, match);
    if (settings_of(chooser)->is_static)
        layer->input_range =
            declare(chooser, layer, STATIC_RANGE, (Shape){1, {size_constant(chooser->model->sizes, 2)}},
                    (Initializer){.kind = INIT_ZEROS});
}

static const Quantizer *quantize_weight(Chooser *chooser, const Layer *layer, const Match *match) {
    const TechniqueConfig *settings = settings_of(chooser);
    int64_t rows = constant_size(layer->weight, 0), elements = rows * constant_size(layer->weight, 1);
    Quantizer *quantizer = scheduled_quantizer(chooser, match);
    quantizer->groups =
        layer->kind == LAYER_EMBEDDING && settings->in_forward ? rows : settings->quantize_groups;
    quantizer->output_axis = layer->output_axis;
    quantizer->salt = dropout_salt(layer->weight->name, -2);
    if (elements % quantizer->groups != 0)
        refuse_layer(
            chooser, match->pattern, layer,
            format_string(chooser->scratch,
                          "whose %" PRId64
                          " weights do not divide by shared_parameters.quantize_groups, which is %" PRId64,
                          elements, quantizer->groups));
    if (!settings->in_forward)
        VEC_PUSH(chooser->scratch, &chooser->falling, (FallingBits){quantizer, match->group});
    return quantizer;
}

// How a kind of pruning differs from the others.
typedef struct {
    const char *scores, *mask;
    Shape shape;
    Initializer largest;
} MaskForm;

static MaskForm mask_form(const Chooser *chooser, const Layer *layer, const Match *match) {
    int output_axis = layer->output_axis, input_axis = 1 - output_axis;
    int64_t heads = settings_of(chooser)->heads, inputs = constant_size(layer->weight, input_axis);
    if (chooser->technique == TECHNIQUE_SPARSE)
        return (MaskForm){"sparse_mask_scores",
                          "sparse_pruning_mask",
                          layer->weight->shape,
                          {INIT_LARGEST_ELEMENTS, .axis = output_axis}};
    if (chooser->technique == TECHNIQUE_ROWS)
        return (MaskForm){"row_mask_scores",
                          "row_pruning_mask",
                          matrix(chooser, constant_size(layer->weight, output_axis), 1),
                          {INIT_LARGEST_BLOCKS, .axis = output_axis}};
    if (inputs % heads != 0)
        refuse_layer(
            chooser, match->pattern, layer,
            format_string(chooser->scratch,
                          "whose %" PRId64
                          " input features do not divide by shared_parameters.num_heads, which is %" PRId64,
                          inputs, heads));
    return (MaskForm){"head_pruning_scores",
                      "head_pruning_mask",
                      matrix(chooser, 1, heads),
                      {INIT_LARGEST_BLOCKS, .axis = input_axis}};
}

static Pruner prune(Chooser *chooser, const Layer *layer, const Match *match) {
    const TechniqueConfig *settings = settings_of(chooser);
    MaskForm form = mask_form(chooser, layer, match);
    int64_t count = size_value(shape_elements(chooser->model->sizes, &form.shape));
    if (count > INT64_C(1) << PLACE_BITS)
        refuse_layer(chooser, match->pattern, layer,
                     "whose mask would have more than the limit of 2^31 entries");
    Pruner pruner = {.learned = settings->learned,
                     .shrinks = match->pattern->has_related,
                     .start = settings->offset,
                     .keep = keep_count(match->group->dense_ratio, count),
                     .output_axis = chooser->technique == TECHNIQUE_SPARSE ? layer->output_axis : 0};
    if (!pruner.learned) {
        form.largest.source = layer->weight->name;
        form.largest.keep = pruner.keep;
        pruner.tensor = declare(chooser, layer, form.mask, form.shape, form.largest);
        return pruner;
    }
    double fan_in = (double)size_value(form.shape.sizes[1 - pruner.output_axis]);
    pruner.tensor = declare(chooser, layer, form.scores, form.shape,
                            (Initializer){INIT_UNIFORM, .deviation = 1 / sqrt(fan_in)});
    pruner.tensor->frozen = false;
    pruner.tensor->clock = 1 + (int)chooser->technique;
    return pruner;
}

static void compress_weight(Chooser *chooser, const Layer *layer, const Match *match) {
    WeightCompression *compression = map_get(&chooser->compressions, layer->weight->name);
    if (!compression)
        map_put(&chooser->compressions, layer->weight->name,
                compression = NEW(chooser->context, WeightCompression));
    if (compression->deciders[chooser->technique])
        return;
    compression->deciders[chooser->technique] = layer;
    if (chooser->technique == TECHNIQUE_WEIGHTS)
        compression->quantizer = quantize_weight(chooser, layer, match);
    else
        compression->pruners[chooser->technique] = prune(chooser, layer, match);
}

static void share_with_tied(Chooser *chooser, Layer *layer) {
    layer->compression = map_get(&chooser->compressions, layer->weight->name);
    const Layer *decider = layer->compression ? layer->compression->deciders[chooser->technique] : NULL;
    if (decider && decider != layer)
        notify(chooser->context, "%s shares its weight with %s, and so its %s", layer->path, decider->path,
               technique_name(chooser->technique));
}

static void choose_technique(Chooser *chooser) {
    find_matches(chooser);
    VEC_EACH (layer, &chooser->model->layers) {
        const Match *match = map_get(&chooser->matches, (*layer)->path);
        if (match && chooser->technique == TECHNIQUE_ACTIVATIONS)
            quantize_input(chooser, *layer, match);
        else if (match)
            compress_weight(chooser, *layer, match);
    }
    VEC_EACH (layer, &chooser->model->layers)
        share_with_tied(chooser, *layer);
    chooser->model->compression.starts[chooser->technique] = settings_of(chooser)->offset;
}

void choose_compression(Model *model, const CompressionConfig *config) {
    if (!config->fingerprint)
        return;
    Context *scratch = context_child(model->context);
    Chooser chooser = {model->context,
                       scratch,
                       model,
                       config,
                       searcher_create(scratch, model, config->path),
                       .names.context = scratch,
                       .compressions.context = scratch};
    VEC_EACH (parameter, &model->parameters)
        map_put(&chooser.names, (*parameter)->name, *parameter);
    for (; chooser.technique < TECHNIQUES; chooser.technique++)
        if (settings_of(&chooser)->enabled)
            choose_technique(&chooser);
    schedule_falling_bits(model->context, &config->techniques[TECHNIQUE_WEIGHTS], chooser.falling.items,
                          chooser.falling.count);
    if (config->reduction.prefix)
        reduce_layers(model, config);
    model->compression.fingerprint = config->fingerprint;
    context_destroy(scratch);
}
