#include "passes/decode/position_flow.h"

#include "ops/build.h"

static bool carries(const AxisFlow *flow, const Value *value) {
    return flow->tracks[value->id].axis != NO_AXIS;
}

bool flow_fills(const AxisFlow *flow, const Value *value, int axis) {
    return axis >= 0 && flow->tracks[value->id].axis == axis && value->shape.sizes[axis] == flow->length;
}

bool flow_counts_positions(const AxisFlow *flow, const Op *op) {
    return op->type->positions_axis && flow_fills(flow, op_operand(op, 0), op->type->positions_axis(op, 0));
}

static void note_binder(AxisFlow *flow, const Op *op) {
    flow->binder = flow->binder ? flow->binder : op;
}

static unsigned mentions_dim(Size size, int dim) {
    return size_mentions(size, dim);
}

static bool depends_on_length(const AxisFlow *flow, const Value *value) {
    int dim = flow->dim;
    bool depends = op_test_sizes(value->producer, mentions_dim, dim);
    for (int axis = 0; axis < value->shape.rank; axis++)
        depends |= size_mentions(value->shape.sizes[axis], dim);
    return depends;
}

// The `follow` functions give the results their tracks. They are false if the op mixes.

static bool follow_positions(AxisFlow *flow, const Op *op) {
    for (int slot = 1; slot < op->operands.count; slot++) {
        if (!carries(flow, op_operand(op, slot)))
            note_binder(flow, op);
        else if (!flow_fills(flow, op_operand(op, slot), op->type->positions_axis(op, slot)))
            return false;
    }
    flow->tracks[op_result(op)->id] = flow->tracks[op_operand(op, 0)->id];
    return true;
}

static bool follow_reshape(AxisFlow *flow, const Op *op) {
    const Shape *from = op_shape(op, 0), *to = op_shape(op, SLOT_RESULT);
    Track track = flow->tracks[op_operand(op, 0)->id];
    SizeTable *sizes = flow->length->table;
    Size stride = size_multiply(track.inner, shape_product(sizes, from, track.axis + 1, from->rank));
    for (int axis = 0; axis < to->rank; axis++) {
        Size inner = size_divide_evenly(stride, shape_product(sizes, to, axis + 1, to->rank));
        if (inner && size_divide_evenly(to->sizes[axis], size_multiply(inner, flow->length))) {
            flow->tracks[op_result(op)->id] = (Track){axis, inner};
            return true;
        }
    }
    return false;
}

static bool follow_factor(AxisFlow *flow, const Op *op, int leader) {
    const Value *led = op_operand(op, leader);
    Track track = flow->tracks[led->id];
    int factor = op->type->factor ? op->type->factor(op, leader, track.axis) : FACTOR_NONE;
    if (factor == FACTOR_NONE || (op->type->head_size && track.axis == last_axis(led)))
        return false;
    for (int slot = 0; slot < op->operands.count; slot++) {
        Track own = flow->tracks[op_operand(op, slot)->id];
        int axis = op_axis_of_factor(op, slot, factor);
        if (own.axis != NO_AXIS && (own.axis != axis || own.inner != track.inner))
            return false;
        if (own.axis != axis)
            note_binder(flow, op);
    }
    int axis = op_axis_of_factor(op, SLOT_RESULT, factor);
    VEC_EACH (result, &op->results) {
        if (axis == NO_AXIS || (*result)->shape.sizes[axis] != led->shape.sizes[track.axis])
            return false;
        flow->tracks[(*result)->id] = (Track){axis, track.inner};
    }
    return true;
}

// Queries that look at keys from elsewhere, such as learned ones, do not meet.
static bool has_only_queries(const AxisFlow *flow, const Op *op) {
    bool only = op->type == &op_attention && !op->attributes.attention.causal &&
                flow->tracks[op_operand(op, ATTENTION_Q)->id].axis == op_shape(op, ATTENTION_Q)->rank - 2;
    for (int slot = ATTENTION_K; only && slot < op->operands.count; slot++)
        only = !carries(flow, op_operand(op, slot));
    return only;
}

// A value that is only repeated along the followed axis, as keys from elsewhere are, is as good as one that
// follows it.
static void follow_repetition(AxisFlow *flow, const Op *op) {
    const Value *result = op_result(op);
    int dim = flow->dim, mentions = 0, found = NO_AXIS;
    for (int axis = 0; axis < result->shape.rank; axis++) {
        mentions += size_mentions(result->shape.sizes[axis], dim);
        found = dim >= 0 && result->shape.sizes[axis] == flow->length ? axis : found;
    }
    if (mentions == 1 && found != NO_AXIS)
        flow->tracks[result->id] = (Track){found, size_constant(flow->length->table, 1)};
}

static bool follow(AxisFlow *flow, const Op *op, bool is_positions) {
    int leader = -1;
    for (int slot = op->operands.count - 1; slot >= 0; slot--) {
        if (carries(flow, op_operand(op, slot)))
            leader = slot;
        else if (depends_on_length(flow, op_operand(op, slot)))
            note_binder(flow, op);
    }
    if (leader < 0 && op->type == &op_broadcast)
        follow_repetition(flow, op);
    if (leader < 0)
        return true;
    if (is_positions && flow_counts_positions(flow, op))
        return follow_positions(flow, op);
    if (has_only_queries(flow, op)) {
        flow->tracks[op_result(op)->id] = flow->tracks[op_operand(op, ATTENTION_Q)->id];
        return true;
    }
    return op->type == &op_reshape ? follow_reshape(flow, op) : follow_factor(flow, op, leader);
}

AxisFlow follow_axis(const Graph *graph, const Value *input, int axis, bool is_positions) {
    AxisFlow flow = {input->shape.sizes[axis],
                     size_as_dim(input->producer->attributes.declaration->shape.sizes[axis]),
                     .tracks = NEW_ARRAY(graph->context, Track, graph->value_count)};
    for (int i = 0; i < graph->value_count; i++)
        flow.tracks[i].axis = NO_AXIS;
    flow.tracks[input->id] = (Track){axis, graph_size(graph, 1)};
    if (input->placement[MESH_TP].kind == PLACEMENT_SPLIT)
        flow.mixer = input->producer;
    for (int i = 0; i < graph->ops.count && !flow.mixer; i++)
        if (!follow(&flow, graph->ops.items[i], is_positions))
            flow.mixer = graph->ops.items[i];
    return flow;
}
