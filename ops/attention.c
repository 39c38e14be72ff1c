// Attention on (q, k, v, mask if any), and the tiled primitives that it becomes.
#include "ops/row.h"

enum { MAX_HEAD_SIZE = 512 };

// The operands of a tiled op; an absent one is NULL.
typedef struct {
    Value *slots[TILED_SLOTS];
} TiledOperands;

static Size size_of_attention_head(Graph *graph, const Value *x, int64_t heads) {
    Size size = size_of_head(graph, "attention", x, heads);
    if (size_value(size) > MAX_HEAD_SIZE)
        GRAPH_ERROR(graph, "the head size %s is above the limit of %d", size_text(size), MAX_HEAD_SIZE);
    return size;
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

BUILDER(call_attention) {
    Value *q = arguments[0].tensor, *k = arguments[1].tensor, *v = arguments[2].tensor,
          *mask = arguments[6].tensor;
    int64_t heads = arguments[3].integer, kv_heads = arguments[4].given ? arguments[4].integer : heads;
    bool causal = arguments[5].integer;
    double dropout = arguments[7].number;
    Context *context = graph->context;
    Size size = size_of_attention_head(graph, q, heads);
    if (kv_heads < 1 || heads % kv_heads != 0)
        GRAPH_ERROR(graph, "kv_heads = %" PRId64 " does not divide heads = %" PRId64, kv_heads, heads);
    Shape batch = {0};
    if (size_of_attention_head(graph, k, kv_heads) != size || !join_batch(&batch, q, 2) ||
        !join_batch(&batch, k, 2))
        GRAPH_ERROR(graph, "queries %s in %" PRId64 " heads do not fit keys %s in %" PRId64 " heads",
                    shape_text(context, &q->shape), heads, shape_text(context, &k->shape), kv_heads);
    Size value_size = size_of_attention_head(graph, v, kv_heads);
    if (k->shape.sizes[k->shape.rank - 2] != v->shape.sizes[v->shape.rank - 2] || !join_batch(&batch, v, 2))
        GRAPH_ERROR(graph, "keys %s do not fit values %s", shape_text(context, &k->shape),
                    shape_text(context, &v->shape));
    require_fraction(graph, "a dropout probability", dropout);

    Attributes attributes = {
        .dropout.probability = dropout,
        .attention = {size, value_size, causal, heads / kv_heads, .first_head = graph_size(graph, 0)}};
    Value *operands[] = {q, k, v, mask ? build_mask(graph, mask, k, batch) : NULL};
    for (int slot = ATTENTION_Q; slot <= ATTENTION_V; slot++)
        operands[slot] = in_batch(graph, operands[slot], 2, batch);
    return op_result(graph_add(graph, &op_attention, mask ? 4 : 3, operands, attributes));
}

static Size head_size(const Op *op, int slot) {
    return slot == ATTENTION_V ? op->attributes.attention.value_size : op->attributes.attention.key_size;
}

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
    if (!is_last(op, signature->leader, signature_split(signature)->axis))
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

static void through_attention(Backward *backward, const Op *op, Value *dy) {
    Value *operands[] = {op_operand(op, ATTENTION_Q), op_operand(op, ATTENTION_K),
                         op_operand(op, ATTENTION_V), op_result(op), dy};
    Values results =
        graph_add(backward->graph, &op_attention_grad, COUNT_OF(operands), operands, op->attributes)->results;
    for (int slot = 0; slot < results.count; slot++)
        contribute(backward, operands[slot], results.items[slot]);
}

int tiled_operand(const Op *op, TiledSlot slot) {
    unsigned present = op->attributes.attention.slots;
    return present >> slot & 1 ? __builtin_popcount(present & ((1U << slot) - 1)) : -1;
}

// With TILED_OUT_GRADIENT it is op_tiled_attention_grad, and otherwise op_tiled_attention.
static Op *build_tiled_attention(Graph *graph, Attributes attributes, Value *const slots[TILED_SLOTS]) {
    Value *operands[TILED_SLOTS];
    int count = 0;
    attributes.attention.slots = 0;
    for (TiledSlot slot = 0; slot < TILED_SLOTS; slot++) {
        if (slots[slot]) {
            operands[count++] = slots[slot];
            attributes.attention.slots |= 1U << slot;
        }
    }
    return graph_add(graph, slots[TILED_OUT_GRADIENT] ? &op_tiled_attention_grad : &op_tiled_attention, count,
                     operands, attributes);
}

// Only causal attention treats a position as those before it were treated.
static int attention_positions_axis(const Op *op, int slot) {
    return op->attributes.attention.causal ? op_shape(op, slot)->rank - (slot == ATTENTION_MASK ? 1 : 2)
                                           : NO_AXIS;
}

// `starts` has a length only along the sequences.
static bool sequences_come_first(const Value *x, const Value *starts) {
    bool has_outer_axis = false;
    for (int axis = 0; axis < starts->shape.rank; axis++) {
        if (!size_is(starts->shape.sizes[axis], 1))
            return !has_outer_axis;
        has_outer_axis |= !size_is(x->shape.sizes[axis], 1);
    }
    return true;
}

static Value *add_to_cache(Graph *graph, const DecodingStep *step, DType dtype, Value *x, int axis,
                           Value *starts) {
    Declaration *cache = NEW(graph->context, Declaration);
    *cache = (Declaration){"cache", graph->site, dtype, .shape = shape_with(x->shape, axis, step->capacity)};
    cache->has_rows = sequences_come_first(x, starts);
    Shape along = {1, {x->shape.sizes[axis]}};
    if (axis < last_axis(x))
        along = shape_inserting(along, 1, graph_size(graph, 1));
    Value *index = ADD(starts, build_iota(graph, along, 0));
    return EMIT(graph, &op_put, ATTRIBUTES(.axis = axis), build_state(graph, STATE_CACHE, cache), index, x);
}

// Ranks that share KV heads are each given them all, but need to keep only those that their queries read.
static void keep_read_heads(Graph *graph, Attributes *attributes, Value **slots) {
    int features = last_axis(slots[TILED_Q]);
    Size heads = size_divide(shape_last(&slots[TILED_Q]->shape), attributes->attention.key_size);
    Size first = size_quotient(attributes->attention.first_head, attributes->attention.group);
    Size count = size_subtract(
        size_ceiling(size_add(attributes->attention.first_head, heads), attributes->attention.group), first);
    for (TiledSlot slot = TILED_K; slot <= TILED_V; slot++) {
        Size head = slot == TILED_V ? attributes->attention.value_size : attributes->attention.key_size;
        slots[slot] =
            narrowed(graph, slots[slot], features, size_multiply(first, head), size_multiply(count, head));
    }
    attributes->attention.first_head =
        size_subtract(attributes->attention.first_head, size_scale(first, attributes->attention.group));
}

static Value *resume_attention(Graph *graph, const Op *op, Value *const *operands, const DecodingStep *step) {
    Value *slots[TILED_SLOTS] = {0}, *starts = step->starts;
    memcpy(slots, operands, (size_t)op->operands.count * sizeof *operands);
    Attributes attributes = op->attributes;
    attributes.dropout = (Dropout){0};
    if (!size_is(attributes.attention.first_head, 0))
        keep_read_heads(graph, &attributes, slots);

    int axis = last_axis(slots[TILED_Q]) - 1;
    for (TiledSlot slot = TILED_K; slot <= TILED_V; slot++)
        slots[slot] = add_to_cache(graph, step, step->precision, slots[slot], axis, starts);
    starts = reshaped(graph, starts, shape_without(starts->shape, axis));
    if (slots[TILED_MASK])
        slots[TILED_MASK] = add_to_cache(graph, step, DTYPE_F32, slots[TILED_MASK], axis, starts);

    Shape samples = shape_without(shape_without(slots[TILED_Q]->shape, axis), axis);
    starts = reshaped(graph, starts, shape_without(starts->shape, axis));
    slots[TILED_STARTS] = in_batch(graph, starts, 0, samples);
    return op_result(build_tiled_attention(graph, attributes, slots));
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

DECOMPOSITION(decompose_attention) {
    TiledOperands *saved = decomposer->saved[op_result(op)->id] = NEW(graph->context, TiledOperands);
    Attributes attributes = op->attributes;
    if (!decomposer->drops_out)
        attributes.dropout = (Dropout){0};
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

DECOMPOSITION(decompose_attention_grad) {
    TiledOperands saved = *(TiledOperands *)decomposer->saved[op_operand(op, 3)->id];
    saved.slots[TILED_OUT] = operands[3];
    saved.slots[TILED_OUT_GRADIENT] = operands[4];
    return op_result(
        build_tiled_attention(graph, saved.slots[TILED_LOG_SUM]->producer->attributes, saved.slots));
}

PRINTER(print_attention) {
    Text more = {.context = printer->context};
    text_printf(&more, ", %" PRId64, op_heads(op, ATTENTION_Q));
    if (op->attributes.attention.group != 1)
        text_printf(&more, ", kv_heads = %" PRId64, op_heads(op, ATTENTION_K));
    if (op->attributes.attention.causal)
        text_add(&more, ", causal = true");
    if (op->operands.count > ATTENTION_MASK)
        text_printf(&more, ", mask = %s", operand_text(printer, op, ATTENTION_MASK));
    if (op->attributes.dropout.probability != 0)
        text_printf(&more, ", dropout = %s", float_text(printer, op->attributes.dropout.probability));
    return print_call(printer, op, ATTENTION_MASK, text_string(&more));
}

OP(attention, "attention", COMPOSITE, ATTENTION, OP_NO_TRAITS, infer_attention, describe_attention,
   .factor = heads_factor, .refine = refine_attention, .hint = hint_whole_heads,
   .localize = localize_attention, .head_size = head_size, .gradient_reads = READS_ALL,
   .all_terms = through_attention, .positions_axis = attention_positions_axis, .resume = resume_attention,
   .decompose = decompose_attention, .zeros = ZEROS_LOST, .cost = COST_ATTENTION,
   .function = FUNCTION("attention", call_attention, 4, TAKES(TENSOR, "q"), TAKES(TENSOR, "k"),
                        TAKES(TENSOR, "v"), TAKES(INTEGER, "heads"), TAKES(INTEGER, "kv_heads"),
                        TAKES(BOOLEAN, "causal"), TAKES(TENSOR, "mask"), TAKES(NUMBER, "dropout")),
   .print = print_attention);

// The output, and the logarithm of each softmax's denominator.
static void infer_forward(Graph *graph, Op *op) {
    infer_attention(graph, op);
    const Shape *q = op_shape(op, TILED_Q);
    Size heads = size_divide(shape_last(q), op->attributes.attention.key_size);
    graph_add_result(graph, op, DTYPE_F32, shape_with(*q, q->rank - 1, heads));
}

// The gradients of q, k and v.
static void infer_backward(Graph *graph, Op *op) {
    for (TiledSlot slot = TILED_Q; slot <= TILED_V; slot++)
        graph_add_result(graph, op, DTYPE_F32, *op_shape(op, (int)slot));
}

static bool tiled_takes_rounded(const Op *op, int slot) {
    return slot <= TILED_V || slot == tiled_operand(op, TILED_OUT_GRADIENT) ||
           slot == tiled_operand(op, TILED_OUT);
}

// (q, k, v, y, dy)
OP(attention_grad, "attention_grad", COMPOSITE, ATTENTION, OP_INTERNAL, infer_backward,
   .decompose = decompose_attention_grad);
OP(tiled_attention, "tiled_attention", OTHER, ATTENTION, OP_INTERNAL | OP_PRODUCT | OP_HEAVY, infer_forward,
   .takes_rounded = tiled_takes_rounded);
OP(tiled_attention_grad, "tiled_attention_grad", OTHER, ATTENTION, OP_INTERNAL | OP_PRODUCT | OP_HEAVY,
   infer_backward, .takes_rounded = tiled_takes_rounded);
