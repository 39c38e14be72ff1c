// Programs of format 6 store no rules of their inputs, and no graph to derive them from. A causal
// model's two checks are added where the kernels, ops and guards leave no doubt that it is one.
#include "program/format.h"

// Attention's forward kernel has two products of two flops a term, and a causal mask spares half.
enum { CAUSAL_FLOPS = 2 };

static bool attends_causally(const Executable *executable) {
    bool is_causal = false;
    VEC_EACH (kernel, &executable->kernels) {
        if (!starts_with(kernel->name, "attention_") || starts_with(kernel->name, "attention_grad"))
            continue;
        if (kernel->product_flops != CAUSAL_FLOPS)
            return false;
        is_causal = true;
    }
    return is_causal;
}

// With one of these ops, as release 0.1 names them, a model may shift its ids itself.
static bool may_move_positions(const Executable *executable) {
    static const char *const movers[] = {"concat", "narrow", "flip", "transpose2"};
    VEC_EACH (op, &executable->sharded_ops)
        for (int i = 0; i < COUNT_OF(movers); i++)
            if (strcmp(op->type, movers[i]) == 0)
                return true;
    return false;
}

// The guard of a loss whose targets are that input, or NULL.
static const Guard *loss_on(const Executable *executable, const Port *input) {
    VEC_EACH (guard, &executable->guards)
        if (guard->has_ignored && guard->input == input - executable->inputs.items)
            return guard;
    return NULL;
}

void infer_input_rules(Context *context, Executable *executable) {
    const Port *ids = find_port(&executable->inputs, INPUT_IDS);
    if (!ids || dtype_is_float(ids->declared) || ids->rank == 0 || executable->recipe.generates ||
        !attends_causally(executable) || may_move_positions(executable))
        return;
    bool reads_others = false;
    VEC_EACH (port, &executable->inputs) {
        if (port == ids || port->buffer == NO_BUFFER)
            continue;
        const Guard *loss = strcmp(port->shape, ids->shape) == 0 ? loss_on(executable, port) : NULL;
        if (loss)
            VEC_PUSH(context, &executable->input_rules,
                     (InputRule){RULE_NEXT_IDS, port->name, INPUT_IDS, .number = loss->ignored});
        reads_others |= !loss;
    }
    if (!reads_others)
        VEC_PUSH(context, &executable->input_rules, UNPADDED_RULE);
}
