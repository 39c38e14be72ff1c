// Rows of the op table: the collectives, each of which changes a placement on mesh_axis.
// Those that split or join have the split placement in split. Among primitives, one op may carry several
// values, and then has a split for each. A gather has flag if it is there to make replicas equal.
#include "ir/rule.h"

static void infer_collective(Graph *graph, Op *op) {
    MeshAxis mesh_axis = op->attributes.mesh_axis;
    for (int i = 0; i < op->operands.count; i++) {
        const Value *operand = op_operand(op, i);
        const Placement *splits = op->attributes.split;
        Shape shape = operand->shape;
        if (op->type->to == PLACEMENT_SPLIT)
            shape = placement_local_shape(graph->model, mesh_axis, &splits[i], shape);
        if (op->type->from == PLACEMENT_SPLIT)
            shape = shape_with(shape, splits[i].axis, cut_length(&splits[i].cut));
        graph_add_result(graph, op, operand->dtype, shape);
        Placement *placement =
            memcpy(op->results.items[i]->placement, operand->placement, sizeof operand->placement);
        placement[mesh_axis] =
            op->type->to == PLACEMENT_SPLIT ? splits[i] : (Placement){.kind = op->type->to};
    }
}

static void describe_collective(Text *text, const Op *op) {
    text_add(text, mesh_axis_name(op->attributes.mesh_axis));
}

// The factors are for the other axes of the mesh.
#define COLLECTIVE(name, source, destination, transpose)           \
    const OpType op_##name = {#name,                               \
                              CLASS_COLLECTIVE,                    \
                              infer_collective,                    \
                              describe_collective,                 \
                              .attributes = ATTRIBUTES_COLLECTIVE, \
                              .gradient = &op_##transpose,         \
                              .from = PLACEMENT_##source,          \
                              .to = PLACEMENT_##destination,       \
                              .factor = factor_by_axis}

COLLECTIVE(c_identity, REPLICATED, FANNED_OUT, c_allreduce_sum);
COLLECTIVE(c_allreduce_sum, PARTIAL_SUM, REPLICATED, c_identity);
// The gradient of reduce_max finds the ranks that hold the maximum.
COLLECTIVE(c_allreduce_max, PARTIAL_MAX, REPLICATED, c_identity);
COLLECTIVE(c_concat, SPLIT, REPLICATED, c_split);
COLLECTIVE(c_split, REPLICATED, SPLIT, c_concat);
COLLECTIVE(c_allgather, SPLIT, FANNED_OUT, c_reducescatter);
COLLECTIVE(c_reducescatter, PARTIAL_SUM, SPLIT, c_allgather);
COLLECTIVE(c_reducescatter_max, PARTIAL_MAX, SPLIT, c_allgather);
