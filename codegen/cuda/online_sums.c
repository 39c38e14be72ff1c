// Cross-entropy sums exponentials relative to a row's maximum, which takes a second pass over the row. A
// GPU's thread can keep its own maximum so far instead, and rescale its sum when that grows.
#include "codegen/cuda/parts.h"

#include <float.h>

const OpType ONLINE_SUM = {"online_sum", CLASS_REDUCTION, .expression = "$0.with($1)"};

// NULL unless there is a node, and its operand is of that type.
static const Node *operand_of_type(const Node *nodes, const Node *node, int index, const OpType *type) {
    return node && nodes[node->operands[index]].type == type ? &nodes[node->operands[index]] : NULL;
}

static void make_online(const Node *nodes, Node *sum) {
    const Node *gap = operand_of_type(nodes, operand_of_type(nodes, sum, 0, &op_exp), 0, &op_subtract);
    const Node *shift = operand_of_type(nodes, gap, 1, &op_maximum);
    const Node *largest = operand_of_type(nodes, shift, 0, &op_reduce_max);
    if (!largest || largest->operands[0] != gap->operands[0])
        return;
    const Node *least = &nodes[shift->operands[1]];
    if (least->kind != NODE_CONSTANT || least->number != -FLT_MAX)
        return;
    sum->type = &ONLINE_SUM;
    sum->operands[0] = gap->operands[0];
}

const Kernel *with_online_sums(Context *context, const Kernel *kernel) {
    if (kernel->across_rows)
        return kernel;
    Kernel *online = NEW(context, Kernel);
    *online = kernel_copy(context, kernel);
    VEC_EACH (node, &online->nodes)
        if (node->type == &op_reduce_sum)
            make_online(online->nodes.items, node);
    kernel_assign_passes(online);
    return online;
}
