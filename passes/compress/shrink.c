#include "passes/compress/shrink.h"

#include "passes/compress/features.h"

typedef struct {
    Features features;
    bool *removed; // by class
} Shrinker;

static int pruned_axis(const Pruned *pruned) {
    return pruned->technique == TECHNIQUE_ROWS ? pruned->layer->output_axis : 1 - pruned->layer->output_axis;
}

static int first_feature(const Shrinker *shrinker, const Declaration *parameter, int axis) {
    const Value *value = map_get(&shrinker->features.parameters, parameter->name);
    return shrinker->features.firsts[value->id][axis];
}

static void mark_zeros(const Shrinker *shrinker, const Declaration *parameter, int axis, const float *mask) {
    int first = first_feature(shrinker, parameter, axis);
    for (int i = 0; first != NO_FEATURE && i < constant_size(parameter, axis); i++)
        shrinker->features.items[first + i].is_zero = mask[i] == 0;
}

static bool is_removed(const Shrinker *shrinker, int feature) {
    return shrinker->removed[feature_class(&shrinker->features, feature)];
}

static void choose_removed(const Shrinker *shrinker, const Pruned *pruned) {
    const Features *features = &shrinker->features;
    const Declaration *weight = pruned->layer->weight;
    int first = first_feature(shrinker, weight, pruned_axis(pruned)), zeros = 0, kept = 0;
    const Op *keeper = NULL;
    for (int i = 0; first != NO_FEATURE && i < constant_size(weight, pruned_axis(pruned)); i++) {
        int class = feature_class(features, first + i);
        if (pruned->mask[i] != 0)
            continue;
        zeros++;
        kept += features->items[class].keeper != NULL;
        keeper = keeper ? keeper : features->items[class].keeper;
        shrinker->removed[class] = !features->items[class].keeper;
    }
    if (keeper)
        notify(features->context, "%d of the %d pruned %s of %s stay as zeros, since the %s at %s needs them",
               kept, zeros, pruned->technique == TECHNIQUE_ROWS ? "rows" : "columns", pruned->layer->path,
               keeper->type->name, site_text(features->context, keeper->site));
}

static int count_kept(const Shrinker *shrinker, int first, int64_t length) {
    int kept = 0;
    for (int i = 0; i < length; i++)
        kept += !is_removed(shrinker, first + i);
    return kept;
}

// Layers and attention have no empty axes, so a value that would lose everything keeps its first class.
static void keep_something(const Shrinker *shrinker, Value *value, int axis, int first) {
    if (count_kept(shrinker, first, size_value(value->shape.sizes[axis])) == 0)
        shrinker->removed[feature_class(&shrinker->features, first)] = false;
}

static void shrink_axis(const Shrinker *shrinker, Value *value, int axis, int first) {
    Size *size = &value->shape.sizes[axis];
    *size = size_constant((*size)->table, count_kept(shrinker, first, size_value(*size)));
}

static void visit_axes(const Shrinker *shrinker,
                       void (*visit)(const Shrinker *, Value *, int axis, int first)) {
    VEC_EACH (op, &shrinker->features.graph->ops)
        VEC_EACH (result, &(*op)->results)
            for (int axis = 0; axis < (*result)->shape.rank; axis++)
                if (shrinker->features.firsts[(*result)->id][axis] != NO_FEATURE)
                    visit(shrinker, *result, axis, shrinker->features.firsts[(*result)->id][axis]);
}

static Survivors *survivors_of(const Shrinker *shrinker, const Declaration *parameter) {
    Context *context = shrinker->features.context;
    Survivors *survivors = NEW(context, Survivors);
    for (int axis = 0; axis < parameter->shape.rank; axis++) {
        int first = first_feature(shrinker, parameter, axis);
        if (first == NO_FEATURE ||
            count_kept(shrinker, first, constant_size(parameter, axis)) == constant_size(parameter, axis))
            continue;
        bool *stays = NEW_ARRAY(context, bool, constant_size(parameter, axis));
        for (int i = 0; i < constant_size(parameter, axis); i++)
            stays[i] = !is_removed(shrinker, first + i);
        survivors->axes[axis] = stays;
    }
    return survivors;
}

static void follow_layer(const Shrinker *shrinker, Layer *layer, const Survivors *weight) {
    Context *context = shrinker->features.context;
    if (layer->input_quantizer && !layer->input_quantizer->has_range && weight->axes[1 - layer->output_axis])
        notify(context,
               "%s quantises its input by each token's range, which the removed features no longer enter, so "
               "it may round otherwise",
               layer->path);
    if (!weight->axes[layer->output_axis])
        return;
    int first = first_feature(shrinker, layer->weight, layer->output_axis);
    Sizes parts = {0};
    VEC_EACH (part, &layer->style.parts) {
        if (!size_is_constant(*part)) {
            parts.count = 0;
            break;
        }
        int kept = count_kept(shrinker, first, size_value(*part));
        first += (int)size_value(*part);
        if (kept > 0)
            VEC_PUSH(context, &parts, size_constant((*part)->table, kept));
    }
    layer->style.parts = parts;
}

static bool shrinks(const Pruned *pruned) {
    return pruned->layer->compression->pruners[pruned->technique].shrinks;
}

Map shrink_graph(Context *context, Graph *graph, const PrunedLayers *all_pruned) {
    Map survivors = {.context = context};
    bool is_wanted = false;
    VEC_EACH (pruned, all_pruned)
        is_wanted |= shrinks(pruned);
    if (!is_wanted)
        return survivors;
    Shrinker shrinker = {.features = features_create(context, graph)};
    shrinker.removed = NEW_ARRAY(context, bool, shrinker.features.count);
    VEC_EACH (pruned, all_pruned) {
        mark_zeros(&shrinker, pruned->layer->weight, pruned_axis(pruned), pruned->mask);
        if (pruned->technique == TECHNIQUE_ROWS && pruned->layer->bias)
            mark_zeros(&shrinker, pruned->layer->bias, 0, pruned->mask);
    }
    features_connect(&shrinker.features);
    VEC_EACH (pruned, all_pruned)
        if (shrinks(pruned) && pruned->layer == pruned->layer->compression->deciders[pruned->technique])
            choose_removed(&shrinker, pruned);
    visit_axes(&shrinker, keep_something);
    VEC_EACH (op, &graph->ops)
        if ((*op)->type == &op_parameter)
            map_put(&survivors, (*op)->attributes.declaration->name,
                    survivors_of(&shrinker, (*op)->attributes.declaration));
    VEC_EACH (layer, &graph->model->layers)
        follow_layer(&shrinker, *layer, map_get(&survivors, (*layer)->weight->name));
    visit_axes(&shrinker, shrink_axis);
    return survivors;
}
