// Which slices of a graph's values stand or fall together. A feature is one index of one axis of one value.
// Ops join features into classes, by their sharding rules: whatever can be split can also be left out.
#include "passes/compress/compress.h"

#include "ops/row.h"

enum { NO_FEATURE = -1, LONGEST_AXIS = 1 << 20, MOST_FEATURES = 1 << 29 };

typedef struct {
    int parent;
    bool is_zero;     // the whole slice
    const Op *keeper; // of a class: an op that would give something else without it; or NULL
} FeatureNode;

typedef struct {
    Context *context;
    const Graph *graph;
    int (*firsts)[MAX_AXES]; // by value id; NO_FEATURE for an axis that cannot shrink
    FeatureNode *items;
    int count;
    bool *removed;  // by class
    Map parameters; // by name: the value
    Map quantizers; // by the path of a layer: that of its input
} Features;

// Blocks of `unit` features, from `first` on.
typedef struct {
    int first, unit;
} Blocks;

static int length_of(const Value *value, int axis) {
    return (int)size_value(value->shape.sizes[axis]);
}

// Each is a class of its own, and none is zero.
static Features features_create(Context *context, const Graph *graph) {
    Features features = {context, graph,
                         allocate(context, (size_t)graph->value_count, sizeof *features.firsts),
                         .parameters.context = context, .quantizers.context = context};
    VEC_EACH (op, &graph->ops) {
        if ((*op)->type->class == CLASS_STORED)
            map_put(&features.parameters, (*op)->attributes.declaration->name, op_result(*op));
        VEC_EACH (result, &(*op)->results) {
            for (int axis = 0; axis < (*result)->shape.rank; axis++) {
                Size size = (*result)->shape.sizes[axis];
                bool counts = size_is_constant(size) && size_value(size) > 1 &&
                              size_value(size) <= LONGEST_AXIS && features.count < MOST_FEATURES;
                features.firsts[(*result)->id][axis] = counts ? features.count : NO_FEATURE;
                features.count += counts ? length_of(*result, axis) : 0;
            }
        }
    }
    features.items = NEW_ARRAY(context, FeatureNode, features.count);
    features.removed = NEW_ARRAY(context, bool, features.count);
    for (int i = 0; i < features.count; i++)
        features.items[i].parent = i;
    VEC_EACH (layer, &graph->model->layers)
        map_put(&features.quantizers, (*layer)->path, (void *)(*layer)->input_quantizer);
    return features;
}

static int feature_class(const Features *features, int feature) {
    FeatureNode *items = features->items;
    while (items[feature].parent != feature)
        feature = items[feature].parent = items[items[feature].parent].parent;
    return feature;
}

static void keep(const Features *features, int feature, const Op *keeper) {
    FeatureNode *class = &features->items[feature_class(features, feature)];
    class->keeper = class->keeper ? class->keeper : keeper;
}

static void join(const Features *features, int a, int b) {
    a = feature_class(features, a);
    b = feature_class(features, b);
    features->items[b].parent = a;
    keep(features, a, features->items[b].keeper);
}

static void keep_axis(const Features *features, const Value *value, int axis, const Op *keeper) {
    int first = features->firsts[value->id][axis];
    for (int i = 0; first != NO_FEATURE && i < length_of(value, axis); i++)
        keep(features, first + i, keeper);
}

static void keep_value(const Features *features, const Value *value, const Op *keeper) {
    for (int axis = 0; axis < value->shape.rank; axis++)
        keep_axis(features, value, axis, keeper);
}

// Each block of one side goes with a block of the other. If it `carries`, zeros pass from the first to the
// second.
static void join_blocks(const Features *features, Blocks from, Blocks to, int count, bool carries) {
    for (int block = 0; block < count; block++, from.first += from.unit, to.first += to.unit) {
        bool is_zero = carries;
        for (int i = 0; i < from.unit; i++) {
            is_zero &= features->items[from.first + i].is_zero;
            join(features, to.first, from.first + i);
        }
        for (int i = 0; i < to.unit; i++) {
            features->items[to.first + i].is_zero |= is_zero;
            join(features, to.first, to.first + i);
        }
    }
}

// Two whole axes, each as `count` equal blocks.
static void join_axes(const Features *features, const Op *op, const Value *from, int from_axis,
                      const Value *to, int to_axis, int64_t count, bool carries) {
    int source = features->firsts[from->id][from_axis], target = features->firsts[to->id][to_axis];
    if (source == NO_FEATURE || target == NO_FEATURE) {
        keep_axis(features, from, from_axis, op);
        keep_axis(features, to, to_axis, op);
        return;
    }
    count = count ? count : length_of(to, to_axis);
    join_blocks(features, (Blocks){source, length_of(from, from_axis) / (int)count},
                (Blocks){target, length_of(to, to_axis) / (int)count}, (int)count, carries);
}

