// The launches of an embedding's gradient.
#include "codegen/cuda/fast_paths.h"
#include "codegen/cuda/parts.h"

enum { TABLE, IDS, ROWS };
enum {
    THREADS = 256,  // as in scatter_add.cu
    BLOCK_IDS = 32, // about how many a block adds, until there are this many blocks to a stripe:
    MOST_OWNERS = 512,
};

// How many columns a thread has.
static int thread_width(const OpCall *call) {
    const View *table = &call->operands[TABLE];
    int width = WIDEST_ACCESS_BYTES / (int)sizeof(float);
    bool is_aligned = view_is_aligned(table, 1, width) && view_is_aligned(&call->operands[ROWS], 1, width) &&
                      size_is_multiple(table->shape.sizes[1], width);
    return is_aligned && call_is_tuned(call, TUNING_WIDE_ACCESS) ? width : 1;
}

// `sums` is NULL, or goes with the ids that sc_sum_repeats has marked.
static void emit_stripes(const OpCall *call, View ids, const View *sums) {
    const View operands[] = {call->operands[TABLE], ids, call->operands[ROWS]};
    Printer printer = emit_printer(call->emitter);
    int width = thread_width(call);
    printer.entry.block_threads = THREADS;
    printer.least_blocks = MOST_OWNERS / MULTIPROCESSORS;
    const char *repeats = sums ? printer_argument(&printer, *sums, false) : "nullptr";
    const char *arguments = printer_scatter_arguments(&printer, operands, THREADS * width);
    Size shares = size_ceiling(ids.shape.sizes[0], BLOCK_IDS);
    Size owners = size_minimum(shares, size_constant(printer.table, MOST_OWNERS));
    printer.items = size_multiply(printer.items, owners);
    printer.item_cost = size_scale(size_ceiling(shares, MOST_OWNERS), (int64_t)BLOCK_IDS * THREADS * width);
    printer_line(&printer, "sc_scatter_add<%d, %s>(%s, %s, %s);", width, sums ? "true" : "false",
                 printer_variable(&printer, owners), repeats, arguments);
    emit_printed(call->emitter, &printer, call->kind);
}

static void emit_in_order(const OpCall *call) {
    emit_stripes(call, call->operands[IDS], NULL);
}

static bool can_sum_repeats(const OpCall *call) {
    Size count = call->operands[IDS].shape.sizes[0];
    return call_is_tuned(call, TUNING_REPEATED_IDS) && call->operands[ROWS].dtype == DTYPE_F32 &&
           !(size_is_constant(count) && size_value(count) <= THREADS);
}

// All rows of one id go through one block. So the rows of a frequent id, such as padding or BERT's token
// type, are first summed in many.
static void emit_repeats_first(const OpCall *call) {
    Emitter *emitter = call->emitter;
    View ids = call->operands[IDS], rows = call->operands[ROWS];
    View marked = emit_buffer(emitter, DTYPE_I64, ids.shape),
         sums = emit_buffer(emitter, DTYPE_F32, rows.shape);
    Printer printer = emit_printer(emitter);
    int width = thread_width(call);
    printer.uses[LIBRARY_SCATTER_ADD] = true;
    printer.entry.block_threads = THREADS;
    printer.items = size_multiply(size_ceiling(rows.shape.sizes[0], THREADS),
                                  size_ceiling(rows.shape.sizes[1], THREADS * width));
    printer.item_cost = size_constant(printer.table, (int64_t)THREADS * THREADS * width);
    // For predictions: only one of the two kernels reads a row, and at most every other row has a sum.
    View unread = rows;
    unread.shape.sizes[0] = size_constant(printer.table, 0);
    sums.shape.sizes[0] = size_quotient(rows.shape.sizes[0], 2);
    const View views[] = {ids, unread, marked, sums};
    const Size sizes[] = {rows.shape.sizes[1], rows.shape.sizes[0], rows.strides[0]};
    Text arguments = {.context = printer.context};
    for (int i = 0; i < COUNT_OF(views); i++)
        text_printf(&arguments, "%s%s", i ? ", " : "", printer_argument(&printer, views[i], i >= 2));
    for (int i = 0; i < COUNT_OF(sizes); i++)
        text_printf(&arguments, ", %s", printer_size(&printer, sizes[i]));
    printer_line(&printer, "sc_sum_repeats<%d>(%s);", width, text_string(&arguments));
    emit_printed(emitter, &printer, "repeats");
    emit_stripes(call, marked, &sums);
}

const Implementation CUDA_SCATTER_ADD[] = {
    {"repeats first", can_sum_repeats, emit_repeats_first, NULL, TUNING_REPEATED_IDS, repeats_trial},
    {"stripes", .emit = emit_in_order},
    {0},
};
