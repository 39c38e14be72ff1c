// Finds, among primitives, the ops that can work on one chunk of a head's logits at a time. All that read
// logits must be among them, and none may need a sum over all tokens first.
#include "passes/lower/chunk_head.h"

// Fewer logits take little memory, and their chunks would be bound by launches.
enum { FEWEST_CLASSES = 1000 };
enum { MOST_COMPARED = 4096 };

bool are_ops_alike(Context *context, const Op *a, const Op *b) {
    if (a->type != b->type || a->operands.count != b->operands.count)
        return false;
    Ids first = {0}, second = {0};
    op_append_key(context, &first, a, true);
    op_append_key(context, &second, b, true);
    return first.count == second.count &&
           (!first.count || memcmp(first.items, second.items, (size_t)first.count * sizeof(int64_t)) == 0);
}

static bool compare(Context *context, const Value *a, const Value *b, int *budget) {
    if (a == b)
        return true;
    const Op *op = a->producer, *other = b->producer;
    bool equal = --*budget > 0 && op->results.count == 1 && are_ops_alike(context, op, other);
    for (int i = 0; equal && i < op->operands.count; i++)
        equal = compare(context, op_operand(op, i), op_operand(other, i), budget);
    return equal;
}

bool are_values_equal(Context *context, const Value *a, const Value *b) {
    return compare(context, a, b, &(int){MOST_COMPARED});
}

static Size rows_of(const Value *value) {
    const Shape *shape = &value->shape;
    return shape->rank < 2 ? NULL : shape_product(shape->sizes[0]->table, shape, 0, shape->rank - 1);
}

bool has_token_rows(const Head *head, const Value *value) {
    return rows_of(value) == head->tokens;
}

static Role role_of(const Head *head, const Op *op, int slot) {
    return head->roles[op_operand(op, slot)->id];
}

static bool reads(const Head *head, const Op *op, Role role) {
    for (int slot = 0; slot < op->operands.count; slot++)
        if (role_of(head, op, slot) == role)
            return true;
    return false;
}

static Role role_of_product(const Head *head, const Op *op) {
    Role left = role_of(head, op, 0), right = role_of(head, op, 1);
    if (op_shape(op, 1)->rank != 2)
        return ROLE_LATE;
    if (left == ROLE_LOGITS && right == ROLE_OUTSIDE)
        return ROLE_FEATURES;
    bool sums =
        (left == ROLE_TRANSPOSED && right == ROLE_OUTSIDE) || (left == ROLE_OUTSIDE && right == ROLE_LOGITS);
    return sums && op_shape(op, 0)->rank == 2 && !op->attributes.matmul.transposed ? ROLE_SUM : ROLE_LATE;
}

static Role role_of_elementwise(const Head *head, const Op *op) {
    const Value *result = op_result(op);
    if (op_rounds(op))
        return role_of(head, op, 0);
    if (!has_token_rows(head, result) || reads(head, op, ROLE_FEATURES))
        return ROLE_LATE;
    Size width = shape_last(&result->shape);
    return width == head->classes || reads(head, op, ROLE_LOGITS) ? ROLE_LOGITS
           : size_is(width, 1)                                    ? ROLE_COLUMN
                                                                  : ROLE_LATE;
}

static Role role_of_reduction(const Op *op) {
    const Value *x = op_operand(op, 0);
    unsigned axes = op->attributes.reduction.axes, last = 1U << last_axis(x);
    if (!op->attributes.reduction.keeps_axes)
        return ROLE_LATE;
    if (axes == last)
        return ROLE_COLUMN;
    return op->type == &op_reduce_sum && !(axes & last) && size_is(rows_of(op_result(op)), 1) ? ROLE_SUM
                                                                                              : ROLE_LATE;
}

// Of an op that reads something in the loop, and nothing that needs all of it.
static Role role_by_type(const Head *head, const Op *op) {
    const Value *result = op_result(op), *first = op_operand(op, 0);
    Role role = role_of(head, op, 0);
    if (op->type == &op_matmul)
        return role_of_product(head, op);
    if (reads(head, op, ROLE_TRANSPOSED) || op->results.count > 1)
        return ROLE_LATE;
    if (op->type->class == CLASS_ELEMENTWISE)
        return role_of_elementwise(head, op);
    if (op_has(op, OP_RESHAPES))
        return has_token_rows(head, result) && shape_last(&result->shape) == shape_last(&first->shape)
                   ? role
                   : ROLE_LATE;
    // The sum of the input's gradient can then hide behind the weight's.
    if (op_is_collective_on(op, MESH_TP))
        return op->type->to == PLACEMENT_REPLICATED && op->type->from != PLACEMENT_SPLIT ? role : ROLE_LATE;
    if (role != ROLE_LOGITS)
        return ROLE_LATE;
    if (op->type->class == CLASS_REDUCTION)
        return role_of_reduction(op);
    if (op->type == &op_transpose)
        return first->shape.rank == 2 && op->attributes.transpose.first != op->attributes.transpose.second
                   ? ROLE_TRANSPOSED
                   : ROLE_LATE;
    if (op->attributes.axis != last_axis(first) || !has_token_rows(head, result))
        return ROLE_LATE;
    return op->type == &op_narrow                                           ? ROLE_LOGITS
           : op->type == &op_take && size_is(shape_last(&result->shape), 1) ? ROLE_COLUMN
                                                                            : ROLE_LATE;
}

