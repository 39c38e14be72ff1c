#include "ir/op.h"

// Few enough to stay in the cache.
enum { OPS_IN_SCRATCH = 64 };

typedef struct {
    const Graph *graph;
    const char *pass;
    Graph scratch; // takes the ops that are inferred again
    const Value **defined;
} Verifier;

static void require(const Verifier *verifier, const Op *op, bool holds, const char *rule) {
    if (!holds)
        throw_at(verifier->graph->context, op->site,
                 "a fault in shardc: after %s, %s breaks the rule that %s", verifier->pass, op->type->name,
                 rule);
}

static bool is_defined(const Verifier *verifier, const Value *value) {
    return value->id < verifier->graph->value_count && verifier->defined[value->id] == value;
}

static void verify_types(Verifier *verifier, const Op *op) {
    VEC_EACH (operand, &op->operands)
        require(verifier, op, is_defined(verifier, *operand), "values are defined before they are used");
    verifier->scratch.value_count = verifier->scratch.ops.count = 0;
    const Op *again = graph_copy(&verifier->scratch, op, op->operands.items);
    require(verifier, op, again->results.count == op->results.count, "results follow from operands");
    for (int i = 0; i < op->results.count; i++) {
        const Value *result = op->results.items[i], *inferred = again->results.items[i];
        require(verifier, op,
                result->dtype == inferred->dtype && shape_equal(&result->shape, &inferred->shape),
                "results follow from operands");
        require(verifier, op, result->id < verifier->graph->value_count && !verifier->defined[result->id],
                "a value is defined once");
        verifier->defined[result->id] = result;
    }
    if (op_has(op, OP_WRITES_IN_PLACE)) {
        require(verifier, op, op_operand(op, 0)->producer->type->class == CLASS_STORED,
                "only what is stored is assigned");
        verifier->defined[op_operand(op, 0)->id] = NULL;
    }
}

static void verify_collective(const Verifier *verifier, const Op *op, MeshAxis axis) {
    const Placement *from = &op_operand(op, 0)->placement[axis];
    if (axis != op->attributes.mesh_axis) {
        require(verifier, op,
                placement_equal(from, &op_result(op)->placement[axis],
                                mesh_degree(verifier->graph->model->mesh, axis)),
                "a collective leaves the other axes of the mesh alone");
        return;
    }
    require(verifier, op, from->kind == op->type->from && op_result(op)->placement[axis].kind == op->type->to,
            "a collective converts its own placements");
    if (from->kind == PLACEMENT_SPLIT)
        require(verifier, op,
                placement_equal(from, op->attributes.split, mesh_degree(verifier->graph->model->mesh, axis)),
                "a gather joins the cut that its operand has");
}

static void verify_partial(const Verifier *verifier, const Op *op, MeshAxis axis) {
    require(verifier, op, op_has(op, OP_LINEAR), "only a linear op reads a partial value");
    VEC_EACH (operand, &op->operands)
        require(verifier, op, (*operand)->placement[axis].kind == PLACEMENT_PARTIAL_SUM,
                "a partial sum is added only to partial sums");
    VEC_EACH (result, &op->results)
        require(verifier, op, (*result)->placement[axis].kind == PLACEMENT_PARTIAL_SUM,
                "a partial sum stays partial until it is reduced");
}

// The rule is stated on whole shapes, so the op is seen as it was before this axis was sharded.
static Values whole_values(Context *context, Values values, MeshAxis axis) {
    Values whole = {0};
    VEC_EACH (value, &values) {
        Value *copy = duplicate(context, *value, 1, sizeof **value);
        copy->shape = placements_shape_before(copy->placement, axis, copy->shape);
        VEC_PUSH(context, &whole, copy);
    }
    return whole;
}

