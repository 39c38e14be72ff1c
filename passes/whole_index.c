#include "passes/decompose.h"

// Past the start of each later part, the index jumps over what other ranks hold.
static Value *skip_between_parts(Graph *graph, Value *index, const Placement *split, const Piece *pieces,
                                 Size step) {
    for (int i = 1; i < split->cut.count; i++) {
        Size gap = size_subtract(pieces[i].start, size_add(pieces[i - 1].start, pieces[i - 1].length));
        Value *position = build_iota(graph, index->shape, split->axis);
        Value *later = ADD(index, build_size(graph, size_multiply(gap, step)));
        index = AT_LEAST(position, build_size(graph, pieces[i].local_start), later, index);
    }
    return index;
}

Value *whole_index(Graph *graph, Shape piece, const Placement placements[PLACEMENT_AXES], int first_axis) {
    Shape whole = placements_whole_shape(placements, piece);
    Sizes steps = {.items = NEW_ARRAY(graph->context, Size, whole.rank), .count = whole.rank};
    for (int axis = 0; axis < whole.rank; axis++)
        steps.items[axis] = axis < first_axis
                                ? graph_size(graph, 0)
                                : shape_product(graph->model->sizes, &whole, axis + 1, whole.rank);
    Value *index = build_counter(graph, piece, steps);
    for (MeshAxis mesh_axis = 0; mesh_axis < PLACEMENT_AXES; mesh_axis++) {
        const Placement *split = &placements[mesh_axis];
        if (split->kind != PLACEMENT_SPLIT || split->axis < first_axis)
            continue;
        const Piece *pieces = cut_pieces(graph->model, mesh_axis, &split->cut);
        Size step = steps.items[split->axis];
        index = ADD(index, build_size(graph, size_multiply(pieces[0].start, step)));
        index = skip_between_parts(graph, index, split, pieces, step);
    }
    return index;
}
