// The built-in functions. Each turns its arguments into what the builder takes, which checks the shapes.
#include "frontend/elaborator.h"

#include <math.h>

#define FUNCTION(name)                                                                         \
    static Datum name(Elaborator *elaborator, const Builtin *function __attribute__((unused)), \
                      const Argument *arguments)

static double fold_rsqrt(double x) {
    return 1 / sqrt(x);
}

static double fold_sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static double fold_relu(double x) {
    return fmax(x, 0);
}

static double fold_silu(double x) {
    return x * fold_sigmoid(x);
}

static double fold_gelu(double x) {
    return x * erfc(-x * M_SQRT1_2) / 2;
}

static double fold_gelu_tanh(double x) {
    return x * (1 + tanh(sqrt(M_2_PI) * (x + 0.044715 * x * x * x))) / 2;
}

FUNCTION(apply_elementwise) {
    Datum x = datum_counted(arguments[0].datum);
    if (!datum_is_number(x))
        return datum_tensor(
            build_unary(elaborator->graph, function->op, as_tensor(elaborator, &arguments[0])));
    double result = function->fold(datum_number(x));
    if (isnan(result))
        GRAPH_ERROR(elaborator->graph, "%s(%g) is not a number", function->name, datum_number(x));
    return datum_float(result);
}

FUNCTION(apply_gelu) {
    static const Builtin by_tanh = {"gelu", .op = &op_gelu_tanh, .fold = fold_gelu_tanh};
    bool approximate = as_choice(elaborator, &arguments[1], (Formals)FORMALS(0, "none", "tanh"));
    return apply_elementwise(elaborator, approximate ? &by_tanh : function, arguments);
}

FUNCTION(apply_matmul) {
    Value *a = as_tensor(elaborator, &arguments[0]), *b = as_tensor(elaborator, &arguments[1]);
    return datum_tensor(build_matmul(elaborator->graph, a, b));
}

FUNCTION(apply_transpose) {
    Value *x = as_tensor(elaborator, &arguments[0]);
    int64_t first = as_integer(elaborator, &arguments[1], 0),
            second = as_integer(elaborator, &arguments[2], 0);
    return datum_tensor(build_transpose(elaborator->graph, x, first, second));
}

FUNCTION(apply_reshape) {
    Value *x = as_tensor(elaborator, &arguments[0]);
    return datum_tensor(build_reshape(elaborator->graph, x, as_shape(elaborator, &arguments[1])));
}

FUNCTION(apply_softmax) {
    Value *x = as_tensor(elaborator, &arguments[0]);
    return datum_tensor(build_softmax(elaborator->graph, x, as_integer(elaborator, &arguments[1], -1)));
}

FUNCTION(apply_split) {
    Value *x = as_tensor(elaborator, &arguments[0]);
    const Argument *parts = &arguments[1];
    int64_t axis = as_integer(elaborator, &arguments[2], -1);
    bool equally = parts->datum.kind == DATUM_INTEGER;
    if (!equally && parts->datum.kind != DATUM_LIST)
        refuse_argument(elaborator, parts, "a constant integer or a list of sizes");
    Values pieces = equally ? build_split_equally(elaborator->graph, x, parts->datum.integer, axis)
                            : build_split(elaborator->graph, x, as_sizes(elaborator, parts), axis);
    Datum *items = NEW_ARRAY(elaborator->scratch, Datum, pieces.count);
    for (int i = 0; i < pieces.count; i++)
        items[i] = datum_tensor(pieces.items[i]);
    return datum_list(items, pieces.count);
}

FUNCTION(apply_concat) {
    const Argument *list = &arguments[0];
    if (list->datum.kind != DATUM_LIST || list->datum.count == 0)
        refuse_argument(elaborator, list, "a list of tensors, such as [a, b]");
    Values tensors = {0};
    for (int i = 0; i < list->datum.count; i++) {
        Argument item = list_item(elaborator, list, i);
        VEC_PUSH(elaborator->context, &tensors, as_tensor(elaborator, &item));
    }
    return datum_tensor(build_concat(elaborator->graph, tensors, as_integer(elaborator, &arguments[1], -1)));
}

