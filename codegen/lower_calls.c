#include "codegen/lower_calls.h"

#include "codegen/cuda/lower_decoding.h"
#include "codegen/lower_packed.h"

static View with_adjacent_features(Emitter *emitter, View view) {
    return view_is_adjacent(&view, view.shape.rank - 1) ? view : emit_dense(emitter, view);
}

// As [batch, positions, features].
static View as_sequences(Emitter *emitter, View view) {
    Shape flat = three_axes(emitter->sizes, &view.shape);
    return with_adjacent_features(emitter, emit_reshaped(emitter, view, flat));
}

static AttentionCall attention_call(Emitter *emitter, const Op *op, const View *operands) {
    AttentionCall call = {.attributes = &op->attributes};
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

static void emit_attention(Emitter *emitter, AttentionPrinter *print, const AttentionCall *call,
                           const char *kind) {
    Printer printer = emit_printer(emitter);
    emitter->uses[LIBRARY_ATTENTION] = true;
    print(&printer, call);
    emit_printed(emitter, &printer, kind);
}

// Only the dims tell a prefill from decoding, so a GPU has steps for both, and those of one have no items.
static void emit_prefill_or_decoding(Emitter *emitter, const AttentionCall *call) {
    Size queries = call->operands[TILED_Q].shape.sizes[1], one = size_constant(emitter->sizes, 1);
    Size many = size_minimum(size_quotient(queries, 2), one);
    Size lone = size_subtract(size_minimum(queries, one), many);
    emitter->uses[LIBRARY_ATTENTION] = true;
    Printer printer = emit_printer(emitter);
    emitter->dialect->print_attention(&printer, call);
    printer.items = size_multiply(printer.items, many);
    emit_printed(emitter, &printer, "attention");
    emit_decoding(emitter, call, lone);
}

static void lower_attention(Emitter *emitter, const Op *op, DType dtype, const View *operands,
                            View *results) {
    AttentionCall call = attention_call(emitter, op, operands);
    const DType dtypes[] = {dtype, DTYPE_F32};
    for (int i = 0; i < COUNT_OF(dtypes); i++)
        results[i] = call.results[i] = emit_buffer(emitter, dtypes[i], op->results.items[i]->shape);
    emitter->uses[LIBRARY_ATTENTION_CACHED] |= call.has[TILED_STARTS];
    if (call.has[TILED_STARTS] && emitter->executable->target == TARGET_CUDA)
        emit_prefill_or_decoding(emitter, &call);
    else
        emit_attention(emitter, emitter->dialect->print_attention, &call, "attention");
}

// If q, k and v are parts of one tensor, their gradients are likely to be concatenated. The CUDA kernels can
// write them side by side, which spares that copy.
static void emit_gradient_buffers(Emitter *emitter, DType dtype, const View *operands, View *results) {
    int last = operands->shape.rank - 1;
    Size start = size_constant(emitter->sizes, 0), width = start;
    bool joined = emitter->executable->target == TARGET_CUDA;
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

static void lower_attention_grad(Emitter *emitter, const Op *op, DType dtype, const View *operands,
                                 View *results) {
    AttentionCall call = attention_call(emitter, op, operands);
    emit_gradient_buffers(emitter, dtype, operands, results);
    for (TiledSlot slot = TILED_Q; slot <= TILED_V; slot++) {
        // The axes before the features are evenly spaced, so this view needs no copy.
        const Size *sizes = call.operands[slot].shape.sizes;
        Size row = results[slot].strides[results[slot].shape.rank - 2];
        call.results[slot] = (View){results[slot].buffer,
                                    dtype,
                                    call.operands[slot].shape,
                                    results[slot].offset,
                                    {size_multiply(sizes[1], row), row, size_constant(emitter->sizes, 1)}};
    }
    emitter->uses[LIBRARY_ATTENTION_GRAD] = true;
    for (int i = 0; i < MOST_GRADIENT_KERNELS && emitter->dialect->print_attention_grad[i]; i++)
        emit_attention(emitter, emitter->dialect->print_attention_grad[i], &call, "attention_grad");
}

static void emit_scatter_add(Emitter *emitter, View table, View ids, View rows) {
    ScatterCall call = {.table = table, .ids = emit_dense(emitter, ids)};
    call.rows = with_adjacent_features(emitter, rows);
    Printer printer = emit_printer(emitter);
    emitter->uses[LIBRARY_SCATTER_ADD] = true;
    emitter->dialect->print_scatter_add(&printer, &call);
    emit_printed(emitter, &printer, "scatter_add");
}

bool lower_call(Emitter *emitter, const Op *op, LowerOptions options, const View *operands, View *results) {
    if (op->type == &op_tiled_attention) {
        lower_attention(emitter, op, options.result_type, operands, results);
    } else if (op->type == &op_tiled_attention_grad) {
        lower_attention_grad(emitter, op, options.result_type, operands, results);
    } else if (op->type == &op_scatter_add) {
        results[0] =
            options.overwrites ? emit_plain(emitter, operands[0]) : emit_computed_copy(emitter, operands[0]);
        emit_scatter_add(emitter, results[0], operands[1], operands[2]);
    } else if (op->type == &op_packed_rows) {
        results[0] = lower_packed_rows(emitter, op, operands);
    } else if (op->type == &op_packed_matmul) {
        results[0] = lower_packed_matmul(emitter, op, options.result_type, operands);
    } else {
        return false;
    }
    return true;
}
