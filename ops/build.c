// Declarations, arithmetic and rearrangement. The layers of networks are in build_neural.c.
#include "ops/build.h"

#include "ir/rule.h"

#include <inttypes.h>

int build_axis(Graph *graph, const Shape *shape, int64_t axis) {
    if (axis < -shape->rank || axis >= shape->rank)
        GRAPH_ERROR(graph, "a tensor of shape %s has no axis %" PRId64, shape_text(graph->context, shape),
                    axis);
    return (int)(axis < 0 ? axis + shape->rank : axis);
}

static Value *without_operands(Graph *graph, const OpType *type, Attributes attributes) {
    return op_result(graph_add(graph, type, 0, NULL, attributes));
}

static Value *build_stored(Graph *graph, const OpType *type, const Declaration *declaration) {
    for (int axis = 0; axis < declaration->shape.rank; axis++)
        graph_require(graph, declaration->shape.sizes[axis], false);
    return without_operands(graph, type, ATTRIBUTES(.declaration = declaration));
}

Value *build_input(Graph *graph, Declaration *input) {
    VEC_PUSH(graph->context, &graph->model->inputs, input);
    return build_stored(graph, &op_input, input);
}

Value *build_parameter(Graph *graph, Declaration *parameter) {
    VEC_PUSH(graph->context, &graph->model->parameters, parameter);
    return build_stored(graph, &op_parameter, parameter);
}

Value *build_placed(Graph *graph, const Value *stored, MeshAxis axis, Placement placement) {
    Placement placements[MESH_AXES];
    memcpy(placements, stored->placement, sizeof placements);
    placements[axis] = placement;
    Attributes attributes = stored->producer->attributes;
    attributes.stored.placements = placements;
    graph_locate_beside(graph, stored->producer);
    return without_operands(graph, stored->producer->type, attributes);
}

Value *build_number(Graph *graph, double number) {
    return without_operands(graph, &op_constant, ATTRIBUTES(.scalar = {.is_float = true, .number = number}));
}

Value *build_integer(Graph *graph, int64_t integer) {
    return without_operands(graph, &op_constant, ATTRIBUTES(.scalar.integer = integer));
}

Value *build_size(Graph *graph, Size size) {
    if (size_is_constant(size))
        return build_integer(graph, size_value(size));
    return without_operands(graph, &op_size, ATTRIBUTES(.scalar.size = size));
}

Value *build_variable(Graph *graph, int64_t integer) {
    return without_operands(graph, &op_variable, ATTRIBUTES(.scalar.size = graph_size(graph, integer)));
}

Value *build_counter(Graph *graph, Shape shape, Sizes steps) {
    return without_operands(graph, &op_iota,
                            ATTRIBUTES(.iota.steps = steps, .shape = kept_shape(graph, shape)));
}

Value *build_iota(Graph *graph, Shape shape, int axis) {
    Sizes steps = {0};
    while (steps.count < shape.rank)
        VEC_PUSH(graph->context, &steps, graph_size(graph, steps.count == axis));
    return build_counter(graph, shape, steps);
}

Value *build_state(Graph *graph, StateKind kind, const Declaration *declaration) {
    return without_operands(graph, &op_state, ATTRIBUTES(.declaration = declaration, .stored.state = kind));
}

Value *build_broadcast(Graph *graph, Value *x, Shape shape) {
    return EMIT(graph, &op_broadcast, ATTRIBUTES(.shape = kept_shape(graph, shape)), x);
}

Value *build_float(Graph *graph, Value *x) {
    const Op *producer = x->producer;
    if (dtype_is_float(x->dtype))
        return x;
    if (producer->type == &op_constant)
        return build_number(graph, (double)producer->attributes.scalar.integer);
    if (producer->type == &op_size)
        return without_operands(
            graph, &op_size,
            ATTRIBUTES(.scalar = {.is_float = true, .size = producer->attributes.scalar.size}));
    return EMIT(graph, &op_cast, ATTRIBUTES(0), x);
}