static bool keeps_zero(const Quantizer *quantizer) {
    if (!quantizer || !quantizer->asymmetric || !quantizer->has_range)
        return true;
    double step = ldexp(quantizer->range[1] - quantizer->range[0], -quantizer->phases.items[0].bits);
    return quantizer->range[0] <= 0 && quantizer->range[1] >= step;
}

// Whether a zero slice of this operand makes the result's zero, whatever the others are.
static bool carries_zero(const Features *features, const Op *op, int slot) {
    if (op->type->zeros == ZEROS_OF_ANY)
        return slot == 1 || keeps_zero(map_get(&features->quantizers, op->layer));
    return op->type->zeros == ZEROS_OF_FIRST && slot == 0;
}

// For an op whose result is zero only where all its operands are.
static void intersect_zeros(const Features *features, const Op *op, int axis, int factor) {
    const Value *result = op_result(op);
    FeatureNode *own = &features->items[features->firsts[result->id][axis]];
    for (int slot = 0; slot < op->operands.count; slot++) {
        int source = op_axis_of_factor(op, slot, factor);
        int first = source == NO_AXIS ? NO_FEATURE : features->firsts[op_operand(op, slot)->id][source];
        for (int i = 0; i < length_of(result, axis); i++)
            own[i].is_zero =
                (slot == 0 || own[i].is_zero) && first != NO_FEATURE && features->items[first + i].is_zero;
    }
}

// A term may be left out of a sum if it is zero.
static void contract(const Features *features, const Op *op, int axis, int factor) {
    const Value *x = op_operand(op, 0);
    int first = features->firsts[x->id][axis], other = NO_FEATURE;
    if (op_has(op, OP_PRODUCT)) {
        int other_axis = op_axis_of_factor(op, 1, factor);
        join_axes(features, op, x, axis, op_operand(op, 1), other_axis, 0, false);
        other = features->firsts[op_operand(op, 1)->id][other_axis];
    }
    bool stays_zero = keeps_zero(map_get(&features->quantizers, op->layer));
    for (int i = 0; first != NO_FEATURE && i < length_of(x, axis); i++)
        if (!(stays_zero && features->items[first + i].is_zero) &&
            !(other != NO_FEATURE && features->items[other + i].is_zero))
            keep(features, first + i, op);
}

// A key head goes with all the query heads that read it.
static void connect_heads(const Features *features, const Op *op, int axis) {
    int64_t heads = op_heads(op, op->operands.count > ATTENTION_K ? ATTENTION_K : 0);
    for (int slot = 0; slot < op->operands.count && slot < ATTENTION_MASK; slot++)
        join_axes(features, op, op_operand(op, slot), axis, op_result(op), axis, heads,
                  carries_zero(features, op, slot) || slot == ATTENTION_V);
}

// The parts of a split or a concat are stretches of the whole.
static void connect_parts(const Features *features, const Op *op, int axis) {
    bool splits = op->type->class == CLASS_VIEW;
    const Values *parts = splits ? &op->results : &op->operands;
    const Value *whole = splits ? op_operand(op, 0) : op_result(op);
    int start = features->firsts[whole->id][axis];
    VEC_EACH (part, parts) {
        if (start == NO_FEATURE || !size_is_constant((*part)->shape.sizes[axis])) {
            keep_axis(features, *part, axis, op);
            keep_axis(features, whole, axis, op);
            start = NO_FEATURE;
            continue;
        }
        Blocks own = {features->firsts[(*part)->id][axis], 1}, stretch = {start, 1};
        if (own.first != NO_FEATURE)
            join_blocks(features, splits ? stretch : own, splits ? own : stretch, length_of(*part, axis),
                        true);
        for (int i = 0; own.first == NO_FEATURE && i < length_of(*part, axis); i++)
            keep(features, start + i, op);
        start += length_of(*part, axis);
    }
}

