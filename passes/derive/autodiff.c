// Appends the backward pass to a sharded graph: its ops in reverse, each as its row says.
#include "passes/passes.h"

#include "ops/row.h"

static bool is_variable(const Op *op, const Recipe *recipe) {
    return (op->type == &op_parameter || (op->type == &op_input && !recipe->trains)) &&
           op_result(op)->differentiable;
}

static void trace_forward(Backward *backward, const Recipe *recipe) {
    VEC_EACH (entry, &backward->graph->ops) {
        const Op *op = *entry;
        bool active = is_variable(op, recipe);
        VEC_EACH (operand, &op->operands)
            active |= backward->active[(*operand)->id];
        VEC_EACH (result, &op->results)
            backward->active[(*result)->id] = active && (*result)->differentiable;
        if (op->type->from == PLACEMENT_PARTIAL_MAX)
            backward->completer[op_operand(op, 0)->id] = op;
    }
}

// Of length 1 in all, so that a large output does not drown a loss.
static Value *random_signs(Backward *backward, const Output *output) {
    Graph *graph = backward->graph;
    const Value *forward = output->value;
    Shape whole = placements_whole_shape(forward->placement, forward->shape);
    Value *ones = placed_for(backward, forward, build_broadcast(graph, NUMBER(1), forward->shape));
    Attributes halves = {.dropout = {0.5, dropout_salt(output->name, -1)}, .drops.outside_training = true};
    Value *twos = EMIT(graph, &op_dropout, halves, ones), *signs = SUBTRACT(twos, NUMBER(1));
    return MULTIPLY(
        signs, build_unary(graph, &op_rsqrt, build_size(graph, shape_elements(graph->model->sizes, &whole))));
}

static void seed(Backward *backward, const Output *output, const Recipe *recipe) {
    Graph *graph = backward->graph;
    graph_locate(graph, output->site, "");
    bool named = recipe->gradient == GRADIENT_OF_OUTPUT, floats = dtype_is_float(output->value->dtype);
    if (named ? strcmp(output->name, recipe->differentiated) != 0 : !floats)
        return;
    if (!floats)
        GRAPH_ERROR(graph, "the output %s holds integers, so it has no gradient", output->name);
    Value *weight = recipe->gradient == GRADIENT_OF_ALL ? random_signs(backward, output)
                    : recipe->trains                    ? build_control(graph, 0, CONTROL_LOSS_SCALE)
                                                        : NUMBER(1);
    contribute(backward, output->value, build_broadcast(graph, weight, output->value->shape));
}

static void add_gradient_output(Backward *backward, const Op *stored) {
    Graph *graph = backward->graph;
    const Declaration *declaration = stored->attributes.declaration;
    graph_locate(graph, stored->site, stored->layer);
    Output output = {format_string(graph->context, GRADIENT_PREFIX "%s", declaration->name),
                     gradient_of(backward, op_result(stored)), stored->site, NO_AXIS,
                     .gradient_of = declaration};
    memcpy(output.placement, op_result(stored)->placement, sizeof output.placement);
    VEC_PUSH(graph->context, &graph->outputs, output);
}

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

// Adds to the gradients of the op's active operands. Some result has a gradient.
static void differentiate_op(Backward *backward, const Op *op) {
    Graph *graph = backward->graph;
    Value *dy = backward->gradients[op_result(op)->id];
    if (op->type->all_terms) {
        op->type->all_terms(backward, op, dy);
        return;
    }
    if (!op->type->term)
        GRAPH_ERROR(graph, "a fault in shardc: %s has no gradient", op->type->name);
    for (int slot = 0; slot < op->operands.count; slot++) {
        const Value *operand = op_operand(op, slot);
        if (backward->active[operand->id])
            contribute(backward, operand,
                       sum_to(graph, op->type->term(graph, op, slot, dy), &operand->shape));
    }
}

Graph *pass_autodiff(Graph *forward, const Recipe *recipe) {
    if (recipe->gradient == GRADIENT_NONE)
        return forward;
    Graph *graph = copy_graph(forward, LEVEL_DERIVED);
    Context *context = graph->context;
    int values = graph->value_count, forward_ops = graph->ops.count;
    Backward backward = {graph,
                         NEW_ARRAY(context, bool, values),
                         NEW_ARRAY(context, Value *, values),
                         NEW_ARRAY(context, const Op *, values),
                         {.context = context}};
    trace_forward(&backward, recipe);
    graph->phase = PHASE_BACKWARD;
    VEC_EACH (output, &graph->outputs)
        if (!output->guard)
            seed(&backward, output, recipe);
    for (int i = forward_ops - 1; i >= 0; i--) {
        const Op *op = graph->ops.items[i];
        bool reached = false;
        VEC_EACH (result, &op->results)
            reached |= backward.gradients[(*result)->id] != NULL;
        graph_locate(graph, op->site, op->layer);
        graph->origin = op->origin;
        if (reached && op->type->class != CLASS_STORED)
            differentiate_op(&backward, op);
    }
    // As in PyTorch, training leaves a parameter alone, decay and all, if the loss does not depend on it.
    for (int i = 0; i < forward_ops; i++) {
        const Op *op = graph->ops.items[i];
        if (is_variable(op, recipe) && (!recipe->trains || backward.gradients[op_result(op)->id]))
            add_gradient_output(&backward, op);
    }
    return graph;
}
