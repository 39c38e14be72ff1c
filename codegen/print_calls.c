// Calls of the hand-written kernels, whose arguments are the same in C and CUDA.
#include "codegen/printer.h"

#include <inttypes.h>
#include <sys/param.h>

_Static_assert(RANDOM_SEED == 0 && RANDOM_STEP == 1, "as attention_call.c reads them");

Size attention_heads(const AttentionCall *call, TiledSlot side) {
    return size_divide(call->operands[side].shape.sizes[2], call->attributes->attention.key_size);
}

void printer_attention_items(Printer *printer, const AttentionCall *call, TiledSlot side, int tile) {
    const Size *own = call->operands[side].shape.sizes;
    Size others = call->operands[side == TILED_Q ? TILED_K : TILED_Q].shape.sizes[1];
    Size heads = size_multiply(own[0], attention_heads(call, side));
    Size row_cost = size_scale(others, call->key_size);
    printer->items = tile ? size_multiply(heads, size_ceiling(own[1], tile)) : heads;
    printer->item_cost = tile ? size_scale(row_cost, tile) : size_multiply(row_cost, own[1]);
    // Predictions take every sample to be done, as it is unless its mask has holes or hides its start.
    if (call->done)
        printer->item_cost = size_constant(printer->table, 1);
}

const char *printer_attention_form(Printer *printer, const AttentionCall *call) {
    return format_string(printer->context, "%d, %d", call->key_size, call->value_size);
}

static const char *size_list(Printer *printer, const Size *sizes, int count) {
    Text text = {.context = printer->context};
    for (int i = 0; i < count; i++)
        text_printf(&text, "%s%s", i ? ", " : "", printer_size(printer, sizes[i]));
    return text_string(&text);
}

static const char *operand_or_null(Printer *printer, const AttentionCall *call, TiledSlot slot) {
    return call->has[slot] ? printer_argument(printer, call->operands[slot], false) : "0";
}

void printer_declare_attention(Printer *printer, const AttentionCall *call) {
    printer->uses[LIBRARY_ATTENTION] = true;
    printer->uses[LIBRARY_ATTENTION_CACHED] |= call->has[TILED_STARTS];
    printer->uses[LIBRARY_ATTENTION_GRAD] |= call->has[TILED_OUT_GRADIENT];
    const Attributes *attributes = call->attributes;
    const Size *q = call->operands[TILED_Q].shape.sizes, *k = call->operands[TILED_K].shape.sizes;
    Size sizes[] = {q[0],
                    attention_heads(call, TILED_Q),
                    attention_heads(call, TILED_K),
                    q[1],
                    k[1],
                    size_constant(printer->table, attributes->attention.group),
                    attributes->attention.first_head};
    Text text = {.context = printer->context};
    text_add(&text, size_list(printer, sizes, COUNT_OF(sizes)));
    static const TiledSlot strided[] = {TILED_Q, TILED_K, TILED_V, TILED_OUT_GRADIENT};
    for (const TiledSlot *slot = strided; slot < strided + COUNT_OF(strided); slot++)
        text_printf(&text, ", {%s}",
                    call->has[*slot] ? size_list(printer, call->operands[*slot].strides, 2) : "0, 0");
    text_printf(&text, ", %s", attributes->attention.causal ? "true" : "false");
    const char *mask = operand_or_null(printer, call, TILED_MASK);
    if (call->has[TILED_HIDDEN])
        text_printf(&text, ", *%s != 0.0f ? %s : 0", operand_or_null(printer, call, TILED_HIDDEN), mask);
    else
        text_printf(&text, ", %s", mask);
    for (TiledSlot slot = TILED_STREAMS; slot <= TILED_STARTS; slot++)
        text_printf(&text, ", %s", operand_or_null(printer, call, slot));
    bool drops = call->has[TILED_STREAMS];
    double probability = drops ? attributes->dropout.probability : 0;
    text_printf(&text, ", %s, %" PRId64 ", (float)%s, {",
                drops ? printer_variable(printer, size_constant(printer->table, attributes->dropout.salt))
                      : "0",
                dropout_threshold(probability), format_number(printer->context, dropout_gain(probability)));
    for (TiledSlot slot = TILED_Q; slot <= TILED_V; slot++)
        text_printf(&text, "%s{%s}", slot == TILED_Q ? "" : ", ",
                    call->has[TILED_OUT_GRADIENT] ? size_list(printer, call->results[slot].strides, 2)
                                                  : "0, 0");
    printer_line(printer, "const ScAttention call = {%s}, (const int *)%s};", text_string(&text),
                 call->done ? printer_argument(printer, *call->done, false) : "0");
}

