// Rows of the op table: the ops that stay whole through sharding.
#include "ir/rule.h"

#include "support/number.h"

#include <inttypes.h>

static bool is_last(const Op *op, int slot, int axis) {
    return axis == op_shape(op, slot)->rank - 1;
}

static int factor_unless_last(const Op *op, int slot, int axis) {
    return is_last(op, slot, axis) ? FACTOR_NONE : axis;
}

static int softmax_factor(const Op *op, int slot, int axis) {
    (void)slot;
    return axis == op->attributes.axis ? FACTOR_NONE : axis;
}

static void infer_positions(Graph *graph, Op *op) {
    graph_add_result(graph, op, DTYPE_I64, *op_shape(op, 0));
}

static void describe_dropout(Text *text, const Op *op) {
    text_add(text, format_number(text->context, op->attributes.dropout.probability));
}

static void describe_norm(Text *text, const Op *op) {
    text_add(text, format_number(text->context, op->attributes.norm.epsilon));
}

// number: the probability; salt; flag: it also drops outside training
const OpType op_dropout = {"dropout",        CLASS_COMPOSITE,          infer_like_first,
                           describe_dropout, .factor = factor_by_axis, .attributes = ATTRIBUTES_DROPS};
const OpType op_softmax = {"softmax", CLASS_COMPOSITE, infer_like_first, describe_axis,
                           .factor = softmax_factor};
const OpType op_positions = {"positions", CLASS_COMPOSITE, infer_positions, .factor = factor_unless_last};
// (x, weight if any, bias if any); number: epsilon
const OpType op_layer_norm = {"layer_norm",
                              CLASS_COMPOSITE,
                              infer_like_first,
                              describe_norm,
                              .factor = factor_unless_last,
                              .attributes = ATTRIBUTES_NORM};
const OpType op_rms_norm = {"rms_norm",
                            CLASS_COMPOSITE,
                            infer_like_first,
                            describe_norm,
                            .factor = factor_unless_last,
                            .attributes = ATTRIBUTES_NORM};

// The form of an op for a split vocabulary, which needs to know the cut.
static Op *localize_vocabulary(Graph *graph, const Op *op, const Signature *signature, Value *const *operands,
                               const OpType *parallel) {
    const Placement *split = signature_split(signature);
    if (op->type->factor(op, signature->leader, split->axis) != FACTOR_CONTRACTED)
        return graph_copy(graph, op, operands);
    Attributes attributes = op->attributes;
    attributes.split = split;
    attributes.mesh_axis = signature->mesh_axis;
    return graph_add(graph, parallel, op->operands.count, operands, attributes);
}

// That form knows only one cut of the vocabulary.
static bool refine_vocabulary(const Op *op, Signature *signature) {
    return signature->mesh_axis == op->attributes.mesh_axis ||
           op->type->factor(op, signature->leader, signature_split(signature)->axis) != FACTOR_CONTRACTED;
}

// (ids, table); size: the rows of the whole table; flag: row `integer` gets no gradient
static void infer_embedding(Graph *graph, Op *op) {
    const Shape *ids = op_shape(op, 0);
    graph_add_result(graph, op, DTYPE_F32, shape_inserting(*ids, ids->rank, shape_last(op_shape(op, 1))));
}

static int embedding_factor(const Op *op, int slot, int axis) {
    if (slot != 0 && is_last(op, slot, axis))
        return FACTOR_FEATURES;
    return slot == 1 ? FACTOR_CONTRACTED : axis;
}

static Op *localize_embedding(Graph *graph, const Op *op, const Signature *signature,
                              Value *const *operands) {
    return localize_vocabulary(graph, op, signature, operands, &op_c_embedding);
}

const OpType op_embedding = {"lookup_table_v2",
                             CLASS_COMPOSITE,
                             infer_embedding,
                             .to = PLACEMENT_PARTIAL_SUM,
                             .factor = embedding_factor,
                             .localize = localize_embedding,
                             .attributes = ATTRIBUTES_EMBEDDING};
