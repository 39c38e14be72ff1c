// Dropout. Whether an element is kept follows from its index in the whole tensor, so it is the same on every
// mesh.
#include "ops/row.h"

BUILDER(call_dropout) {
    Value *x = arguments[0].tensor;
    double probability = arguments[1].number;
    require_floats(graph, "dropout", x, 0);
    require_fraction(graph, "a dropout probability", probability);
    return probability == 0 ? x : EMIT(graph, type, ATTRIBUTES(.dropout.probability = probability), x);
}

static void describe_dropout(Text *text, const Op *op) {
    text_add(text, format_number(text->context, op->attributes.dropout.probability));
}

GRADIENT_TERM(of_dropout) {
    return EMIT(graph, &op_dropout_grad, op->attributes, dy, op_result(op));
}

// Also its gradient, which draws the same words again. Both are placed as their last operand.
DECOMPOSITION(decompose_dropout) {
    if (!decomposer->drops_out && !op->attributes.drops.outside_training)
        return operands[0];
    const Value *placed = op_operand(op, op->operands.count - 1);
    Value *salt = build_variable(graph, op->attributes.dropout.salt);
    Value *seed = build_count(graph, RANDOM_SEED), *step = build_count(graph, RANDOM_STEP);
    Value *word = EMIT(graph, &op_random, ATTRIBUTES(0), seed, salt, step,
                       whole_index(graph, placed->shape, placed->placement, 0));
    Value *threshold = build_integer(graph, dropout_threshold(op->attributes.dropout.probability));
    Value *kept = MULTIPLY(operands[0], NUMBER(dropout_gain(op->attributes.dropout.probability)));
    return AT_LEAST(word, threshold, kept, NUMBER(0));
}

PRINTER(print_dropout) {
    return print_call(printer, op, 1,
                      PRINTED(", %s", float_text(printer, op->attributes.dropout.probability)));
}

OP(dropout, "dropout", COMPOSITE, DROPS, OP_LINEAR | OP_POINTWISE | OP_TRAINING_ONLY, infer_like_first,
   describe_dropout, .factor = factor_by_axis, .gradient_reads = READS_NOTHING, .term = of_dropout,
   .decompose = decompose_dropout, .zeros = ZEROS_OF_FIRST, .cost = COST_FUSED,
   .function = FUNCTION("dropout", call_dropout, 2, TAKES(TENSOR, "x"), TAKES(NUMBER, "p")),
   .print = print_dropout);
// (dy, y)
OP(dropout_grad, "dropout_grad", COMPOSITE, DROPS, OP_INTERNAL, infer_like_first,
   .decompose = decompose_dropout);
