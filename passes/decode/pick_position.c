// Only one position of each sequence needs its logits. It is picked out as early as nothing needs the others,
// which spares a prefill the head and most of the last block.
#include "passes/passes.h"

typedef struct {
    const Shape *ids;
    const Declaration *chosen;
    // By value id.
    bool *needed_whole, *picked;
    Value **picks;
} Picker;

typedef enum { OPERAND_SHARED, OPERAND_BY_POSITION, OPERAND_OTHER } OperandKind;

static OperandKind kind_of_operand(const Picker *picker, const Op *op, int slot) {
    const Shape *shape = op_shape(op, slot);
    int shared = 0, own = 0;
    for (int axis = 0; axis < picker->ids->rank; axis++) {
        int factor = op->type->factor(op, SLOT_RESULT, axis);
        int found = factor == FACTOR_NONE ? MAX_AXES : op_axis_of_factor(op, slot, factor);
        shared += found == NO_AXIS || size_is(picker->ids->sizes[axis], 1);
        own += found == axis && shape->sizes[axis] == picker->ids->sizes[axis];
    }
    if (own == picker->ids->rank && shape->rank == own + 1)
        return OPERAND_BY_POSITION;
    return shared == picker->ids->rank ? OPERAND_SHARED : OPERAND_OTHER;
}

// Whether the same op, given one position of its operands, gives that position of its result.
static bool can_shrink(const Picker *picker, const Op *op) {
    if (!op->type->factor || op->results.count != 1 || op->attributes.shape)
        return false;
    bool has_positions = false;
    for (int slot = 0; slot < op->operands.count; slot++) {
        OperandKind kind = kind_of_operand(picker, op, slot);
        if (kind == OPERAND_OTHER)
            return false;
        has_positions |= kind == OPERAND_BY_POSITION;
    }
    return has_positions;
}

static bool shrinks(const Picker *picker, const Op *op) {
    int id = op_result(op)->id;
    return picker->picked[id] && !picker->needed_whole[id] && can_shrink(picker, op);
}

static void mark_needs(const Graph *graph, const Picker *picker) {
    VEC_EACH (output, &graph->outputs)
        (output->guard ? picker->needed_whole : picker->picked)[output->value->id] = true;
    for (int i = graph->ops.count - 1; i >= 0; i--) {
        const Op *op = graph->ops.items[i];
        bool shrunk = shrinks(picker, op);
        for (int slot = 0; slot < op->operands.count; slot++) {
            bool picked = shrunk && kind_of_operand(picker, op, slot) == OPERAND_BY_POSITION;
            (picked ? picker->picked : picker->needed_whole)[op_operand(op, slot)->id] = true;
        }
    }
}

static Value *pick(Graph *graph, const Picker *picker, Value *x) {
    int axis = picker->ids->rank - 1;
    Shape each = shape_with(shape_with(x->shape, axis, graph_size(graph, 1)), axis + 1, graph_size(graph, 1));
    Value *index = reshaped(graph, build_fed_input(graph, picker->chosen), each);
    return placed_as(build_take(graph, x, axis, index), x);
}

static Values rewrite(Graph *graph, const Op *op, Value **operands, void *state) {
    const Picker *picker = state;
    bool shrunk = shrinks(picker, op);
    for (int slot = 0; shrunk && slot < op->operands.count; slot++)
        if (kind_of_operand(picker, op, slot) == OPERAND_BY_POSITION)
            operands[slot] = picker->picks[op_operand(op, slot)->id];
    Values results = graph_copy(graph, op, operands)->results;
    for (int i = 0; i < op->results.count; i++) {
        int id = op->results.items[i]->id;
        if (picker->picked[id])
            picker->picks[id] = shrunk ? results.items[i] : pick(graph, picker, results.items[i]);
    }
    return results;
}

Graph *pass_pick_position(Graph *old) {
    const Value *input = find_input(old, INPUT_IDS);
    Shape ids = placement_local_shape(old->model, MESH_DP, &input->placement[MESH_DP],
                                      input->producer->attributes.declaration->shape);
    Picker picker = {
        &ids, declare_for_each_sequence(old, INPUT_CHOSEN), NEW_ARRAY(old->context, bool, old->value_count),
        NEW_ARRAY(old->context, bool, old->value_count), NEW_ARRAY(old->context, Value *, old->value_count)};
    mark_needs(old, &picker);
    Graph *graph = rewrite_graph(old, LEVEL_DERIVED, rewrite, &picker);
    graph->outputs.items[0].value = picker.picks[old->outputs.items[0].value->id];
    return graph;
}
