// Removes tensor-parallel communication that the sharding rules, which see one op at a time, leave behind. It
// comes before differentiation, so the verifier checks its types and the backward pass gains the same.
#include "passes/passes.h"

// Of a sum that is taken apart, and of a chain of ops that is followed.
enum { MOST_TERMS = 32, LONGEST_CHAIN = 16 };

typedef struct {
    Graph *graph;
    bool drops_out;
    int *uses;   // by the old graph's value id
    Ints shared; // by the new graph's: whether more than one op reads it
} Rewriter;

typedef struct {
    Value *value;
    bool negative;
} Summand;

typedef struct {
    Summand items[MOST_TERMS];
    int count;
} Sum;

// Only then does the op that made it go, when its user is replaced.
static bool is_private(const Rewriter *rewriter, const Value *value) {
    return value->id >= rewriter->shared.count || !rewriter->shared.items[value->id];
}

static bool is_private_result(const Rewriter *rewriter, const Value *value, const OpType *type) {
    return value->producer->type == type && is_private(rewriter, value);
}

static bool placed_alike(const Rewriter *rewriter, const Placement *a, const Placement *b) {
    return placement_equal(a, b, rewriter->graph->model->mesh.tp);
}

// cancel: a gather that is split again, and a reduce-scatter that is only gathered.

static Value *cancel(Rewriter *rewriter, const Op *op, Value *const *operands) {
    Graph *graph = rewriter->graph;
    if (op->type->from == PLACEMENT_SPLIT && is_private_result(rewriter, operands[0], &op_c_reducescatter)) {
        Value *sum = tp_collective(graph, &op_c_allreduce_sum, op_operand(operands[0]->producer, 0), NULL);
        return op->type->to == PLACEMENT_REPLICATED ? sum : tp_collective(graph, &op_c_identity, sum, NULL);
    }
    if (op->type != &op_c_split)
        return NULL;
    const Value *source = operands[0];
    for (int i = 0; i < LONGEST_CHAIN && op_has(source->producer, OP_RESHAPES); i++)
        source = op_operand(source->producer, 0);
    const Op *gather = source->producer;
    bool undoes = gather->type == &op_c_concat && shape_equal(&source->shape, &operands[0]->shape) &&
                  placed_alike(rewriter, gather->attributes.split, op->attributes.split);
    return undoes ? op_operand(gather, 0) : NULL;
}

// scatter: an all-reduce that is split, also after a bias or an activation.

// Of an op that treats each element alone: its one operand that is as large as the result. Else -1.
static int large_operand(const Op *op) {
    if (!op_has(op, OP_POINTWISE) || op->type->localize)
        return -1;
    int found = -1, count = 0;
    for (int slot = 0; slot < op->operands.count; slot++) {
        if (shape_equal(op_shape(op, slot), op_shape(op, SLOT_RESULT))) {
            found = slot;
            count++;
        }
    }
    return count == 1 ? found : -1;
}

static bool follows_all_reduce(const Rewriter *rewriter, const Value *x) {
    for (int i = 0; i < LONGEST_CHAIN && is_private(rewriter, x) && large_operand(x->producer) >= 0; i++)
        x = op_operand(x->producer, large_operand(x->producer));
    return is_private_result(rewriter, x, &op_c_allreduce_sum) && dtype_is_float(x->dtype);
}

static Value *scattered(Graph *graph, const Value *x, const Placement *split) {
    const Op *op = x->producer;
    graph_locate_beside(graph, op);
    if (op_communicates(op))
        return tp_collective(graph, &op_c_reducescatter, op_operand(op, 0), split);
    int large = large_operand(op);
    Placement *present = NEW_ARRAY(graph->context, Placement, op->operands.count);
    present[large] = *split;
    Signature signature;
    op_signature(graph->model, MESH_TP, op, present, large, &signature);
    Value **operands = NEW_ARRAY(graph->context, Value *, op->operands.count);
    for (int slot = 0; slot < op->operands.count; slot++) {
        Value *operand = op_operand(op, slot);
        const Placement *wanted = &signature.operands[slot];
        if (slot == large)
            operands[slot] = scattered(graph, operand, split);
        else if (wanted->kind == PLACEMENT_SPLIT)
            operands[slot] = tp_collective(graph, &op_c_split, operand, wanted);
        else
            operands[slot] =
                operand->differentiable ? tp_collective(graph, &op_c_identity, operand, NULL) : operand;
    }
    return placed_as(op_result(graph_copy(graph, op, operands)), operands[large]);
}

static Value *scatter(Rewriter *rewriter, const Op *op, Value *const *operands) {
    bool applies = op->type == &op_c_split && follows_all_reduce(rewriter, operands[0]);
    return applies ? scattered(rewriter->graph, operands[0], op->attributes.split) : NULL;
}

// sum: terms that are each reduced across the ranks, as in a parallel residual.

static bool is_like(const Rewriter *rewriter, const Value *a, const Value *b) {
    return shape_equal(&a->shape, &b->shape) &&
           placed_alike(rewriter, &a->placement[MESH_TP], &b->placement[MESH_TP]);
}

static bool is_addition(const Op *op) {
    return op->type == &op_add || op->type == &op_subtract;
}

