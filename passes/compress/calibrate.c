// A static range follows its layer's inputs while training. The update then stores where it has got to.
#include "passes/passes.h"

static bool reads_range(const Op *op) {
    return op_has(op, OP_COMPRESSES) && op->operands.count == 2;
}

static Values rewrite(Graph *graph, const Op *op, Value **operands, void *latest_ranges) {
    if (!reads_range(op))
        return graph_copy(graph, op, operands)->results;
    const Declaration *stored = operands[1]->producer->attributes.declaration;
    void **latest = map_slot(latest_ranges, &stored, sizeof stored);
    Value *range = EMIT(graph, &op_track_range, ATTRIBUTES(stored, .quantize = op->attributes.quantize),
                        operands[0], *latest ? *latest : operands[1]);
    *latest = range;
    return graph_copy(graph, op, (Value *[]){operands[0], range})->results;
}

Graph *pass_calibrate(Graph *graph, const Recipe *recipe) {
    VEC_EACH (op, &graph->ops)
        if (recipe->drops_out && reads_range(*op))
            return rewrite_graph(graph, graph->level, rewrite, &(Map){.context = graph->context});
    return graph;
}
