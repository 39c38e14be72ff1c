// The layers and functions of networks.
#include "ops/build.h"

#include "support/number.h"

#include <inttypes.h>
#include <math.h>

static void require_floats(Graph *graph, const char *user, const Value *x, int least_rank) {
    if (!dtype_is_float(x->dtype))
        GRAPH_ERROR(graph, "%s takes floats, not %s", user, value_text(graph->context, x));
    if (x->shape.rank < least_rank)
        GRAPH_ERROR(graph, "%s needs at least %d %s, but got %s", user, least_rank,
                    least_rank == 1 ? "axis" : "axes", value_text(graph->context, x));
}

static void require_integers(Graph *graph, const char *what, const Value *x) {
    if (dtype_is_float(x->dtype))
        GRAPH_ERROR(graph, "%s must be integers, not %s", what, value_text(graph->context, x));
}

static void require_features(Graph *graph, const Value *x, const Value *weight, int axis) {
    require_floats(graph, graph->layer, x, 1);
    Size features = weight->shape.sizes[axis];
    if (shape_last(&x->shape) != features)
        GRAPH_ERROR(graph, "%s takes [..., %s], but got %s; its weight is %s", graph->layer,
                    size_text(features), shape_text(graph->context, &x->shape),
                    shape_text(graph->context, &weight->shape));
}

static void require_fraction(Graph *graph, const char *what, double value) {
    if (!(value >= 0 && value <= 1))
        GRAPH_ERROR(graph, "%s must be from 0 to 1, not %s", what, format_number(graph->context, value));
}

Value *build_softmax(Graph *graph, Value *x, int64_t axis) {
    require_floats(graph, "softmax", x, 1);
    return EMIT(graph, &op_softmax, ATTRIBUTES(.axis = build_axis(graph, &x->shape, axis)), x);
}

Value *build_linear(Graph *graph, Value *x, Value *weight, int output_axis, Value *bias) {
    require_features(graph, x, weight, 1 - output_axis);
    Value *product = build_product(graph, x, weight, output_axis == 0);
    return bias ? build_binary(graph, &op_add, product, bias) : product;
}

Value *build_embedding(Graph *graph, Value *ids, Value *weight, int64_t padding) {
    require_integers(graph, "the ids of an embedding", ids);
    return EMIT(graph, &op_embedding, ATTRIBUTES(.embedding = {weight->shape.sizes[0], padding}), ids,
                weight);
}

static Value *build_norm(Graph *graph, const OpType *type, Value *x, Value *weight, Value *bias,
                         double epsilon) {
    require_features(graph, x, weight, 0);
    if (!(epsilon >= 0))
        GRAPH_ERROR(graph, "eps must not be negative, but it is %s", format_number(graph->context, epsilon));
    return op_result(graph_add(graph, type, bias ? 3 : 2, (Value *[]){x, weight, bias},
                               ATTRIBUTES(.norm = {epsilon, .centers = type == &op_layer_norm})));
}

Value *build_layer_norm(Graph *graph, Value *x, Value *weight, Value *bias, double epsilon) {
    return build_norm(graph, &op_layer_norm, x, weight, bias, epsilon);
}

Value *build_rms_norm(Graph *graph, Value *x, Value *weight, double epsilon) {
    return build_norm(graph, &op_rms_norm, x, weight, NULL, epsilon);
}

Value *build_dropout(Graph *graph, Value *x, double probability) {
    require_floats(graph, "dropout", x, 0);
    require_fraction(graph, "a dropout probability", probability);
    return probability == 0 ? x : EMIT(graph, &op_dropout, ATTRIBUTES(.dropout.probability = probability), x);
}

Value *build_quantize(Graph *graph, Value *x, const Quantizer *quantizer) {
    require_floats(graph, "quantize", x, 1);
    return EMIT(graph, &op_quantize, ATTRIBUTES(.quantize.quantizer = quantizer), x);
}

Value *build_positions(Graph *graph, Value *ids) {
    build_axis(graph, &ids->shape, -1);
    return EMIT(graph, &op_positions, ATTRIBUTES(0), ids);
}

