// Runs a head, its loss and their gradients on one chunk of the tokens at a time, so that the whole logits
// never exist. The loop takes the place of the head's product, and whatever it needs moves ahead of it.
#include "passes/lower/chunk_head.h"

// How far back a function of the logits, or of the labels, is followed.
enum { MOST_DEPTH = 8 };

typedef struct {
    const Value *old;
    Value *inner;
    const Op *assign; // that adds a sum to a total over micro-batches, or NULL
} Exit;

typedef VEC(Exit) Exits;

typedef struct {
    Context *context;
    const Graph *old;
    Graph *graph;
    Head head;
    // By the old value's id. The inner one is [tokens, n], whatever the old one's leading axes.
    Value **outer, **inner;
    Users users;
    VEC(Op *) body; // it joins the graph once all that it reads is there
    Size first_token, tokens;
} Chunker;

static bool is_in_loop(const Chunker *chunker, const Op *op) {
    return chunker->head.roles[op_result(op)->id] > ROLE_LATE;
}

static void copy_outside(Chunker *chunker, const Op *op) {
    Value **operands = NEW_ARRAY(chunker->context, Value *, op->operands.count);
    for (int i = 0; i < op->operands.count; i++)
        operands[i] = chunker->outer[op_operand(op, i)->id];
    const Op *copy = graph_copy(chunker->graph, op, operands);
    for (int i = 0; i < op->results.count; i++)
        chunker->outer[op->results.items[i]->id] = copy->results.items[i];
}

// The value, computed before the loop. The backward pass may gather, round or compute the product's operands
// again, which the loop spares it.
static Value *whole(Chunker *chunker, const Value *old) {
    const Graph *graph = chunker->old;
    VEC_EACH (operand, &chunker->head.product->operands)
        if (are_values_equal(chunker->context, old, *operand))
            return chunker->outer[(*operand)->id];
    if (chunker->outer[old->id])
        return chunker->outer[old->id];
    const Op *op = old->producer;
    if (op->type->class == CLASS_VIEW && op->results.count == 1) {
        Value *source = whole(chunker, op_operand(op, 0));
        return chunker->outer[old->id] = op_result(graph_copy(chunker->graph, op, &source));
    }
    bool *needed = NEW_ARRAY(chunker->context, bool, graph->value_count);
    needed[old->id] = true;
    VEC(const Op *) ahead = {0};
    for (int i = graph->ops.count - 1; graph->ops.items[i] != chunker->head.product; i--) {
        op = graph->ops.items[i];
        bool is_needed = false;
        VEC_EACH (result, &op->results)
            is_needed |= needed[(*result)->id] && !chunker->outer[(*result)->id];
        if (!is_needed)
            continue;
        VEC_PUSH(chunker->context, &ahead, op);
        VEC_EACH (operand, &op->operands)
            needed[(*operand)->id] = true;
    }
    while (ahead.count)
        copy_outside(chunker, ahead.items[--ahead.count]);
    return chunker->outer[old->id];
}

// Moves the graph's last op into the loop, unless an equal one is there.
static Value *inside(Chunker *chunker, Value *made) {
    Op *op = chunker->graph->ops.items[--chunker->graph->ops.count];
    VEC_EACH (known, &chunker->body)
        if (are_ops_alike(chunker->context, *known, op) &&
            (!op->operands.count || memcmp((*known)->operands.items, op->operands.items,
                                           (size_t)op->operands.count * sizeof(Value *)) == 0))
            return op_result(*known);
    VEC_PUSH(chunker->context, &chunker->body, op);
    return made;
}

static Value *as_matrix(const Chunker *chunker, Value *x) {
    return reshaped(chunker->graph, x, (Shape){2, {chunker->head.tokens, shape_last(&x->shape)}});
}

static Value *cut(Chunker *chunker, Value *matrix, int axis) {
    return inside(chunker, narrowed(chunker->graph, matrix, axis, chunker->first_token, chunker->tokens));
}

