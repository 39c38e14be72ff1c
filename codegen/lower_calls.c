// Brings the operands of attention and of scattering into the form that their implementations take.
#include "codegen/lower.h"

static View with_adjacent_features(Emitter *emitter, View view) {
    return view_is_adjacent(&view, view.shape.rank - 1) ? view : emit_dense(emitter, view);
}

// As [batch, positions, features].
static View as_sequences(Emitter *emitter, View view) {
    Shape flat = three_axes(emitter->sizes, &view.shape);
    return with_adjacent_features(emitter, emit_reshaped(emitter, view, flat));
}

static AttentionCall attention_call(Emitter *emitter, const Op *op, const View *operands) {
    AttentionCall call = {&op->attributes, (int)size_value(op->attributes.attention.key_size),
                          .value_size = (int)size_value(op->attributes.attention.value_size)};
    for (TiledSlot slot = 0; slot < TILED_SLOTS; slot++) {
        int index = tiled_operand(op, slot);
        call.has[slot] = index >= 0;
        if (index >= 0)
            call.operands[slot] = slot <= TILED_V || slot == TILED_OUT_GRADIENT
                                      ? as_sequences(emitter, operands[index])
                                      : emit_plain(emitter, operands[index]);
    }
    return call;
}

void lower_attention(const OpCall *call) {
    AttentionCall attention = attention_call(call->emitter, call->op, call->operands);
    for (int i = 0; i < call->op->results.count; i++) {
        const Value *result = call->op->results.items[i];
        call->results[i] = attention.results[i] = emit_buffer(call->emitter, result->stored, result->shape);
    }
    emit_heavy_op(attention.has[TILED_STARTS] ? HEAVY_CACHED_ATTENTION : HEAVY_ATTENTION,
                  &(OpCall){call->emitter, .kind = "attention", .attention = &attention});
}

// If q, k and v are parts of one tensor, their gradients are likely to be concatenated. Writing them side by
// side spares that copy.
static void emit_gradient_buffers(Emitter *emitter, DType dtype, const View *operands, View *results) {
    int last = operands->shape.rank - 1;
    Size start = size_constant(emitter->sizes, 0), width = start;
    bool joined = emitter->backend->joins_gradients;
    for (const View *operand = operands; operand <= &operands[TILED_V]; operand++) {
        Shape part = shape_with(operands->shape, last, shape_last(&operand->shape));
        joined &= operand->buffer == operands->buffer && shape_equal(&operand->shape, &part);
        width = size_add(width, shape_last(&part));
    }
    View whole = joined ? emit_buffer(emitter, dtype, shape_with(operands->shape, last, width)) : (View){0};
    for (TiledSlot slot = TILED_Q; slot <= TILED_V; slot++) {
        Shape shape = operands[slot].shape;
        results[slot] =
            joined ? view_narrow(whole, last, start, shape_last(&shape)) : emit_buffer(emitter, dtype, shape);
        start = size_add(start, shape_last(&shape));
    }
}

void lower_attention_grad(const OpCall *call) {
    Emitter *emitter = call->emitter;
    AttentionCall attention = attention_call(emitter, call->op, call->operands);
    emit_gradient_buffers(emitter, op_result(call->op)->stored, call->operands, call->results);
    for (TiledSlot slot = TILED_Q; slot <= TILED_V; slot++) {
        // The axes before the features are evenly spaced, so this view needs no copy.
        const View *result = &call->results[slot];
        Shape shape = attention.operands[slot].shape;
        Size row = result->strides[result->shape.rank - 2];
        attention.results[slot] =
            (View){result->buffer,
                   result->dtype,
                   shape,
                   result->offset,
                   {size_multiply(shape.sizes[1], row), row, size_constant(emitter->sizes, 1)}};
    }
    emit_heavy_op(HEAVY_ATTENTION_GRAD,
                  &(OpCall){emitter, .kind = "attention_grad", .attention = &attention});
}

void lower_scatter_add(const OpCall *call) {
    Emitter *emitter = call->emitter;
    View operands[3];
    call->results[0] = operands[0] =
        (call->may_overwrite ? emit_plain : emit_computed_copy)(emitter, call->operands[0]);
    operands[1] = emit_dense(emitter, call->operands[1]);
    operands[2] = with_adjacent_features(emitter, call->operands[2]);
    emit_heavy_op(HEAVY_SCATTER_ADD, &(OpCall){emitter, .operands = operands, .kind = "scatter_add"});
}
