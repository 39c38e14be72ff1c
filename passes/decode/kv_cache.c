// Turns a graph of whole sequences into one that extends them: it takes some more positions of each sequence,
// and finds the keys and values of the earlier ones in a cache. Many positions make it a prefill, and one a
// decoding step. It works on a rank's own pieces, so the cache is split as the heads are.
#include "passes/passes.h"

#include "ops/row.h"
#include "passes/decode/position_flow.h"

typedef struct {
    const AxisFlow *positions, *samples; // no samples if there is one sequence
    DType precision;
    Size capacity;
    const Declaration *starts;
} CacheBuilder;

// For each sequence, how many positions came before. It broadcasts with `old`.
static Value *starts_beside(Graph *graph, const CacheBuilder *builder, const Value *old) {
    Shape shape = {0};
    while (shape.rank < old->shape.rank)
        shape = shape_inserting(shape, 0, graph_size(graph, 1));
    if (builder->samples)
        shape.sizes[builder->samples->tracks[old->id].axis] = builder->samples->length;
    return reshaped(graph, build_fed_input(graph, builder->starts), shape);
}

static Values rewrite(Graph *graph, const Op *op, Value **operands, void *state) {
    const CacheBuilder *builder = state;
    if (!flow_counts_positions(builder->positions, op))
        return graph_copy(graph, op, operands)->results;
    DecodingStep step = {starts_beside(graph, builder, op_operand(op, 0)), builder->precision,
                         builder->capacity};
    return placed_as(op->type->resume(graph, op, operands, &step), op_result(op))->producer->results;
}

// The op that keeps each sequence from being extended on its own, or NULL.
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
    if (recipe->forbids_cache || !may_cache(graph, &positions, samples))
        return graph;

    Model *model = graph->model;
    model->decoding = DECODING_CACHED;
    CacheBuilder builder = {&positions, samples, recipe->precision,
                            size_dim(model->sizes, model->dims.count, DIM_CAPACITY),
                            declare_for_each_sequence(graph, INPUT_STARTS)};
    VEC_PUSH(graph->context, &model->dims, (Dim){DIM_CAPACITY, -1});
    return rewrite_graph(graph, LEVEL_DERIVED, rewrite, &builder);
}
