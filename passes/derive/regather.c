// ZeRO's stage 3 and sequence parallelism save memory only if what they gather does not wait for the backward
// pass. So that keeps the piece, and gathers again.
#include "passes/passes.h"

typedef struct {
    bool *gathered; // by the old graph's value id: a forward gather, or a view of one
    Map again;      // by the new graph's value
} Regatherer;

static bool is_worth_repeating(const Model *model, const Op *op) {
    return parameter_behind(op) || (model->strategy.sequence_parallel && op->type == &op_c_allgather &&
                                    op_is_collective_on(op, MESH_TP));
}

static Value *gather_again(Graph *graph, Regatherer *regatherer, Value *value, Phase phase) {
    const Op *op = value->producer;
    Op *copy = map_find(&regatherer->again, &op, sizeof op);
    if (!copy) {
        Value *source = op_operand(op, 0);
        source = op_has(op, OP_ALIASES) ? gather_again(graph, regatherer, source, phase) : source;
        copy = graph_copy(graph, op, &source);
        copy->phase = phase;
        *map_slot(&regatherer->again, &op, sizeof op) = copy;
    }
    return copy->results.items[value->id - op_result(op)->id];
}

static Values rewrite(Graph *graph, const Op *op, Value **operands, void *state) {
    Regatherer *regatherer = state;
    for (int i = 0; op->phase != PHASE_FORWARD && i < op->operands.count; i++)
        if (regatherer->gathered[op_operand(op, i)->id])
            operands[i] = gather_again(graph, regatherer, operands[i], op->phase);
    return graph_copy(graph, op, operands)->results;
}

Graph *pass_regather(Graph *graph, const Recipe *recipe) {
    if (recipe->gradient == GRADIENT_NONE)
        return graph;
    bool *gathered = NEW_ARRAY(graph->context, bool, graph->value_count), found = false;
    VEC_EACH (entry, &graph->ops) {
        const Op *op = *entry;
        if (op->phase == PHASE_FORWARD && (is_worth_repeating(graph->model, op) ||
                                           (op_has(op, OP_ALIASES) && gathered[op_operand(op, 0)->id])))
            VEC_EACH (result, &op->results)
                found = gathered[(*result)->id] = true;
    }
    return found ? rewrite_graph(graph, graph->level, rewrite,
                                 &(Regatherer){gathered, {.context = graph->context}})
                 : graph;
}
