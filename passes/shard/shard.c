// Tensor parallelism: splits begin at inputs and at the weights of styled layers.
#include "passes/shard/shard.h"

#include "ops/build.h"

// Stated parts, each in the units that the users wish for where those fit.
static Cut cut_with_parts(Context *context, const Sizes *parts, const Cut *wish) {
    Cut cut = {0};
    int next = 0;
    VEC_EACH (length, parts) {
        Cut run = {0};
        while (next < wish->count && (run.count == 0 || cut_length(&run) != *length))
            VEC_PUSH(context, &run, wish->items[next++]);
        if (run.count == 0 || cut_length(&run) != *length) {
            Size units = wish->count == 1 ? size_divide_evenly(*length, wish->items[0].unit) : NULL;
            run = units ? cut_single(context, units, wish->items[0].unit) : cut_by_elements(*length);
        }
        VEC_EACH (part, &run)
            VEC_PUSH(context, &cut, *part);
    }
    return cut;
}

static Placement wished_split(const Sharder *sharder, const Value *old, int axis) {
    const Cut *wish = &sharder->wishes[old->id].axes[axis];
    const Sizes *parts = &sharder->fates[old->id].stated_parts;
    if (parts->count)
        return placement_split(axis, cut_with_parts(sharder->graph->context, parts, wish));
    return placement_split(axis, wish->count ? *wish : cut_by_elements(old->shape.sizes[axis]));
}

static void place_stored(const Sharder *sharder, const Value *old, Placement placement) {
    VEC_PUSH(sharder->graph->context, &sharder->fates[old->id].forms,
             build_placed(sharder->graph, old, sharder->mesh_axis, placement));
}

// A row layer's weight and a column layer's bias take the cut of what they first meet.
static void place_parameter(const Sharder *sharder, const Op *op, int slot) {
    const Value *old = op_operand(op, slot);
    const Fate *fate = &sharder->fates[old->id];
    const Placement *present = sharder_present(sharder, op);
    Signature signature;
    for (int leader = 0; leader < op->operands.count && fate->stated_parts.count == 0; leader++) {
        if (sharder_try_leader(sharder, op, present, leader, &signature) &&
            signature.operands[slot].kind == PLACEMENT_SPLIT &&
            signature.operands[slot].axis == fate->pinned_axis) {
            place_stored(sharder, old, signature.operands[slot]);
            return;
        }
    }
    place_stored(sharder, old, wished_split(sharder, old, fate->pinned_axis));
}

void shard_stored(const Sharder *sharder, const Op *op) {
    const Value *old = op_result(op);
    const Fate *fate = &sharder->fates[old->id];
    int axis = op->attributes.declaration->split_axis;
    if (op->type == &op_input && axis != NO_AXIS)
        place_stored(sharder, old, wished_split(sharder, old, axis));
    else if (!fate->pinned || fate->pinned_axis == NO_AXIS)
        place_stored(sharder, old, REPLICATED);
}

void shard_op(const Sharder *sharder, const Op *op) {
    for (int slot = 0; slot < op->operands.count; slot++)
        if (!sharder_has_placed(sharder, op_operand(op, slot)))
            place_parameter(sharder, op, slot);
    sharder_op(sharder, op);
}

static Placement output_placement(const Sharder *sharder, const Output *output) {
    if (output->split_axis == NO_AXIS)
        return REPLICATED;
    const Placement *made = sharder_placement(sharder, sharder->fates[output->value->id].forms.items[0]);
    if (made->kind == PLACEMENT_SPLIT && made->axis == output->split_axis)
        return *made;
    return wished_split(sharder, output->value, output->split_axis);
}

void shard_output(const Sharder *sharder, const Output *output) {
    sharder_output(sharder, *output, output_placement(sharder, output));
}

void shard_pin(const Layer *layer, Fate *weight, Fate *bias) {
    if (weight)
        *weight = (Fate){
            .pinned = true, .pinned_axis = style_weight_axis(layer), .stated_parts = layer->style.parts};
    if (bias)
        *bias = (Fate){.pinned = true, .pinned_axis = layer->style.kind == STYLE_COLUMN ? 0 : NO_AXIS};
}

static void pin_layers(const Sharder *sharder, const Graph *old) {
    Map fates = {.context = old->context};
    VEC_EACH (op, &old->ops)
        if ((*op)->type == &op_parameter)
            *map_slot(&fates, &(*op)->attributes.declaration, sizeof(Declaration *)) =
                &sharder->fates[op_result(*op)->id];
    VEC_EACH (entry, &old->model->layers) {
        const Layer *layer = *entry;
        shard_pin(layer, map_find(&fates, &layer->weight, sizeof layer->weight),
                  map_find(&fates, &layer->bias, sizeof layer->bias));
    }
}

Graph *pass_shard(Graph *old) {
    if (old->model->mesh[MESH_TP] == 1) {
        old->level = LEVEL_SHARDED;
        return old;
    }
    Sharder sharder = {
        .graph = graph_create(old->model, LEVEL_SHARDED),
        .mesh_axis = MESH_TP,
        .ranks = old->model->mesh[MESH_TP],
        .fates = NEW_ARRAY(old->context, Fate, old->value_count),
        .wishes = gather_wishes(old),
    };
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
                         wished_split(&sharder, result, sharder.fates[result->id].pinned_axis));
    }
    VEC_EACH (output, &old->outputs)
        shard_output(&sharder, output);
    return sharder.graph;
}
