// DeepSpeed's quantisers, in its order of operations, which decides the values that lie between two levels.
// Where a statistic spans ranks, the decomposition completes it, so a split passes through as it would
// through an elementwise op.
#include "ops/row.h"

static const double RANGE_MOMENTUM = 0.95;

typedef struct {
    const Quantizer *quantizer;
    Runs runs;
    Value *x;
    Value *range; // the stored lowest and highest value, or NULL
} QuantizerInput;

static Value *negated(Graph *graph, Value *x) {
    return build_unary(graph, &op_negate, x);
}

static Value *magnitude(Graph *graph, Value *x) {
    return MAXIMUM(x, negated(graph, x));
}

// With 0 for the lowest value and 1 for the highest.
static Value *extreme(Graph *graph, const QuantizerInput *work, int end) {
    if (work->range)
        return element_of(graph, work->range, end);
    if (work->quantizer->has_range)
        return NUMBER(work->quantizer->range[end]);
    Value *largest = reduce_runs(graph, &work->runs, &op_reduce_max, end ? work->x : negated(graph, work->x));
    return end ? largest : negated(graph, largest);
}

static Value *largest_magnitude(Graph *graph, const QuantizerInput *work) {
    if (!work->range && !work->quantizer->has_range)
        return reduce_runs(graph, &work->runs, &op_reduce_max, magnitude(graph, work->x));
    Value *lowest = magnitude(graph, extreme(graph, work, 0));
    return MAXIMUM(lowest, extreme(graph, work, 1));
}

// Evenly from -0.5 to 0.5, and new after each update.
static Value *noise(Graph *graph, const QuantizerInput *work) {
    Value *seed = build_count(graph, RANDOM_SEED), *salt = build_variable(graph, work->quantizer->salt);
    Value *updates = build_count(graph, RANDOM_UPDATES);
    Value *word =
        EMIT(graph, &op_random, ATTRIBUTES(0), seed, salt, updates, place_in_runs(graph, &work->runs));
    return SUBTRACT(MULTIPLY(word, NUMBER(0x1p-32)), NUMBER(0.5));
}

static Value *nearest_level(Graph *graph, const QuantizerInput *work, Value *steps, Value *lowest,
                            Value *levels) {
    Value *highest = SUBTRACT(ADD(lowest, levels), NUMBER(1));
    steps = work->quantizer->stochastic ? ADD(steps, noise(graph, work)) : steps;
    Value *level = MAXIMUM(build_unary(graph, &op_rint, steps), lowest);
    return AT_LEAST(level, highest, highest, level);
}

static Value *uniform(Graph *graph, const QuantizerInput *work, Value *levels) {
    Value *x = work->x, *step = NULL, *y = NULL;
    if (work->quantizer->asymmetric) {
        Value *lowest = extreme(graph, work, 0);
        step = DIVIDE(SUBTRACT(extreme(graph, work, 1), lowest), levels);
        Value *zero = build_binary(graph, &op_rounded_product,
                                   build_unary(graph, &op_rint, DIVIDE(lowest, step)), step);
        Value *level = nearest_level(graph, work, DIVIDE(SUBTRACT(x, zero), step), NUMBER(0), levels);
        y = ADD(build_binary(graph, &op_rounded_product, level, step), zero);
    } else {
        Value *half = MULTIPLY(levels, NUMBER(0.5));
        step = DIVIDE(largest_magnitude(graph, work), half);
        Value *steps = DIVIDE(x, step);
        y = MULTIPLY(nearest_level(graph, work, steps, negated(graph, half), levels), step);
    }
    // A run of equal values has no steps, and stays as it is.
    return build_select(graph, step, NUMBER(0), x, y);
}

// `size` with the sign of x, and 0 where x is.
static Value *signed_as(Graph *graph, Value *x, Value *size) {
    Value *zero = NUMBER(0), *negative = negated(graph, size);
    return build_select(graph, x, zero, zero, AT_LEAST(x, zero, size, negative));
}

