// Splits begin at inputs and at the weights of styled layers. Each op follows the first split operand that
// its rule accepts, weights first, and the other operands are converted to fit. With none, it is replicated.
#include "passes/passes.h"

static const Placement REPLICATED = {.kind = PLACEMENT_REPLICATED};

// What became of a value of the old graph.
typedef struct {
    Values forms; // the first as it was made, then its conversions; none for a parameter not yet placed
    // A layer's parameter is stored as its style says, and never converted to another split.
    bool pinned;
    int pinned_axis;
    Sizes stated_parts;
} Fate;

typedef struct {
    Graph *graph;
    MeshAxis mesh_axis;
    int ranks;
    Fate *fates;
    const Wishes *wishes;
    Size batch; // when cutting micro-batches
} Sharder;

static const Placement *placement_of(const Sharder *sharder, const Value *value) {
    return &value->placement[sharder->mesh_axis];
}

static Value *find_form(const Sharder *sharder, const Fate *fate, const Placement *wanted) {
    VEC_EACH (form, &fate->forms)
        if (placement_equal(placement_of(sharder, *form), wanted, sharder->ranks))
            return *form;
    return NULL;
}

static Value *add_collective(const Sharder *sharder, const OpType *type, Value *value, const Placement *split,
                             const Op *beside) {
    Graph *graph = sharder->graph;
    graph_locate(graph, beside->site, beside->layer);
    return EMIT(graph, type, ATTRIBUTES(.mesh_axis = sharder->mesh_axis, .split = split), value);
}

static Value *convert(const Sharder *sharder, Fate *fate, const Placement *wanted, const Op *user) {
    Value *made = fate->forms.items[0];
    const Op *maker = made->producer;
    Value *form = find_form(sharder, fate, wanted);
    if (form)
        return form;
    if (wanted->kind == PLACEMENT_REPLICATED) {
        form = add_collective(sharder, &op_c_concat, made, placement_of(sharder, made), maker);
    } else if (wanted->kind == PLACEMENT_SPLIT) {
        const Placement *kept = duplicate(sharder->graph->context, wanted, 1, sizeof *wanted);
        form = add_collective(sharder, &op_c_split, convert(sharder, fate, &REPLICATED, user), kept, user);
    } else {
        Value *whole = find_form(sharder, fate, &REPLICATED);
        if (whole && !whole->differentiable)
            return whole;
        form = whole ? add_collective(sharder, &op_c_identity, whole, NULL, user)
                     : add_collective(sharder, &op_c_allgather, made, placement_of(sharder, made), user);
    }
    VEC_PUSH(sharder->graph->context, &fate->forms, form);
    return form;
}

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
    Graph *graph = sharder->graph;
    Op stored = *old->producer;
    stored.attributes.mesh_axis = sharder->mesh_axis;
    stored.attributes.split = duplicate(graph->context, &placement, 1, sizeof placement);
    graph_locate_beside(graph, &stored);
    VEC_PUSH(graph->context, &sharder->fates[old->id].forms,
             op_result(graph_add(graph, stored.type, 0, NULL, stored.attributes)));
}

static bool is_placed(const Sharder *sharder, const Value *old) {
    return sharder->fates[old->id].forms.count > 0;
}

static Placement *present_placements(const Sharder *sharder, const Op *op) {
    Placement *present = NEW_ARRAY(sharder->graph->context, Placement, op->operands.count);
    for (int i = 0; i < op->operands.count; i++)
        if (is_placed(sharder, op_operand(op, i)))
            present[i] = *placement_of(sharder, sharder->fates[op_operand(op, i)->id].forms.items[0]);
    return present;
}

static bool try_leader(const Sharder *sharder, const Op *op, const Placement *present, int leader,
                       Signature *signature) {
    return present[leader].kind == PLACEMENT_SPLIT &&
           op_signature(sharder->graph->model, sharder->mesh_axis, op, present, leader, signature);
}

// A row layer's weight and a column layer's bias take the cut of what they first meet.
static void place_parameter(const Sharder *sharder, const Op *op, int slot) {
    const Value *old = op_operand(op, slot);
    const Fate *fate = &sharder->fates[old->id];
    const Placement *present = present_placements(sharder, op);
    Signature signature;
    for (int leader = 0; leader < op->operands.count && fate->stated_parts.count == 0; leader++) {
        if (try_leader(sharder, op, present, leader, &signature) &&
            signature.operands[slot].kind == PLACEMENT_SPLIT &&
            signature.operands[slot].axis == fate->pinned_axis) {
            place_stored(sharder, old, signature.operands[slot]);
            return;
        }
    }
    place_stored(sharder, old, wished_split(sharder, old, fate->pinned_axis));
}

