// Attention of one query for each sequence, over a cache.
#include "codegen/cuda/parts.h"

#include <sys/param.h>

enum { PART_UNIT = 64 }; // as in attention_split.cu
// Caches are split until there are about as many blocks as a GPU runs at once. One block joins all parts.
enum { WANTED_BLOCKS = 3 * MULTIPROCESSORS, MOST_PARTS = 64 };
// A block serves several query heads from one reading of their cache, as far as its registers go.
enum { MOST_HEADS = 4, MOST_LANE_SUMS = 32, MOST_TENSOR_HEADS = 8, WIDEST_TENSOR_HEAD = 128 };

// The elements that a thread loads at once.
static int load_width(const Printer *printer, const AttentionCall *call) {
    int width = WIDEST_ACCESS_BYTES / dtype_bytes(call->operands[TILED_K].dtype);
    bool fits = printer_widens(printer) && call->key_size % width == 0 && call->value_size % width == 0;
    for (TiledSlot slot = TILED_Q; slot <= TILED_V; slot++)
        fits &= view_is_aligned(&call->operands[slot], 2, width);
    return fits ? width : 1;
}

static Printer start_printer(const OpCall *call, Waiting waiting) {
    Printer printer = emit_waiting_printer(call->emitter, waiting);
    printer.entry.block_threads = ATTENTION_WARPS * WARP;
    return printer;
}

// Before its wait, the kernel reads where the step's rows begin, and the earlier rows of the cache.
static bool may_load_early(const Emitter *emitter, const AttentionCall *call) {
    bool may = view_is_settled(emitter, &call->operands[TILED_STARTS]) && !call->has[TILED_HIDDEN];
    for (TiledSlot slot = TILED_K; slot <= TILED_V; slot++)
        may &= emitter->executable->buffers.items[call->operands[slot].buffer].arena == ARENA_CACHE;
    return may;
}

// Each launch leaves them at 0, so they are cleared once for all the calls that decode at the same dims. With
// more bundles than this, no cache is split.
static View arrival_counters(Emitter *emitter, Size queries) {
    Counters *counters = &emitter->arrivals;
    if (counters->queries != queries) {
        Shape shape = {1, {size_constant(emitter->sizes, WANTED_BLOCKS)}};
        *counters = (Counters){emit_buffer(emitter, DTYPE_F32, shape), queries}; // only its bits count
        emitter->executable->buffers.items[counters->view.buffer].alternative = 0;
        emit_zeros(emitter, counters->view);
    }
    return counters->view;
}

// Gives the type that goes through a part, and how many heads that serves.
static const char *choose_rounds(Printer *printer, const OpCall *whole, int *heads) {
    const AttentionCall *call = whole->attention;
    bool is_tensor =
        suits_tensor_cores(whole) && printer_widens(printer) && call->key_size <= WIDEST_TENSOR_HEAD;
    int width = load_width(printer, call);
    int lane_sums = howmany(MAX(call->key_size, call->value_size), width * WARP) * width;
    int64_t group = call->attributes->attention.group;
    int64_t shares =
        howmany(group, is_tensor ? MOST_TENSOR_HEADS : MIN(MOST_HEADS, MOST_LANE_SUMS / lane_sums));
    *heads = (int)howmany(group, shares);
    if (is_tensor)
        return format_string(printer->context, "ScTensorRounds<%d, %d, %s>", call->key_size, *heads,
                             DTYPE_INFO[call->operands[TILED_K].dtype].kernel_type);
    return format_string(printer->context, "ScPlainRounds<%s, %d, %d>", printer_attention_form(printer, call),
                         width, *heads);
}

void emit_split_decoding(const OpCall *whole) {
    Emitter *emitter = whole->emitter;
    const AttentionCall *call = whole->attention;
    View counters = arrival_counters(emitter, call->operands[TILED_Q].shape.sizes[1]);
    Printer printer = start_printer(whole, may_load_early(emitter, call) ? WAITS_ITSELF : WAITS_FIRST);
    int heads = 0, width = WIDEST_ACCESS_BYTES / (int)sizeof(float);
    const char *rounds = choose_rounds(&printer, whole, &heads);

    const Size *cache = call->operands[TILED_K].shape.sizes;
    Size bundles = size_scale(size_multiply(cache[0], attention_heads(call, TILED_K)),
                              howmany(call->attributes->attention.group, heads));
    Size parts = size_minimum(size_ceiling(cache[1], PART_UNIT), size_constant(emitter->sizes, MOST_PARTS));
    Size wanted = size_constant(emitter->sizes, WANTED_BLOCKS);
    Size split = size_minimum(size_multiply(bundles, parts), wanted);
    printer.items = size_maximum(split, bundles);
    Size part_keys =
        size_maximum(size_scale(size_ceiling(cache[1], (int64_t)PART_UNIT * MOST_PARTS), PART_UNIT),
                     size_ceiling(size_multiply(cache[1], size_minimum(bundles, wanted)), WANTED_BLOCKS));
    printer.item_cost = size_scale(part_keys, (int64_t)heads * call->key_size);

    Text arguments = {.context = printer.context};
    text_add(&arguments, printer_attention_arguments(&printer, call, 0, 2));
    Size rows = size_scale(split, heads),
         widths[] = {call->attributes->attention.value_size, size_constant(emitter->sizes, 2)};
    for (int i = 0; i < COUNT_OF(widths); i++) {
        View partial = emit_buffer(emitter, DTYPE_F32, (Shape){2, {rows, widths[i]}});
        text_printf(&arguments, ", %s", printer_argument(&printer, partial, true));
    }
    text_printf(&arguments, ", (unsigned *)%s", printer_argument(&printer, counters, true));
    printer_line(&printer, "sc_attend_parts<%s, %d, %d>(%s, %s);", rounds, call->key_size,
                 printer_widens(&printer) && call->value_size % width == 0 ? width : 1,
                 text_string(&arguments), printer_size(&printer, printer.items));
    emit_printed(emitter, &printer, "attention_parts");
}

void emit_whole_decoding(const OpCall *call) {
    Printer printer = start_printer(call, WAITS_FIRST);
    printer_attention_items(&printer, call->attention, TILED_Q, 0);
    const char *arguments = printer_attention_arguments(&printer, call->attention, 0, 2);
    printer_line(&printer, "sc_attend_whole<%s>(%s);", printer_attention_form(&printer, call->attention),
                 arguments);
    emit_printed(call->emitter, &printer, "attention_whole");
}