// Replaces each term that is itself a sum like `total` by its own terms.
static Sum take_apart(const Rewriter *rewriter, Sum sum, const Value *total) {
    for (int i = 0, steps = 0; i < sum.count && sum.count < MOST_TERMS && steps < 4 * MOST_TERMS; steps++) {
        Summand *term = &sum.items[i];
        const Op *op = term->value->producer;
        bool passes_on = op_has(op, OP_TRAINING_ONLY) && !rewriter->drops_out;
        if (!(is_addition(op) || passes_on) || !is_private(rewriter, term->value) ||
            !is_like(rewriter, term->value, total)) {
            i++;
            continue;
        }
        term->value = op_operand(op, 0);
        if (!passes_on)
            sum.items[sum.count++] =
                (Summand){op_operand(op, 1), term->negative != (op->type == &op_subtract)};
    }
    return sum;
}

static bool is_reduced_term(const Rewriter *rewriter, const Summand *term, const Value *total) {
    return term->value->producer->type->from == PLACEMENT_PARTIAL_SUM && is_private(rewriter, term->value) &&
           is_like(rewriter, term->value, total);
}

// The collective of the reduced term with that number, from 1; or NULL.
static const Op *find_reduction(const Rewriter *rewriter, const Sum *sum, const Value *total, int number) {
    for (const Summand *term = sum->items; term < sum->items + sum->count; term++)
        if (is_reduced_term(rewriter, term, total) && --number == 0)
            return term->value->producer;
    return NULL;
}

// `so_far` may be NULL.
static Value *add_term(Graph *graph, Value *so_far, Value *x, bool negative) {
    if (!so_far)
        return negative ? placed_as(build_unary(graph, &op_negate, x), x) : x;
    return placed_as(negative ? SUBTRACT(so_far, x) : ADD(so_far, x), so_far);
}

static Value *sum_partials(Rewriter *rewriter, const Op *op, Value *const *operands) {
    if (!is_addition(op))
        return NULL;
    Graph *graph = rewriter->graph;
    const Value *total = op_result(op);
    Sum sum = take_apart(rewriter, (Sum){{{operands[0], false}, {operands[1], op->type == &op_subtract}}, 2},
                         total);
    const Op *reduction = find_reduction(rewriter, &sum, total, 2);
    if (!reduction)
        return NULL;
    Value *result = NULL;
    for (const Summand *term = sum.items; term < sum.items + sum.count; term++)
        if (is_reduced_term(rewriter, term, total))
            result = add_term(graph, result, op_operand(term->value->producer, 0), term->negative);
    result = tp_collective(graph, reduction->type, result, reduction->attributes.split);
    for (const Summand *term = sum.items; term < sum.items + sum.count; term++)
        if (!is_reduced_term(rewriter, term, total))
            result = add_term(graph, result, term->value, term->negative);
    return result;
}

// move: an all-reduce whose result is only summed comes after that. round_products.c does the same for
// gathers.

static Value *move(Rewriter *rewriter, const Op *op, Value *const *operands) {
    const Value *total = operands[0];
    if (op->type->class != CLASS_REDUCTION || !op_has(op, OP_LINEAR) ||
        total->placement[MESH_TP].kind != PLACEMENT_REPLICATED)
        return NULL;
    Graph *graph = rewriter->graph;
    Sum sum = take_apart(rewriter, (Sum){{{operands[0], false}}, 1}, total);
    if (!find_reduction(rewriter, &sum, total, 1))
        return NULL;
    Value *result = NULL;
    for (const Summand *term = sum.items; term < sum.items + sum.count; term++) {
        bool moves = is_reduced_term(rewriter, term, total);
        Value *x =
            moves ? op_operand(term->value->producer, 0) : build_broadcast(graph, term->value, total->shape);
        x = placed_as(EMIT(graph, op->type, op->attributes, x), x);
        result = add_term(graph, result, moves ? tp_collective(graph, &op_c_allreduce_sum, x, NULL) : x,
                          term->negative);
    }
    return result;
}

// Each gives what replaces the op's result, or NULL.
static Value *(*const RULES[])(Rewriter *rewriter, const Op *op, Value *const *operands) = {
    [REWRITE_CANCEL] = cancel,
    [REWRITE_SCATTER] = scatter,
    [REWRITE_SUM] = sum_partials,
    [REWRITE_MOVE] = move,
};

static Values rewrite(Graph *graph, const Op *op, Value **operands, void *state) {
    Rewriter *rewriter = state;
    rewriter->graph = graph;
    int known = graph->value_count;
    Value *replacement = NULL;
    for (int rule = 0; rule < COUNT_OF(RULES) && !replacement && op->operands.count; rule++)
        if (model_rewrites(graph->model, (RewriteKind)rule))
            replacement = RULES[rule](rewriter, op, operands);
    Values results = replacement ? values_of(graph, replacement) : graph_copy(graph, op, operands)->results;
    while (rewriter->shared.count < graph->value_count)
        VEC_PUSH(graph->context, &rewriter->shared, false);
    for (int i = 0; i < results.count; i++)
        rewriter->shared.items[results.items[i]->id] =
            results.items[i]->id < known || rewriter->uses[op->results.items[i]->id] > 1;
    return results;
}

Graph *pass_rewrite_collectives(Graph *graph, const Recipe *recipe) {
    if (graph->model->mesh.tp == 1)
        return graph;
    Rewriter rewriter = {.drops_out = recipe->drops_out, .uses = graph_count_uses(graph)};
    return pass_prune(rewrite_graph(graph, graph->level, rewrite, &rewriter));
}
