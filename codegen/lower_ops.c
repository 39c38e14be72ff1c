// The table of primitives, and the lowering of those that only view or copy their operands.
#include "codegen/lower.h"

// Attention may have written its gradients side by side, and rounded them; see lower_calls.c.
static bool are_joined_gradients(const Op *op, const View *operands) {
    const Op *attention = unrounded(op_operand(op, 0))->producer;
    bool joined = attention->type == &op_tiled_attention_grad &&
                  op->operands.count == attention->results.count &&
                  op->attributes.axis == operands[0].shape.rank - 1;
    for (int i = 0; joined && i < op->operands.count; i++)
        joined = unrounded(op_operand(op, i)) == attention->results.items[i] &&
                 operands[i].buffer == operands[0].buffer;
    return joined;
}

static void lower_concat(const OpCall *call) {
    const View *operands = call->operands;
    const Value *result = op_result(call->op);
    if (are_joined_gradients(call->op, operands)) {
        call->results[0] =
            view_dense(call->emitter->sizes, operands[0].buffer, operands[0].dtype, result->shape);
        return;
    }
    call->results[0] = emit_buffer(call->emitter, result->stored, result->shape);
    int axis = call->op->attributes.axis;
    Size start = size_constant(call->emitter->sizes, 0);
    for (int i = 0; i < call->op->operands.count; i++) {
        Size length = operands[i].shape.sizes[axis];
        emit_copy(call->emitter, view_narrow(call->results[0], axis, start, length), operands[i]);
        start = size_add(start, length);
    }
}

static void lower_reshape(const OpCall *call) {
    call->results[0] = emit_reshaped(call->emitter, call->operands[0], op_result(call->op)->shape);
}

static void lower_transpose(const OpCall *call) {
    const Attributes *attributes = &call->op->attributes;
    call->results[0] =
        view_transpose(call->operands[0], attributes->transpose.first, attributes->transpose.second);
}

static void lower_flip(const OpCall *call) {
    call->results[0] = view_flip(call->operands[0], call->op->attributes.axis);
}

// The results are neighbours along the op's axis.
static void view_parts(const OpCall *call, Size start) {
    int axis = call->op->attributes.axis;
    for (int i = 0; i < call->op->results.count; i++) {
        Size length = call->op->results.items[i]->shape.sizes[axis];
        call->results[i] = view_narrow(call->operands[0], axis, start, length);
        start = size_add(start, length);
    }
}

static void lower_narrow(const OpCall *call) {
    view_parts(call, call->op->attributes.narrow.start);
}

static void lower_split(const OpCall *call) {
    view_parts(call, size_constant(call->emitter->sizes, 0));
}

static void lower_put(const OpCall *call) {
    call->results[0] = call->operands[0];
    emit_put(call->emitter, call->operands[0], call->op->attributes.axis, call->operands[1],
             call->operands[2]);
}

static void lower_matmul(const OpCall *call) {
    emit_heavy_op(HEAVY_MATMUL, call);
    // The first alternative has made the result, for all of them.
    call->emitter->executable->buffers.items[call->results[0].buffer].alternative = 0;
}

static const Primitive PRIMITIVES[] = {
    {&op_constant, .node = NODE_CONSTANT},
    {&op_size, .node = NODE_SIZE},
    {&op_variable, .node = NODE_VARIABLE},
    {&op_iota, .node = NODE_OFFSET},
    {&op_take, .node = NODE_TAKE},
    {&op_matmul, .lower = lower_matmul},
    {&op_reshape, .lower = lower_reshape},
    {&op_unsqueeze, .lower = lower_reshape},
    {&op_transpose, .lower = lower_transpose},
    {&op_flip, .lower = lower_flip},
    {&op_narrow, .lower = lower_narrow},
    {&op_split, .lower = lower_split},
    {&op_concat, .lower = lower_concat},
    {&op_put, .lower = lower_put},
    {&op_scatter_add, .lower = lower_scatter_add},
    {&op_tiled_attention, .lower = lower_attention},
    {&op_tiled_attention_grad, .lower = lower_attention_grad},
    {&op_packed_rows, .lower = lower_packed_rows},
    {&op_packed_matmul, .lower = lower_packed_matmul},
};

const Primitive *primitive_of(Context *context, const Op *op) {
    for (const Primitive *row = PRIMITIVES; row < PRIMITIVES + COUNT_OF(PRIMITIVES); row++)
        if (row->type == op->type)
            return row;
    throw_at(context, op->site, "a fault in shardc: no code is generated for %s", op->type->name);
}
