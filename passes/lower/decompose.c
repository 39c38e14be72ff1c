// Replaces ops by elementwise ops, reductions and views of a rank's own data, as their rows say.
#include "passes/passes.h"

#include "ops/row.h"

static Values decompose(Graph *graph, const Op *op, Value **operands, void *decomposer) {
    if (!op->type->decompose)
        return graph_copy(graph, op, operands)->results;
    Value *first = op->type->decompose(graph, op, operands, decomposer);
    return op->results.count > 1 ? first->producer->results : values_of(graph, first);
}

Graph *pass_decompose(Graph *graph, const Recipe *recipe) {
    Decomposer decomposer = {recipe->drops_out, recipe->takes_runs,
                             .saved = NEW_ARRAY(graph->context, void *, graph->value_count),
                             .packed.context = graph->context, .norms.context = graph->context};
    return rewrite_graph(graph, LEVEL_RANK, decompose, &decomposer);
}
