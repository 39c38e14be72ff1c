#include "passes/algebra.h"

#include "ir/rule.h"

Value *reduce_axis(Graph *graph, const OpType *type, Value *x, int axis) {
    return build_reduce(graph, type, x, 1U << axis, true);
}

Value *reshaped(Graph *graph, Value *x, Shape shape) {
    return shape_equal(&x->shape, &shape) ? x : build_reshape(graph, x, shape);
}

Value *narrowed(Graph *graph, Value *x, int axis, Size start, Size length) {
    const Shape *shape = kept_shape(graph, shape_with(x->shape, axis, length));
    return EMIT(graph, &op_narrow, ATTRIBUTES(.axis = axis, .narrow.start = start, .shape = shape), x);
}

Value *element_of(Graph *graph, Value *vector, int index) {
    Size start = graph_size(graph, index);
    return reshaped(graph, narrowed(graph, vector, 0, start, graph_size(graph, 1)), (Shape){0});
}

Value *build_control(Graph *graph, int clock, Control control) {
    return element_of(graph, build_state(graph, STATE_CONTROLS, &graph->model->controls),
                      clock * CONTROL_COUNT + (int)control);
}

Value *build_count(Graph *graph, int index) {
    return element_of(graph, build_state(graph, STATE_RANDOM, &graph->model->random), index);
}

Value *from_update(Graph *graph, int64_t start, Value *then, Value *before) {
    return start > 0
               ? AT_LEAST(build_count(graph, RANDOM_UPDATES), build_variable(graph, start), then, before)
               : then;
}

Value *placed_like(Graph *graph, Value *x, const Value *example) {
    Value *view = build_reshape(graph, x, x->shape);
    memcpy(view->placement, example->placement, sizeof view->placement);
    return view;
}

Value *summed_across(Graph *graph, MeshAxis mesh_axis, Value *x) {
    // A view takes the placement, since x may have other users.
    Value *partial = placed_like(graph, x, x);
    partial->placement[mesh_axis] = (Placement){.kind = PLACEMENT_PARTIAL_SUM};
    return EMIT(graph, &op_c_allreduce_sum, ATTRIBUTES(.mesh_axis = mesh_axis), partial);
}

Value *quotient(Graph *graph, Value *x, int64_t divisor) {
    return divisor == 1 ? x : build_binary(graph, &op_quotient, x, INTEGER(divisor));
}

Value *placed_as(Value *made, const Value *example) {
    made->placement[MESH_TP] = example->placement[MESH_TP];
    return made;
}

Value *tp_collective(Graph *graph, const OpType *type, Value *x, const Placement *split) {
    return EMIT(graph, type, ATTRIBUTES(.mesh_axis = MESH_TP, .split = split), x);
}