static Value *mean_magnitude(Graph *graph, const QuantizerInput *work) {
    Value *sum = reduce_runs(graph, &work->runs, &op_reduce_sum, magnitude(graph, work->x));
    return DIVIDE(sum, NUMBER((double)run_length(&work->runs)));
}

static Value *ternary(Graph *graph, const QuantizerInput *work) {
    Value *threshold = MULTIPLY(mean_magnitude(graph, work), NUMBER(TERNARY_THRESHOLD));
    Value *size = magnitude(graph, work->x), *zero = NUMBER(0), *one = NUMBER(1);
    Value *kept = AT_LEAST(threshold, size, zero, one);
    Value *sum = reduce_runs(graph, &work->runs, &op_reduce_sum, MULTIPLY(size, kept));
    Value *count = reduce_runs(graph, &work->runs, &op_reduce_sum, kept);
    return MULTIPLY(signed_as(graph, work->x, DIVIDE(sum, MAXIMUM(count, one))), kept);
}

// 2 to the bits that are in force, for as long as those are more than 2.
static Value *levels_in_force(Graph *graph, const QuantizerInput *work) {
    Value *levels = NULL;
    VEC_EACH (phase, &work->quantizer->phases) {
        Value *own = NUMBER(ldexp(1, phase->bits));
        if (phase->bits > TERNARY_BITS)
            levels = levels ? from_update(graph, phase->start, own, levels) : own;
    }
    return levels;
}

static Value *mixed(Graph *graph, const QuantizerInput *work, Value *y) {
    const Quantizer *quantizer = work->quantizer;
    Value *restart = INTEGER(quantizer->phases.items[0].mixed_from);
    VEC_EACH (phase, &quantizer->phases)
        restart = from_update(graph, phase->start, INTEGER(phase->mixed_from), restart);
    Value *since = SUBTRACT(build_count(graph, RANDOM_UPDATES), restart), *one = NUMBER(1), *zero = NUMBER(0);
    Value *share = SUBTRACT(one, MULTIPLY(since, NUMBER(quantizer->change_ratio)));
    share = AT_LEAST(INTEGER(quantizer->mixed_updates), since, share, zero);
    Value *unquantized = MULTIPLY(work->x, share);
    return ADD(unquantized, MULTIPLY(y, SUBTRACT(one, share)));
}

DECOMPOSITION(decompose_quantize) {
    const Quantizer *quantizer = op->attributes.quantize.quantizer;
    Runs runs = {op_operand(op, 0), quantizer->output_axis, quantizer->groups};
    QuantizerInput work = {quantizer, runs, operands[0], op->operands.count > 1 ? operands[1] : NULL};
    Value *levels = levels_in_force(graph, &work), *y = levels ? uniform(graph, &work, levels) : NULL;
    int bits = MOST_BITS;
    VEC_EACH (phase, &quantizer->phases) {
        if (phase->bits <= TERNARY_BITS && phase->bits < bits) {
            Value *coarse = phase->bits == TERNARY_BITS
                                ? ternary(graph, &work)
                                : signed_as(graph, work.x, mean_magnitude(graph, &work));
            y = y ? from_update(graph, phase->start, coarse, y) : coarse;
        }
        bits = phase->bits;
    }
    y = quantizer->mixed_updates > 0 ? mixed(graph, &work, y) : y;
    return from_update(graph, quantizer->phases.items[0].start, y, work.x);
}

static Value *largest_of_all(Graph *graph, Value *x) {
    x = build_reduce(graph, &op_reduce_max, reduce_axis(graph, &op_reduce_max, x, last_axis(x)), ~0U, true);
    return reshaped(graph, x, (Shape){1, {graph_size(graph, 1)}});
}

