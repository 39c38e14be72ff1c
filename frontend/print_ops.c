// Ops as expressions of the language. Sizes come from the values, which may have shrunk, and not from
// attributes.
#include "frontend/source_printer.h"

#include "support/number.h"

#include <inttypes.h>
#include <math.h>

#define TEXT(...) format_string(printer->context, __VA_ARGS__)

const char *builtin_name(SourcePrinter *printer, const char *name) {
    const char *alias = map_get(&printer->aliases, name);
    if (alias)
        return alias;
    for (alias = name; map_get(&printer->taken, alias);)
        alias = TEXT("%s_", alias);
    if (alias != name)
        text_printf(&printer->preamble, "%s = %s\n", alias, name);
    map_put(&printer->aliases, name, (void *)alias);
    return alias;
}

const char *float_text(SourcePrinter *printer, double number) {
    if (isinf(number))
        return TEXT("%s%s(1000)", number < 0 ? "-" : "", builtin_name(printer, "exp"));
    return format_float(printer->context, number);
}

const Op *mean_loss_behind(const Op *op) {
    const Op *count = op->type == &op_divide ? op_operand(op, 1)->producer : NULL;
    bool is_mean = count && count->type == &op_cast && op_operand(count, 0)->producer->type == &op_maximum;
    return is_mean ? op_operand(op_operand(op, 0)->producer, 0)->producer : NULL;
}

static Expression operand_of(const SourcePrinter *printer, const Op *op, int slot) {
    return printer->expressions[op_operand(op, slot)->id];
}

static const char *bracketed(SourcePrinter *printer, const Op *op, int slot) {
    Expression operand = operand_of(printer, op, slot);
    return operand.is_compound ? TEXT("(%s)", operand.text) : operand.text;
}

// `more` is the arguments after the first `operands` ones, each with a comma before it.
static Expression call(SourcePrinter *printer, const char *name, const Op *op, int operands,
                       const char *more) {
    Text text = {.context = printer->context};
    for (int slot = 0; slot < operands; slot++)
        text_printf(&text, "%s%s", slot ? ", " : "", operand_of(printer, op, slot).text);
    return (Expression){.text = TEXT("%s(%s%s)", builtin_name(printer, name), text_string(&text), more)};
}

static const char *quantizer_arguments(SourcePrinter *printer, const Quantizer *quantizer) {
    const double *range = quantizer->range;
    return TEXT(", bits = %d%s%s", quantizer->phases.items[0].bits,
                quantizer->asymmetric ? ", type = \"asymmetric\"" : "",
                quantizer->has_range
                    ? TEXT(", range = [%s, %s]", float_text(printer, range[0]), float_text(printer, range[1]))
                    : "");
}

// The call is printed for the op that reads the weight, and adds the bias too.
static Expression print_layer_op(SourcePrinter *printer, const Op *op, const Layer *layer) {
    Expression x = operand_of(printer, op, 0);
    if (op->type == &op_add)
        return x;
    if (layer->input_quantizer)
        x = call(printer, "quantize", op, 1, quantizer_arguments(printer, layer->input_quantizer));
    return (Expression){.text = TEXT("%s(%s)", layer->path, x.text)};
}

static Expression print_scalar(SourcePrinter *printer, const Op *op) {
    const Attributes *attributes = &op->attributes;
    if (op->type == &op_size)
        return (Expression){
            TEXT(attributes->scalar.is_float ? "1.0 * (%s)" : "%s", size_text(attributes->scalar.size)),
            true};
    const char *text = attributes->scalar.is_float ? float_text(printer, attributes->scalar.number)
                                                   : TEXT("%" PRId64, attributes->scalar.integer);
    return (Expression){text, text[0] == '-'};
}

static int64_t heads_in(const Op *op, int slot) {
    return size_value(shape_last(op_shape(op, slot))) / size_value(op->type == &op_rope
                                                                       ? op->attributes.rope.head_size
                                                                       : op->attributes.attention.key_size);
}

static Expression print_attention(SourcePrinter *printer, const Op *op) {
    Text more = {.context = printer->context};
    text_printf(&more, ", %" PRId64, heads_in(op, ATTENTION_Q));
    if (op->attributes.attention.group != 1)
        text_printf(&more, ", kv_heads = %" PRId64, heads_in(op, ATTENTION_K));
    if (op->attributes.attention.causal)
        text_add(&more, ", causal = true");
    if (op->operands.count > ATTENTION_MASK)
        text_printf(&more, ", mask = %s", operand_of(printer, op, ATTENTION_MASK).text);
    if (op->attributes.dropout.probability != 0)
        text_printf(&more, ", dropout = %s", float_text(printer, op->attributes.dropout.probability));
    return call(printer, "attention", op, ATTENTION_MASK, text_string(&more));
}

