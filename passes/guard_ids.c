// Kernels read an id that is out of range as a zero row, which is safe but wrong. The ids are checked
// on the host, as whole tensors, so the error is the same on every mesh and device.
#include "passes/passes.h"

enum { TRACED_OPS = 8 };

static Value *before_conversions(Value *ids) {
    while (ids->producer->type == &op_unsqueeze ||
           (ids->producer->type->class == CLASS_COLLECTIVE &&
            !placement_is_partial(&(Placement){.kind = ids->producer->type->from})))
        ids = op_operand(ids->producer, 0);
    return ids;
}

static const char *input_behind(const Value *value, int reach) {
    const Op *op = value->producer;
    if (op->type->class == CLASS_STORED)
        return op->attributes.declaration->name;
    const char *name = NULL;
    for (int i = 0; i < op->operands.count && i < 2 && reach > 0 && !name; i++)
        name = input_behind(op_operand(op, i), reach - 1);
    return name;
}

static const char *name_of(Context *context, const Value *ids) {
    const char *input = input_behind(ids, TRACED_OPS);
    if (!input)
        return "(computed ids)";
    if (ids->producer->type->class == CLASS_STORED)
        return input;
    return format_string(
        context, ids->producer->type == &op_positions ? "positions(%s)" : "(ids computed from %s)", input);
}

Graph *pass_guard_ids(Graph *old) {
    // The sharded graph keeps its own outputs.
    Graph *graph = duplicate(old->context, old, 1, sizeof *old);
    graph->outputs.capacity = graph->outputs.count;
    VEC_EACH (entry, &graph->ops) {
        const Op *op = *entry;
        if (!op->type->read_ids)
            continue;
        IdRange *range = NEW(graph->context, IdRange);
        Value *ids = before_conversions(op->type->read_ids(graph->context, op, range));
        Output output = {name_of(graph->context, ids), ids, op->site, NO_AXIS, .guard = range};
        memcpy(output.placement, ids->placement, sizeof output.placement);
        VEC_PUSH(graph->context, &graph->outputs, output);
    }
    return graph;
}
