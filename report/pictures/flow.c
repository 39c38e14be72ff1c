#include "report/pictures/diagram.h"

const Op *weight_behind(const Value *value) {
    const Op *op = value->producer;
    while (op->type->class == CLASS_COLLECTIVE)
        op = op_operand(op, 0)->producer;
    return op->type == &op_parameter ? op : NULL;
}

bool flow_is_idle(const Flow *flow, const Op *op) {
    const Recipe *recipe = &flow->report->executable->recipe;
    bool drops_nothing = op->type->attributes == ATTRIBUTES_DROPS && op->attributes.dropout.probability == 0;
    return op_has(op, OP_TRAINING_ONLY) && (drops_nothing || !(recipe->trains || recipe->drops_out));
}

const char *step_part_name(StepPart part) {
    return (const char *const[STEP_PARTS]){"forward", "recomputed", "backward", "update"}[part];
}

const char *path_within(const char *path, const char *block) {
    size_t length = strlen(block);
    return length && strncmp(path, block, length) == 0 && path[length] == '.' ? path + length + 1 : path;
}

// The update's ops belong to the backward phase, and stem from a parameter or from nothing.
static StepPart part_of(const Op *origin, Phase phase) {
    if (phase != PHASE_BACKWARD)
        return phase == PHASE_FORWARD ? PART_FORWARD : PART_RECOMPUTED;
    return !origin || origin->type->class == CLASS_STORED ? PART_UPDATE : PART_BACKWARD;
}

static void add_transfer(Context *context, TensorTransfers *transfers, TensorTransfer transfer) {
    VEC_EACH (known, transfers) {
        if (known->part == transfer.part && known->kind == transfer.kind &&
            known->mesh_axis == transfer.mesh_axis && known->bytes == transfer.bytes &&
            known->equalizes == transfer.equalizes) {
            known->times += transfer.times;
            return;
        }
    }
    VEC_PUSH(context, transfers, transfer);
}

static void add_transfers(const Flow *flow, const CollectiveForecast *collective) {
    const Step *step = collective->step;
    for (int i = 0; i < step_part_count(step); i++) {
        Origin origin = step->collective.origins[i];
        const Op *op = origin.op == NO_ORIGIN ? NULL : flow->graph->ops.items[origin.op - 1];
        Step part = step_part(step, i);
        int64_t bytes = collective_bytes(flow->report->executable, &part, collective->sizes + i);
        add_transfer(flow->context, &flow->caused[origin.op],
                     (TensorTransfer){op, part_of(op, origin.phase), step->kind, step->collective.axis, bytes,
                                      collective->times, origin.equalizes});
    }
}

Flow flow_create(Context *context, const PlanReport *report, const Graph *graph) {
    Flow flow = {context,
                 report,
                 graph,
                 NEW_ARRAY(context, Ops, graph->value_count),
                 NEW_ARRAY(context, const char *, graph->value_count),
                 NEW_ARRAY(context, TensorTransfers, graph->ops.count + 1),
                 {.context = context}};
    VEC_EACH (op, &graph->ops)
        VEC_EACH (operand, &(*op)->operands)
            VEC_PUSH(context, &flow.users[(*operand)->id], *op);
    VEC_EACH (output, &graph->outputs)
        if (!output->guard)
            flow.outputs[output->value->id] = output->name;
    VEC_EACH (layer, &graph->model->layers)
        map_put(&flow.layers, (*layer)->path, *layer);
    VEC_EACH (collective, &report->forecast.groups.items[0].collectives)
        add_transfers(&flow, collective);
    return flow;
}
