// The op table. An op is a name in OP_TYPES and a row in its family's file; ir/op.h explains the columns.
#ifndef SHARDC_OPS_OPS_H
#define SHARDC_OPS_OPS_H

#include "ir/op.h"

// clang-format off
#define OP_TYPES(X) \
    X(input) X(parameter) X(state) X(assign) X(constant) X(size) X(variable) X(iota) \
    X(add) X(subtract) X(multiply) X(divide) X(maximum) X(select) X(at_least) X(negate) X(cast) X(broadcast) \
    X(exp) X(log) X(sqrt) X(rsqrt) X(tanh) X(sigmoid) X(relu) X(silu) X(gelu) X(gelu_tanh) \
    X(sin) X(cos) X(rotary_angle) X(round_bf16) X(round_f16) X(random) X(dropout) \
    X(reduce_sum) X(reduce_max) X(softmax) X(log_softmax) X(matmul) X(take) X(put) X(scatter_add) \
    X(reshape) X(unsqueeze) X(transpose) X(split) X(concat) X(narrow) X(flip) \
    X(embedding) X(positions) X(layer_norm) X(rms_norm) X(rope) X(attention) X(cross_entropy) \
    X(dropout_grad) X(softmax_grad) X(embedding_grad) X(norm_grad) X(attention_grad) X(cross_entropy_grad) \
    X(tiled_attention) X(tiled_attention_grad) \
    X(quantize) X(track_range) X(mask) X(unpack) X(packed_rows) X(packed_matmul) \
    X(rint) X(rounded_product) X(quotient) X(order) \
    X(c_identity) X(c_allreduce_sum) X(c_allreduce_max) X(c_concat) X(c_split) X(c_allgather) \
    X(c_reducescatter) X(c_embedding) X(c_cross_entropy)
// clang-format on

#define DECLARE_OP_TYPE(name) extern const OpType op_##name;
OP_TYPES(DECLARE_OP_TYPE)
#undef DECLARE_OP_TYPE

// All rows, and then NULL.
extern const OpType *const OP_TABLE[];

enum { ATTENTION_Q, ATTENTION_K, ATTENTION_V, ATTENTION_MASK };
enum { PACKED_CODES, PACKED_SCALES, PACKED_ZEROS, PACKED_OTHER };

// The op that rounds to that type, or NULL if none does.
const OpType *rounding_op(DType precision);
// The collective that turns one placement into the other.
const OpType *collective_between(const Graph *graph, PlacementKind from, PlacementKind to);

#endif