// Two axes go together if as much precedes both, and one is the other in blocks.
static void connect_reshape(const Features *features, const Op *op) {
    const Value *from = op_operand(op, 0), *to = op_result(op);
    SizeTable *sizes = features->graph->model->sizes;
    bool joined[2][MAX_AXES] = {{false}};
    for (int a = 0; a < from->shape.rank; a++) {
        for (int b = 0; b < to->shape.rank; b++) {
            if (features->firsts[from->id][a] == NO_FEATURE || features->firsts[to->id][b] == NO_FEATURE ||
                shape_product(sizes, &from->shape, 0, a) != shape_product(sizes, &to->shape, 0, b))
                continue;
            int count = length_of(from, a) < length_of(to, b) ? length_of(from, a) : length_of(to, b);
            joined[0][a] = joined[1][b] = length_of(from, a) % count == 0 && length_of(to, b) % count == 0;
            if (joined[0][a])
                join_axes(features, op, from, a, to, b, count, true);
        }
    }
    for (int side = 0; side < 2; side++)
        for (int axis = 0; axis < (side ? to : from)->shape.rank; axis++)
            if (!joined[side][axis])
                keep_axis(features, side ? to : from, axis, op);
}

static void connect_result_axis(const Features *features, const Op *op, int axis) {
    int factor = op->type->factor(op, SLOT_RESULT, axis), sources = 0;
    if (op_has(op, OP_PARTS) && axis == op->attributes.axis) {
        connect_parts(features, op, axis);
        return;
    }
    if (op->type->head_size && is_last(op, SLOT_RESULT, axis)) {
        connect_heads(features, op, axis);
        return;
    }
    for (int slot = 0; factor != FACTOR_NONE && slot < op->operands.count; slot++) {
        int own = op_axis_of_factor(op, slot, factor);
        sources += own != NO_AXIS;
        VEC_EACH (result, &op->results)
            if (own != NO_AXIS)
                join_axes(features, op, op_operand(op, slot), own, *result, axis, 0,
                          carries_zero(features, op, slot));
    }
    if (!sources || (op_has(op, OP_COMPRESSES) && is_last(op, SLOT_RESULT, axis)))
        keep_axis(features, op_result(op), axis, op);
    else if (op->type->zeros == ZEROS_OF_ALL && features->firsts[op_result(op)->id][axis] != NO_FEATURE)
        intersect_zeros(features, op, axis, factor);
}

static void connect_op(const Features *features, const Op *op) {
    for (int axis = 0; axis < op_result(op)->shape.rank; axis++)
        connect_result_axis(features, op, axis);
    bool sums = op_has(op, OP_PRODUCT) || (op->type->class == CLASS_REDUCTION && op_has(op, OP_LINEAR));
    for (int slot = 0; slot < op->operands.count; slot++) {
        for (int axis = 0; axis < op_shape(op, slot)->rank; axis++) {
            int factor = op->type->factor(op, slot, axis);
            if (factor != FACTOR_NONE && op_axis_of_factor(op, SLOT_RESULT, factor) != NO_AXIS)
                continue;
            if (factor == FACTOR_NONE || !sums)
                keep_axis(features, op_operand(op, slot), axis, op);
            else if (slot == 0)
                contract(features, op, axis, factor);
        }
    }
}

// Follows zeros from the parameters, and makes the classes.
static void features_connect(const Features *features) {
    const Graph *graph = features->graph;
    VEC_EACH (entry, &graph->ops) {
        const Op *op = *entry;
        if (op->type == &op_parameter && !op->attributes.declaration->packing)
            continue;
        if (op->operands.count == 0)
            keep_value(features, op_result(op), op);
        else
            (op_has(op, OP_RESHAPES) ? connect_reshape : connect_op)(features, op);
    }
    VEC_EACH (output, &graph->outputs)
        keep_value(features, output->value, output->value->producer);
    // A layer that nothing calls has no op to say so.
    VEC_EACH (layer, &graph->model->layers) {
        const Value *weight = map_get(&features->parameters, (*layer)->weight->name);
        const Value *bias = (*layer)->bias ? map_get(&features->parameters, (*layer)->bias->name) : NULL;
        if (weight && bias && !(*layer)->weight->packing)
            join_axes(features, bias->producer, weight, (*layer)->output_axis, bias, 0, 0, false);
    }
}

static int pruned_axis(const Pruned *pruned) {
    return pruned->technique == TECHNIQUE_ROWS ? pruned->layer->output_axis : 1 - pruned->layer->output_axis;
}

static int first_feature(const Features *features, const Declaration *parameter, int axis) {
    const Value *value = map_get(&features->parameters, parameter->name);
    return features->firsts[value->id][axis];
}

static void mark_zeros(const Features *features, const Declaration *parameter, int axis, const float *mask) {
    int first = first_feature(features, parameter, axis);
    for (int i = 0; first != NO_FEATURE && i < constant_size(parameter, axis); i++)
        features->items[first + i].is_zero = mask[i] == 0;
}

static bool is_removed(const Features *features, int feature) {
    return features->removed[feature_class(features, feature)];
}

