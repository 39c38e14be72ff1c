// Turns an op's factors into placements.
#include "ir/op.h"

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
