// The values of the language.
#include "frontend/elaborator.h"

#include <inttypes.h>

Datum datum_integer(int64_t integer) {
    return (Datum){DATUM_INTEGER, .integer = integer};
}

Datum datum_float(double number) {
    return (Datum){DATUM_FLOAT, .number = number};
}

Datum datum_size(Size size) {
    return size_is_constant(size) ? datum_integer(size_value(size)) : (Datum){DATUM_SIZE, .size = size};
}

Datum datum_tensor(Value *tensor) {
    return (Datum){DATUM_TENSOR, .tensor = tensor};
}

Datum datum_list(const Datum *items, int count) {
    return (Datum){DATUM_LIST, count, .items = items};
}

Datum datum_counted(Datum datum) {
    return datum.kind == DATUM_BOOLEAN ? datum_integer(datum.integer) : datum;
}

bool datum_is_number(Datum datum) {
    return datum.kind == DATUM_INTEGER || datum.kind == DATUM_FLOAT;
}

double datum_number(Datum datum) {
    return datum.kind == DATUM_FLOAT ? datum.number : (double)datum.integer;
}

const char *datum_text(Context *context, Datum datum) {
    switch (datum.kind) {
    case DATUM_INTEGER:
        return format_string(context, "the integer %" PRId64, datum.integer);
    case DATUM_FLOAT:
        return format_string(context, "the float %g", datum.number);
    case DATUM_BOOLEAN:
        return datum.integer ? "true" : "false";
    case DATUM_TEXT:
        return format_string(context, "the text \"%s\"", datum.text);
    case DATUM_SIZE:
        return format_string(context, "the size %s, which is known only when inputs arrive",
                             size_text(datum.size));
    case DATUM_TENSOR:
        return format_string(context, "a tensor %s", value_text(context, datum.tensor));
    case DATUM_LIST:
        return format_string(context, "a list of %d item%s", datum.count, datum.count == 1 ? "" : "s");
    case DATUM_FUNCTION:
        return format_string(context, "the function %s", datum.builtin->name);
    case DATUM_LAYER_TYPE:
        return format_string(context, "the layer type %s", datum.builtin->name);
    case DATUM_MODULE:
        return format_string(context, "the module %s", datum.module->name->symbol->name);
    case DATUM_LAYER:
        return format_string(context, "the layer %s", datum.layer->title);
    default:
        return "nothing";
    }
}
