// Kernels in CUDA. A block takes a row where its threads then read neighbours in memory; otherwise a
// thread takes a row.
#include "codegen/dialect.h"
#include "codegen/kernel_sources.h"

enum {
    WARP = 32,
    USUAL_THREADS = 256,
    MOST_THREADS = 512,
    ELEMENTS_PER_THREAD = 4,
    LONGEST_FLOAT_SUM = 128,
    ATTENTION_THREADS = 128, // these two as attention_tiles.cu needs them
    ATTENTION_TILE = 16,
    SCATTER_STRIPE = 64, // these two as in scatter_add.cu
    SCATTER_REMAINDERS = 64,
};

static int threads_for_row(Size length) {
    if (!size_is_constant(length))
        return USUAL_THREADS;
    int threads = WARP;
    while (threads < MOST_THREADS && threads * ELEMENTS_PER_THREAD < size_value(length))
        threads *= 2;
    return threads;
}

// A float stops growing once it is 2^24 times its terms, so a thread that may add many keeps a double.
static const char *partial_type(const Printer *printer, const Node *node, Size length) {
    int sharers = printer->kernel->across_rows ? 1 : printer->block_threads;
    bool is_short = size_is_constant(length) && size_value(length) / sharers <= LONGEST_FLOAT_SUM;
    return is_short ? element_type(node->dtype) : reduction_wide_type(node);
}

static void print_pass(Printer *printer, const Kernel *kernel, int pass, Size row_length) {
    const char *length = printer_size(printer, row_length);
    for (int i = 0; i < kernel->nodes.count; i++)
        if (reduces_in_pass(&kernel->nodes.items[i], pass))
            printer_line(printer, "%s partial%d = %s;",
                         partial_type(printer, &kernel->nodes.items[i], row_length), i,
                         reduction_identity(&kernel->nodes.items[i]));
    printer_line(printer, "{");
    printer_nodes(printer, pass, false);
    if (kernel->across_rows)
        printer_line(printer, "for (i64 element = 0; element < %s; element++) {", length);
    else
        printer_line(printer, "for (i64 element = threadIdx.x; element < %s; element += %d) {", length,
                     printer->block_threads);
    printer_indices(printer, "element", kernel->row_axes, kernel->domain.rank);
    printer_nodes(printer, pass, true);
    printer_effects(printer, pass, "");
    printer_close(printer, 2);
    for (int i = 0; i < kernel->nodes.count; i++) {
        const Node *node = &kernel->nodes.items[i];
        if (!reduces_in_pass(node, pass))
            continue;
        const char *type = element_type(node->dtype);
        if (kernel->across_rows)
            printer_line(printer, "const %s total%d = partial%d;", type, i, i);
        else
            printer_line(printer, "const %s total%d = sc_block_%s<%d, %s>(partial%d);", type, i,
                         reduction_name(node), printer->block_threads, type, i);
    }
}

static void print_kernel(Printer *printer, const Kernel *kernel) {
    Size rows = shape_product(printer->table, &kernel->domain, 0, kernel->row_axes);
    Size length = shape_product(printer->table, &kernel->domain, kernel->row_axes, kernel->domain.rank);
    int threads = printer->block_threads = kernel->across_rows ? USUAL_THREADS : threads_for_row(length);
    printer->items = kernel->across_rows ? size_ceiling(rows, threads) : rows;
    printer->item_cost = length;
    printer_start_kernel(printer, kernel);
    if (kernel->across_rows)
        printer_line(printer,
                     "for (i64 row = blockIdx.x * %dLL + threadIdx.x; row < %s; row += gridDim.x * %dLL) {",
                     threads, printer_size(printer, rows), threads);
    else
        printer_line(printer, "for (i64 row = blockIdx.x; row < %s; row += gridDim.x) {",
                     printer_size(printer, rows));
    printer_indices(printer, "row", 0, kernel->row_axes);
    for (int pass = 0; pass < kernel->passes; pass++)
        print_pass(printer, kernel, pass, length);
    if (!kernel->across_rows)
        printer_line(printer, "if (threadIdx.x == 0) {");
    printer_nodes(printer, kernel->passes, false);
    printer_effects(printer, kernel->passes, "");
    printer_close(printer, kernel->across_rows ? 1 : 2);
}

// Blocks own positions of `side`, and write results `first` to `end` - 1.
static void call_attention(Printer *printer, const AttentionCall *call, const char *function, TiledSlot side,
                           int first, int end) {
    printer->block_threads = ATTENTION_THREADS;
    printer_attention_items(printer, call, side, ATTENTION_TILE);
    const char *arguments = printer_attention_arguments(printer, call, first, end);
    printer_line(printer, "%s<%s>(%s);", function, printer_attention_form(printer, call), arguments);
}

static void print_attention(Printer *printer, const AttentionCall *call) {
    call_attention(printer, call, "sc_attention", TILED_Q, 0, 2);
}

static void print_query_grad(Printer *printer, const AttentionCall *call) {
    call_attention(printer, call, "sc_attention_query_grad", TILED_Q, 0, 1);
}

static void print_key_grad(Printer *printer, const AttentionCall *call) {
    call_attention(printer, call, "sc_attention_key_grad", TILED_K, 1, 3);
}

static void print_scatter_add(Printer *printer, const ScatterCall *call) {
    printer->block_threads = SCATTER_STRIPE;
    printer_line(printer, "sc_scatter_add(%s);",
                 printer_scatter_arguments(printer, call, SCATTER_STRIPE, SCATTER_REMAINDERS));
}

static void print_qualifiers(Text *text, const Printer *printer) {
    text_printf(text, "extern \"C\" __global__ void __launch_bounds__(%d)", printer->block_threads);
}

static const char *storage_type(DType dtype) {
    return dtype == DTYPE_BF16 ? "sc_bf16" : dtype == DTYPE_F16 ? "sc_f16" : element_type(dtype);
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
    print_kernel,
    print_attention,
    {print_query_grad, print_key_grad},
    print_scatter_add,
    print_parameters,
    print_qualifiers,
    cuda_prelude_source,
    {cuda_attention_source, cuda_attention_grad_source, cuda_scatter_add_source, cuda_collectives_source},
};