static Value *count_inside(Chunker *chunker, const Op *iota) {
    Graph *graph = chunker->graph;
    const Shape *shape = op_shape(iota, SLOT_RESULT);
    Sizes steps = iota->attributes.iota.steps, along = {0};
    int last = shape->rank - 1;
    graph_locate_beside(graph, iota);
    VEC_PUSH(graph->context, &along, graph_size(graph, 0));
    VEC_PUSH(graph->context, &along, steps.items[last]);
    Value *count =
        inside(chunker, build_counter(graph, (Shape){2, {chunker->tokens, shape->sizes[last]}}, along));
    bool counts_rows = false;
    for (int axis = 0; axis < last; axis++)
        counts_rows |= !size_is(steps.items[axis], 0);
    if (!counts_rows)
        return count;
    Value *starts = build_counter(graph, shape_with(*shape, last, graph_size(graph, 1)), steps);
    return inside(chunker, ADD(count, cut(chunker, as_matrix(chunker, starts), 0)));
}

static Value *chunk_of(Chunker *chunker, const Value *old, const Shape *user, int depth);

// An op that works row by row, on a chunk.
static Value *copy_inside(Chunker *chunker, const Op *op, int depth) {
    const Shape *result = op_shape(op, SLOT_RESULT);
    Value **operands = NEW_ARRAY(chunker->context, Value *, op->operands.count);
    for (int i = 0; i < op->operands.count; i++)
        operands[i] = chunk_of(chunker, op_operand(op, i), result, depth);
    Attributes attributes = op->attributes;
    Shape shape = {2, {chunker->tokens, shape_last(result)}};
    attributes.shape = attributes.shape ? &shape : NULL;
    attributes.axis = op->type == &op_narrow;
    graph_locate_beside(chunker->graph, op);
    return inside(chunker,
                  op_result(graph_add(chunker->graph, op->type, op->operands.count, operands, attributes)));
}

// An operand of an op that works row by row, and has a result of the shape `user`. What a kernel of the loop
// can compute on its way is not stored first.
static Value *chunk_of(Chunker *chunker, const Value *old, const Shape *user, int depth) {
    Graph *graph = chunker->graph;
    const Op *op = old->producer;
    Value **known = &chunker->inner[old->id];
    if (*known)
        return *known;
    if (old->shape.rank < 2)
        return whole(chunker, old);
    Size width = shape_last(&old->shape);
    if (!has_token_rows(&chunker->head, old)) {
        Value *x = whole(chunker, old);
        if (shape_elements(graph->model->sizes, &x->shape) == width)
            return reshaped(graph, x, (Shape){1, {width}});
        return cut(chunker,
                   as_matrix(chunker, build_broadcast(graph, x, shape_with(*user, user->rank - 1, width))),
                   0);
    }
    if (op->type == &op_iota)
        return *known = count_inside(chunker, op);
    if (op->type->class == CLASS_ELEMENTWISE && !op_rounds(op) && !op_has(op, OP_WRITES_IN_PLACE) &&
        depth < MOST_DEPTH && (size_is(width, 1) || width == chunker->head.classes))
        return *known = copy_inside(chunker, op, depth + 1);
    return *known = cut(chunker, as_matrix(chunker, whole(chunker, old)), 0);
}

static bool is_function_of_logits(const Value *x) {
    const Op *op = x->producer;
    return x->shape.rank == 2 && op->type->class == CLASS_ELEMENTWISE && !op->attributes.shape &&
           !op_rounds(op);
}

static Value *pick(Chunker *chunker, Value *x, Value *index, int depth) {
    Graph *graph = chunker->graph;
    const Op *op = x->producer;
    if (x->shape.rank == 0 || size_is(shape_last(&x->shape), 1))
        return x;
    if (!is_function_of_logits(x) || depth == MOST_DEPTH) {
        x = x->shape.rank == 1 ? reshaped(graph, x, shape_inserting(x->shape, 0, graph_size(graph, 1))) : x;
        return inside(chunker, build_take(graph, x, 1, index));
    }
    Value **operands = NEW_ARRAY(chunker->context, Value *, op->operands.count);
    for (int i = 0; i < op->operands.count; i++)
        operands[i] = pick(chunker, op_operand(op, i), index, depth + 1);
    return inside(chunker,
                  op_result(graph_add(graph, op->type, op->operands.count, operands, op->attributes)));
}

