#include "passes/passes.h"

#include "support/names.h"

void select_outputs(Graph *graph, const Names *wanted) {
    Names present = {0};
    VEC_EACH (output, &graph->outputs)
        VEC_PUSH(graph->context, &present, output->name);
    names_require(graph->context, "output", wanted, &present);
    int kept = 0;
    VEC_EACH (output, &graph->outputs)
        if (wanted->count == 0 || names_contain(wanted, output->name))
            graph->outputs.items[kept++] = *output;
    graph->outputs.count = kept;
}

Graph *pass_prune(Graph *graph) {
    bool *needed = NEW_ARRAY(graph->context, bool, graph->value_count);
    VEC_EACH (output, &graph->outputs)
        needed[output->value->id] = true;
    int first_kept = graph->ops.count;
    for (int i = graph->ops.count - 1; i >= 0; i--) {
        Op *op = graph->ops.items[i];
        bool live = op->type->class == CLASS_STORED;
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