static Size size_of_head(Graph *graph, const char *user, const Value *x, int64_t heads) {
    require_floats(graph, user, x, 2);
    Size width = shape_last(&x->shape);
    if (!size_is_constant(width))
        GRAPH_ERROR(graph, "%s needs a constant width, but that of %s depends on a dim", user,
                    shape_text(graph->context, &x->shape));
    if (heads < 1 || size_value(width) < heads || size_value(width) % heads != 0)
        GRAPH_ERROR(graph, "%" PRId64 " heads do not divide the width %s of %s", heads, size_text(width),
                    shape_text(graph->context, &x->shape));
    return graph_size(graph, size_value(width) / heads);
}

static Size size_of_attention_head(Graph *graph, const Value *x, int64_t heads) {
    Size size = size_of_head(graph, "attention", x, heads);
    if (size_value(size) > MAX_HEAD_SIZE)
        GRAPH_ERROR(graph, "the head size %s is above the limit of %d", size_text(size), MAX_HEAD_SIZE);
    return size;
}

static const RopeScaling *checked_scaling(Graph *graph, RopeScaling scaling) {
    Context *context = graph->context;
    if (!(scaling.factor > 0) || isinf(scaling.factor))
        GRAPH_ERROR(graph, "the factor of rope must be positive, not %s",
                    format_number(context, scaling.factor));
    if (scaling.original_context < 0)
        GRAPH_ERROR(graph, "the original_context of rope cannot be %" PRId64, scaling.original_context);
    if (scaling.original_context && !(scaling.low_turns < scaling.high_turns))
        GRAPH_ERROR(graph, "rope needs low_freq_factor below high_freq_factor, but they are %s and %s",
                    format_number(context, scaling.low_turns), format_number(context, scaling.high_turns));
    return scaling.factor == 1 ? NULL : duplicate(context, &scaling, 1, sizeof scaling);
}

Value *build_rope(Graph *graph, Value *x, int64_t heads, double base, RopeScaling scaling) {
    Attributes attributes = {.rope = {.base = base, .scaling = checked_scaling(graph, scaling)}};
    attributes.rope.head_size = size_of_head(graph, "rope", x, heads);
    if (size_value(attributes.rope.head_size) % 2 != 0)
        GRAPH_ERROR(graph, "rope needs an even head size, but %" PRId64 " heads of %s have %s", heads,
                    shape_text(graph->context, &x->shape), size_text(attributes.rope.head_size));
    if (!(base > 0))
        GRAPH_ERROR(graph, "the base of rope must be positive, not %s", format_number(graph->context, base));
    return EMIT(graph, &op_rope, attributes, x);
}

// Widens `batch` by the axes of x before its last `trailing` ones. False if they do not broadcast.
static bool join_batch(Shape *batch, const Value *x, int trailing) {
    Shape own = x->shape;
    own.rank -= trailing;
    return own.rank >= 0 && shape_broadcast(batch, &own, batch);
}

// Repeats x so that `batch` precedes its last `trailing` axes.
static Value *in_batch(Graph *graph, Value *x, int trailing, Shape batch) {
    for (int axis = x->shape.rank - trailing; axis < x->shape.rank; axis++)
        batch = shape_inserting(batch, batch.rank, x->shape.sizes[axis]);
    return shape_equal(&x->shape, &batch) ? x : build_broadcast(graph, x, batch);
}

static Value *build_mask(Graph *graph, Value *mask, const Value *k, Shape batch) {
    Shape needed = shape_inserting(batch, batch.rank, k->shape.sizes[k->shape.rank - 2]), joined = batch;
    if (mask->shape.rank < (batch.rank ? 2 : 1) || shape_last(&mask->shape) != shape_last(&needed) ||
        !join_batch(&joined, mask, 1) || !shape_equal(&joined, &batch))
        GRAPH_ERROR(graph, "the mask is %s, but keys %s need %s", shape_text(graph->context, &mask->shape),
                    shape_text(graph->context, &k->shape), shape_text(graph->context, &needed));
    return in_batch(graph, build_float(graph, mask), 1, batch);
}

