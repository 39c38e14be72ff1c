#include "plan/styles/styles.h"

enum { HELD_FORMS = 32 };

Mover *mover_create(Context *context, const Outline *outline, const CostContext *costing) {
    Model *model = duplicate(context, outline->graph->model, 1, sizeof *model);
    model->context = context;
    model->mesh.tp = costing->mesh.tp;
    model->strategy = costing->strategy;
    Mover *mover = NEW(context, Mover);
    *mover = (Mover){context, costing, sharder_create(model, MESH_TP, outline->graph->value_count),
                     .forms_ids.context = context};
    mover->sharder.hints = outline->hints;
    VEC_PUSH(context, &mover->forms, (KnownForms){0});
    return mover;
}

static void add_to_key(Mover *mover, int64_t first, int64_t second) {
    VEC_PUSH(mover->context, &mover->key, first);
    VEC_PUSH(mover->context, &mover->key, second);
}

static void describe_form(Mover *mover, const Value *form, bool is_conversion) {
    const Placement *placement = &form->placement[MESH_TP];
    add_to_key(mover, is_conversion ? (intptr_t)form->producer->type : is_weight(form), form->dtype);
    add_to_key(mover, form->differentiable, form->shape.rank);
    VEC_PUSH(mover->context, &mover->key, maker_of(form));
    add_to_key(mover, placement->kind, placement->kind == PLACEMENT_SPLIT ? placement->cut.count : 0);
    for (int axis = 0; axis < form->shape.rank; axis++)
        add_to_key(mover, (intptr_t)form->shape.sizes[axis],
                   placement->kind == PLACEMENT_SPLIT && placement->axis == axis);
    if (placement->kind == PLACEMENT_SPLIT)
        VEC_EACH (part, &placement->cut)
            add_to_key(mover, (intptr_t)part->units, (intptr_t)part->unit);
}

static FormsId identify(Mover *mover, KnownForms known) {
    const ValueForms *forms = &known.forms;
    mover->key.count = 0;
    add_to_key(mover, forms->pinned, forms->pinned_axis);
    add_to_key(mover, (int64_t)known.held, forms->stated_parts.count);
    VEC_EACH (part, &forms->stated_parts)
        VEC_PUSH(mover->context, &mover->key, (intptr_t)*part);
    VEC_EACH (form, &forms->values)
        describe_form(mover, *form, form > forms->values.items);
    void **id = map_slot(&mover->forms_ids, mover->key.items, (size_t)mover->key.count * sizeof(int64_t));
    if (!*id) {
        *id = (void *)(intptr_t)mover->forms.count;
        // So that a conversion copies the list.
        known.forms.values.capacity = known.forms.values.count;
        VEC_PUSH(mover->context, &mover->forms, known);
    }
    return (FormsId)(intptr_t)*id;
}

static ValueForms *forms_of(const Mover *mover, const Value *old) {
    return old ? &mover->sharder.forms[old->id] : NULL;
}

static void pin_weight(const Mover *mover, const Weight *weight, int axis) {
    for (int i = 0; i < weight->layers.count; i++) {
        Layer layer = *weight->layers.items[i];
        if (weight->axes)
            layer.style.kind = style_splitting(&layer, axis);
        shard_pin(&layer, forms_of(mover, weight->value), forms_of(mover, weight->biases.items[i]));
    }
}

static void bring_in(const Mover *mover, const Value *old) {
    if (old->producer->type->class != CLASS_STORED)
        return;
    shard_stored(&mover->sharder, old->producer);
    // Training finds no gradient for an input.
    if (old->producer->type == &op_input && mover->costing->recipe.trains)
        forms_of(mover, old)->values.items[0]->differentiable = false;
}

