// Statistics over the runs of a weight, for quantisers and masks.
#include "ops/row.h"

int64_t whole_size(const Runs *runs, int axis) {
    return size_value(placements_whole_shape(runs->placed->placement, runs->placed->shape).sizes[axis]);
}

int64_t run_length(const Runs *runs) {
    return whole_size(runs, 0) * whole_size(runs, 1) / runs->count;
}

// Such runs are reduced row by row first, which spares each element any indexing.
static bool are_whole_rows(const Runs *runs) {
    return whole_size(runs, runs->output_axis) % runs->count == 0;
}

static Value *position_along(Graph *graph, const Runs *runs, Shape shape, int axis) {
    return whole_position(graph, shape, runs->placed->placement, axis);
}

Value *place_in_runs(Graph *graph, const Runs *runs) {
    int input_axis = 1 - runs->output_axis;
    Value *row = position_along(graph, runs, runs->placed->shape, runs->output_axis);
    Value *row_start = MULTIPLY(row, INTEGER(whole_size(runs, input_axis)));
    return ADD(row_start, position_along(graph, runs, runs->placed->shape, input_axis));
}

// Each element's entry of a vector that has one for each run.
static Value *spread_over_runs(Graph *graph, const Runs *runs, Value *vector) {
    if (runs->count == 1)
        return reshaped(graph, vector, (Shape){0});
    Value *run = NULL;
    if (are_whole_rows(runs)) {
        Shape rows = shape_with(runs->placed->shape, 1 - runs->output_axis, graph_size(graph, 1));
        run = quotient(graph, position_along(graph, runs, rows, runs->output_axis),
                       whole_size(runs, runs->output_axis) / runs->count);
    } else {
        run = quotient(graph, place_in_runs(graph, runs), run_length(runs));
    }
    return build_take(graph, reshaped(graph, vector, (Shape){1, {graph_size(graph, runs->count)}}), 0, run);
}

Value *complete_reduction(Graph *graph, const Value *placed, unsigned axes, const OpType *type, Value *x) {
    const OpType *collective = collective_between(graph, type->to, PLACEMENT_REPLICATED);
    for (MeshAxis axis = 0; axis < PLACEMENT_AXES; axis++)
        if (placed->placement[axis].kind == PLACEMENT_SPLIT && axes >> placed->placement[axis].axis & 1)
            x = EMIT(graph, collective, ATTRIBUTES(.mesh_axis = axis), x);
    return x;
}

// A piece, or its rows' totals, as [runs, their length], with `absent` where other ranks hold an entry. It
// fuses with the reduction that follows, so it is never stored.
static Value *arranged_in_runs(Graph *graph, const Runs *runs, Value *x, Value *absent) {
    int output_axis = runs->output_axis, input_axis = 1 - output_axis;
    bool by_rows = are_whole_rows(runs);
    int64_t width = by_rows ? 1 : whole_size(runs, input_axis);
    Size length = graph_size(graph, whole_size(runs, output_axis) * width / runs->count);
    Sizes steps = {duplicate(graph->context, (Size[]){length, graph_size(graph, 1)}, 2, sizeof(Size)), 2, 2};
    Value *place = build_counter(graph, (Shape){2, {graph_size(graph, runs->count), length}}, steps), *at[2];
    at[output_axis] = quotient(graph, place, width);
    at[input_axis] = by_rows ? INTEGER(0) : SUBTRACT(place, MULTIPLY(at[output_axis], INTEGER(width)));
    const Placement *split = &runs->placed->placement[MESH_TP];
    bool is_cut = split->kind == PLACEMENT_SPLIT && (split->axis == output_axis || !by_rows);
    if (is_cut)
        at[split->axis] = own_position(graph, MESH_TP, split, at[split->axis]);
    Value *index = ADD(MULTIPLY(at[0], build_size(graph, x->shape.sizes[1])), at[1]);
    Value *flat = reshaped(graph, x, (Shape){1, {shape_elements(graph->model->sizes, &x->shape)}});
    Value *taken = build_take(graph, flat, 0, index);
    return is_cut ? AT_LEAST(at[split->axis], INTEGER(0), taken, absent) : taken;
}

Value *reduce_runs(Graph *graph, const Runs *runs, const OpType *type, Value *x) {
    int input_axis = runs->count ? 1 - runs->output_axis : last_axis(x);
    if (!runs->count || runs->count == whole_size(runs, runs->output_axis))
        return complete_reduction(graph, runs->placed, 1U << input_axis, type,
                                  reduce_axis(graph, type, x, input_axis));
    x = are_whole_rows(runs) ? reduce_axis(graph, type, x, input_axis) : x;
    Value *absent = NUMBER(type->to == PLACEMENT_PARTIAL_SUM ? 0 : -INFINITY);
    Value *own = runs->count == 1 ? reduce_axis(graph, type, x, runs->output_axis)
                                  : reduce_axis(graph, type, arranged_in_runs(graph, runs, x, absent), 1);
    return spread_over_runs(graph, runs, complete_reduction(graph, runs->placed, ~0U, type, own));
}
