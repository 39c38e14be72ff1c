// Looks ahead: a split that follows a layer gives its parts, and attention its heads.
#include "passes/passes.h"

static void pass_back(const Op *op, const Value *result, int result_axis, CutHints *hints) {
    int factor = op->type->factor(op, SLOT_RESULT, result_axis);
    for (int slot = 0; factor != FACTOR_NONE && slot < op->operands.count; slot++) {
        const Value *operand = op_operand(op, slot);
        for (int axis = 0; axis < operand->shape.rank; axis++) {
            if (operand->shape.sizes[axis] != result->shape.sizes[result_axis] ||
                op->type->factor(op, slot, axis) != factor)
                continue;
            hints[operand->id].axes[axis] = hints[result->id].axes[result_axis];
            hints[operand->id].for_heads[axis] = hints[result->id].for_heads[result_axis];
        }
    }
}

CutHints *gather_cut_hints(const Graph *graph) {
    CutHints *hints = NEW_ARRAY(graph->context, CutHints, graph->value_count);
    for (int i = graph->ops.count - 1; i >= 0; i--) {
        const Op *op = graph->ops.items[i];
        VEC_EACH (result, &op->results)
            for (int axis = 0; op->type->factor && axis < (*result)->shape.rank; axis++)
                if (hints[(*result)->id].axes[axis].count)
                    pass_back(op, *result, axis, hints);
        if (op->type->hint)
            op->type->hint(op, hints);
    }
    return hints;
}
