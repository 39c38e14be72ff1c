#include "passes/shard/sharder.h"

Sharder sharder_create(Model *model, MeshAxis mesh_axis, int old_value_count) {
    return (Sharder){graph_create(model, LEVEL_SHARDED), mesh_axis, mesh_degree(model->mesh, mesh_axis),
                     .forms = NEW_ARRAY(model->context, ValueForms, old_value_count)};
}

const Placement *sharder_placement(const Sharder *sharder, const Value *value) {
    return &value->placement[sharder->mesh_axis];
}

static Value *find_form(const Sharder *sharder, const ValueForms *forms, const Placement *wanted) {
    VEC_EACH (form, &forms->values)
        if (placement_equal(sharder_placement(sharder, *form), wanted, sharder->ranks))
            return *form;
    return NULL;
}

Value *sharder_add_collective(const Sharder *sharder, const OpType *type, Value *value,
                              const Placement *split, const Op *beside) {
    Graph *graph = sharder->graph;
    graph_locate(graph, beside->site, beside->layer);
    return EMIT(graph, type, ATTRIBUTES(.mesh_axis = sharder->mesh_axis, .split = split), value);
}

static Value *convert(const Sharder *sharder, ValueForms *forms, const Placement *wanted, const Op *user) {
    Value *made = forms->values.items[0];
    const Op *maker = made->producer;
    Value *form = find_form(sharder, forms, wanted);
    if (form)
        return form;
    if (wanted->kind == PLACEMENT_REPLICATED) {
        form = sharder_add_collective(sharder, &op_c_concat, made, sharder_placement(sharder, made),
                                      forms->at_rest ? user : maker);
    } else if (wanted->kind == PLACEMENT_SPLIT) {
        form = sharder_add_collective(sharder, &op_c_split, convert(sharder, forms, &REPLICATED, user),
                                      wanted, user);
    } else {
        Value *whole = find_form(sharder, forms, &REPLICATED);
        if (whole && !whole->differentiable)
            return whole;
        form = whole ? sharder_add_collective(sharder, &op_c_identity, whole, NULL, user)
                     : sharder_add_collective(sharder, &op_c_allgather, made,
                                              sharder_placement(sharder, made), user);
    }
    VEC_PUSH(sharder->graph->context, &forms->values, form);
    return form;
}

bool sharder_has_placed(const Sharder *sharder, const Value *old) {
    return sharder->forms[old->id].values.count > 0;
}

Placement *sharder_present(const Sharder *sharder, const Op *op) {
    Placement *present = NEW_ARRAY(sharder->graph->context, Placement, op->operands.count);
    for (int i = 0; i < op->operands.count; i++)
        if (sharder_has_placed(sharder, op_operand(op, i)) && !sharder->forms[op_operand(op, i)->id].at_rest)
            present[i] = *sharder_placement(sharder, sharder->forms[op_operand(op, i)->id].values.items[0]);
    return present;
}

bool sharder_try_leader(const Sharder *sharder, const Op *op, const Placement *present, int leader,
                        Signature *signature) {
    return present[leader].kind == PLACEMENT_SPLIT &&
           op_signature(sharder->graph->model, sharder->mesh_axis, op, present, leader, signature);
}

static bool respects_pins(const Sharder *sharder, const Op *op, const Signature *signature) {
    for (int i = 0; i < op->operands.count; i++)
        if (sharder->forms[op_operand(op, i)->id].pinned && signature->operands[i].kind == PLACEMENT_SPLIT &&
            !placement_equal(&signature->operands[i], &signature->present[i], sharder->ranks))
            return false;
    return true;
}

static bool splits_axis(const Placement *placement, int axis) {
    return placement->kind == PLACEMENT_SPLIT && placement->axis == axis;
}

bool sharder_can_split(const Sharder *sharder, const Value *old, const Placement *placement) {
    if (placement->kind != PLACEMENT_SPLIT)
        return true;
    bool suits = !splits_axis(&old->placement[MESH_TP], placement->axis);
    if (sharder->mesh_axis != MESH_MICRO)
        return suits;
    VEC_EACH (part, &placement->cut)
        suits &= part->units == sharder->batch;
    return suits &&
           (sharder->graph->model->mesh.dp == 1 || splits_axis(&old->placement[MESH_DP], placement->axis));
}