DECOMPOSITION(decompose_track_range) {
    Value *old = operands[1];
    Value *negated_lowest = largest_of_all(graph, negated(graph, operands[0])),
          *highest = largest_of_all(graph, operands[0]);
    // Both ends travel as one maximum.
    Value *end = build_iota(graph, old->shape, 0), *first = INTEGER(0);
    Value *own = complete_reduction(graph, op_operand(op, 0), ~0U, &op_reduce_max,
                                    build_select(graph, end, first, negated_lowest, highest));
    own = build_select(graph, end, first, negated(graph, own), own);
    Value *lowest = element_of(graph, old, 0);
    Value *start = build_select(graph, lowest, element_of(graph, old, 1), own, old);
    Value *kept = build_binary(graph, &op_rounded_product, start, NUMBER(RANGE_MOMENTUM));
    Value *moved = ADD(kept, build_binary(graph, &op_rounded_product, own, NUMBER(1 - RANGE_MOMENTUM)));
    return from_update(graph, op->attributes.quantize.quantizer->phases.items[0].start, moved, old);
}

Value *build_quantize(Graph *graph, Value *x, const Quantizer *quantizer) {
    require_floats(graph, "quantize", x, 1);
    return EMIT(graph, &op_quantize, ATTRIBUTES(.quantize.quantizer = quantizer), x);
}

// (x, bits, type, range)
BUILDER(call_quantize) {
    Quantizer *quantizer = quantizer_create(graph->context, (int)arguments[1].integer, arguments[2].integer);
    quantizer->has_range = arguments[3].given;
    memcpy(quantizer->range, arguments[3].range, sizeof quantizer->range);
    return build_quantize(graph, arguments[0].tensor, quantizer);
}

static int factor_of_first(const Op *op UNUSED, int slot, int axis) {
    return slot <= 0 ? axis : FACTOR_NONE;
}

static void describe_quantizer(Text *text, const Op *op) {
    const Quantizer *quantizer = op->attributes.quantize.quantizer;
    text_add(text, quantizer->asymmetric ? "asymmetric" : "symmetric");
    int bits = 0;
    VEC_EACH (phase, &quantizer->phases) {
        if (phase->bits != bits)
            text_printf(text, ", %d bits from step %" PRId64, phase->bits, phase->start);
        bits = phase->bits;
    }
    if (quantizer->groups)
        text_printf(text, ", groups %" PRId64, quantizer->groups);
}

const char *quantized_text(SourcePrinter *printer, const Op *op, const Quantizer *quantizer) {
    const double *ends = quantizer->range;
    const char *range = quantizer->has_range ? PRINTED(", range = [%s, %s]", float_text(printer, ends[0]),
                                                       float_text(printer, ends[1]))
                                             : "";
    return PRINTED("%s(%s, bits = %d%s%s)", builtin_name(printer, op_quantize.function->name),
                   operand_text(printer, op, 0), quantizer->phases.items[0].bits,
                   quantizer->asymmetric ? ", type = \"asymmetric\"" : "", range);
}

PRINTER(print_quantize) {
    return (SourceExpression){.text = quantized_text(printer, op, op->attributes.quantize.quantizer)};
}

// (x, its range if that is stored)
OP(quantize, "quantize", COMPOSITE, QUANTIZE, OP_COMPRESSES, infer_like_first, describe_quantizer,
   .factor = factor_of_first, .gradient_reads = READS_OPERANDS, .term = pass_gradient,
   .decompose = decompose_quantize, .zeros = ZEROS_LOST, .cost = COST_STREAMED,
   .function = FUNCTION("quantize", call_quantize, 2, TAKES(TENSOR, "x"),
                        TAKES(INTEGER, "bits", .bounds = "from 3 to 32", .least = TERNARY_BITS + 1,
                              .most = MOST_BITS),
                        TAKES(CHOICE, "type", .choices = {"symmetric", "asymmetric"}), TAKES(RANGE, "range")),
   .print = print_quantize);

static void infer_range(Graph *graph, Op *op) {
    graph_add_result(graph, op, DTYPE_F32, *op_shape(op, 1));
    op_result(op)->differentiable = false;
}

static int range_factor(const Op *op UNUSED, int slot, int axis) {
    return slot == 0 ? axis : FACTOR_NONE;
}

// (x, a range): that range, moved towards x's own. The update stores it at `declaration`.
OP(track_range, "track_range", COMPOSITE, QUANTIZE, OP_INTERNAL, infer_range, .to = PLACEMENT_REPLICATED,
   .factor = range_factor, .decompose = decompose_track_range);