static bool respects_pins(const Sharder *sharder, const Op *op, const Signature *signature) {
    for (int i = 0; i < op->operands.count; i++)
        if (sharder->fates[op_operand(op, i)->id].pinned && signature->operands[i].kind == PLACEMENT_SPLIT &&
            !placement_equal(&signature->operands[i], &signature->present[i], sharder->ranks))
            return false;
    return true;
}

// A micro-batch takes whole samples, along an axis that the ranks do not split.
static bool suits_micro_batches(const Sharder *sharder, const Value *old, const Placement *placement) {
    if (sharder->mesh_axis != MESH_MICRO || placement->kind != PLACEMENT_SPLIT)
        return true;
    bool suits = true;
    VEC_EACH (part, &placement->cut)
        suits &= part->units == sharder->batch;
    for (MeshAxis axis = 0; axis < MESH_AXES; axis++)
        suits &= old->placement[axis].kind != PLACEMENT_SPLIT || old->placement[axis].axis != placement->axis;
    return suits;
}

static bool is_allowed(const Sharder *sharder, const Op *op, const Signature *signature) {
    bool allowed = respects_pins(sharder, op, signature);
    for (int i = 0; i < op->operands.count; i++)
        allowed &= suits_micro_batches(sharder, op_operand(op, i), &signature->operands[i]);
    for (int i = 0; i < op->results.count; i++)
        allowed &= suits_micro_batches(sharder, op->results.items[i], &signature->results[i]);
    return allowed;
}

static bool choose_signature(const Sharder *sharder, const Op *op, Signature *signature) {
    const Placement *present = present_placements(sharder, op);
    for (int pinned = 1; pinned >= 0; pinned--)
        for (int leader = 0; leader < op->operands.count; leader++)
            if (sharder->fates[op_operand(op, leader)->id].pinned == pinned &&
                try_leader(sharder, op, present, leader, signature) && is_allowed(sharder, op, signature))
                return true;
    return false;
}

static Value *completed(const Sharder *sharder, Value *value) {
    const Placement *placement = placement_of(sharder, value);
    if (!placement_is_partial(placement))
        return value;
    const OpType *type = placement->kind == PLACEMENT_PARTIAL_SUM ? &op_c_allreduce_sum : &op_c_allreduce_max;
    return add_collective(sharder, type, value, NULL, value->producer);
}

static void shard_op(const Sharder *sharder, const Op *op) {
    Graph *graph = sharder->graph;
    for (int slot = 0; slot < op->operands.count; slot++)
        if (!is_placed(sharder, op_operand(op, slot)))
            place_parameter(sharder, op, slot);
    graph_locate(graph, op->site, op->layer);
    Signature signature;
    bool split = choose_signature(sharder, op, &signature);
    Value **operands = NEW_ARRAY(graph->context, Value *, op->operands.count);
    for (int i = 0; i < op->operands.count; i++)
        operands[i] = convert(sharder, &sharder->fates[op_operand(op, i)->id],
                              split ? &signature.operands[i] : &REPLICATED, op);
    graph_locate(graph, op->site, op->layer);
    const Op *local = split && op->type->localize ? op->type->localize(graph, op, &signature, operands)
                                                  : graph_copy(graph, op, operands);
    for (int i = 0; i < op->results.count; i++) {
        Placement *placement = memcpy(local->results.items[i]->placement, op->results.items[i]->placement,
                                      sizeof(Placement[PLACEMENT_AXES]));
        placement[sharder->mesh_axis] = split ? signature.results[i] : REPLICATED;
        VEC_PUSH(graph->context, &sharder->fates[op->results.items[i]->id].forms,
                 completed(sharder, local->results.items[i]));
    }
}

static void shard_stored(const Sharder *sharder, const Op *op) {
    const Value *old = op_result(op);
    const Fate *fate = &sharder->fates[old->id];
    int axis = op->attributes.declaration->split_axis;
    if (op->type == &op_input && axis != NO_AXIS)
        place_stored(sharder, old, wished_split(sharder, old, axis));
    else if (!fate->pinned || fate->pinned_axis == NO_AXIS)
        place_stored(sharder, old, REPLICATED);
}

