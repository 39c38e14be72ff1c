// A product with few vectors, as in decoding, is bound by reading the weight, so it reads the codes. One with
// many unpacks the weight and calls the library. Only the dims tell which, so both are emitted, and the sizes
// of one come to 0.
#include "codegen/lower_packed.h"

enum { FEW_VECTORS = 16, WORD_BITS = 32 }; // the first as SC_FEW_VECTORS in packed.c
// The C kernel reads whole vectors of words.
enum { SLACK_WORDS = 16 };

View emit_packed_buffer(Emitter *emitter, Shape piece, int bits) {
    Size words = size_ceiling(shape_elements(emitter->sizes, &piece), WORD_BITS / bits);
    return emit_buffer(emitter, DTYPE_I32,
                       (Shape){1, {size_add(words, size_constant(emitter->sizes, SLACK_WORDS))}});
}

typedef struct {
    const char *name;
    View other, result;
    Size count;  // of ids or of vectors
    Size worked; // rows
    Size runs;   // 1, or 0 where the call is idle
} PackedCall;

static void emit_packed_call(Emitter *emitter, const Op *op, const View *operands, PackedCall call) {
    const Size *weight = op_shape(op, PACKED_CODES)->sizes;
    View views[] = {operands[PACKED_CODES], emit_plain(emitter, operands[PACKED_SCALES]),
                    emit_plain(emitter, operands[PACKED_ZEROS]), call.other, call.result};
    // For predictions: what the call reads of the weight.
    Size read = size_multiply(size_multiply(call.worked, call.runs), weight[1]);
    views[PACKED_CODES].shape.sizes[0] = size_ceiling(read, WORD_BITS / op->attributes.packed.bits);
    Printer printer = emit_printer(emitter);
    printer.items = size_multiply(size_ceiling(call.worked, PACKED_ITEM_ROWS), call.runs);
    printer.item_cost = size_scale(weight[1], PACKED_ITEM_ROWS);
    printer.operations = 1;
    Text arguments = {.context = printer.context};
    for (int i = 0; i < COUNT_OF(views); i++)
        text_printf(&arguments, "%s, ", printer_argument(&printer, views[i], i == COUNT_OF(views) - 1));
    text_printf(&arguments, "%s, ", printer_variable(&printer, weight[0]));
    text_printf(&arguments, "%s, ", printer_size(&printer, weight[1]));
    text_add(&arguments, printer_variable(&printer, call.count));
    emitter->uses[LIBRARY_PACKED] = true;
    emitter->dialect->print_packed(&printer, call.name, op->attributes.packed.bits, weight[1],
                                   text_string(&arguments));
    emit_printed(emitter, &printer, call.name);
}

static View emit_rows(Emitter *emitter, const Op *op, const View *operands, View ids, DType dtype) {
    Size count = shape_elements(emitter->sizes, &ids.shape), width = shape_last(op_shape(op, PACKED_CODES));
    View rows = emit_buffer(emitter, dtype, shape_inserting(ids.shape, ids.shape.rank, width));
    emit_packed_call(emitter, op, operands,
                     (PackedCall){"packed_rows", ids, rows, count, count, size_constant(emitter->sizes, 1)});
    return rows;
}

View lower_packed_rows(Emitter *emitter, const Op *op, const View *operands) {
    return emit_rows(emitter, op, operands, emit_dense(emitter, operands[PACKED_OTHER]), DTYPE_F32);
}

static View emit_counting(Emitter *emitter, Size count) {
    View ids = emit_buffer(emitter, DTYPE_I64, (Shape){1, {count}});
    Kernel kernel = {
        .domain = ids.shape,
        .accesses = {(View[]){view_dense(emitter->sizes, NO_BUFFER, DTYPE_I64, ids.shape), ids}, 2, 2},
        .nodes = {&(Node){.kind = NODE_OFFSET, .dtype = DTYPE_I64}, 1, 1},
        .stores = {&(Store){.access = 1}, 1, 1},
    };
    emit_kernel(emitter, &kernel, 0);
    return ids;
}

View lower_packed_matmul(Emitter *emitter, const Op *op, DType dtype, const View *operands) {
    Size rows = op_shape(op, PACKED_CODES)->sizes[0], width = op_shape(op, PACKED_CODES)->sizes[1];
    Size zero = size_constant(emitter->sizes, 0), one = size_constant(emitter->sizes, 1);
    View x = operands[PACKED_OTHER];
    if (!view_is_dense(&x) || !size_is(x.offset, 0)) {
        x = emit_buffer(emitter, x.dtype, x.shape);
        emit_copy(emitter, x, operands[PACKED_OTHER]);
    }
    Size vectors = shape_product(emitter->sizes, &x.shape, 0, x.shape.rank - 1);
    Size many = size_minimum(size_quotient(vectors, FEW_VECTORS + 1), one), few = size_subtract(one, many);
    View product = emit_buffer(emitter, dtype, op_result(op)->shape);
    if (!size_is(few, 0))
        emit_packed_call(emitter, op, operands,
                         (PackedCall){"packed_matmul", x, product, size_multiply(vectors, few), rows, few});
    if (!size_is(many, 0)) {
        View weight =
            emit_rows(emitter, op, operands, emit_counting(emitter, size_multiply(rows, many)), x.dtype);
        Size sizes[MATMUL_SIZES] = {one, size_multiply(vectors, many), rows, width, width, width, zero, zero};
        emit_step(emitter, STEP_MATMUL, 3, (View[]){x, weight, product}, MATMUL_SIZES, sizes)
            ->matmul.transpose_b = true;
    }
    return product;
}
