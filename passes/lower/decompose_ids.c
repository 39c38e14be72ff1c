// Embeddings and cross-entropy, whose ids count along an axis that may be split, and their gradients.
#include "passes/lower/decompose.h"

#include <float.h>

// The entries of x at the ids; zeros where another rank holds them.
static Value *take_owned(Graph *graph, const Op *op, Value *x, int axis, Value *ids) {
    if (!op->attributes.split)
        return EMIT(graph, &op_take, ATTRIBUTES(.axis = axis), x, ids);
    const Piece *pieces = pieces_of(graph, op);
    Value *sum = NULL;
    for (int i = 0; i < op->attributes.split->cut.count; i++) {
        Value *piece = narrowed(graph, x, axis, pieces[i].local_start, pieces[i].length);
        Value *local_ids = SUBTRACT(ids, build_size(graph, pieces[i].start));
        Value *taken = EMIT(graph, &op_take, ATTRIBUTES(.axis = axis), piece, local_ids);
        sum = sum ? ADD(sum, taken) : taken;
    }
    return sum;
}

// The rank's own row for each id, or -1.
static Value *owned_rows(Graph *graph, const Op *op, Value *ids) {
    return op->attributes.split ? own_position(graph, op->attributes.mesh_axis, op->attributes.split, ids)
                                : ids;
}

DECOMPOSITION(embedding) {
    Value *unpacked = take_packed_rows(graph, decomposer, operands[1], owned_rows(graph, op, operands[0]));
    if (unpacked)
        return unpacked;
    Value *ids = EMIT(graph, &op_unsqueeze, ATTRIBUTES(0), operands[0]);
    return reshaped(graph, take_owned(graph, op, operands[1], 0, ids), op_result(op)->shape);
}

DECOMPOSITION(embedding_grad) {
    Value *ids = operands[1];
    if (op->attributes.embedding.padding >= 0) {
        Value *padding = build_integer(graph, op->attributes.embedding.padding);
        ids = build_select(graph, ids, padding, build_integer(graph, -1), ids);
    }
    ids = owned_rows(graph, op, ids);
    Size count = shape_elements(graph->model->sizes, &ids->shape);
    ids = reshaped(graph, ids, (Shape){1, {count}});
    Value *rows = reshaped(graph, operands[2], (Shape){2, {count, shape_last(&operands[0]->shape)}});
    return EMIT(graph, &op_scatter_add, ATTRIBUTES(0), operands[0], ids, rows);
}

static Value *across_ranks(Graph *graph, const Op *op, const OpType *type, Value *x) {
    return op->attributes.split ? EMIT(graph, type, ATTRIBUTES(.mesh_axis = op->attributes.mesh_axis), x) : x;
}

static Value *unless_ignored(Graph *graph, const Op *op, Value *labels, Value *x) {
    Value *ignored = build_integer(graph, op->attributes.loss.ignored);
    return build_select(graph, labels, ignored, NUMBER(0), x);
}

// Each rank sums its exponentials against its own maximum and rescales afterwards, so the logits are
// read by one kernel.
DECOMPOSITION(cross_entropy) {
    Value *logits = operands[0], *labels = operands[1];
    int classes = last_axis(logits);
    double smoothing = op->attributes.loss.smoothing;
    // A finite floor, for a rank whose logits are all minus infinity.
    Value *own_largest = reduce_axis(graph, &op_reduce_max, logits, classes);
    own_largest = MAXIMUM(own_largest, NUMBER(-FLT_MAX));
    Value *total = reduce_axis(graph, &op_reduce_sum,
                               build_unary(graph, &op_exp, SUBTRACT(logits, own_largest)), classes);
    Value *largest = across_ranks(graph, op, &op_c_allreduce_max, own_largest);
    if (op->attributes.split)
        total = MULTIPLY(total, build_unary(graph, &op_exp, SUBTRACT(own_largest, largest)));
    total = across_ranks(graph, op, &op_c_allreduce_sum, total);
    decomposer->saved[op_result(op)->id] =
        duplicate(graph->context, &(Saved){largest, total, {0}}, 1, sizeof(Saved));

    Value *picked =
        across_ranks(graph, op, &op_c_allreduce_sum, take_owned(graph, op, logits, classes, labels));
    Value *gap = SUBTRACT(largest, picked);
    if (smoothing != 0) {
        Value *gaps = reduce_axis(graph, &op_reduce_sum, SUBTRACT(largest, logits), classes);
        gaps = across_ranks(graph, op, &op_c_allreduce_sum, gaps);
        Value *mean_gap = DIVIDE(gaps, build_size(graph, op->attributes.loss.classes));
        gap = MULTIPLY(gap, NUMBER(1 - smoothing));
        gap = ADD(gap, MULTIPLY(mean_gap, NUMBER(smoothing)));
    }
    return unless_ignored(graph, op, labels, ADD(build_unary(graph, &op_log, total), gap));
}

// The probabilities less the smoothed label. The forward op's statistics spare it any collective.
DECOMPOSITION(cross_entropy_grad) {
    const Saved *saved = decomposer->saved[op_operand(op, 2)->id];
    Value *logits = operands[0], *labels = operands[1];
    double smoothing = op->attributes.loss.smoothing;
    Value *dy = unless_ignored(graph, op, labels, operands[3]), *share = DIVIDE(NUMBER(1), saved->total);
    Value *chance = MULTIPLY(build_unary(graph, &op_exp, SUBTRACT(logits, saved->largest)), share);
    if (smoothing != 0) {
        Value *classes = build_size(graph, op->attributes.loss.classes);
        chance = SUBTRACT(chance, DIVIDE(NUMBER(smoothing), classes));
    }
    Value *class = whole_index(graph, logits->shape, op_operand(op, 0)->placement, last_axis(logits));
    return MULTIPLY(build_select(graph, class, labels, SUBTRACT(chance, NUMBER(1 - smoothing)), chance), dy);
}
