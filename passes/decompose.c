// Composite ops as elementwise ops, reductions and views of a rank's own data, for the fuser to join.
#include "passes/passes.h"

#include "ir/build.h"
#include "ir/rule.h"

#include <float.h>

// A reduction of everything goes row by row first if rows are this long, so that threads can share it.
enum { LONG_ROW = 128 };

#define ADD(a, b) build_binary(graph, &op_add, a, b)
#define SUBTRACT(a, b) build_binary(graph, &op_subtract, a, b)
#define MULTIPLY(a, b) build_binary(graph, &op_multiply, a, b)
#define DIVIDE(a, b) build_binary(graph, &op_divide, a, b)

static int last_axis(const Value *x) {
    return x->shape.rank - 1;
}

static Value *reduce_axis(Graph *graph, const OpType *type, Value *x, int axis) {
    return build_reduce(graph, type, x, 1U << axis, true);
}

static Value *reshape(Graph *graph, Value *x, Shape shape) {
    return shape_equal(&x->shape, &shape) ? x : build_reshape(graph, x, shape);
}

static Value *narrow(Graph *graph, Value *x, int axis, Size start, Size length) {
    const Shape *shape = kept_shape(graph, shape_with(x->shape, axis, length));
    return EMIT(graph, &op_narrow, ATTRIBUTES(.axis = axis, .size = start, .shape = shape), x);
}

static Piece *pieces_of(const Graph *graph, const Op *op) {
    return cut_pieces(graph->model, op->attributes.mesh_axis, &op->attributes.split->cut);
}

static Value *identity(Graph *graph, const Op *op, Value *const *operands) {
    (void)graph, (void)op;
    return operands[0];
}

static Value *reduction(Graph *graph, const Op *op, Value *const *operands) {
    Value *x = operands[0];
    unsigned axes = op->attributes.axes, last = 1U << last_axis(x);
    Size row = shape_last(&x->shape);
    if (axes == 2 * last - 1 && axes != last && (!size_is_constant(row) || size_value(row) >= LONG_ROW)) {
        x = build_reduce(graph, op->type, x, last, true);
        axes &= ~last;
    }
    return reshape(graph, build_reduce(graph, op->type, x, axes, true), op_result(op)->shape);
}

static Value *softmax(Graph *graph, const Op *op, Value *const *operands) {
    Value *largest = reduce_axis(graph, &op_reduce_max, operands[0], op->attributes.axis);
    Value *weights = build_unary(graph, &op_exp, SUBTRACT(operands[0], largest));
    return DIVIDE(weights, reduce_axis(graph, &op_reduce_sum, weights, op->attributes.axis));
}

static Value *norm(Graph *graph, const Op *op, Value *const *operands) {
    Value *x = operands[0];
    unsigned features = 1U << last_axis(x);
    if (op->type == &op_layer_norm)
        x = SUBTRACT(x, build_mean(graph, x, features, true));
    Value *mean_square = build_mean(graph, MULTIPLY(x, x), features, true);
    x = MULTIPLY(x,
                 build_unary(graph, &op_rsqrt, ADD(mean_square, build_number(graph, op->attributes.number))));
    x = MULTIPLY(x, operands[1]);
    return op->operands.count == 3 ? ADD(x, operands[2]) : x;
}

static Value *positions(Graph *graph, const Op *op, Value *const *operands) {
    (void)op;
    return build_iota(graph, operands[0]->shape, last_axis(operands[0]));
}

// Seen as [..., positions, heads, 2, half], a pair is turned by x cos + flip(x) (-sin, +sin).
static Value *rope(Graph *graph, const Op *op, Value *const *operands) {
    Value *x = operands[0];
    int last = last_axis(x);
    Size head = op->attributes.sizes.items[0], one = graph_size(graph, 1), two = graph_size(graph, 2);
    Size half = size_divide(head, two);
    Shape pairs = shape_with(x->shape, last, size_divide(shape_last(&x->shape), head));
    pairs = shape_inserting(shape_inserting(pairs, last + 1, two), last + 2, half);
    Shape table = {4, {x->shape.sizes[last - 1], one, two, half}};

    Value *position = build_float(graph, build_iota(graph, table, 0));
    Value *pair = build_float(graph, build_iota(graph, table, 3));
    Value *base = build_number(graph, op->attributes.number);
    Value *pair_count = build_float(graph, build_size(graph, half));
    Value *angle = EMIT(graph, &op_rotary_angle, ATTRIBUTES(0), position, base, pair, pair_count);
    Value *cosine = build_unary(graph, &op_cos, angle), *sine = build_unary(graph, &op_sin, angle);
    Value *negated = build_unary(graph, &op_negate, sine), *side = build_iota(graph, table, 2);
    sine = build_select(graph, side, build_integer(graph, 0), negated, sine);

    Value *paired = reshape(graph, x, pairs);
    Value *swapped = EMIT(graph, &op_flip, ATTRIBUTES(.axis = last + 1), paired);
    Value *straight = MULTIPLY(paired, cosine);
    return reshape(graph, ADD(straight, MULTIPLY(swapped, sine)), x->shape);
}

