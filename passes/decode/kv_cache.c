// Turns a graph of whole texts into one that extends them: it takes some more positions of each text, and
// finds the keys and values of the earlier ones in a cache. Many positions make it a prefill, and one a
// decoding step. It works on a rank's own pieces, so the cache is split as the heads are.
#include "passes/passes.h"

#include "ops/tiled.h"
#include "passes/algebra.h"
#include "passes/decode/position_flow.h"

typedef struct {
    const AxisFlow *positions, *samples; // no samples if there is one text
    DType precision;
    Size capacity;
    const Declaration *starts;
} Cacher;

// For each text, how many positions came before. It broadcasts with `old`.
static Value *starts_beside(Graph *graph, const Cacher *cacher, const Value *old) {
    Shape shape = {0};
    while (shape.rank < old->shape.rank)
        shape = shape_inserting(shape, 0, graph_size(graph, 1));
    if (cacher->samples)
        shape.sizes[cacher->samples->tracks[old->id].axis] = cacher->samples->length;
    return reshaped(graph, build_fed_input(graph, cacher->starts), shape);
}

static Value *add_to_cache(Graph *graph, const Cacher *cacher, DType dtype, Value *x, int axis,
                           Value *starts) {
    Declaration *cache = NEW(graph->context, Declaration);
    *cache =
        (Declaration){"cache", graph->site, dtype, .shape = shape_with(x->shape, axis, cacher->capacity)};
    Shape along = {1, {x->shape.sizes[axis]}};
    if (axis < last_axis(x))
        along = shape_inserting(along, 1, graph_size(graph, 1));
    Value *index = ADD(starts, build_iota(graph, along, 0));
    return EMIT(graph, &op_put, ATTRIBUTES(.axis = axis), build_state(graph, STATE_CACHE, cache), index, x);
}

// Ranks that share KV heads are each given them all, but need to keep only those that their queries read.
static void keep_read_heads(Graph *graph, Attributes *attributes, Value **slots) {
    int features = last_axis(slots[TILED_Q]);
    Size heads = size_divide(shape_last(&slots[TILED_Q]->shape), attributes->attention.key_size);
    Size first = size_quotient(attributes->attention.first_head, attributes->attention.group);
    Size count = size_subtract(
        size_ceiling(size_add(attributes->attention.first_head, heads), attributes->attention.group), first);
    for (TiledSlot slot = TILED_K; slot <= TILED_V; slot++) {
        Size head = slot == TILED_V ? attributes->attention.value_size : attributes->attention.key_size;
        slots[slot] =
            narrowed(graph, slots[slot], features, size_multiply(first, head), size_multiply(count, head));
    }
    attributes->attention.first_head =
        size_subtract(attributes->attention.first_head, size_scale(first, attributes->attention.group));
}

static Value *cached_attention(Graph *graph, const Cacher *cacher, const Op *op, Value *const *operands,
                               Value *starts) {
    Value *slots[TILED_SLOTS] = {0};
    memcpy(slots, operands, (size_t)op->operands.count * sizeof *operands);
    Attributes attributes = op->attributes;
    attributes.dropout = (Dropout){0};
    if (!size_is(attributes.attention.first_head, 0))
        keep_read_heads(graph, &attributes, slots);

    int axis = last_axis(slots[TILED_Q]) - 1;
    for (TiledSlot slot = TILED_K; slot <= TILED_V; slot++)
        slots[slot] = add_to_cache(graph, cacher, cacher->precision, slots[slot], axis, starts);
    starts = reshaped(graph, starts, shape_without(starts->shape, axis));
    if (slots[TILED_MASK])
        slots[TILED_MASK] = add_to_cache(graph, cacher, DTYPE_F32, slots[TILED_MASK], axis, starts);

    Shape samples = shape_without(shape_without(slots[TILED_Q]->shape, axis), axis);
    starts = reshaped(graph, starts, shape_without(starts->shape, axis));
    slots[TILED_STARTS] =
        shape_equal(&starts->shape, &samples) ? starts : build_broadcast(graph, starts, samples);
    return op_result(build_tiled_attention(graph, attributes, slots));
}

static Values rewrite(Graph *graph, const Op *op, Value *const *operands, void *state) {
    const Cacher *cacher = state;
    if (!flow_counts_positions(cacher->positions, op))
        return graph_copy(graph, op, operands)->results;
    Value *starts = starts_beside(graph, cacher, op_operand(op, 0)), *result = NULL;
    if (op->type == &op_positions)
        result = ADD(build_positions(graph, operands[0]), starts);
    else if (op->type == &op_rope)
        result = EMIT(graph, &op_rope, op->attributes, operands[0], starts);
    else
        result = cached_attention(graph, cacher, op, operands, starts);
    memcpy(result->placement, op_result(op)->placement, sizeof result->placement);
    return result->producer->results;
}

// The op that keeps each text from being extended on its own, or NULL.
static const Op *find_obstacle(const Graph *graph, const AxisFlow *positions, const AxisFlow *samples) {
    if (positions->mixer || positions->binder)
        return positions->mixer ? positions->mixer : positions->binder;
    if (samples && (samples->mixer || samples->binder))
        return samples->mixer ? samples->mixer : samples->binder;
    VEC_EACH (op, &graph->ops) {
        const Value *first = flow_counts_positions(positions, *op) ? op_operand(*op, 0) : NULL;
        if (first && samples && !flow_fills(samples, first, samples->tracks[first->id].axis))
            return *op;
    }
    return NULL;
}

static bool may_cache(const Graph *graph, const AxisFlow *positions, const AxisFlow *samples) {
    Context *context = graph->context;
    const Op *obstacle = find_obstacle(graph, positions, samples);
    if (obstacle)
        notify(context,
               "the %s at %s does not treat each position on its own, so each new token recomputes the text",
               obstacle->type->name, site_text(context, obstacle->site));
    else if (size_is_constant(positions->length))
        notify(context, "the length of " INPUT_IDS " is not a dim, so each new token recomputes the text");
    return !obstacle && !size_is_constant(positions->length);
}

static AxisFlow trace_positions(const Graph *graph) {
    const Value *ids = find_input(graph, INPUT_IDS), *logits = graph->outputs.items[0].value;
    AxisFlow flow = follow_axis(graph, ids, last_axis(ids), true);
    // Equal sizes do not show that the axes of the logits are those of the ids.
    if (!flow.mixer && !flow_fills(&flow, logits, last_axis(ids)))
        flow.mixer = logits->producer;
    return flow;
}

bool is_causal(const Graph *graph) {
    return !trace_positions(graph).mixer;
}

Graph *pass_cache(Graph *graph, const Recipe *recipe) {
    const Value *ids = find_input(graph, INPUT_IDS);
    int axis = last_axis(ids);
    AxisFlow positions = trace_positions(graph), by_sample = follow_axis(graph, ids, 0, false);
    const AxisFlow *samples = axis == 0 || size_is(by_sample.length, 1) ? NULL : &by_sample;
    if (recipe->recomputes || !may_cache(graph, &positions, samples))
        return graph;

    Model *model = graph->model;
    model->decoding = DECODING_CACHED;
    Cacher cacher = {&positions, samples, recipe->precision,
                     size_dim(model->sizes, model->dims.count, DIM_CAPACITY),
                     declare_for_each_text(graph, INPUT_STARTS)};
    VEC_PUSH(graph->context, &model->dims, (Dim){DIM_CAPACITY, -1});
    return rewrite_graph(graph, LEVEL_DERIVED, rewrite, &cacher);
}
