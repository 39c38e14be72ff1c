// Attention of one query for each sequence, over a cache.
#include "codegen/cuda/parts.h"

#include <sys/param.h>

enum { PART_UNIT = 64, MOST_PARTS = WARP }; // as in attention_split.cu
// A block serves several query heads from one reading of their cache, as far as its registers go.
enum { MOST_HEADS = 4, MOST_LANE_SUMS = 32 };

// The elements that a thread loads at once.
static int load_width(const Printer *printer, const AttentionCall *call) {
    int width = WIDEST_ACCESS_BYTES / dtype_bytes(call->operands[TILED_K].dtype);
    bool fits = printer_widens(printer) && call->key_size % width == 0 && call->value_size % width == 0;
    for (TiledSlot slot = TILED_Q; slot <= TILED_V; slot++)
        fits &= view_is_aligned(&call->operands[slot], 2, width);
    return fits ? width : 1;
}

static Printer start_printer(const OpCall *call) {
    Printer printer = emit_printer(call->emitter);
    printer.entry.block_threads = ATTENTION_WARPS * WARP;
    return printer;
}

static void emit_parts(const OpCall *whole, const View *partial, Size parts) {
    AttentionCall call = *whole->attention;
    Printer printer = start_printer(whole);
    int width = load_width(&printer, &call);
    int lane_sums = howmany(MAX(call.key_size, call.value_size), width * WARP) * width;
    int64_t group = call.attributes->attention.group;
    int64_t bundles = howmany(group, MIN(MOST_HEADS, MOST_LANE_SUMS / lane_sums));
    int heads = (int)howmany(group, bundles);
    const Size *cache = call.operands[TILED_K].shape.sizes;
    Size caches = size_multiply(cache[0], attention_heads(&call, TILED_K));
    printer.items = size_scale(size_multiply(caches, parts), bundles);
    printer.item_cost = size_scale(size_ceiling(cache[1], (int64_t)PART_UNIT * MOST_PARTS),
                                   (int64_t)PART_UNIT * heads * call.key_size);
    memcpy(call.results, partial, 2 * sizeof *partial);
    const char *arguments = printer_attention_arguments(&printer, &call, 0, 2);
    printer_line(&printer, "sc_attend_parts<%s, %d, %d>(%s, %s);", printer_attention_form(&printer, &call),
                 width, heads, arguments, printer_size(&printer, parts));
    emit_printed(whole->emitter, &printer, "attention_parts");
}

static void emit_join(const OpCall *whole, const View *partial, Size parts) {
    const AttentionCall *call = whole->attention;
    Printer printer = start_printer(whole);
    int size = call->value_size, width = WIDEST_ACCESS_BYTES / (int)sizeof(float);
    Size heads = size_multiply(partial->shape.sizes[0], partial->shape.sizes[1]);
    printer.items = size_ceiling(heads, ATTENTION_WARPS);
    printer.item_cost = size_scale(parts, (int64_t)ATTENTION_WARPS * size);
    printer.entry.operations = 1;
    printer_declare_attention(&printer, call);
    Text arguments = {.context = printer.context};
    for (int i = 0; i < 2; i++)
        text_printf(&arguments, ", %s", printer_argument(&printer, partial[i], false));
    for (int i = 0; i < 2; i++)
        text_printf(&arguments, ", %s", printer_argument(&printer, call->results[i], true));
    printer_line(&printer, "sc_join_parts<%d, %d>(&call%s, %s);", size,
                 printer_widens(&printer) && size % width == 0 ? width : 1, text_string(&arguments),
                 printer_size(&printer, parts));
    emit_printed(whole->emitter, &printer, "attention_join");
}

void emit_split_decoding(const OpCall *call) {
    Emitter *emitter = call->emitter;
    const AttentionCall *attention = call->attention;
    const Size *cache = attention->operands[TILED_K].shape.sizes;
    Size parts = size_minimum(size_ceiling(cache[1], PART_UNIT), size_constant(emitter->sizes, MOST_PARTS));
    Shape sums = {
        4,
        {cache[0], attention_heads(attention, TILED_Q), parts, attention->attributes->attention.value_size}};
    View partial[2] = {emit_buffer(emitter, DTYPE_F32, sums)};
    partial[1] = emit_buffer(emitter, DTYPE_F32, shape_with(sums, 3, size_constant(emitter->sizes, 2)));
    emit_parts(call, partial, parts);
    emit_join(call, partial, parts);
}

void emit_whole_decoding(const OpCall *call) {
    Printer printer = start_printer(call);
    printer_attention_items(&printer, call->attention, TILED_Q, 0);
    const char *arguments = printer_attention_arguments(&printer, call->attention, 0, 2);
    printer_line(&printer, "sc_attend_whole<%s>(%s);", printer_attention_form(&printer, call->attention),
                 arguments);
    emit_printed(call->emitter, &printer, "attention_whole");
}
