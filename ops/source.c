#include "ops/source.h"

#include <math.h>

const char *builtin_name(SourcePrinter *printer, const char *name) {
    const char *alias = map_get(&printer->aliases, name);
    if (alias)
        return alias;
    for (alias = name; map_get(&printer->taken, alias);)
        alias = PRINTED("%s_", alias);
    if (alias != name)
        text_printf(&printer->preamble, "%s = %s\n", alias, name);
    map_put(&printer->aliases, name, (void *)alias);
    return alias;
}

const char *float_text(SourcePrinter *printer, double number) {
    if (isinf(number))
        return PRINTED("%s%s(1000)", number < 0 ? "-" : "", builtin_name(printer, "exp"));
    return format_float(printer->context, number);
}

SourceExpression print_operand(SourcePrinter *printer, const Op *op) {
    return printer->expressions[op_operand(op, 0)->id];
}

const char *operand_text(const SourcePrinter *printer, const Op *op, int slot) {
    return printer->expressions[op_operand(op, slot)->id].text;
}

const char *bracketed(SourcePrinter *printer, const Op *op, int slot) {
    SourceExpression operand = printer->expressions[op_operand(op, slot)->id];
    return operand.is_compound ? PRINTED("(%s)", operand.text) : operand.text;
}

SourceExpression print_call(SourcePrinter *printer, const Op *op, int operands, const char *more) {
    Text text = {.context = printer->context};
    for (int slot = 0; slot < operands; slot++)
        text_printf(&text, "%s%s", slot ? ", " : "", operand_text(printer, op, slot));
    return (SourceExpression){.text = PRINTED("%s(%s%s)", builtin_name(printer, op->type->function->name),
                                              text_string(&text), more)};
}

SourceExpression print_plain_call(SourcePrinter *printer, const Op *op) {
    return print_call(printer, op, op->operands.count, "");
}

SourceExpression print_layer_call(SourcePrinter *printer, const Op *op) {
    const Layer *layer = map_get(&printer->layers, op->layer);
    const char *x = layer->input_quantizer ? quantized_text(printer, op, layer->input_quantizer)
                                           : operand_text(printer, op, 0);
    return (SourceExpression){.text = PRINTED("%s(%s)", layer->path, x)};
}
