// Rows of the op table: the collectives, each of which changes a placement on mesh_axis.
// Those that split or join have the split placement in split.
#include "ir/rule.h"

static void infer_collective(Graph *graph, Op *op) {
    const Value *operand = op_operand(op, 0);
    const Placement *split = op->attributes.split;
    MeshAxis mesh_axis = op->attributes.mesh_axis;
    Shape shape = operand->shape;
    if (op->type->to == PLACEMENT_SPLIT)
        shape = placement_local_shape(graph->model, mesh_axis, split, shape);
    if (op->type->from == PLACEMENT_SPLIT)
        shape = shape_with(shape, split->axis, cut_length(&split->cut));
    graph_add_result(graph, op, operand->dtype, shape);
    Placement *placement = memcpy(op_result(op)->placement, operand->placement, sizeof operand->placement);
    placement[mesh_axis] = op->type->to == PLACEMENT_SPLIT ? *split : (Placement){.kind = op->type->to};
}

static void describe_collective(Text *text, const Op *op) {
    text_add(text, mesh_axis_name(op->attributes.mesh_axis));
}

#define COLLECTIVE(name, source, destination)             \
    const OpType op_##name = {#name,                      \
                              CLASS_COLLECTIVE,           \
                              infer_collective,           \
                              describe_collective,        \
                              .from = PLACEMENT_##source, \
                              .to = PLACEMENT_##destination}

COLLECTIVE(c_identity, REPLICATED, FANNED_OUT);
COLLECTIVE(c_allreduce_sum, PARTIAL_SUM, REPLICATED);
COLLECTIVE(c_allreduce_max, PARTIAL_MAX, REPLICATED);
COLLECTIVE(c_concat, SPLIT, REPLICATED);
COLLECTIVE(c_split, REPLICATED, SPLIT);
COLLECTIVE(c_allgather, SPLIT, FANNED_OUT);
