// The step is derived from parameters in pieces, so gradients, moments and the update are in pieces too. That
// is ZeRO's stage 3. Stages 1 and 2 store whole weights: they gather after the update, and not before each
// use.
#include "passes/passes.h"

typedef struct {
    const Op *assign;
    Value *weight, *piece;
} Update;

typedef struct {
    int stage;
    Value **wholes; // by the id of a parameter in pieces
    VEC(Update) updates;
} ZeroRewriter;

static Value *store_whole(Graph *graph, ZeroRewriter *zero, const Value *piece) {
    Value *whole = zero->wholes[piece->id] = build_placed(graph, piece, MESH_DP, (Placement){0});
    return EMIT(graph, &op_c_split, ATTRIBUTES(.mesh_axis = MESH_DP, .split = &piece->placement[MESH_DP]),
                whole);
}

// NULL for an op that stays.
static Value *replacement(Graph *graph, ZeroRewriter *zero, const Op *op, Value *const *operands) {
    if (op_is_collective_on(op, MESH_DP) && op_communicates(op) && op->type->to == PLACEMENT_SPLIT &&
        zero->stage >= 2) {
        const Op *total = operands[0]->producer;
        if (total->type != &op_c_allreduce_sum || total->attributes.mesh_axis != MESH_MICRO)
            return NULL;
        // Scattering in each micro-batch leaves a running total of only a piece.
        Value *piece = EMIT(graph, op->type, op->attributes, op_operand(total, 0));
        return EMIT(graph, total->type, total->attributes, piece);
    }
    if (zero->stage == 3)
        return NULL;
    if (op->type == &op_parameter && op_result(op)->placement[MESH_DP].kind == PLACEMENT_SPLIT)
        return store_whole(graph, zero, op_result(op));
    if (parameter_behind(op))
        return placed_like(graph, zero->wholes[parameter_behind(op)->id], op_result(op));
    Value *weight = op_has(op, OP_WRITES_IN_PLACE) ? zero->wholes[op_operand(op, 0)->id] : NULL;
    if (!weight)
        return NULL;
    VEC_PUSH(graph->context, &zero->updates, (Update){op, weight, operands[1]});
    return operands[1];
}

static Values rewrite(Graph *graph, const Op *op, Value **operands, void *zero) {
    Value *replaced = replacement(graph, zero, op, operands);
    return replaced ? values_of(graph, replaced) : graph_copy(graph, op, operands)->results;
}

Graph *pass_zero(Graph *old, const Recipe *recipe) {
    ZeroRewriter zero = {.stage = old->model->strategy.zero};
    if (!recipe->trains || zero.stage == 0 || old->model->mesh.dp == 1)
        return old;
    zero.wholes = NEW_ARRAY(old->context, Value *, old->value_count);
    Graph *graph = rewrite_graph(old, old->level, rewrite, &zero);
    // Side by side, the gathers can share buckets.
    VEC_EACH (update, &zero.updates) {
        const Value *stored = op_operand(update->assign, 0);
        graph_locate_beside(graph, update->assign);
        Value *whole =
            EMIT(graph, &op_c_concat, ATTRIBUTES(.mesh_axis = MESH_DP, .split = &stored->placement[MESH_DP]),
                 placed_like(graph, update->piece, stored));
        graph_add(graph, &op_assign, 2, (Value *[]){update->weight, whole}, ATTRIBUTES(0));
    }
    return graph;
}