static unsigned reduced_axes(Elaborator *elaborator, const Value *x, const Argument *axis) {
    if (axis->datum.kind == DATUM_NONE)
        return (1U << x->shape.rank) - 1;
    bool listed = axis->datum.kind == DATUM_LIST;
    if (listed ? axis->datum.count == 0 : axis->datum.kind != DATUM_INTEGER)
        refuse_argument(elaborator, axis, "an integer or a list of them");
    unsigned axes = 0;
    for (int i = 0; i < (listed ? axis->datum.count : 1); i++) {
        Argument item = listed ? list_item(elaborator, axis, i) : *axis;
        int index = build_axis(elaborator->graph, &x->shape, as_integer(elaborator, &item, 0));
        if (axes & 1U << index)
            FAIL(elaborator, axis->at, "axis %d is listed twice", index);
        axes |= 1U << index;
    }
    return axes;
}

// The mean has no op of its own.
FUNCTION(apply_reduction) {
    Value *x = as_tensor(elaborator, &arguments[0]);
    unsigned axes = reduced_axes(elaborator, x, &arguments[1]);
    bool keep_axes = as_boolean(elaborator, &arguments[2], false);
    return datum_tensor(function->op ? build_reduce(elaborator->graph, function->op, x, axes, keep_axes)
                                     : build_mean(elaborator->graph, x, axes, keep_axes));
}

FUNCTION(apply_dropout) {
    Value *x = as_tensor(elaborator, &arguments[0]);
    return datum_tensor(build_dropout(elaborator->graph, x, as_number(elaborator, &arguments[1], 0)));
}

static void fix_range(Elaborator *elaborator, Quantizer *quantizer, const Argument *range) {
    if (range->datum.kind != DATUM_LIST || range->datum.count != 2)
        refuse_argument(elaborator, range, "a list of the lowest and the highest value");
    for (int i = 0; i < 2; i++) {
        Argument end = list_item(elaborator, range, i);
        quantizer->range[i] = as_number(elaborator, &end, 0);
    }
    if (!(quantizer->range[0] <= quantizer->range[1]) ||
        !isfinite((float)(quantizer->range[1] - quantizer->range[0])))
        refuse_argument(elaborator, range, "two finite numbers, the lower one first");
    quantizer->has_range = true;
}

FUNCTION(apply_quantize) {
    Value *x = as_tensor(elaborator, &arguments[0]);
    int64_t bits = as_integer(elaborator, &arguments[1], 0);
    if (bits <= TERNARY_BITS || bits > MOST_BITS)
        refuse_argument(elaborator, &arguments[1], "from 3 to 32");
    bool asymmetric = as_choice(elaborator, &arguments[2], (Formals)FORMALS(0, "symmetric", "asymmetric"));
    Quantizer *quantizer = quantizer_create(elaborator->context, (int)bits, asymmetric);
    if (arguments[3].datum.kind != DATUM_NONE)
        fix_range(elaborator, quantizer, &arguments[3]);
    return datum_tensor(build_quantize(elaborator->graph, x, quantizer));
}

FUNCTION(apply_positions) {
    return datum_tensor(build_positions(elaborator->graph, as_tensor(elaborator, &arguments[0])));
}

FUNCTION(apply_rope) {
    Value *x = as_tensor(elaborator, &arguments[0]);
    int64_t heads = as_integer(elaborator, &arguments[1], 0);
    double base = as_number(elaborator, &arguments[2], 10000);
    RopeScaling scaling = {.factor = as_number(elaborator, &arguments[3], 1)};
    scaling.original_context = as_integer(elaborator, &arguments[4], 0);
    scaling.low_turns = as_number(elaborator, &arguments[5], 1);
    scaling.high_turns = as_number(elaborator, &arguments[6], 4);
    return datum_tensor(build_rope(elaborator->graph, x, heads, base, scaling));
}

FUNCTION(apply_limit_positions) {
    Graph *graph = elaborator->graph;
    Value *ids = as_tensor(elaborator, &arguments[0]);
    int64_t most = as_integer(elaborator, &arguments[1], 0);
    const Datum *reason = &arguments[2].datum;
    if (most < 0)
        refuse_argument(elaborator, &arguments[1], "a number of positions, or 0 for no limit");
    if (reason->kind != DATUM_NONE && reason->kind != DATUM_TEXT)
        refuse_argument(elaborator, &arguments[2], "a text in double quotes");
    Size length = ids->shape.sizes[build_axis(graph, &ids->shape, -1)];
    if (most > 0)
        graph_limit(graph, length, most,
                    reason->kind == DATUM_TEXT ? format_string(graph->context, "%.300s", reason->text)
                                               : "the context");
    return datum_tensor(ids);
}

