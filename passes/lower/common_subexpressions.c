// Computes equal ops once, such as the table of angles that every layer's rope builds.
#include "passes/passes.h"

typedef struct {
    Map ops;
    Ids key;
} OpSet;

static Values merge(Graph *graph, const Op *op, Value **operands, void *state) {
    OpSet *known = state;
    Context *context = known->ops.context;
    known->key.count = 0;
    VEC_PUSH(context, &known->key, (intptr_t)op->type);
    VEC_PUSH(context, &known->key, op->type->class == CLASS_STORED ? PHASE_FORWARD : op->phase);
    VEC_PUSH(context, &known->key, op->operands.count);
    for (int i = 0; i < op->operands.count; i++)
        VEC_PUSH(context, &known->key, (intptr_t)operands[i]);
    op_append_key(context, &known->key, op, true);
    void **equal = map_slot(&known->ops, known->key.items, (size_t)known->key.count * sizeof(int64_t));
    if (!*equal)
        *equal = graph_copy(graph, op, operands);
    return ((const Op *)*equal)->results;
}

Graph *pass_common_subexpressions(Graph *graph) {
    Context *context = context_child(graph->context);
    Graph *merged = rewrite_graph(graph, graph->level, merge, &(OpSet){.ops.context = context});
    context_destroy(context);
    return merged;
}
