// Ops that normalise along one axis, which is therefore never split: softmax and the norms.
#include "ops/row.h"

BUILDER(call_softmax) {
    Value *x = arguments[0].tensor;
    require_floats(graph, type->name, x, 1);
    return EMIT(graph, type, ATTRIBUTES(.axis = build_axis(graph, &x->shape, arguments[1].integer)), x);
}

static int softmax_factor(const Op *op, int slot UNUSED, int axis) {
    return axis == op->attributes.axis ? FACTOR_NONE : axis;
}

GRADIENT_TERM(of_softmax) {
    return EMIT(graph, &op_softmax_grad, op->attributes, op_result(op), dy);
}

DECOMPOSITION(decompose_softmax) {
    Value *largest = reduce_axis(graph, &op_reduce_max, operands[0], op->attributes.axis);
    Value *weights = build_unary(graph, &op_exp, SUBTRACT(operands[0], largest));
    return DIVIDE(weights, reduce_axis(graph, &op_reduce_sum, weights, op->attributes.axis));
}

DECOMPOSITION(decompose_softmax_grad) {
    Value *y = operands[0], *dy = operands[1];
    return MULTIPLY(y,
                    SUBTRACT(dy, reduce_axis(graph, &op_reduce_sum, MULTIPLY(dy, y), op->attributes.axis)));
}

// The probabilities are exp(y), and each takes its share of the sum of dy.
GRADIENT_TERM(of_log_softmax) {
    Value *total = reduce_axis(graph, &op_reduce_sum, dy, op->attributes.axis);
    return SUBTRACT(dy, MULTIPLY(build_unary(graph, &op_exp, op_result(op)), total));
}

// No probability is formed, so one that would underflow still has its logarithm.
DECOMPOSITION(decompose_log_softmax) {
    int axis = op->attributes.axis;
    Value *shifted = SUBTRACT(operands[0], reduce_axis(graph, &op_reduce_max, operands[0], axis));
    Value *total = reduce_axis(graph, &op_reduce_sum, build_unary(graph, &op_exp, shifted), axis);
    return SUBTRACT(shifted, build_unary(graph, &op_log, total));
}

PRINTER(print_softmax) {
    return print_call(printer, op, 1, PRINTED(", axis = %d", op->attributes.axis));
}

#define SOFTMAX(id)                                                                                          \
    OP(id, #id, COMPOSITE, SHARED, OP_NO_TRAITS, infer_like_first, describe_axis, .factor = softmax_factor,  \
       .gradient_reads = READS_RESULT, .term = of_##id, .decompose = decompose_##id, .zeros = ZEROS_LOST,    \
       .cost = COST_STREAMED,                                                                                \
       .function = FUNCTION(#id, call_softmax, 1, TAKES(TENSOR, "x"), TAKES(INTEGER, "axis", .absent = -1)), \
       .print = print_softmax)

SOFTMAX(log_softmax);
SOFTMAX(softmax);
// (y, dy)
OP(softmax_grad, "softmax_grad", COMPOSITE, SHARED, OP_INTERNAL, infer_like_first,
   .decompose = decompose_softmax_grad);

Value *build_norm(Graph *graph, bool centers, Value *x, Value *weight, Value *bias, double epsilon) {
    require_features(graph, x, weight, 0);
    if (!(epsilon >= 0))
        GRAPH_ERROR(graph, "eps must not be negative, but it is %s", format_number(graph->context, epsilon));
    return op_result(graph_add(graph, centers ? &op_layer_norm : &op_rms_norm, bias ? 3 : 2,
                               (Value *[]){x, weight, bias}, ATTRIBUTES(.norm = {epsilon, centers})));
}

static void describe_norm(Text *text, const Op *op) {
    text_add(text, format_number(text->context, op->attributes.norm.epsilon));
}

GRADIENT_TERM(of_norm) {
    Value *x = op_operand(op, 0);
    if (slot > 0)
        return slot == 1 ? MULTIPLY(dy, EMIT(graph, op->type, op->attributes, x)) : dy;
    return EMIT(graph, &op_norm_grad, op->attributes, x, MULTIPLY(dy, op_operand(op, 1)));
}

static Value *row_mean(Graph *graph, Value *x) {
    return build_mean(graph, x, 1U << last_axis(x), true);
}

typedef struct {
    Value *mean, *scale; // the mean is NULL unless the norm centers
} NormStatistics;

// Gives x less its mean. The backward pass takes the statistics from the forward pass, and so reduces less.
static Value *measure_rows(Graph *graph, const Op *op, Value *x, Decomposer *decomposer, Value **scale) {
    bool centers = op->attributes.norm.centers;
    int64_t key[] = {x->id, centers, 0};
    memcpy(&key[2], &op->attributes.norm.epsilon, sizeof key[2]);
    NormStatistics *known = map_find(&decomposer->norms, key, sizeof key);
    if (known && op->phase == PHASE_BACKWARD) {
        *scale = known->scale;
        return centers ? SUBTRACT(x, known->mean) : x;
    }
    Value *mean = centers ? row_mean(graph, x) : NULL, *centered = centers ? SUBTRACT(x, mean) : x;
    Value *mean_square = row_mean(graph, MULTIPLY(centered, centered));
    *scale = build_unary(graph, &op_rsqrt, ADD(mean_square, NUMBER(op->attributes.norm.epsilon)));
    *map_slot(&decomposer->norms, key, sizeof key) =
        duplicate(graph->context, &(NormStatistics){mean, *scale}, 1, sizeof *known);
    return centered;
}

DECOMPOSITION(decompose_norm) {
    Value *scale, *x = measure_rows(graph, op, operands[0], decomposer, &scale);
    x = MULTIPLY(x, scale);
    x = op->operands.count > 1 ? MULTIPLY(x, operands[1]) : x;
    return op->operands.count > 2 ? ADD(x, operands[2]) : x;
}

DECOMPOSITION(decompose_norm_grad) {
    Value *scale, *x = measure_rows(graph, op, operands[0], decomposer, &scale), *dy = operands[1];
    Value *normal = MULTIPLY(x, scale), *along = MULTIPLY(normal, row_mean(graph, MULTIPLY(dy, normal)));
    dy = op->attributes.norm.centers ? SUBTRACT(dy, row_mean(graph, dy)) : dy;
    return MULTIPLY(SUBTRACT(dy, along), scale);
}

// (x, weight if any, bias if any)
#define NORM(id)                                                                        \
    OP(id, #id, COMPOSITE, NORM, OP_KEEPS_F32, infer_like_first, describe_norm,         \
       .factor = factor_unless_last, .gradient_reads = READS_OPERANDS, .term = of_norm, \
       .decompose = decompose_norm, .zeros = ZEROS_LOST, .cost = COST_STREAMED, .print = print_layer_call)

NORM(layer_norm);
NORM(rms_norm);
// (x, dy times the weight)
OP(norm_grad, "norm_grad", COMPOSITE, NORM, OP_INTERNAL, infer_like_first, .decompose = decompose_norm_grad);