FUNCTION(apply_attention) {
    Value *q = as_tensor(elaborator, &arguments[0]), *k = as_tensor(elaborator, &arguments[1]),
          *v = as_tensor(elaborator, &arguments[2]);
    AttentionOptions options = {.heads = as_integer(elaborator, &arguments[3], 0)};
    options.kv_heads = as_integer(elaborator, &arguments[4], options.heads);
    options.causal = as_boolean(elaborator, &arguments[5], false);
    options.mask = arguments[6].datum.kind == DATUM_NONE ? NULL : as_tensor(elaborator, &arguments[6]);
    options.dropout = as_number(elaborator, &arguments[7], 0);
    return datum_tensor(build_attention(elaborator->graph, q, k, v, options));
}

FUNCTION(apply_cross_entropy) {
    Value *logits = as_tensor(elaborator, &arguments[0]), *targets = as_tensor(elaborator, &arguments[1]);
    Formals reductions = FORMALS(0, [LOSS_MEAN] = "mean", [LOSS_SUM] = "sum", [LOSS_NONE] = "none");
    LossOptions options = {.reduction = (LossReduction)as_choice(elaborator, &arguments[2], reductions)};
    options.ignore_index = as_integer(elaborator, &arguments[3], DEFAULT_IGNORE_INDEX);
    options.label_smoothing = as_number(elaborator, &arguments[4], 0);
    return datum_tensor(build_cross_entropy(elaborator->graph, logits, targets, options));
}

#define ELEMENTWISE(name, folder) \
    { #name, FORMALS(1, "x|input"), apply_elementwise, .op = &op_##name, .fold = (folder) }
#define REDUCTION(name, type) \
    { name, FORMALS(1, "x", "axis", "keepdim"), apply_reduction, .op = (type) }

static const Builtin functions[] = {
    ELEMENTWISE(exp, exp),
    ELEMENTWISE(log, log),
    ELEMENTWISE(sqrt, sqrt),
    ELEMENTWISE(rsqrt, fold_rsqrt),
    ELEMENTWISE(tanh, tanh),
    ELEMENTWISE(sigmoid, fold_sigmoid),
    ELEMENTWISE(relu, fold_relu),
    ELEMENTWISE(silu, fold_silu),
    ELEMENTWISE(gelu_tanh, fold_gelu_tanh),
    {"gelu", FORMALS(1, "x", "approximate"), apply_gelu, .op = &op_gelu, .fold = fold_gelu},
    REDUCTION("sum", &op_reduce_sum),
    REDUCTION("max", &op_reduce_max),
    REDUCTION("mean", NULL),
    {"matmul", FORMALS(2, "a|input", "b|other"), .apply = apply_matmul},
    {"transpose", FORMALS(3, "x|input", "i|dim0", "j|dim1"), .apply = apply_transpose},
    {"reshape", FORMALS(2, "x|input", "sizes|shape"), .apply = apply_reshape},
    {"softmax", FORMALS(1, "x", "axis"), .apply = apply_softmax},
    {"split", FORMALS(2, "x", "count|sizes|parts", "axis"), .apply = apply_split},
    {"concat", FORMALS(1, "tensors", "axis"), .apply = apply_concat},
    {"dropout", FORMALS(2, "x", "p"), .apply = apply_dropout},
    {"quantize", FORMALS(2, "x", "bits", "type", "range"), .apply = apply_quantize},
    {"positions", FORMALS(1, "ids"), .apply = apply_positions},
    {"limit_positions", FORMALS(2, "ids", "most", "reason"), .apply = apply_limit_positions},
    {"rope",
     FORMALS(2, "x", "heads", "base", "factor", "original_context", "low_freq_factor", "high_freq_factor"),
     .apply = apply_rope},
    {"attention", FORMALS(4, "q", "k", "v", "heads", "kv_heads", "causal", "mask", "dropout"),
     .apply = apply_attention},
    {"cross_entropy", FORMALS(2, "logits", "targets", "reduction", "ignore_index", "label_smoothing"),
     .apply = apply_cross_entropy},
};

void bind_functions(Elaborator *elaborator) {
    bind_builtins(elaborator, DATUM_FUNCTION, functions, COUNT_OF(functions));
}
