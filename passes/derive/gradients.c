// No rule looks at a placement: a fanned-out operand gets a partial sum by itself, and the transpose of the
// collective that fanned it out completes that.
#include "passes/derive/gradients.h"

#include "passes/algebra.h"

#define RULE(name)                                                                                 \
    static Value *name(Graph *graph __attribute__((unused)), const Op *op __attribute__((unused)), \
                       int slot __attribute__((unused)), Value *dy)

// Sums over the axes along which a value of this shape was broadcast.
static Value *sum_to(Graph *graph, Value *x, const Shape *shape) {
    int added = x->shape.rank - shape->rank;
    unsigned axes = 0;
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (!size_is(x->shape.sizes[axis], 1) && (axis < added || size_is(shape->sizes[axis - added], 1)))
            axes |= 1U << axis;
    bool only_added = axes == (1U << added) - 1;
    return reshaped(graph, build_reduce(graph, &op_reduce_sum, x, axes, !only_added), *shape);
}

RULE(of_sum) {
    return dy;
}

RULE(of_difference) {
    return slot == op->operands.count - 1 ? build_unary(graph, &op_negate, dy) : dy;
}

RULE(of_product) {
    return MULTIPLY(dy, op_operand(op, 1 - slot));
}

RULE(of_quotient) {
    Value *share = DIVIDE(dy, op_operand(op, 1));
    return slot == 0 ? share : build_unary(graph, &op_negate, MULTIPLY(share, op_result(op)));
}

RULE(of_function) {
    return EMIT(graph, op->type->gradient, ATTRIBUTES(0), op_operand(op, 0), dy);
}

// A collective by its transpose; a transpose is its own.
RULE(of_rearrangement) {
    return EMIT(graph, op->type == &op_transpose ? op->type : op->type->gradient, op->attributes, dy);
}

RULE(of_reshape) {
    return reshaped(graph, dy, *op_shape(op, 0));
}

// Something in the shape of a reduction's result, with the reduced axes back in place.
static Value *with_reduced_axes(Graph *graph, const Op *op, Value *x) {
    Shape shape = *op_shape(op, 0);
    for (int axis = 0; axis < shape.rank; axis++)
        if (op->attributes.reduction.axes >> axis & 1)
            shape.sizes[axis] = graph_size(graph, 1);
    return reshaped(graph, x, shape);
}

RULE(of_reduce_sum) {
    return build_broadcast(graph, with_reduced_axes(graph, op, dy), *op_shape(op, 0));
}

static Value *transposed(Graph *graph, Value *x) {
    return build_transpose(graph, x, -2, -1);
}

static Value *as_rows(Graph *graph, Value *x) {
    Size rows = shape_product(graph->model->sizes, &x->shape, 0, last_axis(x));
    return reshaped(graph, x, (Shape){2, {rows, shape_last(&x->shape)}});
}

RULE(of_matmul) {
    Value *a = op_operand(op, 0), *b = op_operand(op, 1);
    bool flipped = op->attributes.matmul.transposed;
    if (slot == 0)
        return build_product(graph, dy, b, !flipped);
    // A matrix that the whole batch shares gets its sum over the batch from the product itself.
    bool shared = size_is(shape_product(graph->model->sizes, &b->shape, 0, b->shape.rank - 2), 1);
    if (shared) {
        a = as_rows(graph, a);
        dy = as_rows(graph, dy);
    }
    Value *product = build_product(graph, transposed(graph, flipped ? dy : a), flipped ? a : dy, false);
    return shared ? reshaped(graph, product, b->shape) : product;
}

RULE(of_dropout) {
    return EMIT(graph, &op_dropout_grad, op->attributes, dy, op_result(op));
}

// Scores get the mask's own gradient, once they act.
RULE(of_mask) {
    return from_update(graph, op->attributes.mask.pruner->start, dy, NUMBER(0));
}

RULE(of_softmax) {
    return EMIT(graph, &op_softmax_grad, op->attributes, op_result(op), dy);
}

RULE(of_norm) {
    Value *x = op_operand(op, 0);
    if (slot > 0)
        return slot == 1 ? MULTIPLY(dy, EMIT(graph, op->type, op->attributes, x)) : dy;
    return EMIT(graph, &op_norm_grad, op->attributes, x, MULTIPLY(dy, op_operand(op, 1)));
}

RULE(of_rope) {
    Attributes attributes = op->attributes;
    attributes.rope.reversed = !attributes.rope.reversed;
    return EMIT(graph, &op_rope, attributes, dy);
}

RULE(of_cross_entropy) {
    return EMIT(graph, &op_cross_entropy_grad, op->attributes, op_operand(op, 0), op_operand(op, 1),
                op_result(op), dy);
}

// The rules below see more than one operand or result at a time.