// Any further form of a value is held anew by each op.
static void hold_once(const Mover *mover, const Value *old, const Value *form, bool narrow) {
    const Pattern *pattern = mover->move->pattern;
    const Values *made = &forms_of(mover, old)->values;
    int value = 0, index = 0;
    while (pattern->values[value] != old)
        value++;
    while (index < made->count && made->items[index] != form)
        index++;
    uint64_t bit = index < HELD_FORMS ? UINT64_C(1) << (2 * index + narrow) : 0;
    if (!(mover->held[value] & bit))
        VEC_PUSH(mover->context, &mover->move->holds, (Hold){form, narrow ? HOLD_KEPT_NARROW : HOLD_KEPT});
    mover->held[value] |= bit;
}

static void hold_for_op(const Mover *mover, const Op *local) {
    const CostContext *costing = mover->costing;
    const Op *old = mover->move->pattern->op;
    bool narrow = keeps_narrow(costing, local);
    for (int slot = SLOT_RESULT; slot < local->operands.count; slot++) {
        const Value *kept = kept_for(costing, local, slot);
        if (kept)
            hold_once(mover, slot == SLOT_RESULT ? op_result(old) : op_operand(old, slot), kept, narrow);
    }
}

static void run_sharder(const Mover *mover) {
    const Pattern *pattern = mover->move->pattern;
    Graph *graph = mover->sharder.graph;
    graph->ops.count = graph->outputs.count = 0;
    if (pattern->weight)
        pin_weight(mover, pattern->weight, mover->move->weight_axis);
    for (int i = pattern->reads; i < pattern->count; i++)
        bring_in(mover, pattern->values[i]);
    if (pattern->op) {
        shard_op(&mover->sharder, pattern->op);
    } else {
        shard_output(&mover->sharder, pattern->output);
        // Generation computes the logits of one position only.
        if (!mover->costing->recipe.generates)
            hold_once(mover, pattern->output->value, graph->outputs.items[0].value, false);
    }
    VEC_EACH (op, &graph->ops) {
        VEC_PUSH(mover->context, &mover->move->ops, *op);
        if ((*op)->type->class != CLASS_STORED && (*op)->type->class != CLASS_COLLECTIVE)
            hold_for_op(mover, *op);
    }
}

const SharderMove *mover_try(Mover *mover, const Pattern *pattern, int weight_axis, const FormsId *before,
                             FormsId *after) {
    Context *context = mover->context;
    SharderMove *move = mover->move = NEW(context, SharderMove);
    *move = (SharderMove){mover->move_count++, pattern, .weight_axis = weight_axis};
    mover->held = NEW_ARRAY(context, uint64_t, pattern->count);
    for (int i = 0; i < pattern->count; i++) {
        const KnownForms *known = &mover->forms.items[i < pattern->reads ? before[i] : NO_FORMS];
        *forms_of(mover, pattern->values[i]) = known->forms;
        mover->held[i] = known->held;
    }
    run_sharder(mover);
    for (int i = 0; i < pattern->count; i++) {
        const ValueForms *forms = forms_of(mover, pattern->values[i]);
        if (pattern->on_boundary[i])
            VEC_PUSH(context, &move->holds, (Hold){forms->values.items[0], HOLD_BOUNDARY});
        after[i] = pattern->survives[i] ? identify(mover, (KnownForms){*forms, mover->held[i]}) : NO_FORMS;
    }
    return move;
}

Usage move_usage(const SharderMove *move, const CostContext *costing) {
    bool in_block = move->pattern->in_block;
    Usage total = {0};
    VEC_EACH (op, &move->ops) {
        Usage usage = op_usage(costing, *op, in_block);
        usage_add(&total, &usage, 1);
    }
    VEC_EACH (hold, &move->holds) {
        double *bytes = hold->kind == HOLD_BOUNDARY ? &total.boundary_bytes
                        : in_block                  ? &total.block_kept_bytes
                                                    : &total.kept_bytes;
        *bytes += hold->kind == HOLD_BOUNDARY
                      ? value_bytes(costing, hold->value, false)
                      : kept_bytes(costing, hold->value, hold->kind == HOLD_KEPT_NARROW);
    }
    return total;
}
