// Softmax, norms, rope, attention and dropout, and their gradients.
#include "passes/lower/decompose.h"

#include <math.h>

DECOMPOSITION(softmax) {
    Value *largest = reduce_axis(graph, &op_reduce_max, operands[0], op->attributes.axis);
    Value *weights = build_unary(graph, &op_exp, SUBTRACT(operands[0], largest));
    return DIVIDE(weights, reduce_axis(graph, &op_reduce_sum, weights, op->attributes.axis));
}

DECOMPOSITION(softmax_grad) {
    Value *y = operands[0], *dy = operands[1];
    return MULTIPLY(y,
                    SUBTRACT(dy, reduce_axis(graph, &op_reduce_sum, MULTIPLY(dy, y), op->attributes.axis)));
}

static Value *row_mean(Graph *graph, Value *x) {
    return build_mean(graph, x, 1U << last_axis(x), true);
}

static Value *centered(Graph *graph, Value *x) {
    return SUBTRACT(x, row_mean(graph, x));
}

static Value *inverse_root(Graph *graph, const Op *op, Value *x) {
    Value *mean_square = row_mean(graph, MULTIPLY(x, x));
    return build_unary(graph, &op_rsqrt, ADD(mean_square, NUMBER(op->attributes.norm.epsilon)));
}

DECOMPOSITION(norm) {
    Value *x = op->attributes.norm.centers ? centered(graph, operands[0]) : operands[0];
    x = MULTIPLY(x, inverse_root(graph, op, x));
    x = op->operands.count > 1 ? MULTIPLY(x, operands[1]) : x;
    return op->operands.count > 2 ? ADD(x, operands[2]) : x;
}

// The statistics are worked out again, which costs little while the row is in the cache.
DECOMPOSITION(norm_grad) {
    Value *x = op->attributes.norm.centers ? centered(graph, operands[0]) : operands[0], *dy = operands[1];
    Value *scale = inverse_root(graph, op, x), *normal = MULTIPLY(x, scale);
    Value *along = MULTIPLY(normal, row_mean(graph, MULTIPLY(dy, normal)));
    return MULTIPLY(SUBTRACT(op->attributes.norm.centers ? centered(graph, dy) : dy, along), scale);
}

// How much of its usual speed a pair keeps. `speed` is that, in radians for each position.
static Value *rope_slowdown(Graph *graph, const RopeScaling *scaling, Value *speed) {
    Value *slowest = NUMBER(1 / scaling->factor), *one = NUMBER(1);
    if (!scaling->original_context)
        return slowest;
    Value *turns = MULTIPLY(speed, NUMBER((double)scaling->original_context / (2 * M_PI)));
    Value *above = SUBTRACT(turns, NUMBER(scaling->low_turns));
    Value *fade = DIVIDE(above, NUMBER(scaling->high_turns - scaling->low_turns));
    fade = MAXIMUM(fade, NUMBER(0));
    Value *between = ADD(slowest, MULTIPLY(fade, NUMBER(1 - 1 / scaling->factor)));
    return AT_LEAST(fade, one, one, between);
}

static Value *rope_angles(Graph *graph, const Op *op, Value *const *operands, Shape table) {
    Value *position = build_iota(graph, table, 0);
    if (op->operands.count > 1) {
        Shape starts = operands[1]->shape;
        for (int i = 0; i < 2; i++)
            starts = shape_inserting(starts, starts.rank, graph_size(graph, 1));
        position = ADD(position, reshaped(graph, operands[1], starts));
    }
    position = build_float(graph, position);
    Value *pair = build_float(graph, build_iota(graph, table, 3));
    Value *base = NUMBER(op->attributes.rope.base);
    Value *pair_count = build_float(graph, build_size(graph, shape_last(&table)));
    if (op->attributes.rope.scaling) {
        Value *speed = EMIT(graph, &op_rotary_angle, ATTRIBUTES(0), NUMBER(1), base, pair, pair_count);
        position = MULTIPLY(position, rope_slowdown(graph, op->attributes.rope.scaling, speed));
    }
    return EMIT(graph, &op_rotary_angle, ATTRIBUTES(0), position, base, pair, pair_count);
}