// A take needs its table in memory. So it reads the product itself, and then adds the bias or the like.
static Value *take_inside(Chunker *chunker, const Op *op) {
    Graph *graph = chunker->graph;
    Value *logits = chunker->inner[op_operand(op, 0)->id];
    Value *index = chunk_of(chunker, op_operand(op, 1), op_shape(op, SLOT_RESULT), 0);
    graph_locate_beside(graph, op);
    if (!is_function_of_logits(logits))
        return inside(chunker, build_take(graph, logits, 1, index));
    Value *picked = pick(chunker, logits, index, 0), *zero = NUMBER(0);
    Value *classes = build_size(graph, shape_last(&logits->shape)), *first = INTEGER(0);
    picked = inside(chunker, AT_LEAST(index, classes, zero, picked));
    return inside(chunker, AT_LEAST(index, first, picked, zero));
}

static Value *multiply_inside(Chunker *chunker, const Op *op) {
    const Value *a = op_operand(op, 0), *b = op_operand(op, 1);
    const Role *roles = chunker->head.roles;
    bool sums = roles[op_result(op)->id] == ROLE_SUM;
    Value *left = roles[a->id] ? chunker->inner[a->id]
                  : sums       ? cut(chunker, whole(chunker, a), 1)
                               : cut(chunker, as_matrix(chunker, whole(chunker, a)), 0);
    Value *right = roles[b->id] ? chunker->inner[b->id]
                   : sums       ? cut(chunker, whole(chunker, b), 0)
                                : whole(chunker, b);
    graph_locate_beside(chunker->graph, op);
    return inside(chunker, EMIT(chunker->graph, &op_matmul, op->attributes, left, right));
}

// The gradient of a bias sums the logits' gradient as the products take it, so that is stored only once.
static Value *reduce_inside(Chunker *chunker, const Op *op) {
    const Value *old = op_operand(op, 0);
    Value *x = chunker->inner[old->id];
    bool sums = chunker->head.roles[op_result(op)->id] == ROLE_SUM;
    const Op *user = chunker->users.last[old->id];
    graph_locate_beside(chunker->graph, op);
    if (sums && op_rounds(user))
        x = inside(chunker, EMIT(chunker->graph, user->type, user->attributes, x));
    return inside(chunker, reduce_axis(chunker->graph, op->type, x, !sums));
}

static Value *add_to_loop(Chunker *chunker, const Op *op) {
    const Value *first = op_operand(op, 0);
    graph_locate_beside(chunker->graph, op);
    if (op->type == &op_matmul)
        return op != chunker->head.product && chunker->head.roles[op_result(op)->id] == ROLE_LOGITS
                   ? chunker->inner[op_result(chunker->head.product)->id]
                   : multiply_inside(chunker, op);
    if (op_has(op, OP_RESHAPES) ||
        (op->type == &op_narrow && shape_equal(&first->shape, op_shape(op, SLOT_RESULT))))
        return chunker->inner[first->id];
    if (op->type->class == CLASS_REDUCTION)
        return reduce_inside(chunker, op);
    return op->type == &op_take ? take_inside(chunker, op) : copy_inside(chunker, op, 0);
}

// If all that becomes of the sum is to be added to a total over micro-batches: the op that assigns that.
static const Op *total_for(const Chunker *chunker, const Value *sum) {
    const Op *user = sole_user(&chunker->users, sum);
    while (user && op_has(user, OP_RESHAPES))
        user = sole_user(&chunker->users, op_result(user));
    const Op *assign = user && user->type == &op_add ? sole_user(&chunker->users, op_result(user)) : NULL;
    const Op *total = assign && assign->type == &op_assign ? op_operand(assign, 0)->producer : NULL;
    bool is_total = total && total->type == &op_state && total->attributes.stored.state == STATE_CARRIED;
    return is_total && !chunker->users.counts[op_result(assign)->id] ? assign : NULL;
}

// What is joined comes first, and what goes into a total last.
static Exits find_exits(const Chunker *chunker) {
    const Graph *old = chunker->old;
    bool *leaves = NEW_ARRAY(chunker->context, bool, old->value_count);
    VEC_EACH (op, &old->ops)
        VEC_EACH (operand, &(*op)->operands)
            leaves[(*operand)->id] |= !is_in_loop(chunker, *op);
    VEC_EACH (output, &old->outputs)
        leaves[output->value->id] = true;
    Exits exits = {0};
    for (int kind = 0; kind < 3; kind++) {
        VEC_EACH (op, &old->ops) {
            const Value *value = op_result(*op);
            if (!is_in_loop(chunker, *op) || !leaves[value->id])
                continue;
            bool sums = chunker->head.roles[value->id] == ROLE_SUM;
            Exit exit = {value, chunker->inner[value->id], sums ? total_for(chunker, value) : NULL};
            if (kind == sums + (exit.assign != NULL))
                VEC_PUSH(chunker->context, &exits, exit);
        }
    }
    return exits;
}