const OpType op_c_embedding = {"c_embedding",
                               CLASS_COMPOSITE,
                               infer_embedding,
                               .to = PLACEMENT_PARTIAL_SUM,
                               .factor = embedding_factor,
                               .refine = refine_vocabulary,
                               .attributes = ATTRIBUTES_EMBEDDING};

// (logits, labels [..., 1]); size: all classes; integer: the ignored label; number: the smoothing
static void infer_cross_entropy(Graph *graph, Op *op) {
    graph_add_result(graph, op, DTYPE_F32, *op_shape(op, 1));
}

static void describe_cross_entropy(Text *text, const Op *op) {
    text_printf(text, "ignore %" PRId64 ", smoothing %s", op->attributes.loss.ignored,
                format_number(text->context, op->attributes.loss.smoothing));
}

static int cross_entropy_factor(const Op *op, int slot, int axis) {
    return slot == 0 && is_last(op, slot, axis) ? FACTOR_CONTRACTED : factor_unless_last(op, slot, axis);
}

static Op *localize_cross_entropy(Graph *graph, const Op *op, const Signature *signature,
                                  Value *const *operands) {
    return localize_vocabulary(graph, op, signature, operands, &op_c_cross_entropy);
}

// The parallel form does its own reductions, so nothing is left pending.
const OpType op_cross_entropy = {"softmax_with_cross_entropy",
                                 CLASS_COMPOSITE,
                                 infer_cross_entropy,
                                 describe_cross_entropy,
                                 .to = PLACEMENT_REPLICATED,
                                 .factor = cross_entropy_factor,
                                 .localize = localize_cross_entropy,
                                 .attributes = ATTRIBUTES_LOSS};
const OpType op_c_cross_entropy = {"c_softmax_with_cross_entropy",
                                   CLASS_COMPOSITE,
                                   infer_cross_entropy,
                                   describe_cross_entropy,
                                   .to = PLACEMENT_REPLICATED,
                                   .factor = cross_entropy_factor,
                                   .refine = refine_vocabulary,
                                   .attributes = ATTRIBUTES_LOSS};

// For [..., positions, heads * size].
static int heads_factor(const Op *op, int slot, int axis) {
    if (slot == ATTENTION_MASK)
        return factor_unless_last(op, slot, axis);
    if (is_last(op, slot, axis))
        return FACTOR_FEATURES;
    return is_last(op, slot, axis + 1) ? FACTOR_NONE : axis;
}

static Size head_size(const Op *op, int slot) {
    if (op->type->attributes == ATTRIBUTES_ROPE)
        return op->attributes.rope.head_size;
    return slot == ATTENTION_V ? op->attributes.attention.value_size : op->attributes.attention.key_size;
}

static void hint_whole_heads(const Op *op, CutHints *hints) {
    for (int slot = 0; slot < op->operands.count && slot < ATTENTION_MASK; slot++) {
        const Value *operand = op_operand(op, slot);
        Size size = head_size(op, slot);
        hints[operand->id].axes[operand->shape.rank - 1] =
            cut_single(size->table->context, size_divide(shape_last(&operand->shape), size), size);
        hints[operand->id].for_heads[operand->shape.rank - 1] = true;
    }
}

static bool splits_heads(const Op *op, const Signature *signature) {
    return is_last(op, signature->leader, signature_split(signature)->axis);
}

static bool refine_rope(const Op *op, Signature *signature) {
    if (splits_heads(op, signature))
        VEC_EACH (part, &signature_split(signature)->cut)
            if (!part_divide(&(Part){part->units, .unit = part->unit}, head_size(op, 0),
                             signature_ranks(signature)))
                return false;
    return true;
}

static void describe_rope(Text *text, const Op *op) {
    text_printf(text, "head size %s, base %s", size_text(head_size(op, 0)),
                format_number(text->context, op->attributes.rope.base));
    if (op->attributes.rope.scaling)
        text_printf(text, ", factor %s", format_number(text->context, op->attributes.rope.scaling->factor));
}

