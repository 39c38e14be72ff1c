#include "ir/graph.h"

#include "ir/op.h"

#include <inttypes.h>

Graph *graph_create(Model *model, Level level) {
    Graph *graph = NEW(model->context, Graph);
    *graph = (Graph){.context = model->context,
                     .model = model,
                     .level = level,
                     .layer = "",
                     .storage = context_child(model->context)};
    return graph;
}

void graph_release(Graph *graph) {
    context_destroy(graph->storage);
    *graph = (Graph){0};
}

void graph_locate(Graph *graph, const Site *site, const char *layer) {
    graph->site = graph->model->sizes->site = site;
    graph->layer = layer;
    graph->origin = NO_ORIGIN;
}

void graph_locate_beside(Graph *graph, const Op *op) {
    graph_locate(graph, op->site, op->layer);
    graph->phase = op->phase;
    graph->origin = op->origin;
}

Op *graph_add(Graph *graph, const OpType *type, int count, Value *const *operands, Attributes attributes) {
    // A value of a split counts as an op, since each costs as much.
    if (graph->level == LEVEL_LOGICAL && graph->value_count >= MAX_OPS)
        GRAPH_ERROR(graph, "the model unrolls to more than the limit of %d ops", MAX_OPS);
    Context *storage = graph->storage;
    Op *op = NEW(storage, Op);
    *op = (Op){
        .type = type,
        .operands = {duplicate(storage, operands, (size_t)count, sizeof(Value *)), count, count},
        .results = {NEW(storage, Value *), 0, 1},
        .attributes = attributes,
        .site = graph->site,
        .layer = graph->layer,
        .phase = graph->phase,
        .origin = graph->origin,
    };
    op_own_attributes(storage, op);
    type->infer(graph, op);
    VEC_PUSH(graph->context, &graph->ops, op);
    return op;
}

Op *graph_copy(Graph *graph, const Op *op, Value *const *operands) {
    graph_locate_beside(graph, op);
    Op *copy = graph_add(graph, op->type, op->operands.count, operands, op->attributes);
    copy->members = op->members;
    for (int i = 0; i < op->results.count && i < copy->results.count; i++)
        memcpy(copy->results.items[i]->placement, op->results.items[i]->placement,
               sizeof(Placement[PLACEMENT_AXES]));
    return copy;
}

static void check_limits(Graph *graph, const Shape *shape) {
    if (shape->rank > MAX_SOURCE_AXES)
        GRAPH_ERROR(graph, "a tensor of shape %s has more than the limit of %d axes",
                    shape_text(graph->context, shape), MAX_SOURCE_AXES);
    double elements = 1;
    for (int axis = 0; axis < shape->rank; axis++)
        if (size_is_constant(shape->sizes[axis]) && size_value(shape->sizes[axis]) > 0)
            elements *= (double)size_value(shape->sizes[axis]);
    if (elements > (double)MAX_ELEMENTS)
        GRAPH_ERROR(graph, "a tensor of shape %s has more than the limit of 2^48 elements",
                    shape_text(graph->context, shape));
}

void graph_add_result(Graph *graph, Op *op, DType dtype, Shape shape) {
    if (graph->level == LEVEL_LOGICAL)
        check_limits(graph, &shape);
    bool differentiable = op->type->class == CLASS_STORED && !op->attributes.declaration->frozen;
    VEC_EACH (operand, &op->operands)
        differentiable |= (*operand)->differentiable;
    Value *value = NEW(graph->storage, Value);
    *value = (Value){
        .id = graph->value_count++,
        .dtype = dtype,
        .stored = dtype,
        .shape = shape,
        .differentiable = differentiable && dtype_is_float(dtype),
        .producer = op,
    };
    VEC_PUSH(graph->storage, &op->results, value);
}

int *graph_count_uses(const Graph *graph) {
    int *uses = NEW_ARRAY(graph->context, int, graph->value_count);
    VEC_EACH (op, &graph->ops)
        VEC_EACH (operand, &(*op)->operands)
            uses[(*operand)->id]++;
    VEC_EACH (output, &graph->outputs)
        uses[output->value->id]++;
    return uses;
}

Users graph_find_users(Context *context, const Graph *graph) {
    Users users = {graph_count_uses(graph), NEW_ARRAY(context, Op *, graph->value_count)};
    VEC_EACH (op, &graph->ops)
        VEC_EACH (operand, &(*op)->operands)
            users.last[(*operand)->id] = *op;
    return users;
}

Op *sole_user(const Users *users, const Value *value) {
    return users->counts[value->id] == 1 ? users->last[value->id] : NULL;
}

const Op *sole_rounding(const Users *users, const Value *value) {
    const Op *user = sole_user(users, value);
    return user && op_rounds(user) ? user : NULL;
}

Size graph_size(const Graph *graph, int64_t value) {
    return size_constant(graph->model->sizes, value);
}

static bool always_holds(Size size) {
    for (int i = 0; i < size->term_count; i++)
        if (size->terms[i].coefficient < 0)
            return false;
    return size->denominator == 1;
}

void graph_require(Graph *graph, Size size, bool positive) {
    if (size_is_constant(size)) {
        if (size_value(size) < positive)
            GRAPH_ERROR(graph, "a size must be %s, but this one is %" PRId64,
                        positive ? "positive" : "zero or more", size_value(size));
    } else if (positive || !always_holds(size)) {
        VEC_PUSH(graph->context, &graph->model->requirements,
                 (Requirement){size, positive, .site = graph->site});
    }
}

void graph_limit(Graph *graph, Size length, int64_t most, const char *limit) {
    Size left = size_subtract(graph_size(graph, most), length);
    if (!size_is_constant(left))
        VEC_PUSH(graph->context, &graph->model->requirements,
                 (Requirement){left, false, graph->site, limit, most});
    else if (size_value(left) < 0)
        GRAPH_ERROR(graph, "%s", past_limit_text(graph->context, size_value(length), most, limit));
}

Size graph_divide(Graph *graph, Size a, Size b) {
    Size quotient = size_divide(a, b);
    if (!quotient || quotient->denominator == 1)
        return quotient;
    if (!quotient->terms[0].atoms[0])
        return NULL;
    graph_require(graph, quotient, false);
    return quotient;
}

const char *value_text(Context *context, const Value *value) {
    return format_string(context, "%s%s", dtype_name(value->dtype), shape_text(context, &value->shape));
}