// Adds the body to the graph, after an op that has all that it reads from outside.
static Value *begin_loop(Chunker *chunker) {
    Graph *graph = chunker->graph;
    bool *is_there = NEW_ARRAY(chunker->context, bool, graph->value_count);
    Values read = {0};
    VEC_EACH (op, &chunker->body) {
        VEC_EACH (operand, &(*op)->operands) {
            if (!is_there[(*operand)->id] && (*operand)->producer->type->class != CLASS_GENERATED)
                VEC_PUSH(chunker->context, &read, *operand);
            is_there[(*operand)->id] = true;
        }
        is_there[op_result(*op)->id] = true;
    }
    graph_locate_beside(graph, chunker->head.product);
    Value *rows = op_result(graph_add(graph, &op_begin_chunks, read.count, read.items, ATTRIBUTES(0)));
    VEC_EACH (op, &chunker->body)
        VEC_PUSH(graph->context, &graph->ops, *op);
    return rows;
}

static void add_loop(Chunker *chunker) {
    Graph *graph = chunker->graph;
    const Op *last = chunker->head.product;
    VEC_EACH (op, &chunker->old->ops) {
        if (!is_in_loop(chunker, *op))
            continue;
        last = *op;
        chunker->inner[op_result(last)->id] = add_to_loop(chunker, last);
    }
    Exits exits = find_exits(chunker);
    Values operands = {0};
    Attributes attributes = {0};
    VEC_PUSH(chunker->context, &operands, NULL);
    VEC_EACH (exit, &exits) {
        VEC_PUSH(chunker->context, &operands, exit->inner);
        attributes.chunks.joined += chunker->head.roles[exit->old->id] != ROLE_SUM;
        attributes.chunks.carried += exit->assign != NULL;
    }
    VEC_EACH (exit, &exits)
        if (exit->assign)
            VEC_PUSH(chunker->context, &operands, whole(chunker, op_operand(exit->assign, 0)));
    operands.items[0] = begin_loop(chunker);
    graph_locate_beside(graph, last);
    const Op *end = graph_add(graph, &op_end_chunks, operands.count, operands.items, attributes);
    for (int i = 0; i < exits.count; i++) {
        const Exit *exit = &exits.items[i];
        graph_locate_beside(graph, exit->old->producer);
        Value *result = end->results.items[i];
        chunker->outer[exit->old->id] = reshaped(graph, result, exit->old->shape);
        if (exit->assign)
            chunker->outer[op_result(exit->assign)->id] = result;
    }
}

static Graph *chunk(Context *context, const Graph *old, Head head) {
    SizeTable *sizes = old->model->sizes;
    Size first_token = size_quotient(size_index(sizes, INDEX_FIRST_TOKEN, "first_token"), CHUNK_ALIGNMENT);
    Chunker chunker = {context,
                       old,
                       graph_create(old->model, old->level),
                       head,
                       NEW_ARRAY(context, Value *, old->value_count),
                       NEW_ARRAY(context, Value *, old->value_count),
                       graph_find_users(context, old),
                       .first_token = size_scale(first_token, CHUNK_ALIGNMENT),
                       .tokens = size_index(sizes, INDEX_TOKENS, "tokens")};
    VEC_EACH (op, &old->ops) {
        if (*op == head.product)
            add_loop(&chunker);
        else if (!is_in_loop(&chunker, *op) && !chunker.outer[op_result(*op)->id])
            copy_outside(&chunker, *op);
    }
    VEC_EACH (output, &old->outputs) {
        Output copy = *output;
        copy.value = chunker.outer[output->value->id];
        VEC_PUSH(old->context, &chunker.graph->outputs, copy);
    }
    return pass_prune(chunker.graph);
}

Graph *pass_chunk_head(Graph *given) {
    Context *context = context_child(given->context);
    Graph *graph = given;
    for (Head head; find_head(context, graph, &head);) {
        Graph *old = graph;
        graph = chunk(context, old, head);
        if (old != given)
            graph_release(old);
    }
    context_destroy(context);
    return graph;
}