// Equal maxima share the gradient, on whichever ranks they lie.
static void through_reduce_max(Backward *backward, const Op *op, Value *dy) {
    Graph *graph = backward->graph;
    Value *x = op_operand(op, 0), *largest = op_result(op);
    while (backward->completer[largest->id])
        largest = op_result(backward->completer[largest->id]);
    Value *zero = NUMBER(0), *one = NUMBER(1);
    Value *wins = build_select(graph, x, with_reduced_axes(graph, op, largest), one, zero);
    Value *winners = build_reduce(graph, &op_reduce_sum, wins, op->attributes.reduction.axes, true);
    for (MeshAxis axis = 0; axis < PLACEMENT_AXES; axis++)
        if (placement_is_partial(&op_result(op)->placement[axis]))
            winners = summed_across(graph, axis, winners);
    contribute(backward, x, MULTIPLY(wins, DIVIDE(with_reduced_axes(graph, op, dy), winners)));
}

static void through_split(Backward *backward, const Op *op, Value *dy) {
    (void)dy;
    Graph *graph = backward->graph;
    Values parts = {0};
    VEC_EACH (result, &op->results)
        VEC_PUSH(graph->context, &parts, gradient_of(backward, *result));
    contribute(backward, op_operand(op, 0), build_concat(graph, parts, op->attributes.axis));
}

static void through_concat(Backward *backward, const Op *op, Value *dy) {
    Attributes attributes = {.axis = op->attributes.axis};
    VEC_EACH (operand, &op->operands)
        VEC_PUSH(backward->graph->context, &attributes.parts.sizes, (*operand)->shape.sizes[attributes.axis]);
    Values parts = graph_add(backward->graph, &op_split, 1, &dy, attributes)->results;
    for (int slot = 0; slot < parts.count; slot++)
        contribute(backward, op_operand(op, slot), parts.items[slot]);
}

// The rows go straight into the gradient so far, which for a tied table is the head's.
static void through_embedding(Backward *backward, const Op *op, Value *dy) {
    const Value *table = op_operand(op, 1);
    Value *so_far = gradient_of(backward, table);
    backward->gradients[table->id] = NULL;
    contribute(backward, table,
               EMIT(backward->graph, &op_embedding_grad, op->attributes, so_far, op_operand(op, 0), dy));
}

static void through_attention(Backward *backward, const Op *op, Value *dy) {
    Value *operands[] = {op_operand(op, ATTENTION_Q), op_operand(op, ATTENTION_K),
                         op_operand(op, ATTENTION_V), op_result(op), dy};
    Values results =
        graph_add(backward->graph, &op_attention_grad, COUNT_OF(operands), operands, op->attributes)->results;
    for (int slot = 0; slot < results.count; slot++)
        contribute(backward, operands[slot], results.items[slot]);
}

typedef struct {
    const OpType *type;
    // One operand's term, in any shape that the operand broadcasts to.
    Value *(*term)(Graph *graph, const Op *op, int slot, Value *dy);
    void (*all_terms)(Backward *backward, const Op *op, Value *dy);
} Rule;

static const Rule RULES[] = {
    {&op_add, .term = of_sum},
    {&op_broadcast, .term = of_sum},
    {&op_subtract, .term = of_difference},
    {&op_negate, .term = of_difference},
    {&op_multiply, .term = of_product},
    {&op_divide, .term = of_quotient},
    {&op_reduce_sum, .term = of_reduce_sum},
    {&op_reduce_max, .all_terms = through_reduce_max},
    {&op_matmul, .term = of_matmul},
    {&op_reshape, .term = of_reshape},
    {&op_transpose, .term = of_rearrangement},
    {&op_split, .all_terms = through_split},
    {&op_concat, .all_terms = through_concat},
    {&op_dropout, .term = of_dropout},
    {&op_quantize, .term = of_sum},
    {&op_mask, .term = of_mask},
    {&op_softmax, .term = of_softmax},
    {&op_layer_norm, .term = of_norm},
    {&op_rms_norm, .term = of_norm},
    {&op_rope, .term = of_rope},
    {&op_attention, .all_terms = through_attention},
    {&op_embedding, .all_terms = through_embedding},
    {&op_c_embedding, .all_terms = through_embedding},
    {&op_cross_entropy, .term = of_cross_entropy},
    {&op_c_cross_entropy, .term = of_cross_entropy},
};

static Rule rule_for(Graph *graph, const OpType *type) {
    if (type->gradient)
        return (Rule){type, .term = type->class == CLASS_COLLECTIVE ? of_rearrangement : of_function};
    for (int i = 0; i < COUNT_OF(RULES); i++)
        if (RULES[i].type == type)
            return RULES[i];
    GRAPH_ERROR(graph, "a fault in shardc: %s has no gradient", type->name);
}

void differentiate_op(Backward *backward, const Op *op) {
    Graph *graph = backward->graph;
    Rule rule = rule_for(graph, op->type);
    Value *dy = backward->gradients[op_result(op)->id];
    if (rule.all_terms) {
        rule.all_terms(backward, op, dy);
        return;
    }
    for (int slot = 0; slot < op->operands.count; slot++) {
        const Value *operand = op_operand(op, slot);
        if (backward->active[operand->id])
            contribute(backward, operand, sum_to(graph, rule.term(graph, op, slot, dy), &operand->shape));
    }
}
