// Rows of the op table: the primitives that attention becomes.
#include "ops/tiled.h"

// As op_attention; axes: a bit for each slot that has an operand
static void infer_forward(Graph *graph, Op *op) {
    op_attention.infer(graph, op);
    const Shape *q = op_shape(op, TILED_Q);
    Size heads = size_divide(shape_last(q), op->attributes.attention.key_size);
    graph_add_result(graph, op, DTYPE_F32, shape_with(*q, q->rank - 1, heads));
}

static void infer_backward(Graph *graph, Op *op) {
    for (TiledSlot slot = TILED_Q; slot <= TILED_V; slot++)
        graph_add_result(graph, op, DTYPE_F32, *op_shape(op, (int)slot));
}

const OpType op_tiled_attention = {"tiled_attention", CLASS_OTHER, .infer = infer_forward,
                                   .attributes = ATTRIBUTES_ATTENTION};
const OpType op_tiled_attention_grad = {"tiled_attention_grad", CLASS_OTHER, .infer = infer_backward,
                                        .attributes = ATTRIBUTES_ATTENTION};

Op *build_tiled_attention(Graph *graph, Attributes attributes, Value *const slots[TILED_SLOTS]) {
    Value *operands[TILED_SLOTS];
    int count = 0;
    attributes.attention.slots = 0;
    for (TiledSlot slot = 0; slot < TILED_SLOTS; slot++) {
        if (slots[slot]) {
            operands[count++] = slots[slot];
            attributes.attention.slots |= 1U << slot;
        }
    }
    return graph_add(graph, slots[TILED_OUT_GRADIENT] ? &op_tiled_attention_grad : &op_tiled_attention, count,
                     operands, attributes);
}

int tiled_operand(const Op *op, TiledSlot slot) {
    unsigned present = op->attributes.attention.slots;
    return present >> slot & 1 ? __builtin_popcount(present & ((1U << slot) - 1)) : -1;
}
