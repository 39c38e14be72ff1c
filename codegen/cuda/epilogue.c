#include "codegen/cuda/epilogue.h"

// The op of that type that alone reads the value, or NULL.
static const Op *only_user(const Fuser *fuser, const Value *value, const OpType *type) {
    const ValueState *state = &fuser->values[value->id];
    return state->uses == 1 && state->user && state->user->type == type ? state->user : NULL;
}

// Gives its result.
static const Value *absorb(Epilogue *epilogue, const Op *op) {
    epilogue->ops[epilogue->op_count++] = op;
    return op_result(op);
}

static bool is_zero(const Value *value) {
    const Op *op = value->producer;
    return op->type == &op_constant && op->attributes.scalar.number == 0 &&
           op->attributes.scalar.integer == 0;
}

// total = (round == 0 ? 0 : total) + product, as passes/lower/sections.c adds up micro-batches.
static Epilogue find_accumulation(const Fuser *fuser, const Value *product) {
    Epilogue epilogue = {.result_type = DTYPE_F32};
    const Op *reshape = only_user(fuser, product, &op_reshape);
    const Op *sum = only_user(fuser, reshape ? op_result(reshape) : product, &op_add);
    const Op *assign = sum ? only_user(fuser, op_result(sum), &op_assign) : NULL;
    if (!assign)
        return epilogue;
    const Value *total = op_operand(assign, 0), *so_far = op_operand(sum, 0);
    const Op *choice = so_far->producer;
    if (choice->type != &op_select || !only_user(fuser, so_far, &op_add) ||
        op_operand(choice, 0)->producer->type != &op_size || !is_zero(op_operand(choice, 1)) ||
        !is_zero(op_operand(choice, 2)) || op_operand(choice, 3) != total ||
        total->producer->type != &op_state || fuser->values[total->id].uses != 2 ||
        !shape_equal(&total->shape, &product->shape))
        return epilogue;
    if (reshape)
        absorb(&epilogue, reshape);
    absorb(&epilogue, choice);
    absorb(&epilogue, sum);
    absorb(&epilogue, assign);
    epilogue.total = total;
    epilogue.keeps_total = size_minimum(op_operand(choice, 0)->producer->attributes.scalar.size,
                                        size_constant(fuser->emitter->sizes, 1));
    return epilogue;
}

// cuBLASLt takes a bias of the result's type.
static bool is_bias(const Value *value, const Value *product, DType precision) {
    const Op *op = value->producer;
    if (value->shape.rank != 1 || value->shape.sizes[0] != shape_last(&product->shape))
        return false;
    if (op->type == &op_parameter)
        return !op->attributes.declaration->packing;
    return op->type == rounding_op(precision) && op_operand(op, 0)->producer->type == &op_parameter;
}

// cuBLASLt does not state its GELU's precision, so in f32 that stays in a kernel, where a sum that nothing
// else reads costs nothing. So does every ReLU: the library's is max(x, 0), which may hide a NaN.
static Epilogue find_bias_and_activation(const Fuser *fuser, const Value *product) {
    DType precision = fuser->emitter->executable->recipe.precision;
    Epilogue epilogue = {.result_type = precision};
    const Value *result = product;
    const Op *sum = only_user(fuser, product, &op_add);
    if (sum && op_operand(sum, 0) == product && is_bias(op_operand(sum, 1), product, precision) &&
        op_operand(sum, 1)->stored == precision) {
        epilogue.bias = op_operand(sum, 1);
        result = absorb(&epilogue, sum);
    }
    const ValueState *state = &fuser->values[result->id];
    if (precision == DTYPE_F32)
        return state->uses == 1 && state->user && is_fusible(state->user) ? (Epilogue){0} : epilogue;
    const Op *gelu = only_user(fuser, result, &op_gelu_tanh);
    if (gelu) {
        epilogue.activation = ACTIVATION_GELU;
        result = absorb(&epilogue, gelu);
    }
    const Op *rounding = only_user(fuser, result, rounding_op(precision));
    if (!rounding || result == product)
        return (Epilogue){0};
    absorb(&epilogue, rounding);
    return epilogue;
}

Epilogue find_epilogue(const Fuser *fuser, const Op *matmul) {
    const Executable *executable = fuser->emitter->executable;
    const Value *product = op_result(matmul);
    Size columns = shape_last(&product->shape);
    // A padded product is wider than its bias or its total.
    bool may_pad = executable->recipe.precision != DTYPE_F32 && padded_length(columns) != columns;
    if (executable->target != TARGET_CUDA || !strategy_tunes(&executable->strategy, TUNING_EPILOGUE) ||
        may_pad || op_shape(matmul, 1)->rank != 2)
        return (Epilogue){0};
    Epilogue accumulation = find_accumulation(fuser, product);
    return accumulation.op_count ? accumulation : find_bias_and_activation(fuser, product);
}
