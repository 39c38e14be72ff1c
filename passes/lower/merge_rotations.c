// Where one op gives queries and keys, or their gradients, rope turns both at once.
#include "passes/passes.h"

typedef struct {
    Users users;
    Value **mapped; // by the old graph's value id
} Pairer;

// Its rounding, if nothing else reads it; or else the value.
static const Value *after_rounding(const Pairer *pairer, const Value *value) {
    const Op *rounding = sole_rounding(&pairer->users, value);
    return rounding ? op_result(rounding) : value;
}

// Such a rotation stores straight into a cache, so it stays alone.
static bool is_cached(const Pairer *pairer, const Op *rotation) {
    const Op *user = sole_user(&pairer->users, after_rounding(pairer, op_result(rotation)));
    return user && user->type == &op_put;
}

// The rotation that alone reads that result, if it can be done now; or NULL.
static const Op *rotation_of(const Pairer *pairer, const Op *source, int index) {
    const Value *x = after_rounding(pairer, source->results.items[index]);
    const Op *user = sole_user(&pairer->users, x);
    bool is_due = user && user->type == &op_rotate && op_operand(user, 0) == x && pairer->mapped[x->id] &&
                  !pairer->mapped[after_rounding(pairer, op_result(user))->id];
    return is_due && !is_cached(pairer, user) ? user : NULL;
}

static bool turn_alike(const Pairer *pairer, const Op *a, const Op *b) {
    Shape shape = shape_with(*op_shape(a, 0), op_shape(a, 0)->rank - 1, shape_last(op_shape(b, 0)));
    return op_operand(a, 1) == op_operand(b, 1) && op_operand(a, 2) == op_operand(b, 2) &&
           a->attributes.rope.reversed == b->attributes.rope.reversed &&
           shape_equal(&shape, op_shape(b, 0)) &&
           after_rounding(pairer, op_result(a))->producer->type ==
               after_rounding(pairer, op_result(b))->producer->type;
}

// Sets `pair` to the rotation and its neighbour, in the order of their operands.
static bool find_pair(const Pairer *pairer, const Op *rotation, const Op *pair[2]) {
    const Value *x = op_operand(rotation, 0);
    const Op *source = unrounded(x)->producer;
    if (source->type != &op_tiled_attention_grad &&
        (source->type != &op_split || source->attributes.axis != last_axis(x)))
        return false;
    for (int i = 1; i < source->results.count; i++) {
        pair[0] = rotation_of(pairer, source, i - 1);
        pair[1] = rotation_of(pairer, source, i);
        if (pair[0] && pair[1] && (pair[0] == rotation || pair[1] == rotation) &&
            turn_alike(pairer, pair[0], pair[1]))
            return true;
    }
    return false;
}

static void add_pair(Graph *graph, const Pairer *pairer, const Op *const pair[2], Value **operands) {
    Attributes parts = {.axis = last_axis(operands[0])};
    operands[0] =
        EMIT(graph, &op_join, ATTRIBUTES(.axis = parts.axis), pairer->mapped[op_operand(pair[0], 0)->id],
             pairer->mapped[op_operand(pair[1], 0)->id]);
    Value *whole = op_result(graph_add(graph, &op_rotate, 3, operands, pair[0]->attributes));
    const Op *rounding = after_rounding(pairer, op_result(pair[0]))->producer;
    if (rounding != pair[0])
        whole = EMIT(graph, rounding->type, rounding->attributes, whole);
    for (int i = 0; i < 2; i++)
        VEC_PUSH(graph->context, &parts.parts.sizes, shape_last(op_shape(pair[i], 0)));
    Values results = graph_add(graph, &op_split, 1, &whole, parts)->results;
    for (int i = 0; i < 2; i++)
        pairer->mapped[op_result(pair[i])->id] =
            pairer->mapped[after_rounding(pairer, op_result(pair[i]))->id] = results.items[i];
}

// Where it would join both results of a pair, it takes their whole, which can then be written in its place.
static Values add_joining(Graph *graph, const Op *op, Value **operands) {
    int count = 0;
    for (int i = 0; i < op->operands.count; i++) {
        const Op *split = operands[i]->producer;
        bool undoes = split->type == &op_split && split->attributes.axis == op->attributes.axis &&
                      split->results.count == 2 && i + 1 < op->operands.count &&
                      operands[i] == split->results.items[0] && operands[i + 1] == split->results.items[1];
        operands[count++] = undoes ? op_operand(split, 0) : operands[i];
        i += undoes;
    }
    return graph_add(graph, op->type, count, operands, op->attributes)->results;
}

static Values rewrite(Graph *graph, const Op *op, Value **operands, void *state) {
    const Pairer *pairer = state;
    const Op *pair[2];
    if (op->type == &op_rotate && find_pair(pairer, op, pair))
        add_pair(graph, pairer, pair, operands);
    if (pairer->mapped[op_result(op)->id])
        return values_of(graph, pairer->mapped[op_result(op)->id]);
    Values results = op->type == &op_join || op->type == &op_concat
                         ? add_joining(graph, op, operands)
                         : graph_copy(graph, op, operands)->results;
    for (int i = 0; i < results.count; i++)
        pairer->mapped[op->results.items[i]->id] = results.items[i];
    return results;
}

Graph *pass_merge_rotations(Graph *graph) {
    bool rotates = false;
    VEC_EACH (op, &graph->ops)
        rotates |= (*op)->type == &op_rotate;
    if (!rotates || !strategy_tunes(&graph->model->strategy, TUNING_MERGE_MATMULS))
        return graph;
    Context *work = context_child(graph->context);
    Pairer pairer = {graph_find_users(work, graph), NEW_ARRAY(work, Value *, graph->value_count)};
    Graph *merged = pass_prune(rewrite_graph(graph, graph->level, rewrite, &pairer));
    context_destroy(work);
    return merged;
}
