// Embeddings and cross-entropy, whose ids count along an axis that may be split. Each then has a parallel
// form.
#include "ops/row.h"

// The form of an op for a split vocabulary, which needs to know the cut.
static Op *localize_vocabulary(Graph *graph, const Op *op, const Signature *signature,
                               Value *const *operands) {
    const OpType *parallel = op_has(op, OP_EMBEDS) ? &op_c_embedding : &op_c_cross_entropy;
    const Placement *split = signature_split(signature);
    if (op->type->factor(op, signature->leader, split->axis) != FACTOR_CONTRACTED)
        return graph_copy(graph, op, operands);
    Attributes attributes = op->attributes;
    attributes.split = split;
    attributes.mesh_axis = signature->mesh_axis;
    return graph_add(graph, parallel, op->operands.count, operands, attributes);
}

// A parallel form knows only one cut of the vocabulary.
static bool refine_vocabulary(const Op *op, Signature *signature) {
    return signature->mesh_axis == op->attributes.mesh_axis ||
           op->type->factor(op, signature->leader, signature_split(signature)->axis) != FACTOR_CONTRACTED;
}

// The rank's own row for each id, or -1.
static Value *owned_rows(Graph *graph, const Op *op, Value *ids) {
    return op->attributes.split ? own_position(graph, op->attributes.mesh_axis, op->attributes.split, ids)
                                : ids;
}

Value *build_embedding(Graph *graph, Value *ids, Value *weight, int64_t padding) {
    require_integers(graph, "the ids of an embedding", ids);
    return EMIT(graph, &op_embedding, ATTRIBUTES(.embedding = {weight->shape.sizes[0], padding}), ids,
                weight);
}

static void infer_embedding(Graph *graph, Op *op) {
    const Shape *ids = op_shape(op, 0);
    graph_add_result(graph, op, DTYPE_F32, shape_inserting(*ids, ids->rank, shape_last(op_shape(op, 1))));
}

static Value *embedding_ids(Context *context, const Op *op, IdRange *range) {
    *range = (IdRange){op->attributes.embedding.rows, false, op->attributes.embedding.padding,
                       *op->layer ? format_string(context, "the embedding %s", op->layer) : "the table"};
    return op_operand(op, 0);
}

static int embedding_factor(const Op *op, int slot, int axis) {
    if (slot != 0 && is_last(op, slot, axis))
        return FACTOR_FEATURES;
    return slot == 1 ? FACTOR_CONTRACTED : axis;
}

// The rows go straight into the gradient so far, which for a tied table is the head's.
static void through_embedding(Backward *backward, const Op *op, Value *dy) {
    const Value *table = op_operand(op, 1);
    Value *so_far = gradient_of(backward, table);
    backward->gradients[table->id] = NULL;
    contribute(backward, table,
               EMIT(backward->graph, &op_embedding_grad, op->attributes, so_far, op_operand(op, 0), dy));
}

DECOMPOSITION(decompose_embedding) {
    Value *unpacked = take_packed_rows(graph, decomposer, operands[1], owned_rows(graph, op, operands[0]));
    if (unpacked)
        return unpacked;
    Value *ids = EMIT(graph, &op_unsqueeze, ATTRIBUTES(0), operands[0]);
    return reshaped(graph, take_owned(graph, op, operands[1], 0, ids), op_result(op)->shape);
}

