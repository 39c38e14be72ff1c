// Saves memory: a block's backward pass starts by computing the block again, so only its inputs are kept.
#include "passes/passes.h"

#include <ctype.h>

typedef struct {
    VEC(const Op *) ops;
    bool repeated;
} RepeatedBlock;

typedef struct {
    Map blocks;             // by the site of the call
    Value **first, **again; // by the old graph's value id
    bool found;
} Recomputer;

// A callee reads "h.0 (Block)".
static bool calls_array_element(const Site *call) {
    const char *end = strchr(call->callee, ' '), *digits = end;
    while (digits > call->callee && isdigit((unsigned char)digits[-1]))
        digits--;
    return digits < end && digits > call->callee && digits[-1] == '.';
}

const Site *block_call(const Op *op) {
    const Site *outermost = NULL, *element = NULL;
    for (const Site *call = op->site ? op->site->caller : NULL; call; call = call->caller) {
        outermost = call;
        element = calls_array_element(call) ? call : element;
    }
    return element ? element : outermost;
}

static RepeatedBlock *block_of(Recomputer *recomputer, const Op *op) {
    const Site *call = block_call(op);
    if (!call)
        return NULL;
    void **block = map_slot(&recomputer->blocks, &call, sizeof call);
    if (!*block)
        *block = NEW(recomputer->blocks.context, RepeatedBlock);
    return *block;
}

// The op on the repeated values of `block`, where it reads values of that block.
static Op *copy_into(Graph *graph, Recomputer *recomputer, const Op *op, const RepeatedBlock *block) {
    Value **operands = NEW_ARRAY(graph->context, Value *, op->operands.count);
    for (int i = 0; i < op->operands.count; i++) {
        const Value *old = op_operand(op, i);
        bool inside = recomputer->again[old->id] && block_of(recomputer, old->producer) == block;
        operands[i] = (inside ? recomputer->again : recomputer->first)[old->id];
    }
    return graph_copy(graph, op, operands);
}

static void record(Value **table, const Op *old, const Op *copy) {
    for (int i = 0; i < old->results.count; i++)
        table[old->results.items[i]->id] = copy->results.items[i];
}

// What is stored, or is to be, is kept in any case. So is a total over micro-batches, which would take
// another loop over them.
static bool is_worth_repeating(const Op *op) {
    return !op->attributes.declaration && !(op_is_collective_on(op, MESH_MICRO) && op_communicates(op));
}

static Values rewrite(Graph *graph, const Op *op, Value **operands, void *state) {
    Recomputer *recomputer = state;
    RepeatedBlock *block = block_of(recomputer, op);
    bool forward = op->phase == PHASE_FORWARD;
    if (block && forward && is_worth_repeating(op))
        VEC_PUSH(graph->context, &block->ops, op);
    if (block && !forward && !block->repeated) {
        block->repeated = recomputer->found = true;
        VEC_EACH (member, &block->ops) {
            Op *copy = copy_into(graph, recomputer, *member, block);
            copy->phase = PHASE_RECOMPUTED;
            record(recomputer->again, *member, copy);
        }
    }
    const Op *copy = forward ? graph_copy(graph, op, operands) : copy_into(graph, recomputer, op, block);
    record(recomputer->first, op, copy);
    return copy->results;
}

Graph *pass_recompute(Graph *old, const Recipe *recipe) {
    if (!recipe->recomputes)
        return old;
    Recomputer recomputer = {{.context = old->context},
                             NEW_ARRAY(old->context, Value *, old->value_count),
                             .again = NEW_ARRAY(old->context, Value *, old->value_count)};
    Graph *graph = rewrite_graph(old, old->level, rewrite, &recomputer);
    if (!recomputer.found)
        notify(old->context, "--recompute repeats calls of modules, and the loss depends on none");
    return graph;
}
