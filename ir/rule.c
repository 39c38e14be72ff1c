// Turns an op's factors into placements, and holds what rows of the op table share.
#include "ir/rule.h"

int op_axis_of_factor(const Op *op, int slot, int factor) {
    for (int axis = 0; axis < op_shape(op, slot)->rank; axis++)
        if (op->type->factor(op, slot, axis) == factor)
            return axis;
    return NO_AXIS;
}

static Placement follow(const Op *op, int slot, int factor, const Cut *cut, PlacementKind otherwise) {
    int axis = op_axis_of_factor(op, slot, factor);
    return axis == NO_AXIS ? (Placement){.kind = otherwise} : placement_split(axis, *cut);
}

bool op_signature(const Model *model, MeshAxis mesh_axis, const Op *op, const Placement *present, int leader,
                  Signature *signature) {
    const Placement *split = &present[leader];
    int factor = op->type->factor ? op->type->factor(op, leader, split->axis) : FACTOR_NONE;
    if (factor == FACTOR_NONE)
        return false;
    *signature = (Signature){
        .model = model,
        .mesh_axis = mesh_axis,
        .leader = leader,
        .present = present,
        .operands = NEW_ARRAY(model->context, Placement, op->operands.count),
        .results = NEW_ARRAY(model->context, Placement, op->results.count),
    };
    for (int i = 0; i < op->operands.count; i++)
        signature->operands[i] = follow(op, i, factor, &split->cut, PLACEMENT_FANNED_OUT);
    for (int i = 0; i < op->results.count; i++)
        signature->results[i] = follow(op, SLOT_RESULT, factor, &split->cut, op->type->to);
    return !op->type->refine || op->type->refine(op, signature);
}

int factor_by_axis(const Op *op, int slot, int axis) {
    (void)op, (void)slot;
    return axis;
}

int factor_by_broadcast(const Op *op, int slot, int axis) {
    const Shape *shape = op_shape(op, slot), *result = op_shape(op, SLOT_RESULT);
    int result_axis = axis + result->rank - shape->rank;
    return shape->sizes[axis] == result->sizes[result_axis] ? result_axis : FACTOR_NONE;
}

void infer_like_first(Graph *graph, Op *op) {
    graph_add_result(graph, op, op_operand(op, 0)->dtype, *op_shape(op, 0));
}

Shape local_result_shape(const Op *op, const Signature *signature, int index) {
    return placement_local_shape(signature->model, signature->mesh_axis, &signature->results[index],
                                 op->results.items[index]->shape);
}

Op *localize_shape(Graph *graph, const Op *op, const Signature *signature, Value *const *operands) {
    const Shape *shape = kept_shape(graph, local_result_shape(op, signature, 0));
    return graph_add(graph, op->type, 1, operands, ATTRIBUTES(.shape = shape));
}

void describe_axis(Text *text, const Op *op) {
    text_printf(text, "axis %d", op->attributes.axis);
}
