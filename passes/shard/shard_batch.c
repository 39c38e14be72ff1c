// Micro-batches: splits begin at the first axis of the inputs.
#include "passes/shard/sharder.h"

// The first axis of the first input that is read, or NULL.
static Size batch_of(const Graph *graph) {
    VEC_EACH (op, &graph->ops)
        VEC_EACH (operand, &(*op)->operands)
            if ((*operand)->producer->type == &op_input && (*operand)->shape.rank > 0)
                return (*operand)->producer->attributes.declaration->shape.sizes[0];
    return NULL;
}

// All of a rank's samples are on the device, so a micro-batch is a view of them.
static void cut_stored(const Sharder *sharder, const Op *op) {
    Graph *graph = sharder->graph;
    Values *made = &sharder->forms[op_result(op)->id].values;
    Value *whole = op_result(graph_copy(graph, op, NULL));
    if (op->type == &op_input && whole->shape.rank > 0) {
        Placement split = placement_split(0, cut_by_elements(whole->shape.sizes[0]));
        if (sharder_can_split(sharder, whole, &split))
            VEC_PUSH(graph->context, made, sharder_add_collective(sharder, &op_c_split, whole, &split, op));
    }
    VEC_PUSH(graph->context, made, whole);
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
    if (batch && !size_is(batch, 1)) {
        Cut samples = cut_by_elements(batch);
        batch = cut_local_length(old->model, MESH_DP, &samples);
    }
    if (!batch || size_is(batch, 1))
        return old;
    Sharder sharder = sharder_create(old->model, MESH_MICRO, old->value_count);
    sharder.batch = batch;
    VEC_EACH (op, &old->ops)
        ((*op)->type->class == CLASS_STORED ? cut_stored : sharder_op)(&sharder, *op);
    VEC_EACH (output, &old->outputs)
        sharder_output(&sharder, *output, REPLICATED);
    if (recipe->trains)
        report_whole_batches(sharder.graph);
    return sharder.graph;
}
