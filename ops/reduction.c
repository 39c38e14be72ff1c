// Sums, maxima and means over some axes.
#include "ops/row.h"

// A reduction of everything goes row by row first if rows are this long, so that threads can share it.
enum { LONG_ROW = 128 };

Value *build_reduce(Graph *graph, const OpType *type, Value *x, unsigned axes, bool keep_axes) {
    axes &= (1U << x->shape.rank) - 1;
    return axes ? EMIT(graph, type, ATTRIBUTES(.reduction = {axes, keep_axes}), x) : x;
}

Value *reduce_axis(Graph *graph, const OpType *type, Value *x, int axis) {
    return build_reduce(graph, type, x, 1U << axis, true);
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

BUILDER(call_reduction) {
    return build_reduce(graph, type, arguments[0].tensor, (unsigned)arguments[1].integer,
                        arguments[2].integer);
}

// Nothing has no maximum.
BUILDER(call_max) {
    const Shape *shape = &arguments[0].shape;
    for (int axis = 0; axis < shape->rank; axis++)
        if (arguments[1].integer >> axis & 1)
            graph_require(graph, shape->sizes[axis], true);
    return call_reduction(graph, type, arguments);
}

BUILDER(call_mean) {
    return build_mean(graph, arguments[0].tensor, (unsigned)arguments[1].integer, arguments[2].integer);
}

static bool reduces(const Op *op, int axis) {
    return op->attributes.reduction.axes >> axis & 1;
}

static void infer_reduction(Graph *graph, Op *op) {
    Shape shape = *op_shape(op, 0);
    for (int axis = shape.rank - 1; axis >= 0; axis--)
        if (reduces(op, axis))
            shape = op->attributes.reduction.keeps_axes ? shape_with(shape, axis, graph_size(graph, 1))
                                                        : shape_without(shape, axis);
    graph_add_result(graph, op, op_operand(op, 0)->dtype, shape);
}

static void describe_reduction(Text *text, const Op *op) {
    text_add(text, "axes");
    for (int axis = 0; axis < MAX_AXES; axis++)
        if (reduces(op, axis))
            text_printf(text, " %d", axis);
}

static int reduction_factor(const Op *op, int slot, int axis) {
    if (slot != SLOT_RESULT)
        return axis;
    if (op->attributes.reduction.keeps_axes)
        return reduces(op, axis) ? FACTOR_NONE : axis;
    for (int skipped = 0; skipped <= axis; skipped++)
        axis += reduces(op, skipped);
    return axis;
}

// Something in the shape of a reduction's result, with the reduced axes back in place.
static Value *with_reduced_axes(Graph *graph, const Op *op, Value *x) {
    Shape shape = *op_shape(op, 0);
    for (int axis = 0; axis < shape.rank; axis++)
        if (reduces(op, axis))
            shape.sizes[axis] = graph_size(graph, 1);
    return reshaped(graph, x, shape);
}

GRADIENT_TERM(of_reduce_sum) {
    return build_broadcast(graph, with_reduced_axes(graph, op, dy), *op_shape(op, 0));
}

// Equal maxima share the gradient, on whichever ranks they lie.
static void through_reduce_max(Backward *backward, const Op *op, Value *dy) {
    Graph *graph = backward->graph;
    Value *x = op_operand(op, 0), *largest = op_result(op);
    while (backward->completer[largest->id])
        largest = op_result(backward->completer[largest->id]);
    Value *zero = NUMBER(0), *one = NUMBER(1);
    Value *wins = build_select(graph, x, with_reduced_axes(graph, op, largest), one, zero);
    Value *winners = build_reduce(graph, &op_reduce_sum, wins, op->attributes.reduction.axes, true);
    for (MeshAxis axis = 0; axis < PLACEMENT_AXES; axis++)
        if (placement_is_partial(&op_result(op)->placement[axis]))
            winners = summed_across(graph, axis, winners);
    contribute(backward, x, MULTIPLY(wins, DIVIDE(with_reduced_axes(graph, op, dy), winners)));
}

DECOMPOSITION(decompose_reduction) {
    Value *x = operands[0];
    unsigned axes = op->attributes.reduction.axes, last = 1U << last_axis(x);
    Size row = shape_last(&x->shape);
    if (axes == 2 * last - 1 && axes != last && (!size_is_constant(row) || size_value(row) >= LONG_ROW)) {
        x = build_reduce(graph, op->type, x, last, true);
        axes &= ~last;
    }
    return reshaped(graph, build_reduce(graph, op->type, x, axes, true), op_result(op)->shape);
}

PRINTER(print_reduction) {
    Text axes = {.context = printer->context};
    for (int axis = 0; axis < MAX_AXES; axis++)
        if (reduces(op, axis))
            text_printf(&axes, "%s%d", axes.length ? ", " : "", axis);
    return print_call(printer, op, 1,
                      PRINTED(", axis = [%s]%s", text_string(&axes),
                              op->attributes.reduction.keeps_axes ? ", keepdim = true" : ""));
}

#define REDUCTION_FORMALS TAKES(TENSOR, "x"), TAKES(AXES, "axis"), TAKES(BOOLEAN, "keepdim")
#define REDUCTION(id, traits, ...)                                                                    \
    OP(reduce_##id, "reduce_" #id, REDUCTION, REDUCTION, traits, infer_reduction, describe_reduction, \
       .factor = reduction_factor, .decompose = decompose_reduction, .reduction = #id,                \
       .zeros = ZEROS_OF_FIRST, .cost = COST_STREAMED, .print = print_reduction, __VA_ARGS__)

static const SourceFunction SUM = {
    "sum", call_reduction, 1, {REDUCTION_FORMALS}, .next = FUNCTION("mean", call_mean, 1, REDUCTION_FORMALS)};

REDUCTION(sum, OP_LINEAR, .expression = "$0 + $1", .identity = {"0", "0"}, .to = PLACEMENT_PARTIAL_SUM,
          .gradient_reads = READS_NOTHING, .term = of_reduce_sum, .function = &SUM);
REDUCTION(max, OP_NO_TRAITS, .expression = MAXIMUM_EXPRESSION,
          .identity = {"-9223372036854775807LL - 1", "-SC_INFINITY"}, .to = PLACEMENT_PARTIAL_MAX,
          .gradient_reads = READS_OPERANDS, .all_terms = through_reduce_max,
          .function = FUNCTION("max", call_max, 1, REDUCTION_FORMALS));