// The entries of x at ids that count along the whole axis; zeros where another rank holds them.
static Value *take_owned(Graph *graph, const Op *op, Value *x, int axis, Value *ids) {
    if (!op->attributes.split)
        return EMIT(graph, &op_take, ATTRIBUTES(.axis = axis), x, ids);
    const Piece *pieces = pieces_of(graph, op);
    Value *sum = NULL;
    for (int i = 0; i < op->attributes.split->cut.count; i++) {
        Value *piece = narrow(graph, x, axis, pieces[i].local_start, pieces[i].length);
        Value *local_ids = SUBTRACT(ids, build_size(graph, pieces[i].start));
        Value *taken = EMIT(graph, &op_take, ATTRIBUTES(.axis = axis), piece, local_ids);
        sum = sum ? ADD(sum, taken) : taken;
    }
    return sum;
}

static Value *embedding(Graph *graph, const Op *op, Value *const *operands) {
    Value *ids = EMIT(graph, &op_unsqueeze, ATTRIBUTES(0), operands[0]);
    return reshape(graph, take_owned(graph, op, operands[1], 0, ids), op_result(op)->shape);
}

static Value *across_ranks(Graph *graph, const Op *op, const OpType *type, Value *x) {
    return op->attributes.split ? EMIT(graph, type, ATTRIBUTES(.mesh_axis = op->attributes.mesh_axis), x) : x;
}

// Each rank sums its exponentials against its own maximum and rescales afterwards, so the logits are
// read by one kernel.
static Value *cross_entropy(Graph *graph, const Op *op, Value *const *operands) {
    Value *logits = operands[0], *labels = operands[1];
    int classes = last_axis(logits);
    double smoothing = op->attributes.number;
    // A finite floor, for a rank whose logits are all minus infinity.
    Value *own_largest = reduce_axis(graph, &op_reduce_max, logits, classes);
    own_largest = build_binary(graph, &op_maximum, own_largest, build_number(graph, -FLT_MAX));
    Value *total = reduce_axis(graph, &op_reduce_sum,
                               build_unary(graph, &op_exp, SUBTRACT(logits, own_largest)), classes);
    Value *largest = across_ranks(graph, op, &op_c_allreduce_max, own_largest);
    if (op->attributes.split)
        total = MULTIPLY(total, build_unary(graph, &op_exp, SUBTRACT(own_largest, largest)));
    total = across_ranks(graph, op, &op_c_allreduce_sum, total);

    Value *picked =
        across_ranks(graph, op, &op_c_allreduce_sum, take_owned(graph, op, logits, classes, labels));
    Value *gap = SUBTRACT(largest, picked);
    if (smoothing != 0) {
        Value *gaps = reduce_axis(graph, &op_reduce_sum, SUBTRACT(largest, logits), classes);
        gaps = across_ranks(graph, op, &op_c_allreduce_sum, gaps);
        Value *mean_gap = DIVIDE(gaps, build_size(graph, op->attributes.size));
        gap = MULTIPLY(gap, build_number(graph, 1 - smoothing));
        gap = ADD(gap, MULTIPLY(mean_gap, build_number(graph, smoothing)));
    }
    Value *loss = ADD(build_unary(graph, &op_log, total), gap);
    Value *ignored = build_integer(graph, op->attributes.integer);
    return build_select(graph, labels, ignored, build_number(graph, 0), loss);
}

static Value *keep_own_pieces(Graph *graph, const Op *op, Value *const *operands) {
    const Placement *split = op->attributes.split;
    const Piece *pieces = pieces_of(graph, op);
    Values own = {0};
    for (int i = 0; i < split->cut.count; i++)
        VEC_PUSH(graph->context, &own,
                 narrow(graph, operands[0], split->axis, pieces[i].start, pieces[i].length));
    if (own.count == 1)
        return own.items[0];
    return op_result(graph_add(graph, &op_concat, own.count, own.items, ATTRIBUTES(.axis = split->axis)));
}

// The two gathers differ only in their gradients. As one op, a value that needs both travels once.
static Value *gather(Graph *graph, const Op *op, Value *const *operands) {
    return EMIT(graph, &op_c_concat, op->attributes, operands[0]);
}

static const struct {
    const OpType *type;
    Value *(*decompose)(Graph *graph, const Op *op, Value *const *operands);
} DECOMPOSITIONS[] = {
    {&op_dropout, identity}, // outside training
    {&op_c_identity, identity},
    {&op_c_split, keep_own_pieces},
    {&op_c_allgather, gather},
    {&op_reduce_sum, reduction},
    {&op_reduce_max, reduction},
    {&op_softmax, softmax},
    {&op_layer_norm, norm},
    {&op_rms_norm, norm},
    {&op_positions, positions},
    {&op_rope, rope},
    {&op_embedding, embedding},
    {&op_c_embedding, embedding},
    {&op_cross_entropy, cross_entropy},
    {&op_c_cross_entropy, cross_entropy},
};

static Values decompose(Graph *graph, const Op *op, Value *const *operands, void *state) {
    (void)state;
    for (int i = 0; i < COUNT_OF(DECOMPOSITIONS); i++) {
        if (DECOMPOSITIONS[i].type == op->type) {
            Values results = {0};
            VEC_PUSH(graph->context, &results, DECOMPOSITIONS[i].decompose(graph, op, operands));
            return results;
        }
    }
    return graph_copy(graph, op, operands)->results;
}

Graph *pass_decompose(Graph *graph) {
    return rewrite_graph(graph, LEVEL_RANK, decompose, NULL);
}
