// The CUDA dialect: calls of the hand-written kernels, and the entries around all bodies.
#include "codegen/cuda/layout.h"
#include "codegen/cuda/print_kernel.h"
#include "codegen/dialect.h"
#include "codegen/kernel_sources.h"

#include <limits.h>

enum {
    ATTENTION_WARP_ROWS = 4, // as in attention_tiles.cu
    SCATTER_THREADS = 256,   // as in scatter_add.cu
    SCATTER_BLOCK_IDS = 32,  // about how many a block adds, until there are this many blocks to a stripe:
    MOST_REMAINDERS = 512,
    PACKED_ROW_LANES = WARP / 2, // as in packed.cu
};

// On tensor cores a warp owns `rows` rows, and scores `step` of the others at a time. Registers limit both.
typedef struct {
    int head_size, rows, step;
} TensorShape;

// Blocks own positions of `side`, and write results `first` to `end` - 1.
typedef struct {
    const char *name;
    TiledSlot side;
    int first, end;
    TensorShape shapes[2];
} AttentionKernel;

static bool suits_tensor_cores(const AttentionCall *call, TiledSlot slot) {
    const View *view = &call->operands[slot];
    return !call->has[slot] ||
           (view->dtype == call->operands[TILED_Q].dtype && dtype_bytes(view->dtype) == 2 &&
            view_is_aligned(view, 2, WIDEST_ACCESS_BYTES / 2));
}

// Or NULL.
static const TensorShape *tensor_shape(const AttentionCall *call, const AttentionKernel *kernel) {
    Size key_size = call->attributes->attention.key_size, value_size = call->attributes->attention.value_size;
    if (!suits_tensor_cores(call, TILED_Q) || !suits_tensor_cores(call, TILED_K) ||
        !suits_tensor_cores(call, TILED_V) || !suits_tensor_cores(call, TILED_OUT_GRADIENT))
        return NULL;
    for (const TensorShape *shape = kernel->shapes; shape < kernel->shapes + COUNT_OF(kernel->shapes);
         shape++)
        if (shape->rows && size_is(key_size, shape->head_size) && value_size == key_size)
            return shape;
    return NULL;
}

static void call_attention(Printer *printer, const AttentionCall *call, AttentionKernel kernel) {
    const TensorShape *shape =
        strategy_tunes(printer->strategy, TUNING_TENSOR_CORES) ? tensor_shape(call, &kernel) : NULL;
    printer->block_threads = ATTENTION_WARPS * WARP;
    printer_attention_items(printer, call, kernel.side,
                            ATTENTION_WARPS * (shape ? shape->rows : ATTENTION_WARP_ROWS));
    const char *arguments = printer_attention_arguments(printer, call, kernel.first, kernel.end);
    if (shape)
        printer_line(printer, "sc_tensor_%s<%d, %d, %d>(%s);", kernel.name, shape->head_size, shape->rows,
                     shape->step, arguments);
    else
        printer_line(printer, "sc_%s<%s>(%s);", kernel.name, printer_attention_form(printer, call),
                     arguments);
}

static void print_attention(Printer *printer, const AttentionCall *call) {
    call_attention(printer, call,
                   (AttentionKernel){"attention", TILED_Q, 0, 2, {{64, 32, 64}, {128, 16, 32}}});
}

static void print_query_grad(Printer *printer, const AttentionCall *call) {
    call_attention(printer, call,
                   (AttentionKernel){"attention_query_grad", TILED_Q, 0, 1, {{64, 16, 64}, {128, 16, 32}}});
}

static void print_key_grad(Printer *printer, const AttentionCall *call) {
    // It reads the mask only after its loop, so skipping that would just cost registers.
    AttentionCall unskipped = *call;
    unskipped.has[TILED_HIDDEN] = false;
    call_attention(printer, &unskipped,
                   (AttentionKernel){"attention_key_grad", TILED_K, 1, 3, {{64, 16, 32}, {128, 16, 16}}});
}

static void print_scatter_add(Printer *printer, const ScatterCall *call) {
    int width = WIDEST_ACCESS_BYTES / (int)sizeof(float);
    if (!printer_widens(printer) || !view_is_aligned(&call->table, 1, width) ||
        !view_is_aligned(&call->rows, 1, width) || !size_is_multiple(call->table.shape.sizes[1], width))
        width = 1;
    printer->block_threads = SCATTER_THREADS;
    const char *arguments = printer_scatter_arguments(printer, call, SCATTER_THREADS * width);
    Size shares = size_ceiling(call->rows.shape.sizes[0], SCATTER_BLOCK_IDS);
    Size remainders = size_minimum(shares, size_constant(printer->table, MOST_REMAINDERS));
    printer->items = size_multiply(printer->items, remainders);
    printer->item_cost = size_scale(size_ceiling(shares, MOST_REMAINDERS),
                                    (int64_t)SCATTER_BLOCK_IDS * SCATTER_THREADS * width);
    printer_line(printer, "sc_scatter_add<%d>(%s, %s);", width, printer_variable(printer, remainders),
                 arguments);
}

// A lane takes 16 bytes of codes at a time, or as many as keep every row aligned.
static void print_packed(Printer *printer, const char *name, int bits, Size width, const char *arguments) {
    int codes = printer_widens(printer) ? WIDEST_ACCESS_BYTES * CHAR_BIT / bits : 1;
    while (codes > 1 && !size_is_multiple(width, codes))
        codes /= 2;
    printer->block_threads = PACKED_ITEM_ROWS * PACKED_ROW_LANES;
    printer_line(printer, "sc_%s<%d, %d>(%s);", name, bits, codes, arguments);
}

static void print_qualifiers(Text *text, const Printer *printer) {
    text_printf(text, "extern \"C\" __global__ void __launch_bounds__(%d)", printer->block_threads);
}

static const char *storage_type(DType dtype) {
    return DTYPE_INFO[dtype].cuda_type;
}

static void print_parameters(Text *text, const Printer *printer) {
    for (int i = 0; i < printer->arguments.count; i++) {
        const Argument *argument = &printer->arguments.items[i];
        text_printf(text, "%s%s%s *__restrict__ p%d", i ? ", " : "(", argument->written ? "" : "const ",
                    storage_type(argument->view.dtype), i);
    }
    for (int i = 0; i < printer->sizes.count; i++)
        text_printf(text, ", i64 n%d", i);
    text_add(text, ") {\n");
}

const Dialect CUDA_DIALECT = {
    print_cuda_kernel,
    print_attention,
    {print_query_grad, print_key_grad},
    print_scatter_add,
    print_packed,
    print_parameters,
    print_qualifiers,
    cuda_prelude_source,
    {cuda_attention_source, cuda_attention_cached_source, cuda_attention_grad_source, cuda_scatter_add_source,
     cuda_packed_source, cuda_collectives_source, cuda_merged_source, cuda_epilogue_source},
};