// The scores and one more product come first, and then one for each gradient; v's alone is that one more. A
// KV head serves a group of query heads, and a causal mask spares half.
static int attention_flops(const AttentionCall *call, int first, int end) {
    bool backward = call->has[TILED_OUT_GRADIENT];
    int64_t products = 2 + (backward && first != TILED_V ? end - first : 0);
    int64_t heads = backward && end > TILED_K ? call->attributes->attention.group : 1;
    return (int)MIN(products * heads * (call->attributes->attention.causal ? 1 : 2), INT32_MAX);
}

const char *printer_attention_arguments(Printer *printer, const AttentionCall *call, int first, int end) {
    printer->entry.product_flops = attention_flops(call, first, end);
    Text text = {.context = printer->context};
    text_add(&text, "&call");
    for (TiledSlot slot = 0; slot <= TILED_OUT_GRADIENT; slot++)
        if (call->has[slot] && (slot < TILED_MASK || slot > TILED_STARTS))
            text_printf(&text, ", %s", printer_argument(printer, call->operands[slot], false));
    printer_declare_attention(printer, call);
    for (int i = first; i < end; i++)
        text_printf(&text, ", %s", printer_argument(printer, call->results[i], true));
    return text_string(&text);
}

const char *printer_scatter_arguments(Printer *printer, const View *operands, int stripe) {
    const Size *table = operands[0].shape.sizes;
    Size id_count = operands[2].shape.sizes[0],
         sizes[] = {table[0], table[1], id_count, operands[2].strides[0]};
    printer->uses[LIBRARY_SCATTER_ADD] = true;
    printer->items = size_ceiling(table[1], stripe);
    printer->item_cost = size_scale(id_count, stripe);
    const char *ids = printer_argument(printer, operands[1], false);
    const char *rows = printer_argument(printer, operands[2], false);
    const char *sums = printer_argument(printer, operands[0], true);
    return format_string(printer->context, "%s, %s, %s, %s", sums, ids, rows,
                         size_list(printer, sizes, COUNT_OF(sizes)));
}

const char *printer_packed_arguments(Printer *printer, const Op *op, const View *operands, View result) {
    const Size *weight = op_shape(op, PACKED_CODES)->sizes;
    Size count = view_rows(&result), rows = dtype_is_float(operands[PACKED_OTHER].dtype) ? weight[0] : count;
    printer->uses[LIBRARY_PACKED] = true;
    printer->items = size_ceiling(rows, PACKED_ITEM_ROWS);
    printer->item_cost = size_scale(weight[1], PACKED_ITEM_ROWS);
    printer->entry.operations = 1;
    // For predictions: what the call reads of the weight.
    View codes = operands[PACKED_CODES];
    codes.shape.sizes[0] =
        size_ceiling(size_multiply(rows, weight[1]), PACKED_WORD_BITS / op->attributes.packed.bits);
    Text text = {.context = printer->context};
    for (int i = 0; i <= PACKED_OTHER; i++)
        text_printf(&text, "%s, ", printer_argument(printer, i == PACKED_CODES ? codes : operands[i], false));
    text_printf(&text, "%s, ", printer_argument(printer, result, true));
    text_printf(&text, "%s, ", printer_variable(printer, weight[0]));
    text_printf(&text, "%s, ", printer_size(printer, weight[1]));
    text_add(&text, printer_variable(printer, count));
    return text_string(&text);
}