static void choose_removed(const Features *features, const Pruned *pruned) {
    const Declaration *weight = pruned->layer->weight;
    int first = first_feature(features, weight, pruned_axis(pruned)), zeros = 0, kept = 0;
    const Op *keeper = NULL;
    for (int i = 0; first != NO_FEATURE && i < constant_size(weight, pruned_axis(pruned)); i++) {
        int class = feature_class(features, first + i);
        if (pruned->mask[i] != 0)
            continue;
        zeros++;
        kept += features->items[class].keeper != NULL;
        keeper = keeper ? keeper : features->items[class].keeper;
        features->removed[class] = !features->items[class].keeper;
    }
    if (keeper)
        notify(features->context, "%d of the %d pruned %s of %s stay as zeros, since the %s at %s needs them",
               kept, zeros, pruned->technique == TECHNIQUE_ROWS ? "rows" : "columns", pruned->layer->path,
               keeper->type->name, site_text(features->context, keeper->site));
}

static int count_kept(const Features *features, int first, int64_t length) {
    int kept = 0;
    for (int i = 0; i < length; i++)
        kept += !is_removed(features, first + i);
    return kept;
}

// Layers and attention have no empty axes, so a value that would lose everything keeps its first class.
static void keep_something(const Features *features, Value *value, int axis, int first) {
    if (count_kept(features, first, size_value(value->shape.sizes[axis])) == 0)
        features->removed[feature_class(features, first)] = false;
}

static void shrink_axis(const Features *features, Value *value, int axis, int first) {
    Size *size = &value->shape.sizes[axis];
    *size = size_constant((*size)->table, count_kept(features, first, size_value(*size)));
}

static void visit_axes(const Features *features,
                       void (*visit)(const Features *, Value *, int axis, int first)) {
    VEC_EACH (op, &features->graph->ops)
        VEC_EACH (result, &(*op)->results)
            for (int axis = 0; axis < (*result)->shape.rank; axis++)
                if (features->firsts[(*result)->id][axis] != NO_FEATURE)
                    visit(features, *result, axis, features->firsts[(*result)->id][axis]);
}

static Survivors *survivors_of(const Features *features, const Declaration *parameter) {
    Context *context = features->context;
    Survivors *survivors = NEW(context, Survivors);
    for (int axis = 0; axis < parameter->shape.rank; axis++) {
        int first = first_feature(features, parameter, axis);
        if (first == NO_FEATURE ||
            count_kept(features, first, constant_size(parameter, axis)) == constant_size(parameter, axis))
            continue;
        bool *stays = NEW_ARRAY(context, bool, constant_size(parameter, axis));
        for (int i = 0; i < constant_size(parameter, axis); i++)
            stays[i] = !is_removed(features, first + i);
        survivors->axes[axis] = stays;
    }
    return survivors;
}

static void follow_layer(const Features *features, Layer *layer, const Survivors *weight) {
    Context *context = features->context;
    if (layer->input_quantizer && !layer->input_quantizer->has_range && weight->axes[1 - layer->output_axis])
        notify(context,
               "%s quantises its input by each token's range, which the removed features no longer enter, so "
               "it may round otherwise",
               layer->path);
    if (!weight->axes[layer->output_axis])
        return;
    int first = first_feature(features, layer->weight, layer->output_axis);
    Sizes parts = {0};
    VEC_EACH (part, &layer->style.parts) {
        if (!size_is_constant(*part)) {
            parts.count = 0;
            break;
        }
        int kept = count_kept(features, first, size_value(*part));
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
    Features features = features_create(context, graph);
    VEC_EACH (pruned, all_pruned) {
        mark_zeros(&features, pruned->layer->weight, pruned_axis(pruned), pruned->mask);
        if (pruned->technique == TECHNIQUE_ROWS && pruned->layer->bias)
            mark_zeros(&features, pruned->layer->bias, 0, pruned->mask);
    }
    features_connect(&features);
    VEC_EACH (pruned, all_pruned)
        if (shrinks(pruned) && pruned->layer == pruned->layer->compression->deciders[pruned->technique])
            choose_removed(&features, pruned);
    visit_axes(&features, keep_something);
    VEC_EACH (op, &graph->ops)
        if ((*op)->type == &op_parameter)
            map_put(&survivors, (*op)->attributes.declaration->name,
                    survivors_of(&features, (*op)->attributes.declaration));
    VEC_EACH (layer, &graph->model->layers)
        follow_layer(&features, *layer, map_get(&survivors, (*layer)->weight->name));
    visit_axes(&features, shrink_axis);
    return survivors;
}
