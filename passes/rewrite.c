#include "passes/passes.h"

Graph *rewrite_graph(const Graph *old, Level level, Rewrite *rewrite, void *state) {
    Graph *graph = graph_create(old->model, level);
    Value **mapped = NEW_ARRAY(graph->context, Value *, old->value_count);
    Values operands = {0};
    VEC_EACH (entry, &old->ops) {
        const Op *op = *entry;
        operands.count = 0;
        VEC_EACH (operand, &op->operands)
            VEC_PUSH(graph->context, &operands, mapped[(*operand)->id]);
        graph_locate_beside(graph, op);
        Values results = rewrite ? rewrite(graph, op, operands.items, state)
                                 : graph_copy(graph, op, operands.items)->results;
        for (int i = 0; i < op->results.count; i++)
            mapped[op->results.items[i]->id] = results.items[i];
    }
    VEC_EACH (output, &old->outputs) {
        Output copy = *output;
        copy.value = mapped[output->value->id];
        VEC_PUSH(graph->context, &graph->outputs, copy);
    }
    return graph;
}

Graph *copy_graph(const Graph *old, Level level) {
    return rewrite_graph(old, level, NULL, NULL);
}

Values values_of(const Graph *graph, Value *value) {
    return (Values){duplicate(graph->context, &value, 1, sizeof value), 1, 1};
}
