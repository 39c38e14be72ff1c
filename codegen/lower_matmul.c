// A matmul as one step for the library, which takes strided and transposed operands.
#include "codegen/lower.h"

typedef struct {
    View view;
    bool transposed;
    Size leading;
} Matrices;

static Matrices as_matrices(Emitter *emitter, View view, Shape shape) {
    view = emit_reshaped(emitter, view, shape);
    if (!view_is_adjacent(&view, 2) && !view_is_adjacent(&view, 1))
        view = emit_dense(emitter, view);
    bool transposed = !view_is_adjacent(&view, 2);
    int outer = transposed ? 2 : 1;
    // The stride of an axis of size 1 is arbitrary, but libraries check it.
    Size leading = size_is(view.shape.sizes[outer], 1) ? view.shape.sizes[3 - outer] : view.strides[outer];
    return (Matrices){view, transposed, leading};
}

static View broadcast_batch(View view, const Shape *result) {
    int rank = view.shape.rank;
    Shape shape = shape_with(*result, result->rank - 2, view.shape.sizes[rank - 2]);
    shape.sizes[shape.rank - 1] = view.shape.sizes[rank - 1];
    return view_broadcast(view, &shape);
}

static bool spans(const View *view, int axis, const View *whole, int whole_axis) {
    return view->shape.sizes[axis] == whole->shape.sizes[whole_axis] &&
           view->strides[axis] == whole->strides[whole_axis];
}

// Whether the axis runs along whole padded rows, so that what follows it is their padding.
static bool ends_in_padding(const Emitter *emitter, const View *view, int axis) {
    const View *whole = &emitter->wholes.items[view->buffer];
    Size length = view->shape.sizes[axis];
    int last = whole->shape.rank - 1;
    return last > 0 && spans(view, axis, whole, last) && whole->strides[last - 1] != length &&
           whole->strides[last - 1] == padded_length(length);
}

// Whether the axis runs across all rows of a matrix, so that nothing follows it.
static bool ends_buffer(const Emitter *emitter, const View *view, int axis) {
    const View *whole = &emitter->wholes.items[view->buffer];
    return whole->shape.rank == 2 && spans(view, axis, whole, 0);
}

// A product's rows are dense, so they are padded by multiplying more columns of the right operand: its own
// padding, or what lies past its end. False if it has no such columns.
static bool can_pad_product(Emitter *emitter, const Matrices *right) {
    Size columns = right->view.shape.sizes[2], padded = padded_length(columns);
    Size stride = right->transposed ? right->leading : size_constant(emitter->sizes, 1);
    return dtype_bytes(right->view.dtype) == 2 && padded != columns && size_is_constant(stride) &&
           size_value(stride) > 0 && (right->transposed || right->leading == padded) &&
           emit_slack(emitter, &right->view, size_multiply(size_subtract(padded, columns), stride));
}

// The left operand's padded rows are summed over in full, against more rows of the right one. The padding of
// both is zeroed first. Gives the inner size.
static Size pad_inner_size(Emitter *emitter, const View *left, const View *right) {
    Size inner = left->shape.sizes[2], padded = padded_length(inner), more = size_subtract(padded, inner);
    if (!ends_in_padding(emitter, left, 2) ||
        !(ends_in_padding(emitter, right, 1) ||
          (ends_buffer(emitter, right, 1) &&
           emit_slack(emitter, right, size_multiply(more, right->strides[1])))))
        return inner;
    emit_zeros(emitter, view_narrow(*left, 2, inner, more));
    emit_zeros(emitter, view_narrow(*right, 1, inner, more));
    return padded;
}

// The padding of a transposed left operand gives more rows, past the end of the product. Gives their count.
static Size pad_row_count(Emitter *emitter, const View *left, const View *product, Size columns) {
    Size rows = left->shape.sizes[1], padded = padded_length(rows);
    bool pads = ends_in_padding(emitter, left, 1) &&
                emit_slack(emitter, product, size_multiply(size_subtract(padded, rows), columns));
    return pads ? padded : rows;
}

void emit_matmul(const OpCall *call, DType dtype) {
    Emitter *emitter = call->emitter;
    const Op *op = call->op;
    View a = call->operands[0], b = call->operands[1];
    SizeTable *table = emitter->sizes;
    const Shape *result = &op_result(op)->shape;
    if (a.dtype != b.dtype)
        throw_at(emitter->context, op->site, "a fault in shardc: a matmul's operands are stored as %s and %s",
                 dtype_name(a.dtype), dtype_name(b.dtype));
    if (op->attributes.matmul.transposed)
        b = view_transpose(b, b.shape.rank - 2, b.shape.rank - 1);
    bool batched = !size_is(shape_product(table, &b.shape, 0, b.shape.rank - 2), 1);
    if (batched) {
        a = broadcast_batch(a, result);
        b = broadcast_batch(b, result);
    }
    Shape a_shape = three_axes(table, &a.shape);
    if (!batched)
        a_shape = (Shape){
            3,
            {size_constant(table, 1), size_multiply(a_shape.sizes[0], a_shape.sizes[1]), a_shape.sizes[2]}};
    Matrices left = as_matrices(emitter, a, a_shape),
             right = as_matrices(emitter, b, three_axes(table, &b.shape));
    Size inner = batched ? a_shape.sizes[2] : pad_inner_size(emitter, &left.view, &right.view);
    View *product = call->results;
    bool is_made = product->offset != NULL;
    bool padded = !(is_made && view_is_dense(product)) && can_pad_product(emitter, &right);
    if (!is_made)
        *product = (padded ? emit_padded_buffer : emit_buffer)(emitter, dtype, *result);
    Size columns = padded ? padded_length(shape_last(result)) : shape_last(result);
    Size rows = batched ? a_shape.sizes[1] : pad_row_count(emitter, &left.view, product, columns);
    Size sizes[] = {
        [MATMUL_BATCH] = a_shape.sizes[0],
        [MATMUL_M] = rows,
        [MATMUL_N] = columns,
        [MATMUL_K] = inner,
        [MATMUL_A_LEADING] = left.leading,
        [MATMUL_B_LEADING] = right.leading,
        [MATMUL_A_STRIDE] = batched ? left.view.strides[0] : size_constant(table, 0),
        [MATMUL_B_STRIDE] = batched ? right.view.strides[0] : size_constant(table, 0),
    };
    Step *step =
        emit_step(emitter, STEP_MATMUL, 3, (View[]){left.view, right.view, *product}, MATMUL_SIZES, sizes);
    step->matmul.transpose_a = left.transposed;
    step->matmul.transpose_b = right.transposed;
}

void emit_plain_matmul(const OpCall *call) {
    emit_matmul(call, op_result(call->op)->stored);
}
