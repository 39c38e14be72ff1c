// Saves memory: a block's backward pass starts by computing the block again, so only its inputs are kept.
// A selective recipe also keeps the results of layers and attention, and computes only the rest again.
#include "passes/passes.h"

#include <ctype.h>

typedef struct {
    VEC(const Op *) ops;
    bool repeated;
} RepeatedBlock;

typedef struct {
    const Recipe *recipe;
    BlockNumbers numbers;
    RepeatedBlock *blocks;  // by number
    Value **first, **again; // by the old graph's value id
    bool *is_activation;    // likewise: it depends on an input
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

BlockNumbers number_blocks(const Graph *graph) {
    BlockNumbers blocks = {.numbers.context = graph->context};
    for (int wants_elements = 1; wants_elements >= 0; wants_elements--) {
        VEC_EACH (op, &graph->ops) {
            bool has_gradient = op_result(*op)->differentiable && (*op)->type->class != CLASS_STORED;
            const Site *call = has_gradient ? block_call(*op) : NULL;
            if (!call || calls_array_element(call) != wants_elements)
                continue;
            void **number = map_slot(&blocks.numbers, &call, sizeof call);
            *number = *number ? *number : (void *)(intptr_t)++blocks.count;
        }
    }
    return blocks;
}

int block_number(const BlockNumbers *blocks, const Op *op) {
    const Site *call = block_call(op);
    return call ? (int)(intptr_t)map_find(&blocks->numbers, &call, sizeof call) : 0;
}

// NULL unless the op is in a block that is recomputed.
static RepeatedBlock *block_of(const Recomputer *recomputer, const Op *op) {
    int number = block_number(&recomputer->numbers, op), most = recomputer->recipe->recomputed_blocks;
    return number && (!most || number <= most) ? &recomputer->blocks[number] : NULL;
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

// With the sums that complete them. A product of two activations, as in attention that is written out, is
// large for its work, and so is not among them. A gathered weight is not kept either, but `regather` sees to
// that.
static bool is_left_by_selection(const Recomputer *recomputer, const Op *op) {
    if (op->type == &op_matmul)
        return !recomputer->is_activation[op_operand(op, 0)->id] ||
               !recomputer->is_activation[op_operand(op, 1)->id];
    return op->type == &op_attention || op->type->from == PLACEMENT_PARTIAL_SUM || parameter_behind(op);
}

// What is stored, or is to be, is kept in any case. So is a total over micro-batches, which would take
// another loop over them.
static bool is_worth_repeating(const Recomputer *recomputer, const Op *op) {
    if (recomputer->recipe->keeps_products && is_left_by_selection(recomputer, op))
        return false;
    return !op->attributes.declaration && !(op_is_collective_on(op, MESH_MICRO) && op_communicates(op));
}

static Values rewrite(Graph *graph, const Op *op, Value **operands, void *state) {
    Recomputer *recomputer = state;
    RepeatedBlock *block = block_of(recomputer, op);
    bool forward = op->phase == PHASE_FORWARD;
    bool is_activation = op->type == &op_input;
    VEC_EACH (operand, &op->operands)
        is_activation |= recomputer->is_activation[(*operand)->id];
    VEC_EACH (result, &op->results)
        recomputer->is_activation[(*result)->id] = is_activation;
    if (block && forward && is_worth_repeating(recomputer, op))
        VEC_PUSH(graph->context, &block->ops, op);
    if (block && !forward && !block->repeated) {
        block->repeated = recomputer->found = true;
        VEC_EACH (member, &block->ops) {
            Op *copy = copy_into(graph, recomputer, *member, block);
            copy->phase = PHASE_RECOMPUTED;
            record(recomputer->again, *member, copy);
        }
    }
    // Attention's gradient reads what attention has read.
    bool reads_first =
        forward || !block || (recomputer->recipe->keeps_products && op->type == &op_attention_grad);
    const Op *copy = reads_first ? graph_copy(graph, op, operands) : copy_into(graph, recomputer, op, block);
    record(recomputer->first, op, copy);
    return copy->results;
}

Graph *pass_recompute(Graph *old, const Recipe *recipe) {
    if (!recipe->recomputes)
        return old;
    BlockNumbers numbers = number_blocks(old);
    Recomputer recomputer = {recipe,
                             numbers,
                             NEW_ARRAY(old->context, RepeatedBlock, numbers.count + 1),
                             NEW_ARRAY(old->context, Value *, old->value_count),
                             NEW_ARRAY(old->context, Value *, old->value_count),
                             .is_activation = NEW_ARRAY(old->context, bool, old->value_count)};
    Graph *graph = rewrite_graph(old, old->level, rewrite, &recomputer);
    if (!recomputer.found)
        notify(old->context, "--recompute repeats calls of modules, and the loss depends on none");
    // Where products are rounded depends on who reads them, so no idle reader may stay.
    return recipe->keeps_products ? pass_prune(graph) : graph;
}
