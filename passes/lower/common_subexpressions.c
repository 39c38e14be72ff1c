// Every layer's rope builds the same table, for one.
#include "passes/passes.h"

typedef struct {
    Map ops;
    Text key;
} Merger;

#define ADD_TO_KEY(key, field) text_append(key, &(field), sizeof(field))

static void add_attributes(Text *key, const Attributes *attributes) {
    int64_t fields[] = {
        (intptr_t)attributes->declaration,
        attributes->integer,
        attributes->axis,
        attributes->other_axis,
        attributes->axes,
        attributes->flag,
        (intptr_t)attributes->size,
        attributes->mesh_axis,
        attributes->split ? attributes->split->axis : NO_AXIS,
        attributes->salt,
    };
    ADD_TO_KEY(key, fields);
    ADD_TO_KEY(key, attributes->number);
    text_append(key, attributes->sizes.items, (size_t)attributes->sizes.count * sizeof(Size));
    if (attributes->split)
        text_append(key, attributes->split->cut.items, (size_t)attributes->split->cut.count * sizeof(Part));
    if (attributes->shape)
        text_append(key, attributes->shape->sizes, (size_t)attributes->shape->rank * sizeof(Size));
}

static Values merge(Graph *graph, const Op *op, Value *const *operands, void *state) {
    Merger *merger = state;
    merger->key.length = 0;
    ADD_TO_KEY(&merger->key, op->type);
    ADD_TO_KEY(&merger->key, op->operands.count);
    if (op->type->class != CLASS_STORED)
        ADD_TO_KEY(&merger->key, op->phase);
    text_append(&merger->key, operands, (size_t)op->operands.count * sizeof *operands);
    add_attributes(&merger->key, &op->attributes);
    void **equal = map_slot(&merger->ops, merger->key.bytes, merger->key.length);
    if (!*equal)
        *equal = graph_copy(graph, op, operands);
    return ((const Op *)*equal)->results;
}

Graph *pass_common_subexpressions(Graph *graph) {
    Context *context = context_child(graph->context);
    Graph *merged =
        rewrite_graph(graph, graph->level, merge, &(Merger){{.context = context}, {.context = context}});
    context_destroy(context);
    return merged;
}