static void verify_split(const Verifier *verifier, const Op *op, MeshAxis axis, int leader) {
    const Model *model = verifier->graph->model;
    Op whole = *op;
    whole.operands = whole_values(verifier->scratch.context, op->operands, axis);
    whole.results = whole_values(verifier->scratch.context, op->results, axis);
    Placement *present = NEW_ARRAY(verifier->scratch.context, Placement, op->operands.count);
    for (int i = 0; i < op->operands.count; i++)
        present[i] = op_operand(op, i)->placement[axis];
    Signature signature;
    require(verifier, op, op_signature(model, axis, &whole, present, leader, &signature),
            "an op is split only where its rule allows");
    for (int i = 0; i < op->operands.count; i++) {
        const Value *operand = op_operand(op, i);
        const Placement *wanted = &signature.operands[i];
        if (operand->placement[axis].kind == PLACEMENT_REPLICATED && wanted->kind == PLACEMENT_FANNED_OUT)
            require(verifier, op, !operand->differentiable,
                    "a replicated float is fanned out before it meets a split");
        else
            require(verifier, op,
                    placement_equal(&operand->placement[axis], wanted, mesh_degree(model->mesh, axis)),
                    "operands are split alike");
    }
    for (int i = 0; i < op->results.count; i++)
        require(verifier, op,
                placement_equal(&op->results.items[i]->placement[axis], &signature.results[i],
                                mesh_degree(model->mesh, axis)),
                "results are placed as the op's rule says");
}

static void verify_placements(const Verifier *verifier, const Op *op, MeshAxis axis) {
    VEC_EACH (result, &op->results) {
        const Placement *placement = &(*result)->placement[axis];
        if (placement->kind != PLACEMENT_SPLIT)
            continue;
        Shape piece = placements_shape_before((*result)->placement, axis + 1, (*result)->shape);
        require(verifier, op,
                piece.sizes[placement->axis] ==
                    cut_local_length(verifier->graph->model, axis, &placement->cut),
                "a split axis has the size of the rank's piece");
    }
    if (op->type->class == CLASS_COLLECTIVE) {
        verify_collective(verifier, op, axis);
        return;
    }
    if (op->type->class == CLASS_STORED || verifier->graph->level == LEVEL_DERIVED)
        return;
    int first_split = -1;
    for (int i = op->operands.count - 1; i >= 0; i--) {
        const Placement *placement = &op_operand(op, i)->placement[axis];
        if (placement_is_partial(placement)) {
            verify_partial(verifier, op, axis);
            return;
        }
        if (placement->kind == PLACEMENT_SPLIT)
            first_split = i;
    }
    if (first_split >= 0) {
        verify_split(verifier, op, axis, first_split);
        return;
    }
    VEC_EACH (operand, &op->operands)
        require(verifier, op, (*operand)->placement[axis].kind == PLACEMENT_REPLICATED,
                "a fanned-out value is read only beside a split one");
    VEC_EACH (result, &op->results)
        require(verifier, op, (*result)->placement[axis].kind == PLACEMENT_REPLICATED,
                "replicated operands give replicated results");
}

static void verify_output(const Verifier *verifier, const Output *output) {
    const Op *op = output->value->producer;
    require(verifier, op, is_defined(verifier, output->value), "outputs are values of the graph");
    for (MeshAxis axis = 0; verifier->graph->level != LEVEL_RANK && axis < PLACEMENT_AXES; axis++) {
        const Placement *placement = &output->value->placement[axis];
        require(verifier, op,
                !placement_is_partial(placement) &&
                    placement_equal(placement, &output->placement[axis],
                                    mesh_degree(verifier->graph->model->mesh, axis)),
                "an output is complete, and placed as it says");
    }
}

void graph_verify(const Graph *graph, const char *pass) {
    Context *context = context_child(graph->context), *scratch = NULL;
    Verifier verifier = {
        .graph = graph,
        .pass = pass,
        .defined = NEW_ARRAY(context, const Value *, graph->value_count),
    };
    VEC_EACH (op, &graph->ops) {
        if ((op - graph->ops.items) % OPS_IN_SCRATCH == 0) {
            context_renew(context, &scratch);
            verifier.scratch = (Graph){scratch, graph->model, graph->level, .storage = scratch};
        }
        verify_types(&verifier, *op);
        if (graph->level == LEVEL_RANK)
            require(&verifier, *op, (*op)->type->class != CLASS_COMPOSITE, "only primitives remain");
        else
            for (MeshAxis axis = 0; axis < PLACEMENT_AXES; axis++)
                verify_placements(&verifier, *op, axis);
    }
    VEC_EACH (output, &graph->outputs)
        verify_output(&verifier, output);
    context_destroy(context);
}