// Seen as [..., positions, heads, 2, half], a pair is turned by x cos + flip(x) (-sin, +sin).
DECOMPOSITION(rope) {
    Value *x = operands[0];
    int last = last_axis(x);
    Size head = op->attributes.rope.head_size, one = graph_size(graph, 1), two = graph_size(graph, 2);
    Size half = size_divide(head, two);
    Shape pairs = shape_with(x->shape, last, size_divide(shape_last(&x->shape), head));
    pairs = shape_inserting(shape_inserting(pairs, last + 1, two), last + 2, half);
    Shape table = {4, {x->shape.sizes[last - 1], one, two, half}};

    Value *angle = rope_angles(graph, op, operands, table);
    Value *cosine = build_unary(graph, &op_cos, angle), *sine = build_unary(graph, &op_sin, angle);
    Value *negated = build_unary(graph, &op_negate, sine), *side = build_iota(graph, table, 2);
    sine = build_select(graph, side, build_integer(graph, op->attributes.rope.reversed), negated, sine);

    Value *paired = reshaped(graph, x, pairs);
    Value *swapped = EMIT(graph, &op_flip, ATTRIBUTES(.axis = last + 1), paired);
    Value *straight = MULTIPLY(paired, cosine);
    return reshaped(graph, ADD(straight, MULTIPLY(swapped, sine)), x->shape);
}

// Numbers each head of each sample as the whole tensor would.
static Value *attention_streams(Graph *graph, const Op *op) {
    const Value *q = op_operand(op, ATTENTION_Q);
    int features = last_axis(q);
    Size head = op->attributes.attention.key_size;
    Placement placements[PLACEMENT_AXES];
    for (MeshAxis axis = 0; axis < PLACEMENT_AXES; axis++) {
        placements[axis] = q->placement[axis];
        if (placements[axis].kind != PLACEMENT_SPLIT || placements[axis].axis != features)
            continue;
        Part heads = placements[axis].cut.items[0];
        part_divide(&heads, head, mesh_degree(graph->model->mesh, axis));
        placements[axis] = placement_split(features - 1, cut_single(graph->context, heads.units, heads.unit));
    }
    Shape shape = shape_with(q->shape, features, size_divide(shape_last(&q->shape), head));
    return whole_index(graph, shape_without(shape, features - 1), placements, 0);
}

static Attributes attention_attributes(const Op *op, const Decomposer *decomposer) {
    Attributes attributes = op->attributes;
    if (!decomposer->drops_out)
        attributes.dropout = (Dropout){0};
    return attributes;
}

DECOMPOSITION(attention) {
    Saved *saved = decomposer->saved[op_result(op)->id] = NEW(graph->context, Saved);
    Attributes attributes = attention_attributes(op, decomposer);
    memcpy(saved->slots, operands, (size_t)op->operands.count * sizeof *operands);
    if (saved->slots[TILED_MASK]) {
        Value *hidden = build_select(graph, saved->slots[TILED_MASK], NUMBER(0), NUMBER(1), NUMBER(0));
        saved->slots[TILED_HIDDEN] = build_reduce(graph, &op_reduce_sum, hidden, ~0U, false);
    }
    if (attributes.dropout.probability != 0) {
        saved->slots[TILED_STREAMS] = attention_streams(graph, op);
        saved->slots[TILED_RANDOM] = build_state(graph, STATE_RANDOM, &graph->model->random);
    }
    Values results = build_tiled_attention(graph, attributes, saved->slots)->results;
    saved->slots[TILED_LOG_SUM] = results.items[1];
    return results.items[0];
}

DECOMPOSITION(attention_grad) {
    Saved saved = *decomposer->saved[op_operand(op, 3)->id];
    Shape heads = saved.slots[TILED_LOG_SUM]->shape;
    Shape by_head = shape_inserting(heads, heads.rank, op->attributes.attention.value_size);
    Value *y = reshaped(graph, operands[3], by_head), *dy = reshaped(graph, operands[4], by_head);
    saved.slots[TILED_DELTA] =
        reshaped(graph, reduce_axis(graph, &op_reduce_sum, MULTIPLY(y, dy), heads.rank), heads);
    saved.slots[TILED_OUT_GRADIENT] = operands[4];
    Values results = build_tiled_attention(graph, attention_attributes(op, decomposer), saved.slots)->results;
    decomposer->more = (Values){results.items + 1, results.count - 1, results.count - 1};
    return results.items[0];
}

// Also its gradient, which draws the same words again. Both are placed as their last operand.
DECOMPOSITION(dropout) {
    if (!decomposer->drops_out && !op->attributes.drops.outside_training)
        return operands[0];
    const Value *placed = op_operand(op, op->operands.count - 1);
    Value *salt = build_variable(graph, op->attributes.dropout.salt);
    Value *seed = build_count(graph, RANDOM_SEED), *step = build_count(graph, RANDOM_STEP);
    Value *word = EMIT(graph, &op_random, ATTRIBUTES(0), seed, salt, step,
                       whole_index(graph, placed->shape, placed->placement, 0));
    Value *threshold = build_integer(graph, dropout_threshold(op->attributes.dropout.probability));
    Value *kept = MULTIPLY(operands[0], NUMBER(dropout_gain(op->attributes.dropout.probability)));
    return AT_LEAST(word, threshold, kept, NUMBER(0));
}
