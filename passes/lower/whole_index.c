#include "passes/lower/decompose.h"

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
    return shift ? ADD(shift, own) : own;
}

// For all splits of the axis; NULL if it has none.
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