static void shard_output(const Sharder *sharder, Output output) {
    const Value *old = output.value;
    Fate *fate = &sharder->fates[old->id];
    Placement wanted = REPLICATED;
    if (output.split_axis != NO_AXIS && sharder->mesh_axis == MESH_TP) {
        wanted = *placement_of(sharder, fate->forms.items[0]);
        if (wanted.kind != PLACEMENT_SPLIT || wanted.axis != output.split_axis)
            wanted = wished_split(sharder, old, output.split_axis);
    }
    output.value = convert(sharder, fate, &wanted, old->producer);
    output.placement[sharder->mesh_axis] = wanted;
    VEC_PUSH(sharder->graph->context, &sharder->graph->outputs, output);
}

static void pin(const Map *fates, const Declaration *parameter, int axis, Sizes parts) {
    Fate *fate = map_find(fates, &parameter, sizeof parameter);
    if (fate)
        *fate = (Fate){.pinned = true, .pinned_axis = axis, .stated_parts = parts};
}

static void pin_layers(const Sharder *sharder, const Graph *old) {
    Map fates = {.context = old->context};
    VEC_EACH (op, &old->ops)
        if ((*op)->type == &op_parameter)
            *map_slot(&fates, &(*op)->attributes.declaration, sizeof(Declaration *)) =
                &sharder->fates[op_result(*op)->id];
    VEC_EACH (entry, &old->model->layers) {
        const Layer *layer = *entry;
        pin(&fates, layer->weight, style_weight_axis(layer), layer->style.parts);
        pin(&fates, layer->bias, layer->style.kind == STYLE_COLUMN ? 0 : NO_AXIS, (Sizes){0});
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
        if (!is_placed(&sharder, result))
            place_stored(&sharder, result,
                         wished_split(&sharder, result, sharder.fates[result->id].pinned_axis));
    }
    VEC_EACH (output, &old->outputs)
        shard_output(&sharder, *output);
    return sharder.graph;
}

// The first axis of the first input that is read, or NULL.
static Size batch_of(const Graph *graph) {
    VEC_EACH (op, &graph->ops)
        VEC_EACH (operand, &(*op)->operands)
            if ((*operand)->producer->type == &op_input && (*operand)->shape.rank > 0)
                return (*operand)->producer->attributes.declaration->shape.sizes[0];
    return NULL;
}

// The whole batch is on the device, so a micro-batch is a view of it.
static void cut_stored(const Sharder *sharder, const Op *op) {
    Graph *graph = sharder->graph;
    Values *forms = &sharder->fates[op_result(op)->id].forms;
    Value *whole = op_result(graph_copy(graph, op, NULL));
    if (op->type == &op_input && whole->shape.rank > 0) {
        Placement *split = NEW(graph->context, Placement);
        *split = placement_split(0, cut_by_elements(whole->shape.sizes[0]));
        if (suits_micro_batches(sharder, whole, split))
            VEC_PUSH(graph->context, forms, add_collective(sharder, &op_c_split, whole, split, op));
    }
    VEC_PUSH(graph->context, forms, whole);
}

static void report_whole_batches(const Graph *graph) {
    VEC_EACH (entry, &graph->ops) {
        const Op *op = *entry;
        if (op->type->from == PLACEMENT_SPLIT && op->attributes.mesh_axis == MESH_MICRO) {
            notify(graph->context,
                   "the value at %s is needed for the whole batch at once, so micro-batches save less memory",
                   site_text(graph->context, op->site));
            return;
        }
    }
}

Graph *pass_shard_batch(Graph *old, const Recipe *recipe) {
    Size batch = recipe->accumulates ? batch_of(old) : NULL;
    if (!batch || size_is(batch, 1))
        return old;
    Sharder sharder = {graph_create(old->model, LEVEL_SHARDED), MESH_MICRO, old->model->mesh[MESH_MICRO],
                       NEW_ARRAY(old->context, Fate, old->value_count), .batch = batch};
    VEC_EACH (op, &old->ops)
        ((*op)->type->class == CLASS_STORED ? cut_stored : shard_op)(&sharder, *op);
    VEC_EACH (output, &old->outputs)
        shard_output(&sharder, *output);
    if (recipe->trains)
        report_whole_batches(sharder.graph);
    return sharder.graph;
}
