// Rows of the op table: elementwise ops.
#include "ir/rule.h"

static Shape broadcast_operands(Graph *graph, const Op *op) {
    Shape shape = op->attributes.shape ? *op->attributes.shape : *op_shape(op, 0);
    for (int i = 0; i < op->operands.count; i++)
        if (!shape_broadcast(&shape, op_shape(op, i), &shape))
            GRAPH_ERROR(graph, "shapes %s and %s do not broadcast together",
                        shape_text(graph->context, &shape), shape_text(graph->context, op_shape(op, i)));
    return shape;
}

static void infer_elementwise(Graph *graph, Op *op) {
    DType dtype = op_operand(op, op->operands.count - 1)->dtype;
    // The first two operands of a choice are only compared with each other.
    bool chooses = op->type == &op_select || op->type == &op_at_least;
    for (int i = 0; i < op->operands.count; i++) {
        DType wanted = chooses && i < 2 ? op_operand(op, 0)->dtype : dtype;
        if (op_operand(op, i)->dtype != wanted || (op->type->floats_only && !dtype_is_float(wanted)))
            GRAPH_ERROR(graph, "%s cannot take %s", op->type->name,
                        value_text(graph->context, op_operand(op, i)));
    }
    dtype = op->type == &op_cast ? DTYPE_F32 : op->type == &op_order ? DTYPE_I64 : dtype;
    graph_add_result(graph, op, dtype, broadcast_operands(graph, op));
}

#define ROW(name, only_floats, text)                                                                \
    name, CLASS_ELEMENTWISE, infer_elementwise, .expression = (text), .floats_only = (only_floats), \
                                                .factor = factor_by_broadcast

#define ELEMENTWISE(id, name, only_floats, text) const OpType op_##id = {ROW(name, only_floats, text)}

// In `backward`, $0 is the operand and $1 the gradient of the result.
#define FUNCTION(id, only_floats, forward, backward)                    \
    static const OpType id##_grad = {ROW(#id "_grad", true, backward)}; \
    const OpType op_##id = {ROW(#id, only_floats, forward), .gradient = &id##_grad}

ELEMENTWISE(add, "elementwise_add", false, "$0 + $1");
ELEMENTWISE(subtract, "elementwise_sub", false, "$0 - $1");
ELEMENTWISE(multiply, "elementwise_mul", false, "$0 * $1");
ELEMENTWISE(divide, "elementwise_div", true, "$0 / $1");
ELEMENTWISE(maximum, "elementwise_max", false, MAXIMUM_EXPRESSION);
ELEMENTWISE(select, "select", false, "$0 == $1 ? $2 : $3");
ELEMENTWISE(at_least, "at_least", false, "$0 >= $1 ? $2 : $3");
ELEMENTWISE(negate, "negate", false, "-$0");
ELEMENTWISE(cast, "cast", false, "(float)$0");
ELEMENTWISE(round_bf16, "round_bf16", true, "sc_round_bf16($0)");
ELEMENTWISE(round_f16, "round_f16", true, "sc_round_f16($0)");
ELEMENTWISE(rint, "rint", true, "sc_rint($0)");
// The sum keeps compilers from fusing the product with what follows, which would round it otherwise.
ELEMENTWISE(rounded_product, "rounded_product", true, "$0 * $1 + 0.0f");
// Of integers that are not negative.
ELEMENTWISE(quotient, "quotient", false, "$0 / $1");
ELEMENTWISE(order, "order", true, "sc_order($0)");
// (seed, salt, step, index) to a 32-bit word
ELEMENTWISE(random, "random", false, "sc_random($0 ^ $1, $2, $3)");
// (what is stored, its new value). The old value may not be read afterwards.
ELEMENTWISE(assign, "assign", false, "$1");
// shape
const OpType op_broadcast = {ROW("broadcast", false, "$0"), .localize = localize_shape};

#define SIGMOID(x) "(1.0f / (1.0f + sc_exp(-" x ")))"
// (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and does not cancel.
#define TWO_U "$0 * (1.59576912f + 0.0713548163f * $0 * $0)"
#define TWO_U_SLOPE "(1.59576912f + 0.214064449f * $0 * $0)"

// clang-format off
FUNCTION(exp, true, "sc_exp($0)", "$1 * sc_exp($0)");
FUNCTION(log, true, "sc_log($0)", "$1 / $0");
FUNCTION(sqrt, true, "sc_sqrt($0)", "0.5f * $1 * sc_rsqrt($0)");
FUNCTION(rsqrt, true, "sc_rsqrt($0)", "-0.5f * $1 * sc_rsqrt($0) / $0");
FUNCTION(tanh, true, "sc_tanh($0)", "$1 * (1.0f - sc_tanh($0) * sc_tanh($0))");
FUNCTION(sigmoid, true, SIGMOID("$0"), "$1 / (2.0f + sc_exp($0) + sc_exp(-$0))");
FUNCTION(relu, false, "$0 < 0 ? 0 : $0", "$0 <= 0 ? 0.0f : $1");
FUNCTION(silu, true, "$0 / (1.0f + sc_exp(-$0))",
         "$1 * " SIGMOID("$0") " * (1.0f + $0 * (1.0f - " SIGMOID("$0") "))");
FUNCTION(gelu, true, "0.5f * $0 * (1.0f + sc_erf(0.70710678f * $0))",
         "$1 * (0.5f * (1.0f + sc_erf(0.70710678f * $0)) + 0.39894228f * $0 * sc_exp(-0.5f * $0 * $0))");
FUNCTION(gelu_tanh, true, "$0 / (1.0f + sc_exp(-" TWO_U "))",
         "$1 * " SIGMOID(TWO_U) " * (1.0f + $0 * (1.0f - " SIGMOID(TWO_U) ") * " TWO_U_SLOPE ")");
// clang-format on

ELEMENTWISE(sin, "sin", true, "sc_sin($0)");
ELEMENTWISE(cos, "cos", true, "sc_cos($0)");
// position * base^(-pair / pairs), less whole turns. In floats, position 4096 would be off by 0.0002 radians.
ELEMENTWISE(rotary_angle, "rotary_angle", true, "sc_wrap_angle($0 * sc_pow((double)$1, -(double)$2 / $3))");