// (x, the first position if it is not 0); sizes: the head size; number: the base; scaling, if any; flag: it
// turns the other way
const OpType op_rope = {"rope",
                        CLASS_COMPOSITE,
                        infer_like_first,
                        describe_rope,
                        .factor = heads_factor,
                        .refine = refine_rope,
                        .hint = hint_whole_heads,
                        .attributes = ATTRIBUTES_ROPE};

// (q, k, v, mask if any); sizes: the head size of keys and of values; integer: query heads for each
// KV head; size: the number of q's first head, counted so that k's first is 0; flag: causal; number: dropout;
// salt
static void infer_attention(Graph *graph, Op *op) {
    const Shape *q = op_shape(op, ATTENTION_Q);
    Size heads = size_divide(shape_last(q), head_size(op, ATTENTION_Q));
    graph_add_result(graph, op, DTYPE_F32,
                     shape_with(*q, q->rank - 1, size_multiply(heads, head_size(op, ATTENTION_V))));
}

static void describe_attention(Text *text, const Op *op) {
    const Attributes *attributes = &op->attributes;
    text_printf(text, "head size %s", size_text(head_size(op, ATTENTION_Q)));
    if (attributes->attention.group != 1)
        text_printf(text, ", groups of %" PRId64 ", first head %s", attributes->attention.group,
                    size_text(attributes->attention.first_head));
    if (attributes->attention.causal)
        text_add(text, ", causal");
    if (attributes->dropout.probability != 0)
        text_printf(text, ", dropout %s", format_number(text->context, attributes->dropout.probability));
}

static Placement split_heads(int axis, Part heads, Size size) {
    return placement_split(axis,
                           cut_single(size->table->context, heads.units, size_multiply(heads.unit, size)));
}

static bool refine_attention(const Op *op, Signature *signature) {
    if (!splits_heads(op, signature))
        return true;
    Placement split = *signature_split(signature);
    Part heads = split.cut.items[0];
    Size group = size_constant(signature->model->sizes, op->attributes.attention.group);
    if (signature->mesh_axis != MESH_TP || split.cut.count > 1 ||
        !part_divide(&heads, head_size(op, signature->leader), signature_ranks(signature)))
        return false;
    if (signature->leader != ATTENTION_Q)
        heads.unit = size_multiply(heads.unit, group);
    signature->operands[ATTENTION_Q] = split_heads(split.axis, heads, head_size(op, ATTENTION_Q));
    signature->results[0] = split_heads(split.axis, heads, head_size(op, ATTENTION_V));
    // Where ranks share a KV head, each gets them all.
    bool owned = part_divide(&heads, group, signature_ranks(signature));
    for (int slot = ATTENTION_K; slot <= ATTENTION_V; slot++)
        signature->operands[slot] = owned ? split_heads(split.axis, heads, head_size(op, slot))
                                          : (Placement){.kind = PLACEMENT_FANNED_OUT};
    return true;
}

static Op *localize_attention(Graph *graph, const Op *op, const Signature *signature,
                              Value *const *operands) {
    Attributes attributes = op->attributes;
    if (signature->operands[ATTENTION_K].kind == PLACEMENT_FANNED_OUT) {
        Piece *piece = cut_pieces(graph->model, signature->mesh_axis, &signature->operands[ATTENTION_Q].cut);
        attributes.attention.first_head = size_divide(piece->start, head_size(op, ATTENTION_Q));
    }
    return graph_add(graph, &op_attention, op->operands.count, operands, attributes);
}

const OpType op_attention = {"attention",
                             CLASS_COMPOSITE,
                             infer_attention,
                             describe_attention,
                             .factor = heads_factor,
                             .refine = refine_attention,
                             .hint = hint_whole_heads,
                             .localize = localize_attention,
                             .attributes = ATTRIBUTES_ATTENTION};
