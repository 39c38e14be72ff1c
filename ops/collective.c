// The collectives, each of which changes a placement on `mesh_axis`. Among primitives, one op may carry
// several values.
#include "ops/row.h"

const OpType *collective_between(const Graph *graph, PlacementKind from, PlacementKind to) {
    for (const OpType *const *row = OP_TABLE; *row; row++)
        if ((*row)->class == CLASS_COLLECTIVE && (*row)->from == from && (*row)->to == to)
            return *row;
    GRAPH_ERROR(graph, "a fault in shardc: no collective makes that change of placement");
}

Value *placed_as(Value *made, const Value *example) {
    memcpy(made->placement, example->placement, sizeof made->placement);
    return made;
}

Value *placed_like(Graph *graph, Value *x, const Value *example) {
    return placed_as(build_reshape(graph, x, x->shape), example);
}

Value *tp_collective(Graph *graph, const OpType *type, Value *x, const Placement *split) {
    return EMIT(graph, type, ATTRIBUTES(.mesh_axis = MESH_TP, .split = split), x);
}

Value *summed_across(Graph *graph, MeshAxis mesh_axis, Value *x) {
    // A view takes the placement, since x may have other users.
    Value *partial = placed_like(graph, x, x);
    partial->placement[mesh_axis] = (Placement){.kind = PLACEMENT_PARTIAL_SUM};
    return EMIT(graph, &op_c_allreduce_sum, ATTRIBUTES(.mesh_axis = mesh_axis), partial);
}

static void infer_collective(Graph *graph, Op *op) {
    MeshAxis mesh_axis = op->attributes.mesh_axis;
    for (int i = 0; i < op->operands.count; i++) {
        const Value *operand = op_operand(op, i);
        const Placement *splits = op->attributes.split;
        Shape shape = operand->shape;
        if (op->type->to == PLACEMENT_SPLIT)
            shape = placement_local_shape(graph->model, mesh_axis, &splits[i], shape);
        if (op->type->from == PLACEMENT_SPLIT)
            shape = shape_with(shape, splits[i].axis, cut_length(&splits[i].cut));
        graph_add_result(graph, op, operand->dtype, shape);
        placed_as(op->results.items[i], operand)->placement[mesh_axis] =
            op->type->to == PLACEMENT_SPLIT ? splits[i] : (Placement){.kind = op->type->to};
    }
}

static void describe_collective(Text *text, const Op *op) {
    text_add(text, mesh_axis_name(op->attributes.mesh_axis));
}

GRADIENT_TERM(of_collective) {
    return EMIT(graph, op->type->gradient, op->attributes, dy);
}

DECOMPOSITION(decompose_identity) {
    return operands[0];
}

DECOMPOSITION(decompose_own_pieces) {
    const Placement *split = op->attributes.split;
    const Piece *pieces = pieces_of(graph, op);
    Values own = {0};
    for (int i = 0; i < split->cut.count; i++)
        VEC_PUSH(graph->context, &own,
                 narrowed(graph, operands[0], split->axis, pieces[i].start, pieces[i].length));
    if (own.count == 1)
        return own.items[0];
    return op_result(graph_add(graph, &op_concat, own.count, own.items, ATTRIBUTES(.axis = split->axis)));
}

// A micro-batch takes its piece of the total.
DECOMPOSITION(decompose_reduce_scatter) {
    if (op->attributes.mesh_axis != MESH_MICRO)
        return op_result(graph_copy(graph, op, operands));
    Value *sum =
        EMIT(graph, &op_c_allreduce_sum, ATTRIBUTES(.mesh_axis = op->attributes.mesh_axis), operands[0]);
    return decompose_own_pieces(graph, op, &sum, decomposer);
}

// The two gathers differ only in their gradients. As one op, a value that needs both travels once.
DECOMPOSITION(decompose_gather) {
    if (op->attributes.mesh_axis != MESH_MICRO)
        return EMIT(graph, &op_c_concat, op->attributes, operands[0]);
    // Micro-batches never exist side by side, so they are joined by adding up each one's pieces amid zeros.
    int axis = op->attributes.split->axis;
    Value *own = take_owned(graph, op, operands[0], axis, build_iota(graph, op_result(op)->shape, axis));
    return EMIT(graph, &op_c_allreduce_sum, ATTRIBUTES(.mesh_axis = MESH_MICRO), own);
}

// The factors are for the other axes of the mesh.
#define COLLECTIVE(id, source, destination, transpose, traits, decomposition)                          \
    OP(id, #id, COLLECTIVE, COLLECTIVE, OP_INTERNAL | (traits), infer_collective, describe_collective, \
       .from = PLACEMENT_##source, .to = PLACEMENT_##destination, .factor = factor_by_axis,            \
       .term = of_collective, .gradient = &op_##transpose, .decompose = (decomposition));

COLLECTIVE_TYPES(COLLECTIVE)
