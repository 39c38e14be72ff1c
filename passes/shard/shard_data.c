// Data parallelism: splits begin at the first axis of the inputs. Parameters are fanned out where they meet
// one, so their gradients are summed. ZeRO stores them in pieces instead, which are gathered at that place.
#include "passes/shard/sharder.h"

#include <math.h>

typedef struct {
    bool inputs, parameters;
} DataSplits;

static Placement input_placement(const Sharder *sharder, const Value *input) {
    if (input->shape.rank == 0 || size_is(input->shape.sizes[0], 1))
        return REPLICATED;
    // Rows such as [batch * seq] go with their samples.
    Size length = input->shape.sizes[0], batch = model_batch(sharder->graph->model);
    Size unit = size_is_constant(batch) ? NULL : size_divide_evenly(length, batch);
    Placement split =
        placement_split(0, unit ? cut_single(sharder->graph->context, batch, unit) : cut_by_elements(length));
    return sharder_can_split(sharder, input, &split) ? split : REPLICATED;
}

// The first axis gathers without a copy, so another is taken only if it distributes more evenly by this much.
static const double EVENER = 1.05;

static Placement parameter_placement(const Sharder *sharder, const Value *parameter) {
    int best = NO_AXIS;
    double least_held = 1;
    for (int axis = 0; axis < parameter->shape.rank; axis++) {
        double length = size_estimate(parameter->shape.sizes[axis], NULL);
        double held = length > 0 ? ceil(length / sharder->ranks) / length : 1;
        if (held * EVENER < least_held) {
            best = axis;
            least_held = held;
        }
    }
    if (best == NO_AXIS)
        return REPLICATED;
    Size length = parameter->shape.sizes[best];
    return placement_split(best, best == 0 ? cut_in_blocks(length, sharder->ranks) : cut_by_elements(length));
}

static void place_stored(const Sharder *sharder, const Value *old, DataSplits splits) {
    bool is_input = old->producer->type == &op_input;
    bool rests = splits.parameters && !old->producer->attributes.declaration->frozen;
    Placement placement = is_input ? (splits.inputs ? input_placement(sharder, old) : REPLICATED)
                                   : (rests ? parameter_placement(sharder, old) : REPLICATED);
    ValueForms *forms = &sharder->forms[old->id];
    forms->at_rest = !is_input && placement.kind == PLACEMENT_SPLIT;
    VEC_PUSH(sharder->graph->context, &forms->values, build_placed(sharder->graph, old, MESH_DP, placement));
}

// Fanning a parameter out before it is gathered leaves only a piece of its gradient to be summed.
static bool keep_at_rest(const Sharder *sharder, const Op *op) {
    const ValueForms *source = op->type == &op_c_identity ? &sharder->forms[op_operand(op, 0)->id] : NULL;
    if (!source || !source->at_rest)
        return false;
    ValueForms *forms = &sharder->forms[op_result(op)->id];
    forms->at_rest = true;
    graph_locate_beside(sharder->graph, op);
    VEC_PUSH(sharder->graph->context, &forms->values,
             EMIT(sharder->graph, op->type, op->attributes, source->values.items[0]));
    return true;
}

// The host puts the pieces of an output together, which spares a gather. A loss is whole on every rank.
static Placement output_placement(const Sharder *sharder, const Value *old) {
    const ValueForms *forms = &sharder->forms[old->id];
    bool is_single = size_is(shape_elements(sharder->graph->model->sizes, &old->shape), 1);
    return forms->at_rest || is_single ? REPLICATED : *sharder_placement(sharder, forms->values.items[0]);
}

static Graph *shard_data(Graph *old, DataSplits splits) {
    if (old->model->mesh.dp == 1)
        return old;
    Sharder sharder = sharder_create(old->model, MESH_DP, old->value_count);
    VEC_EACH (op, &old->ops) {
        if ((*op)->type->class == CLASS_STORED)
            place_stored(&sharder, op_result(*op), splits);
        else if (!keep_at_rest(&sharder, *op))
            sharder_op(&sharder, *op);
    }
    VEC_EACH (output, &old->outputs)
        sharder_output(&sharder, *output, output_placement(&sharder, output->value));
    return sharder.graph;
}

const Value *parameter_behind(const Op *gather) {
    if (!op_is_collective_on(gather, MESH_DP) || gather->type->from != PLACEMENT_SPLIT)
        return NULL;
    const Value *piece = op_operand(gather, 0);
    while (piece->producer->type == &op_c_identity)
        piece = op_operand(piece->producer, 0);
    return piece->producer->type == &op_parameter ? piece : NULL;
}

static const Op *find_mixer(const Graph *graph) {
    VEC_EACH (op, &graph->ops)
        if (op_is_collective_on(*op, MESH_DP) && !op_has(*op, OP_ALIASES) && !parameter_behind(*op))
            return *op;
    return NULL;
}

Graph *pass_shard_data(Graph *old, const Recipe *recipe) {
    int zero = old->model->strategy.zero;
    DataSplits splits = {true, zero == 3 || (zero > 0 && recipe->trains)};
    if (!recipe->generates)
        return shard_data(old, splits);
    // Sequences are distributed only if each rank can extend its own alone.
    splits.inputs = find_input(old, INPUT_IDS)->shape.rank == 2;
    Graph *graph = shard_data(old, splits);
    const Op *mixer = find_mixer(graph);
    if (!mixer)
        return graph;
    notify(old->context,
           "the value at %s is not dealt out by texts, so each --dp group generates all of them",
           site_text(old->context, mixer->site));
    splits.inputs = false;
    return shard_data(old, splits);
}
