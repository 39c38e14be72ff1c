// The calls of the CPU's attention kernels.
#include "codegen/cpu/parts.h"

enum {
    TILE = 32, // as SC_TILE in attention_tiles.c
    LEAST_PART = 48,
    MOST_PARTS = 32, // as in attention_cached.c
    // Attention lays a tile across the lanes, and back.
    TRANSPOSING_OPERATIONS = 24,
};

// The kernels take q, k and v in one type.
static AttentionCall with_one_type(const OpCall *whole) {
    AttentionCall call = *whole->attention;
    const View *given = whole->attention->operands;
    bool differ =
        given[TILED_Q].dtype != given[TILED_K].dtype || given[TILED_K].dtype != given[TILED_V].dtype;
    for (TiledSlot slot = TILED_Q; slot <= TILED_V && differ; slot++)
        call.operands[slot] = emit_in_f32(whole->emitter, given[slot]);
    return call;
}

static void emit_tiles(const OpCall *whole) {
    const AttentionCall alike = with_one_type(whole), *call = &alike;
    Printer printer = emit_printer(whole->emitter);
    printer_attention_items(&printer, call, TILED_Q, TILE);
    printer.entry.operations = 2 * TRANSPOSING_OPERATIONS;
    const char *arguments = printer_attention_arguments(&printer, call, 0, 2);
    printer_line(&printer, "sc_attention(%s, %s, %s, first_item, end_item, %s);",
                 printer_attention_form(&printer, call), type_constant(call->operands[TILED_K].dtype),
                 type_constant(call->results[0].dtype), arguments);
    emit_printed(whole->emitter, &printer, whole->kind);
}

// The queries' gradient is summed in memory, so all of it works on f32.
static void emit_gradient_tiles(const OpCall *whole) {
    Emitter *emitter = whole->emitter;
    AttentionCall call = with_delta(emitter, whole->attention);
    call.operands[TILED_OUT_GRADIENT] = emit_in_f32(emitter, call.operands[TILED_OUT_GRADIENT]);
    for (TiledSlot slot = TILED_Q; slot <= TILED_V; slot++) {
        call.operands[slot] = emit_in_f32(emitter, call.operands[slot]);
        call.results[slot] = emit_room_in_f32(emitter, call.results[slot]);
    }
    Printer printer = emit_printer(emitter);
    printer_attention_items(&printer, &call, TILED_K, 0);
    printer.entry.operations = 4 * TRANSPOSING_OPERATIONS;
    const char *arguments = printer_attention_arguments(&printer, &call, 0, 3);
    printer_line(&printer, "sc_attention_grad(%s, first_item, end_item, %s);",
                 printer_attention_form(&printer, &call), arguments);
    emit_printed(emitter, &printer, whole->kind);
    for (TiledSlot slot = TILED_Q; slot <= TILED_V; slot++)
        emit_from_f32(emitter, whole->attention->results[slot], call.results[slot]);
}

static void emit_parts(const OpCall *whole, const View *partial, Size slots) {
    AttentionCall call = with_one_type(whole);
    const Size *cache = call.operands[TILED_K].shape.sizes;
    Printer printer = emit_printer(whole->emitter);
    printer.items = size_multiply(cache[0], slots);
    // The cache's length over `slots`, which are fewer for a short cache.
    Size longest = size_constant(printer.table, (int64_t)LEAST_PART * MOST_PARTS);
    Size keys = size_add(size_minimum(cache[1], size_constant(printer.table, LEAST_PART)),
                         size_ceiling(size_subtract(cache[1], size_minimum(cache[1], longest)), MOST_PARTS));
    printer.item_cost = size_multiply(keys, call.operands[TILED_Q].shape.sizes[2]);
    memcpy(call.results, partial, 2 * sizeof *partial);
    const char *arguments = printer_attention_arguments(&printer, &call, 0, 2);
    printer_line(&printer, "sc_attention_parts(%s, %s, first_item, end_item, %s, %s);",
                 printer_attention_form(&printer, &call), type_constant(call.operands[TILED_K].dtype),
                 arguments, printer_size(&printer, slots));
    emit_printed(whole->emitter, &printer, "attention_parts");
}

static void emit_join(const OpCall *whole, const View *partial, Size slots) {
    const AttentionCall *call = whole->attention;
    Printer printer = emit_printer(whole->emitter);
    printer.items = size_multiply(partial->shape.sizes[0], partial->shape.sizes[2]);
    printer.item_cost = size_scale(slots, call->value_size);
    printer.entry.operations = 1;
    printer_declare_attention(&printer, call);
    Text arguments = {.context = printer.context};
    for (int i = 0; i < 4; i++)
        text_printf(&arguments, ", %s",
                    printer_argument(&printer, i < 2 ? partial[i] : call->results[i - 2], i >= 2));
    printer_line(&printer, "sc_join_parts(%d, %s, first_item, end_item, &call%s, %s);", call->value_size,
                 type_constant(call->results[0].dtype), text_string(&arguments),
                 printer_size(&printer, slots));
    emit_printed(whole->emitter, &printer, "attention_join");
}

static void emit_decoding(const OpCall *whole) {
    Emitter *emitter = whole->emitter;
    const AttentionCall *call = whole->attention;
    const Size *cache = call->operands[TILED_K].shape.sizes;
    Size slots = size_minimum(size_ceiling(cache[1], LEAST_PART), size_constant(emitter->sizes, MOST_PARTS));
    Shape rows = {4,
                  {cache[0], slots, attention_heads(call, TILED_Q), call->attributes->attention.value_size}};
    View partial[2] = {emit_buffer(emitter, DTYPE_F32, rows)};
    partial[1] = emit_buffer(emitter, DTYPE_F32, shape_with(rows, 3, size_constant(emitter->sizes, 2)));
    emit_parts(whole, partial, slots);
    emit_join(whole, partial, slots);
}

static Size has_several_queries(const OpCall *call) {
    return size_subtract(call->attention->operands[TILED_Q].shape.sizes[1],
                         size_constant(call->emitter->sizes, 1));
}

const Implementation CPU_ATTENTION[] = {{"tiles", .emit = emit_tiles}, {0}};
const Implementation CPU_ATTENTION_GRAD[] = {{"tiles", .emit = emit_gradient_tiles}, {0}};
const Implementation CPU_CACHED_ATTENTION[] = {
    {"prefill in tiles", NULL, emit_tiles, .condition = has_several_queries},
    {"decoding in parts", .emit = emit_decoding},
    {0},
};
