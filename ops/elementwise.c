// Elementwise ops, whose operands broadcast.
#include "ops/row.h"

Value *build_broadcast(Graph *graph, Value *x, Shape shape) {
    return EMIT(graph, &op_broadcast, ATTRIBUTES(.shape = &shape), x);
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

Value *quotient(Graph *graph, Value *x, int64_t divisor) {
    return divisor == 1 ? x : build_binary(graph, &op_quotient, x, INTEGER(divisor));
}

const OpType *rounding_op(DType precision) {
    return precision == op_round_bf16.rounds_to  ? &op_round_bf16
           : precision == op_round_f16.rounds_to ? &op_round_f16
                                                 : NULL;
}

// The first `compared` operands need agree only with each other, and the rest with the last.
static void infer_as(Graph *graph, Op *op, int compared, DType result) {
    Shape shape = op->attributes.shape ? *op->attributes.shape : *op_shape(op, 0);
    for (int i = 0; i < op->operands.count; i++) {
        DType wanted = op_operand(op, i < compared ? 0 : op->operands.count - 1)->dtype;
        if (op_operand(op, i)->dtype != wanted || (op->type->floats_only && !dtype_is_float(wanted)))
            GRAPH_ERROR(graph, "%s cannot take %s", op->type->name,
                        value_text(graph->context, op_operand(op, i)));
        if (!shape_broadcast(&shape, op_shape(op, i), &shape))
            GRAPH_ERROR(graph, "shapes %s and %s do not broadcast together",
                        shape_text(graph->context, &shape), shape_text(graph->context, op_shape(op, i)));
    }
    graph_add_result(graph, op, result, shape);
}

static void infer_alike(Graph *graph, Op *op) {
    infer_as(graph, op, 0, op_operand(op, 0)->dtype);
}

static void infer_choice(Graph *graph, Op *op) {
    infer_as(graph, op, 2, op_operand(op, 2)->dtype);
}

static void infer_cast(Graph *graph, Op *op) {
    infer_as(graph, op, 0, DTYPE_F32);
}

static void infer_order(Graph *graph, Op *op) {
    infer_as(graph, op, 0, DTYPE_I64);
}

#define ELEMENTWISE(id, name, traits, text, ...)                                     \
    OP(id, name, ELEMENTWISE, SHARED, OP_POINTWISE | (traits), .expression = (text), \
       .factor = factor_by_broadcast, __VA_ARGS__)
// One that a source can yield, and that joins a neighbour's kernel.
#define ARITHMETIC(id, name, traits, text, reads, zero_rule, printer, ...)                                   \
    ELEMENTWISE(id, name, traits, text, .gradient_reads = (reads), .zeros = (zero_rule), .cost = COST_FUSED, \
                .print = (printer), __VA_ARGS__)
// One that only passes add.
#define PRIMITIVE(id, text, ...) ELEMENTWISE(id, #id, OP_INTERNAL, text, .infer = infer_alike, __VA_ARGS__)

GRADIENT_TERM(of_difference) {
    return slot == op->operands.count - 1 ? build_unary(graph, &op_negate, dy) : dy;
}

GRADIENT_TERM(of_product) {
    return MULTIPLY(dy, op_operand(op, 1 - slot));
}

GRADIENT_TERM(of_quotient) {
    Value *share = DIVIDE(dy, op_operand(op, 1));
    return slot == 0 ? share : build_unary(graph, &op_negate, MULTIPLY(share, op_result(op)));
}

// Its expression is "$0 + $1" or the like.
PRINTER(print_infix) {
    return (SourceExpression){
        PRINTED("%s %c %s", bracketed(printer, op, 0), op->type->expression[3], bracketed(printer, op, 1)),
        true};
}

PRINTER(print_negation) {
    return (SourceExpression){PRINTED("-%s", bracketed(printer, op, 0)), true};
}

PRINTER(print_cast) {
    return (SourceExpression){PRINTED("1.0 * %s", bracketed(printer, op, 0)), true};
}

// For the ops that count a cross-entropy's targets.
PRINTER(print_nothing) {
    return (SourceExpression){0};
}

ARITHMETIC(add, "elementwise_add", OP_LINEAR, "$0 + $1", READS_NOTHING, ZEROS_OF_ALL, print_infix,
           .infer = infer_alike, .term = pass_gradient);
ARITHMETIC(subtract, "elementwise_sub", OP_LINEAR, "$0 - $1", READS_NOTHING, ZEROS_OF_ALL, print_infix,
           .infer = infer_alike, .term = of_difference);
ARITHMETIC(multiply, "elementwise_mul", OP_NO_TRAITS, "$0 * $1", READS_OTHER_OPERAND, ZEROS_OF_ANY,
           print_infix, .infer = infer_alike, .term = of_product);
ARITHMETIC(divide, "elementwise_div", OP_NO_TRAITS, "$0 / $1", READS_OTHER_OPERAND, ZEROS_OF_FIRST,
           print_infix, .infer = infer_alike, .term = of_quotient, .floats_only = true);
ARITHMETIC(negate, "negate", OP_LINEAR, "-$0", READS_NOTHING, ZEROS_OF_FIRST, print_negation,
           .infer = infer_alike, .term = of_difference);
ARITHMETIC(maximum, "elementwise_max", OP_NO_TRAITS, MAXIMUM_EXPRESSION, NO_GRADIENT, ZEROS_LOST,
           print_nothing, .infer = infer_alike);
ARITHMETIC(select, "select", OP_NO_TRAITS, "$0 == $1 ? $2 : $3", NO_GRADIENT, ZEROS_LOST, print_nothing,
           .infer = infer_choice);
ARITHMETIC(cast, "cast", OP_KEEPS_VALUES, "(float)$0", NO_GRADIENT, ZEROS_LOST, print_cast,
           .infer = infer_cast);
ARITHMETIC(broadcast, "broadcast", OP_LINEAR | OP_KEEPS_VALUES, "$0", READS_NOTHING, ZEROS_OF_FIRST,
           print_operand, .infer = infer_alike, .term = pass_gradient, .localize = localize_shape);

ELEMENTWISE(at_least, "at_least", OP_INTERNAL, "$0 >= $1 ? $2 : $3", .infer = infer_choice);
ELEMENTWISE(order, "order", OP_INTERNAL, "sc_order($0)", .infer = infer_order, .floats_only = true);
// (what is stored, its new value)
ELEMENTWISE(assign, "assign", OP_INTERNAL | OP_WRITES_IN_PLACE | OP_ALWAYS_KEPT, "$1", .infer = infer_alike);
PRIMITIVE(round_bf16, "sc_round_bf16($0)", .floats_only = true, .rounds_to = DTYPE_BF16);
PRIMITIVE(round_f16, "sc_round_f16($0)", .floats_only = true, .rounds_to = DTYPE_F16);
PRIMITIVE(rint, "sc_rint($0)", .floats_only = true);
// The sum keeps compilers from fusing the product with what follows, which would round it otherwise.
PRIMITIVE(rounded_product, "$0 * $1 + 0.0f", .floats_only = true);
PRIMITIVE(quotient, "$0 / $1", .floats_only = false);
// (seed, salt, step, index) to a 32-bit word
PRIMITIVE(random, "sc_random($0 ^ $1, $2, $3)", .floats_only = false);
PRIMITIVE(sin, "sc_sin($0)", .floats_only = true);
PRIMITIVE(cos, "sc_cos($0)", .floats_only = true);
// position * base^(-pair / pairs), less whole turns. In floats, position 4096 would be off by 0.0002 radians.
PRIMITIVE(rotary_angle, "sc_wrap_angle($0 * sc_pow((double)$1, -(double)$2 / $3))", .floats_only = true);

static double fold_rsqrt(double x) {
    return 1 / sqrt(x);
}

static double fold_sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static double fold_relu(double x) {
    return fmax(x, 0);
}

static double fold_silu(double x) {
    return x * fold_sigmoid(x);
}

static double fold_gelu(double x) {
    return x * erfc(-x * M_SQRT1_2) / 2;
}

static double fold_gelu_tanh(double x) {
    return x * (1 + tanh(sqrt(M_2_PI) * (x + 0.044715 * x * x * x))) / 2;
}

BUILDER(call_activation) {
    return build_unary(graph, type, arguments[0].tensor);
}

GRADIENT_TERM(of_function) {
    return EMIT(graph, op->type->gradient, ATTRIBUTES(0), op_operand(op, 0), dy);
}

// In `backward`, $0 is the operand and $1 the gradient of the result.
#define ACTIVATION(id, source, folder, only_floats, zero_rule, forward, backward)                    \
    static PRIMITIVE(id##_grad, backward, .floats_only = true);                                      \
    ELEMENTWISE(id, #id, OP_ACTIVATION, forward, .infer = infer_alike, .floats_only = (only_floats), \
                .gradient_reads = READS_OPERANDS, .term = of_function, .gradient = &op_##id##_grad,  \
                .zeros = (zero_rule), .cost = COST_STREAMED, .function = (source), .fold = (folder), \
                .print = print_plain_call)
#define NAMED(name) FUNCTION(name, call_activation, 1, TAKES(TENSOR, "x|input"))

static const SourceFunction GELU = {
    "gelu",
    call_activation,
    1,
    {TAKES(TENSOR, "x"), TAKES(CHOICE, "approximate", .choices = {"none", "tanh"})},
    .variant = &op_gelu_tanh};

#define SIGMOID(x) "(1.0f / (1.0f + sc_exp(-" x ")))"
// (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and does not cancel.
#define TWO_U "$0 * (1.59576912f + 0.0713548163f * $0 * $0)"
#define TWO_U_SLOPE "(1.59576912f + 0.214064449f * $0 * $0)"

// clang-format off
ACTIVATION(exp, NAMED("exp"), exp, true, ZEROS_LOST, "sc_exp($0)", "$1 * sc_exp($0)");
ACTIVATION(log, NAMED("log"), log, true, ZEROS_LOST, "sc_log($0)", "$1 / $0");
ACTIVATION(sqrt, NAMED("sqrt"), sqrt, true, ZEROS_OF_FIRST, "sc_sqrt($0)", "0.5f * $1 * sc_rsqrt($0)");
ACTIVATION(rsqrt, NAMED("rsqrt"), fold_rsqrt, true, ZEROS_LOST, "sc_rsqrt($0)",
           "-0.5f * $1 * sc_rsqrt($0) / $0");
ACTIVATION(tanh, NAMED("tanh"), tanh, true, ZEROS_OF_FIRST, "sc_tanh($0)",
           "$1 * (1.0f - sc_tanh($0) * sc_tanh($0))");
ACTIVATION(sigmoid, NAMED("sigmoid"), fold_sigmoid, true, ZEROS_LOST, SIGMOID("$0"),
           "$1 / (2.0f + sc_exp($0) + sc_exp(-$0))");
ACTIVATION(relu, NAMED("relu"), fold_relu, false, ZEROS_OF_FIRST, "$0 < 0 ? 0 : $0", "$0 <= 0 ? 0.0f : $1");
ACTIVATION(silu, NAMED("silu"), fold_silu, true, ZEROS_OF_FIRST, "$0 / (1.0f + sc_exp(-$0))",
           "$1 * " SIGMOID("$0") " * (1.0f + $0 * (1.0f - " SIGMOID("$0") "))");
ACTIVATION(gelu, &GELU, fold_gelu, true, ZEROS_OF_FIRST, "0.5f * $0 * (1.0f + sc_erf(0.70710678f * $0))",
           "$1 * (0.5f * (1.0f + sc_erf(0.70710678f * $0)) + 0.39894228f * $0 * sc_exp(-0.5f * $0 * $0))");
ACTIVATION(gelu_tanh, NAMED("gelu_tanh"), fold_gelu_tanh, true, ZEROS_OF_FIRST,
           "$0 / (1.0f + sc_exp(-" TWO_U "))",
           "$1 * " SIGMOID(TWO_U) " * (1.0f + $0 * (1.0f - " SIGMOID(TWO_U) ") * " TWO_U_SLOPE ")");
// clang-format on