Value *build_attention(Graph *graph, Value *q, Value *k, Value *v, AttentionOptions options) {
    Context *context = graph->context;
    Size size = size_of_attention_head(graph, q, options.heads);
    if (options.kv_heads < 1 || options.heads % options.kv_heads != 0)
        GRAPH_ERROR(graph, "kv_heads = %" PRId64 " does not divide heads = %" PRId64, options.kv_heads,
                    options.heads);
    Shape batch = {0};
    if (size_of_attention_head(graph, k, options.kv_heads) != size || !join_batch(&batch, q, 2) ||
        !join_batch(&batch, k, 2))
        GRAPH_ERROR(graph, "queries %s in %" PRId64 " heads do not fit keys %s in %" PRId64 " heads",
                    shape_text(context, &q->shape), options.heads, shape_text(context, &k->shape),
                    options.kv_heads);
    Size value_size = size_of_attention_head(graph, v, options.kv_heads);
    if (k->shape.sizes[k->shape.rank - 2] != v->shape.sizes[v->shape.rank - 2] || !join_batch(&batch, v, 2))
        GRAPH_ERROR(graph, "keys %s do not fit values %s", shape_text(context, &k->shape),
                    shape_text(context, &v->shape));
    require_fraction(graph, "a dropout probability", options.dropout);

    Attributes attributes = {.dropout.probability = options.dropout,
                             .attention = {size, value_size, options.causal, options.heads / options.kv_heads,
                                           .first_head = graph_size(graph, 0)}};
    Value *operands[] = {q, k, v, options.mask ? build_mask(graph, options.mask, k, batch) : NULL};
    for (int slot = ATTENTION_Q; slot <= ATTENTION_V; slot++)
        operands[slot] = in_batch(graph, operands[slot], 2, batch);
    return op_result(graph_add(graph, &op_attention, options.mask ? 4 : 3, operands, attributes));
}

static Value *sum_all(Graph *graph, Value *x) {
    return build_reduce(graph, &op_reduce_sum, x, ~0U, false);
}

Value *build_cross_entropy(Graph *graph, Value *logits, Value *targets, LossOptions options) {
    require_floats(graph, "cross_entropy", logits, 1);
    require_integers(graph, "the targets of cross_entropy", targets);
    require_fraction(graph, "label_smoothing", options.label_smoothing);
    int last = logits->shape.rank - 1;
    Shape rows = shape_without(logits->shape, last),
          column = shape_with(logits->shape, last, graph_size(graph, 1));
    // Where one side is flat, the rows can pair up in only one way.
    SizeTable *sizes = graph->model->sizes;
    if (shape_equal(&targets->shape, &rows))
        targets = EMIT(graph, &op_unsqueeze, ATTRIBUTES(0), targets);
    else if (!shape_equal(&targets->shape, &column) && (rows.rank == 1 || targets->shape.rank == 1) &&
             shape_elements(sizes, &targets->shape) == shape_elements(sizes, &rows))
        targets = build_reshape(graph, targets, column);
    if (!shape_equal(&targets->shape, &column))
        GRAPH_ERROR(graph, "the targets are %s, but logits %s need %s",
                    shape_text(graph->context, &targets->shape), shape_text(graph->context, &logits->shape),
                    shape_text(graph->context, &rows));
    Attributes attributes = {
        .loss = {shape_last(&logits->shape), options.ignore_index, options.label_smoothing}};
    graph_require(graph, attributes.loss.classes, true);
    Value *losses = EMIT(graph, &op_cross_entropy, attributes, logits, targets);
    if (options.reduction == LOSS_NONE)
        return losses;
    Value *total = sum_all(graph, losses);
    if (options.reduction == LOSS_SUM)
        return total;
    Value *ignored = build_integer(graph, options.ignore_index);
    Value *zero = build_integer(graph, 0), *one = build_integer(graph, 1);
    Value *count = sum_all(graph, build_select(graph, targets, ignored, zero, one));
    return build_binary(graph, &op_divide, total, build_binary(graph, &op_maximum, count, one));
}
