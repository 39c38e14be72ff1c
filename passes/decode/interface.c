// What generation asks of a model, and the inputs that it adds.
#include "passes/passes.h"

Value *find_input(const Graph *graph, const char *name) {
    VEC_EACH (op, &graph->ops)
        if ((*op)->type == &op_input && strcmp((*op)->attributes.declaration->name, name) == 0)
            return op_result(*op);
    return NULL;
}

static const Declaration *require_ids(const Graph *graph) {
    const Value *ids = find_input(graph, INPUT_IDS);
    if (!ids)
        throw_error(graph->context,
                    "generation needs the input '" INPUT_IDS "', but the model has none of that name");
    const Declaration *declaration = ids->producer->attributes.declaration;
    const Shape *shape = &ids->shape;
    bool fits = !dtype_is_float(ids->dtype) && (shape->rank == 1 || shape->rank == 2);
    for (int axis = 0; axis < shape->rank; axis++)
        fits &= size_as_dim(shape->sizes[axis]) >= 0 ||
                (size_is_constant(shape->sizes[axis]) && !size_is(shape->sizes[axis], 0));
    if (!fits ||
        (shape->rank == 2 && size_as_dim(shape->sizes[0]) >= 0 && shape->sizes[0] == shape->sizes[1]))
        throw_at(graph->context, declaration->site,
                 INPUT_IDS " is %s, but generation needs integers of shape [batch, seq] or [seq]",
                 value_text(graph->context, ids));
    return declaration;
}

static void require_logits(Graph *graph, const Declaration *ids) {
    bool present = false;
    VEC_EACH (output, &graph->outputs)
        present |= strcmp(output->name, OUTPUT_LOGITS) == 0;
    if (!present)
        throw_error(graph->context,
                    "generation needs the output '" OUTPUT_LOGITS "', but the model has none of that name");
    select_outputs(graph, &(Names){(const char *[]){OUTPUT_LOGITS}, 1, 1});
    Output *logits = &graph->outputs.items[0];
    const Value *value = logits->value;
    Shape rows = value->shape;
    rows.rank--;
    if (!dtype_is_float(value->dtype) || !shape_equal(&rows, &ids->shape) ||
        !size_is_constant(shape_last(&value->shape)) || size_is(shape_last(&value->shape), 0))
        throw_at(graph->context, logits->site,
                 OUTPUT_LOGITS
                 " is %s, but generation needs floats for each id of a vocabulary, at each of %s",
                 value_text(graph->context, value), shape_text(graph->context, &ids->shape));
    // Each rank hands its piece to the host, so the ranks need not gather them.
    logits->split_axis = rows.rank;
}

static void require_no_other_input(const Graph *graph, const Declaration *ids) {
    VEC_EACH (op, &graph->ops) {
        VEC_EACH (operand, &(*op)->operands) {
            const Op *source = (*operand)->producer;
            if (source->type == &op_input && source->attributes.declaration != ids)
                throw_at(graph->context, (*op)->site,
                         "generation gives a model only " INPUT_IDS ", but " OUTPUT_LOGITS
                         " also needs the input %s",
                         source->attributes.declaration->name);
        }
    }
}

Graph *select_logits(const Graph *logical) {
    // The model gains a dim and limits, which its other graphs should not see.
    Graph own = *logical;
    own.model = model_copy(logical->model);
    if (own.model->strategy.sequence_parallel)
        notify(own.context, "--sequence-parallel has no effect on generation, which takes a token at a time");
    own.model->strategy.sequence_parallel = false;
    const Declaration *ids = require_ids(&own);
    Graph *graph = pass_assume_defaults(&own);
    require_logits(graph, ids);
    require_no_other_input(pass_prune(graph), ids);
    return graph;
}

Graph *pass_limit_positions(Graph *graph) {
    int kept = 0;
    VEC_EACH (output, &graph->outputs) {
        const Value *ids = output->value;
        if (output->guard && ids->producer->type == &op_positions && size_is_constant(output->guard->count)) {
            graph_locate(graph, output->site, "");
            graph_limit(
                graph, shape_last(&ids->shape), size_value(output->guard->count),
                format_string(graph->context, "the context, which is the length of %s", output->guard->user));
        } else {
            graph->outputs.items[kept++] = *output;
        }
    }
    graph->outputs.count = kept;
    return graph;
}

const Declaration *declare_for_each_sequence(const Graph *graph, const char *name) {
    const Declaration *ids = find_input(graph, INPUT_IDS)->producer->attributes.declaration;
    Shape sequences = {1, {ids->shape.rank == 2 ? ids->shape.sizes[0] : graph_size(graph, 1)}};
    return duplicate(graph->context,
                     &(Declaration){name, ids->site, DTYPE_I64, sequences, .split_axis = NO_AXIS}, 1,
                     sizeof(Declaration));
}

Value *build_fed_input(Graph *graph, const Declaration *input) {
    Placement placements[MESH_AXES] = {[MESH_DP] = find_input(graph, INPUT_IDS)->placement[MESH_DP]};
    Attributes attributes = {input, .stored.placements = placements};
    return op_result(graph_add(graph, &op_input, 0, NULL, attributes));
}
