// Reading and writing at computed indices, and the indices of a rank's elements in the whole tensor.
#include "ops/row.h"

Value *build_take(Graph *graph, Value *x, int axis, Value *index) {
    return EMIT(graph, &op_take, ATTRIBUTES(.axis = axis), x, index);
}

static void infer_take(Graph *graph, Op *op) {
    Shape shape = shape_with(*op_shape(op, 0), op->attributes.axis, graph_size(graph, 1));
    if (dtype_is_float(op_operand(op, 1)->dtype) || !shape_broadcast(&shape, op_shape(op, 1), &shape))
        GRAPH_ERROR(graph, "cannot index %s by %s", value_text(graph->context, op_operand(op, 0)),
                    value_text(graph->context, op_operand(op, 1)));
    graph_add_result(graph, op, op_operand(op, 0)->dtype, shape);
}

// (x, an index): x at the index along `axis`, or 0 where that is out of range. The index broadcasts with x's
// other axes.
OP(take, "take", OTHER, SHARED, OP_INTERNAL | OP_GATHERS, infer_take, .describe = describe_axis);
// (a state, an index, x): the state, with x written at the index along `axis`. The index broadcasts
// with x, and where it is out of range nothing is written.
OP(put, "put", OTHER, SHARED, OP_INTERNAL | OP_HEAVY | OP_WRITES_IN_PLACE, infer_like_first,
   .describe = describe_axis);
// (table [count, width], ids [n], rows [n, width]): the table, with each row added at its id, in order. An id
// that is out of range adds nothing.
OP(scatter_add, "scatter_add", OTHER, SHARED, OP_INTERNAL | OP_HEAVY, .infer = infer_like_first);

// How far each element of the rank's piece is from where it was before this split. Past the start of each
// later part, it jumps over what other ranks hold. `shift` is that distance for the later splits of the axis,
// or NULL.
static Value *shift_of(Graph *graph, Shape piece, MeshAxis mesh_axis, const Placement *split, Value *shift) {
    const Piece *pieces = cut_pieces(graph->model, mesh_axis, &split->cut);
    Value *own = build_size(graph, pieces[0].start);
    for (int i = 1; i < split->cut.count; i++) {
        Value *position = build_iota(graph, piece, split->axis);
        position = shift ? ADD(position, shift) : position;
        Value *later = build_size(graph, size_subtract(pieces[i].start, pieces[i].local_start));
        own = AT_LEAST(position, build_size(graph, pieces[i].local_start), later, own);
    }
    if (shift && shift->producer->type == &op_size && split->cut.count == 1)
        return build_size(graph, size_add(shift->producer->attributes.scalar.size, pieces[0].start));
    return shift ? ADD(shift, own) : own;
}

// The shift for all splits of the axis, or NULL if it has none.
static Value *shift_along(Graph *graph, Shape piece, const Placement placements[PLACEMENT_AXES], int axis) {
    Value *shift = NULL;
    for (int mesh_axis = PLACEMENT_AXES - 1; mesh_axis >= 0; mesh_axis--)
        if (placements[mesh_axis].kind == PLACEMENT_SPLIT && placements[mesh_axis].axis == axis)
            shift = shift_of(graph, piece, (MeshAxis)mesh_axis, &placements[mesh_axis], shift);
    return shift;
}

static Value *scaled(Graph *graph, Value *x, Size factor) {
    if (x->producer->type == &op_size)
        return build_size(graph, size_multiply(x->producer->attributes.scalar.size, factor));
    return MULTIPLY(x, build_size(graph, factor));
}

Value *whole_index(Graph *graph, Shape piece, const Placement placements[PLACEMENT_AXES], int first_axis) {
    Shape whole = placements_whole_shape(placements, piece);
    Sizes steps = {.items = NEW_ARRAY(graph->context, Size, whole.rank), .count = whole.rank};
    for (int axis = 0; axis < whole.rank; axis++)
        steps.items[axis] = axis < first_axis
                                ? graph_size(graph, 0)
                                : shape_product(graph->model->sizes, &whole, axis + 1, whole.rank);
    Value *index = build_counter(graph, piece, steps);
    for (int axis = first_axis; axis < whole.rank; axis++) {
        Value *shift = shift_along(graph, piece, placements, axis);
        index = shift ? ADD(index, scaled(graph, shift, steps.items[axis])) : index;
    }
    return index;
}

Value *whole_position(Graph *graph, Shape piece, const Placement placements[PLACEMENT_AXES], int axis) {
    Value *position = build_iota(graph, piece, axis), *shift = shift_along(graph, piece, placements, axis);
    return shift ? ADD(position, shift) : position;
}

Value *own_position(Graph *graph, MeshAxis mesh_axis, const Placement *split, Value *positions) {
    const Piece *pieces = cut_pieces(graph->model, mesh_axis, &split->cut);
    Value *none = INTEGER(-1), *own = none;
    for (const Piece *piece = pieces; piece < pieces + split->cut.count; piece++) {
        Value *local = ADD(positions, build_size(graph, size_subtract(piece->local_start, piece->start)));
        local = AT_LEAST(positions, build_size(graph, size_add(piece->start, piece->length)), none, local);
        own = AT_LEAST(positions, build_size(graph, piece->start), local, own);
    }
    return own;
}

Value *take_owned(Graph *graph, const Op *op, Value *x, int axis, Value *ids) {
    if (!op->attributes.split)
        return build_take(graph, x, axis, ids);
    const Piece *pieces = pieces_of(graph, op);
    Value *sum = NULL;
    for (int i = 0; i < op->attributes.split->cut.count; i++) {
        Value *piece = narrowed(graph, x, axis, pieces[i].local_start, pieces[i].length);
        Value *local_ids = SUBTRACT(ids, build_size(graph, pieces[i].start));
        Value *taken = build_take(graph, piece, axis, local_ids);
        sum = sum ? ADD(sum, taken) : taken;
    }
    return sum;
}
