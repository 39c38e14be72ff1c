// Makes concatenations free. A part is written straight to its place in the whole, and stored parts are given
// neighbouring places from the start. Only what is left is copied.
#include "codegen/lower.h"

static View part_of(View whole, const Op *joiner, int slot) {
    int axis = joiner->attributes.axis;
    Size start = size_constant(whole.offset->table, 0);
    for (int i = 0; i < slot; i++)
        start = size_add(start, op_shape(joiner, i)->sizes[axis]);
    return view_narrow(whole, axis, start, op_shape(joiner, slot)->sizes[axis]);
}

// Gives the first of a number for each operand.
static int number_parts(Emitter *emitter, const Op *joiner) {
    emitter->parts += joiner->operands.count;
    return emitter->parts + 1 - joiner->operands.count;
}

// The parts of a part share its number, since they overlap it.
static View numbered_part(View whole, const Op *joiner, int first_part, int slot) {
    View part = part_of(whole, joiner, slot);
    part.part = whole.part ? whole.part : first_part + slot;
    return part;
}

View emit_value_buffer(Emitter *emitter, const Value *value) {
    return (value->stored == value->dtype ? emit_buffer : emit_padded_buffer)(emitter, value->stored,
                                                                              value->shape);
}

static View whole_for(Fuser *fuser, const Op *joiner) {
    const Value *result = op_result(joiner);
    ValueState *state = &fuser->values[result->id];
    if (state->first_part)
        return state->view;
    if (!find_place(fuser, result, result->stored, &state->view))
        state->view = emit_value_buffer(fuser->emitter, result);
    state->first_part = number_parts(fuser->emitter, joiner);
    return state->view;
}

static bool rotates_in_place(const Fuser *fuser) {
    return strategy_tunes(&fuser->emitter->executable->strategy, TUNING_MERGE_MATMULS);
}

bool find_place(Fuser *fuser, const Value *value, DType dtype, View *place) {
    const ValueState *state = &fuser->values[value->id];
    const Op *user = state->uses == 1 ? state->user : NULL;
    // A model's own concat takes only what nothing else reads, or other outputs would depend on all its
    // parts.
    const Op *joiner = user && user->type == &op_concat ? user : state->join;
    if (joiner) {
        if (op_result(joiner)->stored != dtype)
            return false;
        int slot = 0;
        while (op_operand(joiner, slot) != value)
            slot++;
        View whole = whole_for(fuser, joiner);
        *place = numbered_part(whole, joiner, fuser->values[op_result(joiner)->id].first_part, slot);
        return true;
    }
    if (!user || op_operand(user, 0) != value)
        return false;
    const Value *result = op_result(user);
    if (user->type == &op_reshape) {
        View view;
        bool fits = find_place(fuser, result, dtype, &view) && view_reshape(&view, &value->shape);
        if (fits)
            *place = view;
        return fits;
    }
    bool stays = user->type == &op_rotate ? rotates_in_place(fuser)
                                          : dtype != DTYPE_F32 && user->type->rounds_to == dtype;
    return stays && result->stored == dtype && find_place(fuser, result, dtype, place);
}

View place_for_rotation(const OpCall *call) {
    Fuser *fuser = &call->lowering->fuser;
    const Value *result = op_result(call->op);
    View place;
    if (find_place(fuser, result, result->stored, &place))
        return place;
    // In generation, keys and values leave the same buffer in the same launch, so nothing may write it.
    bool overwrites = !call->emitter->executable->recipe.generates && call->may_overwrite &&
                      rotates_in_place(fuser) && call->operands[0].dtype == result->stored;
    return overwrites ? call->operands[0] : emit_buffer(call->emitter, result->stored, result->shape);
}

static bool lies_at(const View *view, View place) {
    bool same = view->buffer == place.buffer && view->dtype == place.dtype && view->offset == place.offset;
    for (int axis = 0; axis < view->shape.rank; axis++)
        same &= view->strides[axis] == place.strides[axis];
    return same;
}

void lower_concat(const OpCall *call) {
    const Op *op = call->op;
    View whole = call->operands[0];
    whole.shape = op_result(op)->shape;
    bool are_neighbours =
        whole.dtype == op_result(op)->stored && !size_is(whole.strides[op->attributes.axis], 0);
    for (int i = 1; i < op->operands.count; i++) {
        are_neighbours &= lies_at(&call->operands[i], part_of(whole, op, i));
        whole.part = call->operands[i].part == whole.part ? whole.part : 0;
    }
    call->results[0] = whole = are_neighbours ? whole : whole_for(&call->lowering->fuser, op);
    for (int i = 0; i < op->operands.count && !are_neighbours; i++)
        if (!lies_at(&call->operands[i], part_of(whole, op, i)))
            emit_copy(call->emitter, part_of(whole, op, i), call->operands[i]);
}

// Stored values that are joined, and their buffer once one of them has needed it.
typedef struct {
    const Op *join;
    int first_part;
    View whole;
} StoredJoin;

static StoredJoin *stored_join_of(const Lowering *lowering, const Op *stored) {
    return map_find(&lowering->stored_joins, &stored->attributes.declaration, sizeof(Declaration *));
}

// They are then stored in one type, and each is dense.
static bool can_store_together(const Lowering *lowering, const Op *join) {
    const Op *first = op_operand(join, 0)->producer;
    VEC_EACH (operand, &join->operands) {
        const Op *op = (*operand)->producer;
        if (op->type != &op_parameter || stored_join_of(lowering, op) ||
            op->attributes.declaration->declared != first->attributes.declaration->declared ||
            op->attributes.stored.state != first->attributes.stored.state)
            return false;
    }
    return join->attributes.axis == 0;
}

void find_stored_joins(Lowering *lowering, const Graph *graph) {
    VEC_EACH (op, &graph->ops) {
        if ((*op)->type != &op_join || !can_store_together(lowering, *op))
            continue;
        StoredJoin *stored = NEW(lowering->emitter->context, StoredJoin);
        *stored = (StoredJoin){*op, .first_part = number_parts(lowering->emitter, *op)};
        VEC_EACH (operand, &(*op)->operands)
            *map_slot(&lowering->stored_joins, &(*operand)->producer->attributes.declaration,
                      sizeof(Declaration *)) = stored;
    }
}

View emit_stored_place(Lowering *lowering, const Op *op, bool may_pad) {
    Emitter *emitter = lowering->emitter;
    View (*emit)(Emitter *, DType, Shape) = may_pad ? emit_padded_buffer : emit_buffer;
    StoredJoin *stored = stored_join_of(lowering, op);
    if (!stored)
        return emit(emitter, op_result(op)->stored, op_result(op)->shape);
    if (!stored->whole.offset)
        stored->whole = emit(emitter, op_result(op)->stored, op_result(stored->join)->shape);
    int slot = 0;
    while (op_operand(stored->join, slot)->producer->attributes.declaration != op->attributes.declaration)
        slot++;
    return numbered_part(stored->whole, stored->join, stored->first_part, slot);
}

int emit_inner_buffer(Emitter *emitter, const View *part) {
    int index = emit_buffer(emitter, part->dtype, part->shape).buffer;
    Buffer *buffers = emitter->executable->buffers.items;
    buffers[index].inside = part->buffer + 1;
    buffers[index].offset = emit_formula(emitter, size_scale(part->offset, dtype_bytes(part->dtype)));
    buffers[index].arena = buffers[part->buffer].arena;
    buffers[index].first_step = buffers[part->buffer].first_step;
    return index;
}
