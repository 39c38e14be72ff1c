#include "ops/row.h"

#define TABLE_ENTRY(name, ...) &op_##name,
const OpType *const OP_TABLE[] = {OP_TYPES(TABLE_ENTRY) NULL};

int build_axis(Graph *graph, const Shape *shape, int64_t axis) {
    if (axis < -shape->rank || axis >= shape->rank)
        GRAPH_ERROR(graph, "a tensor of shape %s has no axis %" PRId64, shape_text(graph->context, shape),
                    axis);
    return (int)(axis < 0 ? axis + shape->rank : axis);
}

void require_floats(Graph *graph, const char *user, const Value *x, int least_rank) {
    if (!dtype_is_float(x->dtype))
        GRAPH_ERROR(graph, "%s takes floats, not %s", user, value_text(graph->context, x));
    if (x->shape.rank < least_rank)
        GRAPH_ERROR(graph, "%s needs at least %d %s, but got %s", user, least_rank,
                    least_rank == 1 ? "axis" : "axes", value_text(graph->context, x));
}

void require_integers(Graph *graph, const char *user, const Value *x) {
    if (dtype_is_float(x->dtype))
        GRAPH_ERROR(graph, "%s must be integers, not %s", user, value_text(graph->context, x));
}

void require_fraction(Graph *graph, const char *user, double x) {
    if (!(x >= 0 && x <= 1))
        GRAPH_ERROR(graph, "%s must be from 0 to 1, not %s", user, format_number(graph->context, x));
}

void require_features(Graph *graph, const Value *x, const Value *weight, int axis) {
    require_floats(graph, graph->layer, x, 1);
    Size features = weight->shape.sizes[axis];
    if (shape_last(&x->shape) != features)
        GRAPH_ERROR(graph, "%s takes [..., %s], but got %s; its weight is %s", graph->layer,
                    size_text(features), shape_text(graph->context, &x->shape),
                    shape_text(graph->context, &weight->shape));
}

void infer_like_first(Graph *graph, Op *op) {
    graph_add_result(graph, op, op_operand(op, 0)->dtype, *op_shape(op, 0));
}

void describe_axis(Text *text, const Op *op) {
    text_printf(text, "axis %d", op->attributes.axis);
}

int factor_by_axis(const Op *op UNUSED, int slot UNUSED, int axis) {
    return axis;
}

int factor_unless_last(const Op *op, int slot, int axis) {
    return is_last(op, slot, axis) ? FACTOR_NONE : axis;
}

int factor_by_broadcast(const Op *op, int slot, int axis) {
    const Shape *shape = op_shape(op, slot), *result = op_shape(op, SLOT_RESULT);
    int result_axis = axis + result->rank - shape->rank;
    return shape->sizes[axis] == result->sizes[result_axis] ? result_axis : FACTOR_NONE;
}

Shape local_result_shape(const Op *op, const Signature *signature, int index) {
    return placement_local_shape(signature->model, signature->mesh_axis, &signature->results[index],
                                 op->results.items[index]->shape);
}

Op *localize_shape(Graph *graph, const Op *op, const Signature *signature, Value *const *operands) {
    Shape shape = local_result_shape(op, signature, 0);
    return graph_add(graph, op->type, 1, operands, ATTRIBUTES(.shape = &shape));
}

Value *pass_gradient(Graph *graph UNUSED, const Op *op UNUSED, int slot UNUSED, Value *dy) {
    return dy;
}

static Placement transposed(Placement placement) {
    if (placement.kind == PLACEMENT_FANNED_OUT)
        return (Placement){.kind = PLACEMENT_PARTIAL_SUM};
    return placement_is_partial(&placement) ? (Placement){.kind = PLACEMENT_FANNED_OUT} : placement;
}

Value *placed_for(Backward *backward, const Value *forward, Value *gradient) {
    Graph *graph = backward->graph;
    bool fits = true;
    for (MeshAxis axis = 0; axis < PLACEMENT_AXES; axis++) {
        Placement wanted = transposed(forward->placement[axis]);
        fits &= placement_equal(&gradient->placement[axis], &wanted, mesh_degree(graph->model->mesh, axis));
    }
    if (!fits && map_find(&backward->placed, &gradient->id, sizeof gradient->id))
        gradient = build_reshape(graph, gradient, gradient->shape);
    for (MeshAxis axis = 0; axis < PLACEMENT_AXES; axis++)
        gradient->placement[axis] = transposed(forward->placement[axis]);
    *map_slot(&backward->placed, &gradient->id, sizeof gradient->id) = gradient;
    return gradient;
}

void contribute(Backward *backward, const Value *forward, Value *term) {
    Graph *graph = backward->graph;
    Value **sum = &backward->gradients[forward->id];
    if (backward->active[forward->id])
        *sum = placed_for(backward, forward, *sum ? ADD(*sum, term) : term);
}

Value *gradient_of(Backward *backward, const Value *forward) {
    Graph *graph = backward->graph;
    Value *sum = backward->gradients[forward->id];
    return sum ? sum : placed_for(backward, forward, build_broadcast(graph, NUMBER(0), forward->shape));
}