DECOMPOSITION(decompose_embedding_grad) {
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

PRINTER(print_embedding) {
    return (SourceExpression){.text =
                                  PRINTED("%s[%s]", bracketed(printer, op, 1), operand_text(printer, op, 0))};
}

// (ids, table)
#define EMBEDDING(id, name, ...)                                                                  \
    OP(id, name, COMPOSITE, EMBEDDING, OP_EMBEDS, infer_embedding, .read_ids = embedding_ids,     \
       .to = PLACEMENT_PARTIAL_SUM, .factor = embedding_factor, .gradient_reads = READS_OPERANDS, \
       .all_terms = through_embedding, .decompose = decompose_embedding, .zeros = ZEROS_LOST,     \
       .cost = COST_LOOKUP, .print = print_embedding, __VA_ARGS__)

EMBEDDING(embedding, "lookup_table_v2", .localize = localize_vocabulary);
EMBEDDING(c_embedding, "c_embedding", .refine = refine_vocabulary);
// (the table's gradient so far, ids, dy)
OP(embedding_grad, "lookup_table_v2_grad", COMPOSITE, EMBEDDING, OP_INTERNAL, infer_like_first,
   .decompose = decompose_embedding_grad);

enum { LOSS_MEAN, LOSS_SUM, LOSS_NONE };

// Of each row of logits: the largest, and the sum of the exponentials of their distances from it.
typedef struct {
    Value *largest, *total;
} RowStatistics;

BUILDER(call_cross_entropy) {
    Value *logits = arguments[0].tensor, *targets = arguments[1].tensor;
    int64_t reduction = arguments[2].integer, ignore_index = arguments[3].integer;
    double label_smoothing = arguments[4].number;
    require_floats(graph, "cross_entropy", logits, 1);
    require_integers(graph, "the targets of cross_entropy", targets);
    require_fraction(graph, "label_smoothing", label_smoothing);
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
    Attributes attributes = {.loss = {shape_last(&logits->shape), ignore_index, label_smoothing}};
    graph_require(graph, attributes.loss.classes, true);
    Value *losses = EMIT(graph, &op_cross_entropy, attributes, logits, targets);
    if (reduction == LOSS_NONE)
        return losses;
    Value *total = build_reduce(graph, &op_reduce_sum, losses, ~0U, false);
    if (reduction == LOSS_SUM)
        return total;
    Value *ignored = build_integer(graph, ignore_index);
    Value *zero = build_integer(graph, 0), *one = build_integer(graph, 1);
    Value *count =
        build_reduce(graph, &op_reduce_sum, build_select(graph, targets, ignored, zero, one), ~0U, false);
    return build_binary(graph, &op_divide, total, build_binary(graph, &op_maximum, count, one));
}

const Op *mean_loss_behind(const Op *op) {
    const Op *count = op->type == &op_divide ? op_operand(op, 1)->producer : NULL;
    bool is_mean = count && count->type == &op_cast && op_operand(count, 0)->producer->type == &op_maximum;
    return is_mean ? op_operand(op_operand(op, 0)->producer, 0)->producer : NULL;
}

static void infer_cross_entropy(Graph *graph, Op *op) {
    graph_add_result(graph, op, DTYPE_F32, *op_shape(op, 1));
}

static Value *cross_entropy_ids(Context *context UNUSED, const Op *op, IdRange *range) {
    *range = (IdRange){op->attributes.loss.classes, true, op->attributes.loss.ignored, "cross_entropy"};
    return op_operand(op, 1);
}

static void describe_cross_entropy(Text *text, const Op *op) {
    text_printf(text, "ignore %" PRId64 ", smoothing %s", op->attributes.loss.ignored,
                format_number(text->context, op->attributes.loss.smoothing));
}

static int cross_entropy_factor(const Op *op, int slot, int axis) {
    return slot == 0 && is_last(op, slot, axis) ? FACTOR_CONTRACTED : factor_unless_last(op, slot, axis);
}

GRADIENT_TERM(of_cross_entropy) {
    return EMIT(graph, &op_cross_entropy_grad, op->attributes, op_operand(op, 0), op_operand(op, 1),
                op_result(op), dy);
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
DECOMPOSITION(decompose_cross_entropy) {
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
        duplicate(graph->context, &(RowStatistics){largest, total}, 1, sizeof(RowStatistics));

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
DECOMPOSITION(decompose_cross_entropy_grad) {
    const RowStatistics *saved = decomposer->saved[op_operand(op, 2)->id];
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

PRINTER(print_cross_entropy) {
    const Attributes *attributes = &op->attributes;
    Text more = {.context = printer->context};
    if (!printer->is_mean[op_result(op)->id])
        text_add(&more, ", reduction = \"none\"");
    text_printf(&more, ", ignore_index = %" PRId64, attributes->loss.ignored);
    if (attributes->loss.smoothing != 0)
        text_printf(&more, ", label_smoothing = %s", float_text(printer, attributes->loss.smoothing));
    return print_call(printer, op, 2, text_string(&more));
}

// (logits, labels [..., 1]). The parallel form does its own reductions, so nothing is left pending.
#define CROSS_ENTROPY(id, name, ...)                                                                     \
    OP(id, name, COMPOSITE, LOSS, OP_NO_TRAITS, infer_cross_entropy, describe_cross_entropy,             \
       .read_ids = cross_entropy_ids, .to = PLACEMENT_REPLICATED, .factor = cross_entropy_factor,        \
       .gradient_reads = READS_OPERANDS, .term = of_cross_entropy, .decompose = decompose_cross_entropy, \
       .zeros = ZEROS_LOST, .cost = COST_LOSS, .print = print_cross_entropy, __VA_ARGS__)

CROSS_ENTROPY(cross_entropy, "softmax_with_cross_entropy", .localize = localize_vocabulary,
              .function = FUNCTION(
                  "cross_entropy", call_cross_entropy, 2, TAKES(TENSOR, "logits"), TAKES(TENSOR, "targets"),
                  TAKES(CHOICE, "reduction",
                        .choices = {[LOSS_MEAN] = "mean", [LOSS_SUM] = "sum", [LOSS_NONE] = "none"}),
                  TAKES(INTEGER, "ignore_index", .absent = DEFAULT_IGNORE_INDEX),
                  TAKES(NUMBER, "label_smoothing")));
CROSS_ENTROPY(c_cross_entropy, "c_softmax_with_cross_entropy", .refine = refine_vocabulary);
// (logits, labels, y, dy)
OP(cross_entropy_grad, "softmax_with_cross_entropy_grad", COMPOSITE, LOSS, OP_INTERNAL, infer_like_first,
   .decompose = decompose_cross_entropy_grad);
