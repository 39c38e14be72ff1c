// Decides how each value lies in memory. Everything after it, in code generation and at run time, only reads
// that.
#include "codegen/lower.h"

// Generation rounds its weights as it loads them, and its keys and values as it caches them.
static bool is_kept_rounded(const Op *op, const Recipe *recipe) {
    return op->type->class == CLASS_STORED && op->type != &op_input && recipe->generates &&
           op->attributes.declaration->declared == recipe->precision;
}

static bool can_round_results(const Op *op) {
    return op->type == &op_matmul || op->type == &op_packed_matmul || op->type == &op_tiled_attention ||
           op->type == &op_tiled_attention_grad;
}

// One kernel writes several of attention's gradients, so they have one type.
static void unify_results(const Op *op) {
    bool alike = true;
    VEC_EACH (result, &op->results)
        alike &= (*result)->stored == op_result(op)->stored;
    VEC_EACH (result, &op->results)
        (*result)->stored = alike ? (*result)->stored : (*result)->dtype;
}

void assign_stored_types(const Graph *graph, const int *uses, const Executable *executable) {
    const Recipe *recipe = &executable->recipe;
    DType rounded = target_rounded_type(executable->target, recipe->precision);
    VEC_EACH (op, &graph->ops) {
        bool rounds = (*op)->type == rounding_op(recipe->precision);
        if (rounds || is_kept_rounded(*op, recipe))
            op_result(*op)->stored = rounded;
        // A product that is only ever read rounded is rounded as it is written.
        Value *source = rounds ? op_operand(*op, 0) : NULL;
        if (source && uses[source->id] == 1 && can_round_results(source->producer))
            source->stored = rounded;
    }
    VEC_EACH (op, &graph->ops)
        if ((*op)->type == &op_tiled_attention_grad)
            unify_results(*op);
}
