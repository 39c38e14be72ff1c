// The arguments of the hand-written kernels, which are the same in C and CUDA.
#include "codegen/print_calls.h"

#include <inttypes.h>

static bool is_masked(const AttentionCall *call) {
    return call->op->operands.count > ATTENTION_MASK;
}

const char *printer_attention_form(Printer *printer, const AttentionCall *call) {
    const Attributes *attributes = &call->op->attributes;
    return format_string(printer->context, "%" PRId64 ", %" PRId64 ", %s, %s",
                         size_value(attributes->sizes.items[0]), size_value(attributes->sizes.items[1]),
                         attributes->flag ? "true" : "false", is_masked(call) ? "true" : "false");
}

const char *printer_attention_arguments(Printer *printer, const AttentionCall *call, int tile) {
    const Attributes *attributes = &call->op->attributes;
    Size batch = call->q.shape.sizes[0], queries = call->q.shape.sizes[1], keys = call->k.shape.sizes[1];
    Size heads = size_divide(call->q.shape.sizes[2], attributes->sizes.items[0]);
    printer->items = size_multiply(size_multiply(batch, heads), size_ceiling(queries, tile));
    printer->item_cost = size_scale(size_multiply(keys, attributes->sizes.items[0]), tile);

    Text text = {.context = printer->context};
    const View *operands[] = {&call->q, &call->k, &call->v};
    for (int i = 0; i < COUNT_OF(operands); i++)
        text_printf(&text, "%s, ", printer_argument(printer, *operands[i], false));
    text_printf(&text, "%s, ", is_masked(call) ? printer_argument(printer, call->mask, false) : "0");
    text_add(&text, printer_argument(printer, call->out, true));
    Size sizes[] = {batch,           heads, queries, keys, size_constant(printer->table, attributes->integer),
                    attributes->size};
    for (int i = 0; i < COUNT_OF(sizes); i++)
        text_printf(&text, ", %s", printer_size(printer, sizes[i]));
    for (int i = 0; i < COUNT_OF(operands); i++)
        for (int axis = 0; axis < 2; axis++)
            text_printf(&text, ", %s", printer_size(printer, operands[i]->strides[axis]));
    return text_string(&text);
}