static Expression print_rope(SourcePrinter *printer, const Op *op) {
    const RopeScaling *scaling = op->attributes.rope.scaling;
    const char *more =
        TEXT(", %" PRId64 ", base = %s", heads_in(op, 0), float_text(printer, op->attributes.rope.base));
    if (scaling)
        more = TEXT("%s, factor = %s, original_context = %" PRId64
                    ", low_freq_factor = %s, high_freq_factor = %s",
                    more, float_text(printer, scaling->factor), scaling->original_context,
                    float_text(printer, scaling->low_turns), float_text(printer, scaling->high_turns));
    return call(printer, "rope", op, 1, more);
}

static Expression print_cross_entropy(SourcePrinter *printer, const Op *op) {
    const Attributes *attributes = &op->attributes;
    Text more = {.context = printer->context};
    if (!printer->is_mean[op_result(op)->id])
        text_add(&more, ", reduction = \"none\"");
    text_printf(&more, ", ignore_index = %" PRId64, attributes->loss.ignored);
    if (attributes->loss.smoothing != 0)
        text_printf(&more, ", label_smoothing = %s", float_text(printer, attributes->loss.smoothing));
    return call(printer, "cross_entropy", op, 2, text_string(&more));
}

static Expression print_reduction(SourcePrinter *printer, const Op *op) {
    Text axes = {.context = printer->context};
    for (int axis = 0; axis < MAX_AXES; axis++)
        if (op->attributes.reduction.axes >> axis & 1)
            text_printf(&axes, "%s%d", axes.length ? ", " : "", axis);
    return call(printer, op->type == &op_reduce_sum ? "sum" : "max", op, 1,
                TEXT(", axis = [%s]%s", text_string(&axes),
                     op->attributes.reduction.keeps_axes ? ", keepdim = true" : ""));
}

static Expression print_parts(SourcePrinter *printer, const Op *op) {
    int axis = op->attributes.axis;
    bool splits = op->type == &op_split;
    Text list = {.context = printer->context};
    VEC_EACH (part, splits ? &op->results : &op->operands)
        text_printf(&list, "%s%s", list.length ? ", " : "",
                    splits ? size_text((*part)->shape.sizes[axis]) : printer->expressions[(*part)->id].text);
    return call(printer, op->type->name, op, splits,
                TEXT("%s[%s], axis = %d", splits ? ", " : "", text_string(&list), axis));
}

static Expression print_function(SourcePrinter *printer, const Op *op) {
    const OpType *type = op->type;
    const Attributes *attributes = &op->attributes;
    if (type->class == CLASS_REDUCTION)
        return print_reduction(printer, op);
    if (type == &op_split || type == &op_concat)
        return print_parts(printer, op);
    if (type == &op_attention)
        return print_attention(printer, op);
    if (type == &op_rope)
        return print_rope(printer, op);
    if (type == &op_cross_entropy)
        return print_cross_entropy(printer, op);
    if (type == &op_reshape)
        return call(printer, "reshape", op, 1,
                    TEXT(", %s", shape_text(printer->context, &op_result(op)->shape)));
    if (type == &op_transpose)
        return call(printer, "transpose", op, 1,
                    TEXT(", %d, %d", attributes->transpose.first, attributes->transpose.second));
    const char *more = type == &op_softmax ? TEXT(", axis = %d", attributes->axis)
                       : type == &op_dropout
                           ? TEXT(", %s", float_text(printer, attributes->dropout.probability))
                       : type == &op_quantize ? quantizer_arguments(printer, attributes->quantize.quantizer)
                                              : "";
    return call(printer, type->name, op, op->operands.count, more);
}

// What the elaborator adds by itself, or what another op prints.
static bool is_implied(const SourcePrinter *printer, const Op *op) {
    return op->type == &op_unsqueeze || op->type == &op_broadcast || mean_loss_behind(op) ||
           printer->is_mean[op_operand(op, 0)->id] || (op->type == &op_split && op->results.count == 1);
}

Expression print_op(SourcePrinter *printer, const Op *op) {
    const OpType *type = op->type;
    if (type->class == CLASS_GENERATED)
        return print_scalar(printer, op);
    if (is_implied(printer, op))
        return operand_of(printer, op, 0);
    if (type == &op_select || !operand_of(printer, op, 0).text)
        return (Expression){0};
    const Layer *layer = map_get(&printer->layers, op->layer);
    if (layer && type != &op_reshape)
        return print_layer_op(printer, op, layer);
    if (type == &op_embedding)
        return (Expression){.text =
                                TEXT("%s[%s]", bracketed(printer, op, 1), operand_of(printer, op, 0).text)};
    if (type == &op_negate || type == &op_cast)
        return (Expression){TEXT(type == &op_cast ? "1.0 * %s" : "-%s", bracketed(printer, op, 0)), true};
    const char *sign = type == &op_add        ? "+"
                       : type == &op_subtract ? "-"
                       : type == &op_multiply ? "*"
                       : type == &op_divide   ? "/"
                                              : NULL;
    if (sign)
        return (Expression){TEXT("%s %s %s", bracketed(printer, op, 0), sign, bracketed(printer, op, 1)),
                            true};
    return print_function(printer, op);
}