// Where --recompute repeats the head, the loop has the logits at hand anyway.
static bool is_the_product(Context *context, const Head *head, const Op *op) {
    return op == head->product || (op->phase == PHASE_RECOMPUTED && op->type == &op_matmul &&
                                   are_values_equal(context, op_result(op), op_result(head->product)));
}

static Role choose_role(Context *context, const Head *head, const Op *op) {
    // What the loop reads moves ahead of it, and a write must keep its place.
    if (reads(head, op, ROLE_LATE) || reads(head, op, ROLE_SUM) || op_has(op, OP_WRITES_IN_PLACE))
        return ROLE_LATE;
    for (int slot = 0; slot < op->operands.count; slot++)
        if (role_of(head, op, slot) != ROLE_OUTSIDE)
            return role_by_type(head, op);
    return is_the_product(context, head, op) ? ROLE_LOGITS : ROLE_OUTSIDE;
}

// False if something needs all the logits at once.
static bool assign_roles(Context *context, const Graph *graph, Head *head) {
    head->roles = NEW_ARRAY(context, Role, graph->value_count);
    bool has_begun = false;
    VEC_EACH (op, &graph->ops) {
        has_begun |= *op == head->product;
        Role role = has_begun ? choose_role(context, head, *op) : ROLE_OUTSIDE;
        if (role == ROLE_LATE && (reads(head, *op, ROLE_LOGITS) || reads(head, *op, ROLE_TRANSPOSED)))
            return false;
        VEC_EACH (result, &(*op)->results)
            head->roles[(*result)->id] = role;
    }
    VEC_EACH (output, &graph->outputs)
        if (head->roles[output->value->id] >= ROLE_LOGITS)
            return false;
    return true;
}

// The matmul that the logits come from, or NULL.
static const Op *product_behind(const Value *logits) {
    Size tokens = rows_of(logits);
    while (logits && logits->producer->type != &op_matmul) {
        const Op *op = logits->producer;
        logits = NULL;
        if (op->type->class != CLASS_ELEMENTWISE && op->type->class != CLASS_VIEW && !op_communicates(op))
            break;
        VEC_EACH (operand, &op->operands)
            if (!logits && rows_of(*operand) == tokens &&
                (*operand)->differentiable >= op_result(op)->differentiable &&
                !size_is(shape_last(&(*operand)->shape), 1))
                logits = *operand;
    }
    return logits ? logits->producer : NULL;
}

// A size of chunks that the user has set applies to any head.
bool are_classes_chunked(const Strategy *strategy, Size classes) {
    return strategy_tunes(strategy, TUNING_CHUNKED_HEAD) &&
           (strategy->loss_chunk || !size_is_constant(classes) || size_value(classes) >= FEWEST_CLASSES);
}

static bool is_worth_a_loop(const Model *model, const Head *head) {
    const Value *logits = op_result(head->product);
    Shape whole = placements_whole_shape(logits->placement, logits->shape);
    if (size_mentions_index(head->tokens, INDEX_TOKENS) || size_is(head->classes, 1) ||
        (size_is_constant(head->tokens) && size_value(head->tokens) < 2L * CHUNK_ALIGNMENT))
        return false;
    return are_classes_chunked(&model->strategy, shape_last(&whole));
}

// Of the primitives of a source, only those of a cross-entropy take a number from each row.
static bool ends_head(const Model *model, const Op *op, Head *head) {
    const Value *logits = op->type == &op_take ? op_operand(op, 0) : NULL;
    if (!logits || logits->shape.rank < 2 || op->attributes.axis != last_axis(logits))
        return false;
    const Op *product = product_behind(logits);
    if (!product || op_shape(product, 1)->rank != 2)
        return false;
    *head = (Head){product, rows_of(logits), .classes = shape_last(op_shape(product, SLOT_RESULT))};
    return is_worth_a_loop(model, head);
}

bool find_head(Context *context, const Graph *graph, Head *head) {
    VEC_EACH (op, &graph->ops)
        if (ends_head(graph->model, *op, head) && assign_roles(context, graph, head))
            return true;
    return false;
}

bool *find_head_products(Context *context, const Graph *graph) {
    bool *is_head = NEW_ARRAY(context, bool, graph->value_count);
    Head head;
    VEC_EACH (op, &graph->ops)
        if (ends_head(graph->model, *op, &head))
            is_head[op_result(head.product)->id] = true;
    return is_head;
}
