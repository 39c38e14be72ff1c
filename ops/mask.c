// Pruning masks: the largest scores of a whole tensor. Each gets a key that no other has, so exactly so many
// are kept.
#include "ops/row.h"

#include <sys/param.h>

// A round of the search settles this many bits of the last key that is kept.
enum { ROUND_BITS = 4, SCORE_BITS = 32 };
// For so few scores, comparing all pairs costs less than the rounds would.
enum { MOST_PAIRED = 1024 };

static Value *count_reaching(Graph *graph, Value *x, Value *least, int axis) {
    Value *one = INTEGER(1), *zero = INTEGER(0);
    return reduce_axis(graph, &op_reduce_sum, AT_LEAST(x, least, one, zero), axis);
}

static Value *mask_by_pairs(Graph *graph, Value *keys, int64_t keep) {
    Size count = shape_elements(graph->model->sizes, &keys->shape), one = graph_size(graph, 1);
    Value *others = reshaped(graph, keys, (Shape){2, {one, count}});
    Value *rank = count_reaching(graph, others, reshaped(graph, keys, (Shape){2, {count, one}}), 1);
    Value *kept = NUMBER(1), *dropped = NUMBER(0);
    return reshaped(graph, AT_LEAST(INTEGER(keep), rank, kept, dropped), keys->shape);
}

// Only the counts of each round travel between the ranks.
static Value *last_kept_key(Graph *graph, const Value *placed, Value *keys, int bits, int64_t keep) {
    Size one = graph_size(graph, 1), rows = keys->shape.sizes[0], columns = keys->shape.sizes[1];
    keys = reshaped(graph, keys,
                    size_is(columns, 1) ? (Shape){3, {one, one, rows}} : (Shape){3, {rows, one, columns}});
    Value *digits = build_iota(graph, (Shape){3, {one, graph_size(graph, 1 << ROUND_BITS), one}}, 1);
    Value *found = build_variable(graph, 0);
    while (bits > 0) {
        bits = MAX(bits - ROUND_BITS, 0);
        Value *unit = build_variable(graph, INT64_C(1) << bits);
        Value *counts = count_reaching(graph, keys, ADD(found, MULTIPLY(digits, unit)), 2);
        counts = complete_reduction(graph, placed, ~0U, &op_reduce_sum,
                                    reduce_axis(graph, &op_reduce_sum, counts, 0));
        Value *digit = SUBTRACT(count_reaching(graph, counts, build_variable(graph, keep), 1), INTEGER(1));
        found = ADD(found, MULTIPLY(digit, unit));
    }
    return reshaped(graph, found, (Shape){0});
}

static Value *largest_scores(Graph *graph, const Value *placed, Value *scores, const Pruner *pruner) {
    int64_t count = constant_size(pruner->tensor, 0) * constant_size(pruner->tensor, 1);
    if (pruner->keep == 0 || pruner->keep == count)
        return build_broadcast(graph, NUMBER(pruner->keep > 0), scores->shape);
    int place_bits = 64 - __builtin_clzll((uint64_t)count - 1);
    Value *order = MULTIPLY(build_unary(graph, &op_order, scores), INTEGER(INT64_C(1) << place_bits));
    Value *place = place_in_runs(graph, &(Runs){placed, pruner->output_axis, 1});
    Value *keys = ADD(order, SUBTRACT(INTEGER(count - 1), place));
    if (count <= MOST_PAIRED && placed->placement[MESH_TP].kind != PLACEMENT_SPLIT)
        return mask_by_pairs(graph, keys, pruner->keep);
    Value *least = last_kept_key(graph, placed, keys, SCORE_BITS + place_bits, pruner->keep),
          *kept = NUMBER(1);
    return AT_LEAST(keys, least, kept, NUMBER(0));
}

DECOMPOSITION(decompose_mask) {
    const Pruner *pruner = op->attributes.mask.pruner;
    Value *mask =
        pruner->learned ? largest_scores(graph, op_operand(op, 0), operands[0], pruner) : operands[0];
    return from_update(graph, pruner->start, mask, NUMBER(1));
}

// Scores get the mask's own gradient, once they act.
GRADIENT_TERM(of_mask) {
    return from_update(graph, op->attributes.mask.pruner->start, dy, NUMBER(0));
}

static void describe_mask(Text *text, const Op *op) {
    const Pruner *pruner = op->attributes.mask.pruner;
    text_printf(text, "keep %" PRId64 " from step %" PRId64, pruner->keep, pruner->start);
}

// (learned scores, or a mask): the mask in force
OP(mask, "prune_mask", COMPOSITE, MASK, OP_INTERNAL | OP_COMPRESSES, infer_like_first, describe_mask,
   .factor = factor_by_axis, .term = of_mask, .decompose = decompose_mask);