Value *build_unary(Graph *graph, const OpType *type, Value *x) {
    x = type->floats_only ? build_float(graph, x) : x;
    return EMIT(graph, type, ATTRIBUTES(0), x);
}

static void promote(Graph *graph, Value **a, Value **b, bool to_float) {
    if (to_float || (*a)->dtype != (*b)->dtype) {
        *a = build_float(graph, *a);
        *b = build_float(graph, *b);
    }
}

Value *build_binary(Graph *graph, const OpType *type, Value *a, Value *b) {
    promote(graph, &a, &b, type->floats_only);
    return EMIT(graph, type, ATTRIBUTES(0), a, b);
}

Value *build_select(Graph *graph, Value *a, Value *b, Value *equal, Value *other) {
    promote(graph, &a, &b, false);
    promote(graph, &equal, &other, false);
    return EMIT(graph, &op_select, ATTRIBUTES(0), a, b, equal, other);
}

Value *build_reduce(Graph *graph, const OpType *type, Value *x, unsigned axes, bool keep_axes) {
    axes &= (1U << x->shape.rank) - 1;
    for (int axis = 0; type == &op_reduce_max && graph->level == LEVEL_LOGICAL && axis < x->shape.rank;
         axis++)
        if (axes >> axis & 1)
            graph_require(graph, x->shape.sizes[axis], true);
    return axes ? EMIT(graph, type, ATTRIBUTES(.reduction = {axes, keep_axes}), x) : x;
}

// The count is that of the whole tensor, so a mean over a split axis is never a mean of means.
Value *build_mean(Graph *graph, Value *x, unsigned axes, bool keep_axes) {
    Size count = graph_size(graph, 1);
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (axes >> axis & 1)
            count = size_multiply(count, x->shape.sizes[axis]);
    Value *sum = build_reduce(graph, &op_reduce_sum, build_float(graph, x), axes, keep_axes);
    return build_binary(graph, &op_divide, sum, build_size(graph, count));
}

Value *build_transpose(Graph *graph, Value *x, int64_t first, int64_t second) {
    int axis = build_axis(graph, &x->shape, first), other_axis = build_axis(graph, &x->shape, second);
    return EMIT(graph, &op_transpose, ATTRIBUTES(.transpose = {axis, other_axis}), x);
}

Value *build_reshape(Graph *graph, Value *x, Shape shape) {
    int open_axis = NO_AXIS;
    for (int axis = 0; axis < shape.rank; axis++) {
        if (!size_is(shape.sizes[axis], -1)) {
            if (graph->level == LEVEL_LOGICAL)
                graph_require(graph, shape.sizes[axis], false);
        } else if (open_axis == NO_AXIS) {
            open_axis = axis;
        } else {
            GRAPH_ERROR(graph, "reshape takes only one -1, but the shape is %s",
                        shape_text(graph->context, &shape));
        }
    }
    if (open_axis != NO_AXIS) {
        SizeTable *sizes = graph->model->sizes;
        Shape known = shape_without(shape, open_axis);
        Size rest = graph_divide(graph, shape_elements(sizes, &x->shape), shape_elements(sizes, &known));
        if (!rest)
            GRAPH_ERROR(graph, "cannot reshape %s to %s", shape_text(graph->context, &x->shape),
                        shape_text(graph->context, &shape));
        shape.sizes[open_axis] = rest;
    }
    return EMIT(graph, &op_reshape, ATTRIBUTES(.shape = kept_shape(graph, shape)), x);
}

static void check_part_count(Graph *graph, int64_t count) {
    if (count < 1 || count > MAX_SPLIT_PARTS)
        GRAPH_ERROR(graph, "a split has from 1 to %d parts, not %" PRId64, MAX_SPLIT_PARTS, count);
}

