// Rows of the op table: the gradients of the ops that stay whole. They come after sharding, so they have no
// factors. Each has its forward op's attributes; dy is the gradient of that op's result y.
#include "ir/rule.h"

#define GRADIENT(id, name) \
    const OpType op_##id##_grad = {name "_grad", CLASS_COMPOSITE, .infer = infer_like_first}

// (dy, y)
GRADIENT(dropout, "dropout");
// (y, dy)
GRADIENT(softmax, "softmax");
// (the table's gradient so far, ids, dy)
GRADIENT(embedding, "lookup_table_v2");
// (x, dy times the weight); flag: the mean is subtracted
GRADIENT(norm, "norm");
// (logits, labels, y, dy)
GRADIENT(cross_entropy, "softmax_with_cross_entropy");

// (q, k, v, y, dy)
static void infer_attention_grad(Graph *graph, Op *op) {
    op_tiled_attention_grad.infer(graph, op);
}

const OpType op_attention_grad = {"attention_grad", CLASS_COMPOSITE, .infer = infer_attention_grad};
