#include "passes/passes.h"

Graph *pass_prune(Graph *graph) {
    bool *needed = NEW_ARRAY(graph->context, bool, graph->value_count);
    VEC_EACH (output, &graph->outputs)
        needed[output->value->id] = true;
    int first_kept = graph->ops.count;
    for (int i = graph->ops.count - 1; i >= 0; i--) {
        Op *op = graph->ops.items[i];
        bool live = op_has(op, OP_ALWAYS_KEPT);
        VEC_EACH (result, &op->results)
            live |= needed[(*result)->id];
        if (!live)
            continue;
        VEC_EACH (operand, &op->operands)
            needed[(*operand)->id] = true;
        graph->ops.items[--first_kept] = op;
    }
    graph->ops.items += first_kept;
    graph->ops.count -= first_kept;
    graph->ops.capacity -= first_kept;
    return graph;
}