Values build_split(Graph *graph, Value *x, Sizes sizes, int64_t axis) {
    check_part_count(graph, sizes.count);
    VEC_EACH (size, &sizes)
        graph_require(graph, *size, false);
    Attributes attributes = {.axis = build_axis(graph, &x->shape, axis), .parts.sizes = sizes};
    return graph_add(graph, &op_split, 1, &x, attributes)->results;
}

Values build_split_equally(Graph *graph, Value *x, int64_t count, int64_t axis) {
    check_part_count(graph, count);
    Size length = x->shape.sizes[build_axis(graph, &x->shape, axis)];
    Size each = graph_divide(graph, length, graph_size(graph, count));
    if (!each)
        GRAPH_ERROR(graph, "cannot split %s into %" PRId64 " equal parts: the axis has %s",
                    shape_text(graph->context, &x->shape), count, size_text(length));
    Sizes sizes = {0};
    while (sizes.count < count)
        VEC_PUSH(graph->context, &sizes, each);
    return build_split(graph, x, sizes, axis);
}

Value *build_concat(Graph *graph, Values tensors, int64_t axis) {
    if (tensors.count < 1 || tensors.count > MAX_SPLIT_PARTS)
        GRAPH_ERROR(graph, "concat takes from 1 to %d tensors, not %d", MAX_SPLIT_PARTS, tensors.count);
    bool has_float = false;
    VEC_EACH (tensor, &tensors)
        has_float |= dtype_is_float((*tensor)->dtype);
    Values operands = {0};
    VEC_EACH (tensor, &tensors)
        VEC_PUSH(graph->context, &operands, has_float ? build_float(graph, *tensor) : *tensor);
    Attributes attributes = {.axis = build_axis(graph, &tensors.items[0]->shape, axis)};
    return op_result(graph_add(graph, &op_concat, operands.count, operands.items, attributes));
}

// Matrix libraries take floats alone. The terms are summed as they are made, and never stored.
static Value *integer_product(Graph *graph, Value *a, Value *b) {
    Size one = graph_size(graph, 1);
    if (shape_last(&a->shape) != b->shape.sizes[b->shape.rank - 2])
        GRAPH_ERROR(graph, "matmul cannot multiply %s by %s", shape_text(graph->context, &a->shape),
                    shape_text(graph->context, &b->shape));
    a = build_reshape(graph, a, shape_inserting(a->shape, a->shape.rank, one));
    b = build_reshape(graph, b, shape_inserting(b->shape, b->shape.rank - 2, one));
    Value *terms = build_binary(graph, &op_multiply, a, b);
    return build_reduce(graph, &op_reduce_sum, terms, 1U << (terms->shape.rank - 2), false);
}

Value *build_product(Graph *graph, Value *a, Value *b, bool transpose_b) {
    Size one = graph_size(graph, 1);
    bool a_is_vector = a->shape.rank == 1, b_is_vector = b->shape.rank == 1;
    if (a_is_vector)
        a = build_reshape(graph, a, shape_inserting(a->shape, 0, one));
    if (b_is_vector)
        b = build_reshape(graph, b, shape_inserting(b->shape, 1, one));
    Value *product = dtype_is_float(a->dtype)
                         ? EMIT(graph, &op_matmul, ATTRIBUTES(.matmul.transposed = transpose_b), a, b)
                         : integer_product(graph, a, b);
    Shape shape = product->shape;
    if (a_is_vector)
        shape = shape_without(shape, shape.rank - 2);
    if (b_is_vector)
        shape = shape_without(shape, shape.rank - 1);
    return a_is_vector || b_is_vector ? build_reshape(graph, product, shape) : product;
}

Value *build_matmul(Graph *graph, Value *a, Value *b) {
    if (a->dtype != b->dtype || a->shape.rank == 0 || b->shape.rank == 0)
        GRAPH_ERROR(
            graph,
            "matmul takes two tensors of floats, or two of integers, with at least one axis, not %s and %s",
            value_text(graph->context, a), value_text(graph->context, b));
    return build_product(graph, a, b, false);
}
