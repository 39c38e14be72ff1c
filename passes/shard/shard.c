// Tensor parallelism: splits begin at inputs and at the weights of styled layers.
#include "passes/shard/sharder.h"

// Stated parts, each in the units that the users would like, where those fit.
static Cut cut_with_parts(Context *context, const Sizes *parts, const Cut *hint) {
    Cut cut = {0};
    int next = 0;
    VEC_EACH (length, parts) {
        Cut run = {0};
        while (next < hint->count && (run.count == 0 || cut_length(&run) != *length))
            VEC_PUSH(context, &run, hint->items[next++]);
        if (run.count == 0 || cut_length(&run) != *length) {
            Size units = hint->count == 1 ? size_divide_evenly(*length, hint->items[0].unit) : NULL;
            run = units ? cut_single(context, units, hint->items[0].unit) : cut_by_elements(*length);
        }
        VEC_EACH (part, &run)
            VEC_PUSH(context, &cut, *part);
    }
    return cut;
}

static Placement hinted_split(const Sharder *sharder, const Value *old, int axis) {
    const Cut *hint = &sharder->hints[old->id].axes[axis];
    const Sizes *parts = &sharder->forms[old->id].stated_parts;
    if (parts->count)
        return placement_split(axis, cut_with_parts(sharder->graph->context, parts, hint));
    return placement_split(axis, hint->count ? *hint : cut_by_elements(old->shape.sizes[axis]));
}

static void place_stored(const Sharder *sharder, const Value *old, Placement placement) {
    VEC_PUSH(sharder->graph->context, &sharder->forms[old->id].values,
             build_placed(sharder->graph, old, sharder->mesh_axis, placement));
}

// A row layer's weight and a column layer's bias take the cut of what they first meet.
static void place_parameter(const Sharder *sharder, const Op *op, int slot) {
    const Value *old = op_operand(op, slot);
    const ValueForms *forms = &sharder->forms[old->id];
    const Placement *present = sharder_present(sharder, op);
    Signature signature;
    for (int leader = 0; leader < op->operands.count && forms->stated_parts.count == 0; leader++) {
        if (sharder_try_leader(sharder, op, present, leader, &signature) &&
            signature.operands[slot].kind == PLACEMENT_SPLIT &&
            signature.operands[slot].axis == forms->pinned_axis) {
            place_stored(sharder, old, signature.operands[slot]);
            return;
        }
    }
    place_stored(sharder, old, hinted_split(sharder, old, forms->pinned_axis));
}

void shard_stored(const Sharder *sharder, const Op *op) {
    const Value *old = op_result(op);
    const ValueForms *forms = &sharder->forms[old->id];
    int axis = op->attributes.declaration->split_axis;
    if (axis != NO_AXIS)
        place_stored(sharder, old, hinted_split(sharder, old, axis));
    else if (!forms->pinned || forms->pinned_axis == NO_AXIS)
        place_stored(sharder, old, REPLICATED);
}

void shard_op(const Sharder *sharder, const Op *op) {
    for (int slot = 0; slot < op->operands.count; slot++)
        if (!sharder_has_placed(sharder, op_operand(op, slot)))
            place_parameter(sharder, op, slot);
    sharder_op(sharder, op);
}

void shard_output(const Sharder *sharder, const Output *output) {
    Placement wanted = REPLICATED;
    if (output->split_axis != NO_AXIS) {
        wanted = *sharder_placement(sharder, sharder->forms[output->value->id].values.items[0]);
        if (wanted.kind != PLACEMENT_SPLIT || wanted.axis != output->split_axis)
            wanted = hinted_split(sharder, output->value, output->split_axis);
    }
    sharder_output(sharder, *output, wanted);
}

void shard_pin(const Layer *layer, ValueForms *weight, ValueForms *bias) {
    if (weight)
        *weight = (ValueForms){
            .pinned = true, .pinned_axis = style_weight_axis(layer), .stated_parts = layer->style.parts};
    if (bias)
        *bias = (ValueForms){.pinned = true, .pinned_axis = layer->style.kind == STYLE_COLUMN ? 0 : NO_AXIS};
}

static void pin_layers(const Sharder *sharder, const Graph *old) {
    Map forms = {.context = old->context};
    VEC_EACH (op, &old->ops)
        if ((*op)->type->class == CLASS_STORED)
            *map_slot(&forms, &(*op)->attributes.declaration, sizeof(Declaration *)) =
                &sharder->forms[op_result(*op)->id];
    VEC_EACH (entry, &old->model->layers) {
        const Layer *layer = *entry;
        shard_pin(layer, map_find(&forms, &layer->weight, sizeof layer->weight),
                  map_find(&forms, &layer->bias, sizeof layer->bias));
    }
}

Graph *pass_shard(Graph *old) {
    if (old->model->mesh.tp == 1) {
        old->level = LEVEL_SHARDED;
        return old;
    }
    Sharder sharder = sharder_create(old->model, MESH_TP, old->value_count);
    sharder.hints = gather_cut_hints(old);
    pin_layers(&sharder, old);
    VEC_EACH (op, &old->ops) {
        if ((*op)->type->class == CLASS_STORED)
            shard_stored(&sharder, *op);
        else
            shard_op(&sharder, *op);
    }
    VEC_EACH (op, &old->ops) {
        const Value *result = op_result(*op);
        if (!sharder_has_placed(&sharder, result))
            place_stored(&sharder, result,
                         hinted_split(&sharder, result, sharder.forms[result->id].pinned_axis));
    }
    VEC_EACH (output, &old->outputs)
        shard_output(&sharder, output);
    return sharder.graph;
}
