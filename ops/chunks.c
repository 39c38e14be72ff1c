// The ends of a loop over chunks of tokens. The ops between them run once for each chunk.
#include "ops/row.h"

static void infer_end(Graph *graph, Op *op) {
    const Attributes *attributes = &op->attributes;
    for (int i = 1; i < op->operands.count - attributes->chunks.carried; i++) {
        Shape shape = *op_shape(op, i);
        if (i <= attributes->chunks.joined)
            shape.sizes[0] = op_shape(op, 0)->sizes[0];
        graph_add_result(graph, op, op_operand(op, i)->dtype, shape);
    }
}

static void describe_end(Text *text, const Op *op) {
    text_printf(text, "joins %d, carries %d", op->attributes.chunks.joined, op->attributes.chunks.carried);
}

// (rows [tokens, n], all else that the loop reads from outside): the rows.
OP(begin_chunks, "begin_chunks", OTHER, SHARED, OP_INTERNAL | OP_BOUNDS_LOOP | OP_ALIASES,
   .infer = infer_like_first);
// (the result of begin_chunks, values to join along their first axis, terms to sum, totals over
// micro-batches): the joined values and the sums. The last terms are added to those totals, which the op
// changes in place.
OP(end_chunks, "end_chunks", OTHER, CHUNKS, OP_INTERNAL | OP_BOUNDS_LOOP | OP_ALWAYS_KEPT, infer_end,
   .describe = describe_end);