// The gradient of a maximum goes to the elements that equal it. A later loop over the micro-batches would
// compute those again, and might round them otherwise.
static bool loses_winners(const Sharder *sharder, const Value *old, const Placement *placement) {
    return sharder->mesh_axis == MESH_MICRO && placement->kind == PLACEMENT_PARTIAL_MAX &&
           old->differentiable;
}

static bool is_allowed(const Sharder *sharder, const Op *op, const Signature *signature) {
    bool allowed = respects_pins(sharder, op, signature);
    for (int i = 0; i < op->operands.count; i++)
        allowed &= sharder_can_split(sharder, op_operand(op, i), &signature->operands[i]);
    for (int i = 0; i < op->results.count; i++)
        allowed &= sharder_can_split(sharder, op->results.items[i], &signature->results[i]) &&
                   !loses_winners(sharder, op->results.items[i], &signature->results[i]);
    return allowed;
}

static bool choose_signature(const Sharder *sharder, const Op *op, Signature *signature) {
    const Placement *present = sharder_present(sharder, op);
    for (int pinned = 1; pinned >= 0; pinned--)
        for (int leader = 0; leader < op->operands.count; leader++)
            if (sharder->forms[op_operand(op, leader)->id].pinned == pinned &&
                sharder_try_leader(sharder, op, present, leader, signature) &&
                is_allowed(sharder, op, signature))
                return true;
    return false;
}

// Under sequence parallelism, where the op's partial result is to be scattered; else NO_AXIS.
static int token_axis(const Model *model, const Op *op) {
    const Shape *shape = op_shape(op, SLOT_RESULT);
    if (!model->strategy.sequence_parallel || !op_has(op, OP_PRODUCT | OP_EMBEDS) || shape->rank < 3)
        return NO_AXIS;
    // The batch is left to data parallelism and to micro-batches.
    int axis = shape->sizes[1] == model_batch(model) && shape->sizes[0] != shape->sizes[1] ? 0 : 1;
    return size_is(shape->sizes[axis], 1) ? NO_AXIS : axis;
}

static Value *completed(const Sharder *sharder, const Op *old, Value *value) {
    const Placement *placement = sharder_placement(sharder, value);
    if (!placement_is_partial(placement))
        return value;
    int axis = sharder->mesh_axis == MESH_TP ? token_axis(sharder->graph->model, old) : NO_AXIS;
    if (axis != NO_AXIS) {
        Placement tokens = placement_split(axis, cut_by_elements(value->shape.sizes[axis]));
        return sharder_add_collective(sharder, &op_c_reducescatter, value, &tokens, old);
    }
    const OpType *type = collective_between(sharder->graph, placement->kind, PLACEMENT_REPLICATED);
    return sharder_add_collective(sharder, type, value, NULL, old);
}

void sharder_op(const Sharder *sharder, const Op *op) {
    Graph *graph = sharder->graph;
    graph_locate(graph, op->site, op->layer);
    Signature signature;
    bool split = choose_signature(sharder, op, &signature);
    Value **operands = NEW_ARRAY(graph->context, Value *, op->operands.count);
    for (int i = 0; i < op->operands.count; i++)
        operands[i] = convert(sharder, &sharder->forms[op_operand(op, i)->id],
                              split ? &signature.operands[i] : &REPLICATED, op);
    graph_locate_beside(graph, op);
    const Op *local = split && op->type->localize ? op->type->localize(graph, op, &signature, operands)
                                                  : graph_copy(graph, op, operands);
    for (int i = 0; i < op->results.count; i++) {
        const Value *old = op->results.items[i];
        Value *result = placed_as(local->results.items[i], old);
        result->placement[sharder->mesh_axis] = split ? signature.results[i] : REPLICATED;
        VEC_PUSH(graph->context, &sharder->forms[old->id].values, completed(sharder, op, result));
    }
}

void sharder_output(const Sharder *sharder, Output output, Placement wanted) {
    output.value = convert(sharder, &sharder->forms[output.value->id], &wanted, output.value->producer);
    output.placement[sharder->mesh_axis] = wanted;
    VEC_PUSH(sharder->graph->context, &sharder->graph->outputs, output);
}
