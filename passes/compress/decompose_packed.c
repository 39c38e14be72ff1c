// A packed weight with a scale for each row is read as it is by its layers. What else needs it, such as a
// gradient, gets it unpacked; if nothing does, that is pruned.
#include "passes/compress/runs.h"

static bool is_unpacked_whole(const Value *weight) {
    return weight->producer->type == &op_packed_rows && weight->producer->attributes.flag;
}

static Value *read_packed(Graph *graph, const OpType *type, const Value *weight, Value *other) {
    Value *const *parts = weight->producer->operands.items;
    return EMIT(graph, type, ATTRIBUTES(.integer = weight->producer->attributes.integer), parts[PACKED_CODES],
                parts[PACKED_SCALES], parts[PACKED_ZEROS], other);
}

Value *take_packed_rows(Graph *graph, const Value *table, Value *ids) {
    return is_unpacked_whole(table) ? read_packed(graph, &op_packed_rows, table, ids) : NULL;
}

DECOMPOSITION(matmul) {
    if (!op->attributes.flag || !is_unpacked_whole(operands[1]))
        return op_result(graph_copy(graph, op, operands));
    Value *product = read_packed(graph, &op_packed_matmul, operands[1], operands[0]);
    memcpy(product->placement, op_result(op)->placement, sizeof product->placement);
    return product;
}

DECOMPOSITION(unpack) {
    Value *codes = operands[PACKED_CODES], *scales = operands[PACKED_SCALES], *zeros = operands[PACKED_ZEROS];
    Shape rows = shape_without(codes->shape, 1);
    Value *ids = build_iota(graph, rows, 0);
    if (op->attributes.flag)
        return EMIT(graph, &op_packed_rows, op->attributes, codes, scales, zeros, ids);
    Value *units = build_broadcast(graph, NUMBER(1), rows),
          *nothing = build_broadcast(graph, NUMBER(0), rows);
    Value *levels = EMIT(graph, &op_packed_rows, op->attributes, codes, units, nothing, ids);
    Runs runs = {op_operand(op, PACKED_CODES), 0, size_value(scales->shape.sizes[0])};
    levels = SUBTRACT(levels, spread_over_runs(graph, &runs, zeros));
    return MULTIPLY(levels, spread_over_runs(graph, &runs, scales));
}
