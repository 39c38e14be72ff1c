// The built-in functions, which the rows of the op table declare. Their arguments are checked here, and their
// shapes by the builders.
#include "frontend/elaborator.h"

#include <math.h>

static Values as_tensors(Elaborator *elaborator, const Argument *list) {
    if (list->datum.kind != DATUM_LIST || list->datum.count == 0)
        refuse_argument(elaborator, list, "a list of tensors, such as [a, b]");
    Values tensors = {0};
    for (int i = 0; i < list->datum.count; i++) {
        Argument item = list_item(elaborator, list, i);
        VEC_PUSH(elaborator->context, &tensors, as_tensor(elaborator, &item));
    }
    return tensors;
}

static unsigned as_axes(Elaborator *elaborator, const Shape *shape, const Argument *axis) {
    if (axis->datum.kind == DATUM_NONE)
        return (1U << shape->rank) - 1;
    bool listed = axis->datum.kind == DATUM_LIST;
    if (listed ? axis->datum.count == 0 : axis->datum.kind != DATUM_INTEGER)
        refuse_argument(elaborator, axis, "an integer or a list of them");
    unsigned axes = 0;
    for (int i = 0; i < (listed ? axis->datum.count : 1); i++) {
        Argument item = listed ? list_item(elaborator, axis, i) : *axis;
        int index = build_axis(elaborator->graph, shape, as_integer(elaborator, &item, 0));
        if (axes & 1U << index)
            FAIL(elaborator, axis->at, "axis %d is listed twice", index);
        axes |= 1U << index;
    }
    return axes;
}

static void read_range(Elaborator *elaborator, const Argument *list, double range[2]) {
    if (list->datum.kind != DATUM_LIST || list->datum.count != 2)
        refuse_argument(elaborator, list, "a list of the lowest and the highest value");
    for (int i = 0; i < 2; i++) {
        Argument end = list_item(elaborator, list, i);
        range[i] = as_number(elaborator, &end, 0);
    }
    if (!(range[0] <= range[1]) || !isfinite((float)(range[1] - range[0])))
        refuse_argument(elaborator, list, "two finite numbers, the lower one first");
}

static int chosen(Elaborator *elaborator, const Argument *argument, const Formal *formal) {
    Formals choices = {.names = formal->choices};
    while (choices.count < MOST_CHOICES && formal->choices[choices.count])
        choices.count++;
    return as_choice(elaborator, argument, choices);
}

// Axes are those of `first`, the shape of the function's first argument.
static Actual read_argument(Elaborator *elaborator, const Argument *argument, const Formal *formal,
                            const Shape *first) {
    DatumKind kind = argument->datum.kind;
    Actual actual = {.given = kind != DATUM_NONE, .is_list = kind == DATUM_LIST};
    switch (formal->kind) {
    case FORMAL_TENSOR:
        if (actual.given) {
            actual.tensor = as_tensor(elaborator, argument);
            actual.shape = actual.tensor->shape;
        }
        break;
    case FORMAL_TENSORS:
        actual.tensors = as_tensors(elaborator, argument);
        break;
    case FORMAL_INTEGER:
        actual.integer = as_integer(elaborator, argument, (int64_t)formal->absent);
        if (formal->bounds && (actual.integer < formal->least || actual.integer > formal->most))
            refuse_argument(elaborator, argument, formal->bounds);
        break;
    case FORMAL_NUMBER:
        actual.number = as_number(elaborator, argument, formal->absent);
        break;
    case FORMAL_BOOLEAN:
        actual.integer = as_boolean(elaborator, argument, formal->absent != 0);
        break;
    case FORMAL_CHOICE:
        actual.integer = chosen(elaborator, argument, formal);
        break;
    case FORMAL_TEXT:
        if (actual.given && kind != DATUM_TEXT)
            refuse_argument(elaborator, argument, "a text in double quotes");
        actual.text = argument->datum.text;
        break;
    case FORMAL_SHAPE:
        actual.shape = as_shape(elaborator, argument);
        break;
    case FORMAL_PARTS:
        if (kind != DATUM_INTEGER && !actual.is_list)
            refuse_argument(elaborator, argument, "a constant integer or a list of sizes");
        actual.integer = actual.is_list ? 0 : argument->datum.integer;
        actual.sizes = actual.is_list ? as_sizes(elaborator, argument) : (Sizes){0};
        break;
    case FORMAL_AXES:
        actual.integer = as_axes(elaborator, first, argument);
        break;
    case FORMAL_RANGE:
        if (actual.given)
            read_range(elaborator, argument, actual.range);
        break;
    }
    return actual;
}

// Not inlined, to keep the actuals out of the recursion's frames.
__attribute__((noinline)) Datum apply_function(Elaborator *elaborator, const Builtin *builtin,
                                               const Argument *arguments) {
    const SourceFunction *function = builtin->function;
    bool varies = function->variant && chosen(elaborator, &arguments[1], &function->formals[1]);
    const OpType *type = varies ? function->variant : builtin->op;
    Datum x = datum_counted(arguments[0].datum);
    if (type->fold && datum_is_number(x)) {
        double folded = type->fold(datum_number(x));
        if (isnan(folded))
            GRAPH_ERROR(elaborator->graph, "%s(%g) is not a number", function->name, datum_number(x));
        return datum_float(folded);
    }
    Actual actuals[MOST_FORMALS] = {{0}};
    for (int i = 0; i < builtin->formals.count; i++)
        actuals[i] = read_argument(elaborator, &arguments[i], &function->formals[i], &actuals[0].shape);
    Value *result = function->build(elaborator->graph, type, actuals);
    if (!function->gives_list)
        return datum_tensor(result);
    Values results = result->producer->results;
    Datum *items = NEW_ARRAY(elaborator->scratch, Datum, results.count);
    for (int i = 0; i < results.count; i++)
        items[i] = datum_tensor(results.items[i]);
    return datum_list(items, results.count);
}

void bind_functions(Elaborator *elaborator) {
    VEC(Builtin) builtins = {0};
    for (const OpType *const *row = OP_TABLE; *row; row++) {
        for (const SourceFunction *function = (*row)->function; function; function = function->next) {
            Names names = {0};
            while (names.count < MOST_FORMALS && function->formals[names.count].name)
                VEC_PUSH(elaborator->scratch, &names, function->formals[names.count].name);
            VEC_PUSH(elaborator->scratch, &builtins,
                     (Builtin){function->name,
                               {names.items, names.count, function->required},
                               .function = function,
                               .op = *row});
        }
    }
    bind_builtins(elaborator, DATUM_FUNCTION, builtins.items, builtins.count);
}
