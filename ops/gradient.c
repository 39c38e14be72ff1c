// Rows of the op table: the gradients of the ops that stay whole. They come after sharding, so they have no
// factors. Each has its forward op's attributes; dy is the gradient of that op's result y.
#include "ir/rule.h"

#define GRADIENT(id, name, family)                                                  \
    const OpType op_##id##_grad = {name "_grad", CLASS_COMPOSITE, infer_like_first, \
                                   .attributes = ATTRIBUTES_##family}

// (dy, y)
GRADIENT(dropout, "dropout", DROPS);
// (y, dy)
GRADIENT(softmax, "softmax", SHARED);
// (the table's gradient so far, ids, dy)
GRADIENT(embedding, "lookup_table_v2", EMBEDDING);
// (x, dy times the weight); flag: the mean is subtracted
GRADIENT(norm, "norm", NORM);
// (logits, labels, y, dy)
GRADIENT(cross_entropy, "softmax_with_cross_entropy", LOSS);

// (q, k, v, y, dy)
static void infer_attention_grad(Graph *graph, Op *op) {
    op_tiled_attention_grad.infer(graph, op);
}

const OpType op_attention_grad = {"attention_grad", CLASS_COMPOSITE, .infer = infer_attention_grad,
                                  .attributes = ATTRIBUTES_ATTENTION};
