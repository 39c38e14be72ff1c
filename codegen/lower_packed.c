// The ops that read packed weights.
#include "codegen/lower.h"

enum { FEW_VECTORS = 16 };
// The CPU reads whole vectors of words.
enum { SLACK_WORDS = 16 };

View emit_packed_buffer(Emitter *emitter, Shape piece, int bits) {
    Size words = size_ceiling(shape_elements(emitter->sizes, &piece), PACKED_WORD_BITS / bits);
    return emit_buffer(emitter, DTYPE_I32,
                       (Shape){1, {size_add(words, size_constant(emitter->sizes, SLACK_WORDS))}});
}

static void emit_packed(HeavyOp heavy, const char *kind, OpCall call, View other, View result) {
    View operands[] = {call.operands[PACKED_CODES],
                       emit_plain(call.emitter, call.operands[PACKED_SCALES]),
                       emit_plain(call.emitter, call.operands[PACKED_ZEROS]),
                       other,
                       {0}};
    if (call.op->attributes.packed.run)
        operands[PACKED_PLACES] = emit_plain(call.emitter, call.operands[PACKED_PLACES]);
    call.operands = operands;
    call.results = &result;
    call.kind = kind;
    int first_step = call.emitter->executable->steps.count;
    emit_heavy_op(heavy, &call);
    View codes = view_dense(call.emitter->sizes, operands[PACKED_CODES].buffer, DTYPE_I32,
                            *op_shape(call.op, PACKED_CODES));
    if (heavy == HEAVY_PACKED_MATMUL)
        keep_product_form(call.emitter, first_step,
                          (ProductForm){other, codes, result, .bits = call.op->attributes.packed.bits,
                                        operands[PACKED_SCALES], operands[PACKED_ZEROS]});
}

static View emit_rows(const OpCall *call, View ids, DType dtype) {
    Size width = shape_last(op_shape(call->op, PACKED_CODES));
    View rows = emit_buffer(call->emitter, dtype, shape_inserting(ids.shape, ids.shape.rank, width));
    emit_packed(HEAVY_PACKED_ROWS, "packed_rows", *call, ids, rows);
    return rows;
}

void lower_packed_rows(const OpCall *call) {
    call->results[0] = emit_rows(call, emit_dense(call->emitter, call->operands[PACKED_OTHER]), DTYPE_F32);
}

void lower_packed_matmul(const OpCall *call) {
    View x = call->operands[PACKED_OTHER];
    if (!view_is_dense(&x) || !size_is(x.offset, 0))
        x = emit_copy_as(call->emitter, x, x.dtype);
    call->results[0] = emit_buffer(call->emitter, op_result(call->op)->stored, op_result(call->op)->shape);
    emit_packed(HEAVY_PACKED_MATMUL, "packed_matmul", *call, x, call->results[0]);
}

Size has_few_vectors(const OpCall *call) {
    return size_at_most(view_rows(call->results), FEW_VECTORS);
}

static View emit_counting(Emitter *emitter, Size count) {
    View ids = emit_buffer(emitter, DTYPE_I64, (Shape){1, {count}});
    Kernel kernel = {
        .domain = ids.shape,
        .accesses = {(View[]){view_dense(emitter->sizes, NO_BUFFER, DTYPE_I64, ids.shape), ids}, 2, 2},
        .nodes = {&(KernelNode){.kind = NODE_OFFSET, .dtype = DTYPE_I64}, 1, 1},
        .stores = {&(Store){.access = 1}, 1, 1},
    };
    emit_kernel(emitter, &kernel, 0);
    return ids;
}

void emit_unpacked_matmul(const OpCall *call) {
    Emitter *emitter = call->emitter;
    Size rows = op_shape(call->op, PACKED_CODES)->sizes[0],
         width = op_shape(call->op, PACKED_CODES)->sizes[1];
    Size zero = size_constant(emitter->sizes, 0), one = size_constant(emitter->sizes, 1);
    View x = call->operands[PACKED_OTHER];
    // An empty product needs no rows. The count is thus an argument, and all weights share their kernels.
    View ids = emit_counting(emitter, size_multiply(rows, size_minimum(view_rows(&x), one)));
    Size sizes[MATMUL_SIZES] = {one, view_rows(&x), rows, width, width, width, zero, zero};
    View views[] = {x, emit_rows(call, ids, x.dtype), call->results[0]};
    emit_step(emitter, STEP_MATMUL, COUNT_OF(views), views, MATMUL_SIZES, sizes)->matmul.transpose_b = true;
}
