// + - * / on numbers, sizes, lists and tensors.
#include "frontend/elaborator.h"

#include <inttypes.h>
#include <math.h>

typedef struct {
    Position at;
    char sign;
    Datum left, right;
} Operation;

static Datum on_integers(Elaborator *elaborator, const Operation *operation) {
    int64_t a = operation->left.integer, b = operation->right.integer, result = 0;
    bool overflows = false;
    switch (operation->sign) {
    case '+':
        overflows = __builtin_add_overflow(a, b, &result);
        break;
    case '-':
        overflows = __builtin_sub_overflow(a, b, &result);
        break;
    case '*':
        overflows = __builtin_mul_overflow(a, b, &result);
        break;
    default:
        overflows = a == INT64_MIN && b == -1;
        if (!overflows && a % b)
            FAIL(elaborator, operation->at,
                 "%" PRId64 " / %" PRId64
                 " is not exact; for a fraction, make one side a float, as in 1.0 / 2",
                 a, b);
        result = overflows ? 0 : a / b;
    }
    if (overflows)
        FAIL(elaborator, operation->at, "%" PRId64 " %c %" PRId64 " overflows 64 bits", a, operation->sign,
             b);
    return datum_integer(result);
}

static Datum on_floats(Elaborator *elaborator, const Operation *operation) {
    double a = datum_number(operation->left), b = datum_number(operation->right);
    char sign = operation->sign;
    double result = sign == '+' ? a + b : sign == '-' ? a - b : sign == '*' ? a * b : a / b;
    if (isnan(result))
        FAIL(elaborator, operation->at, "%g %c %g is not a number", a, sign, b);
    return datum_float(result);
}

static Datum on_sizes(Elaborator *elaborator, const Operation *operation) {
    locate(elaborator, operation->at);
    Size a = as_size(elaborator, &(Argument){.datum = operation->left});
    Size b = as_size(elaborator, &(Argument){.datum = operation->right});
    spend(elaborator, operation->at, (int64_t)HEAVY_STEPS * (a->term_count + 1) * (b->term_count + 1));
    switch (operation->sign) {
    case '+':
        return datum_size(size_add(a, b));
    case '-':
        return datum_size(size_subtract(a, b));
    case '*':
        return datum_size(size_multiply(a, b));
    default:
        break;
    }
    Size quotient = graph_divide(elaborator->graph, a, b);
    if (!quotient)
        FAIL(elaborator, operation->at, "(%s) / (%s) is not exact; for a fraction, make one side a float",
             size_text(a), size_text(b));
    return datum_size(quotient);
}

static bool is_float(Datum datum) {
    return datum.kind == DATUM_FLOAT || (datum.kind == DATUM_TENSOR && dtype_is_float(datum.tensor->dtype));
}

static Datum on_tensors(Elaborator *elaborator, const Operation *operation) {
    char sign = operation->sign;
    const OpType *type = sign == '+'   ? &op_add
                         : sign == '-' ? &op_subtract
                         : sign == '*' ? &op_multiply
                                       : &op_divide;
    bool floating = sign == '/' || is_float(operation->left) || is_float(operation->right);
    spend(elaborator, operation->at, HEAVY_STEPS / 2);
    locate(elaborator, operation->at);
    Value *operands[2];
    for (int i = 0; i < 2; i++) {
        Datum datum = i ? operation->right : operation->left;
        if (floating && datum.kind == DATUM_INTEGER)
            datum = datum_float(datum_number(datum));
        operands[i] = as_tensor(elaborator, &(Argument){.datum = datum});
    }
    return datum_tensor(build_binary(elaborator->graph, type, operands[0], operands[1]));
}

// The items of `first` and then those of `second`, `times` over.
static Datum join_lists(Elaborator *elaborator, Position at, Datum first, Datum second, int64_t times) {
    if (times < 0)
        FAIL(elaborator, at, "a list cannot be repeated %" PRId64 " times", times);
    spend(elaborator, at, times);
    int length = first.count + second.count;
    spend(elaborator, at, times * length);
    Datum *items = NEW_ARRAY(elaborator->scratch, Datum, times * length);
    for (int i = 0; i < times * length; i++) {
        int index = i % length;
        items[i] = index < first.count ? first.items[index] : second.items[index - first.count];
    }
    return datum_list(items, (int)(times * length));
}

static bool is_whole(Datum datum) {
    return datum.kind == DATUM_INTEGER || datum.kind == DATUM_SIZE;
}

static bool is_arithmetic(Datum datum) {
    return is_whole(datum) || datum.kind == DATUM_FLOAT || datum.kind == DATUM_TENSOR;
}

static Datum on_others(Elaborator *elaborator, const Operation *operation) {
    Datum left = operation->left, right = operation->right, empty = datum_list(NULL, 0);
    if (operation->sign == '+' && left.kind == DATUM_LIST && right.kind == DATUM_LIST)
        return join_lists(elaborator, operation->at, left, right, 1);
    if (operation->sign == '*' && left.kind == DATUM_LIST && right.kind == DATUM_INTEGER)
        return join_lists(elaborator, operation->at, left, empty, right.integer);
    if (operation->sign == '*' && left.kind == DATUM_INTEGER && right.kind == DATUM_LIST)
        return join_lists(elaborator, operation->at, right, empty, left.integer);
    FAIL(elaborator, operation->at, "'%c' does not apply to %s and %s", operation->sign,
         datum_text(elaborator->scratch, left), datum_text(elaborator->scratch, right));
}

Datum operate(Elaborator *elaborator, Position at, char sign, Datum left, Datum right) {
    left = datum_counted(left);
    right = datum_counted(right);
    Operation operation = {at, sign, left, right};
    if (!is_arithmetic(left) || !is_arithmetic(right))
        return on_others(elaborator, &operation);
    if (sign == '/' && left.kind != DATUM_TENSOR && datum_is_number(right) && datum_number(right) == 0)
        FAIL(elaborator, at, "division by zero");
    if (left.kind == DATUM_INTEGER && right.kind == DATUM_INTEGER)
        return on_integers(elaborator, &operation);
    if (datum_is_number(left) && datum_is_number(right))
        return on_floats(elaborator, &operation);
    if (is_whole(left) && is_whole(right))
        return on_sizes(elaborator, &operation);
    return on_tensors(elaborator, &operation);
}

Datum negate(Elaborator *elaborator, Position at, Datum datum) {
    if (!is_arithmetic(datum_counted(datum)))
        FAIL(elaborator, at, "'-' does not apply to %s", datum_text(elaborator->scratch, datum));
    if (datum.kind != DATUM_TENSOR || !is_float(datum))
        return operate(elaborator, at, '*', datum_integer(-1), datum);
    locate(elaborator, at);
    return datum_tensor(build_unary(elaborator->graph, &op_negate, datum.tensor));
}
