// The functions of the language, as ops. Each checks its arguments and throws at the graph's current
// site, with the shapes involved. Axes are as users write them: negative ones count from the end.
#ifndef SHARDC_OPS_BUILD_H
#define SHARDC_OPS_BUILD_H

#include "ops/ops.h"

enum { MAX_SPLIT_PARTS = 4096 };

// From 0. Throws if the shape has no such axis.
int build_axis(Graph *graph, const Shape *shape, int64_t axis);

// These also list the declaration in the model, and check its shape against the limits.
Value *build_input(Graph *graph, Declaration *input);
Value *build_parameter(Graph *graph, Declaration *parameter);

// The same input, parameter or state, placed otherwise on one axis of the mesh.
Value *build_placed(Graph *graph, const Value *stored, MeshAxis axis, Placement placement);

// Scalars.
Value *build_number(Graph *graph, double number);
Value *build_integer(Graph *graph, int64_t integer);
Value *build_size(Graph *graph, Size size);
Value *build_variable(Graph *graph, int64_t integer);
// 0, 1, 2, ... along an axis.
Value *build_iota(Graph *graph, Shape shape, int axis);
// The sum over the axes of the index times the axis's step.
Value *build_counter(Graph *graph, Shape shape, Sizes steps);
Value *build_state(Graph *graph, StateKind kind, const Declaration *declaration);
Value *build_broadcast(Graph *graph, Value *x, Shape shape);

Value *build_float(Graph *graph, Value *x);
// op_exp, op_log, op_sqrt, op_rsqrt, op_tanh, op_sigmoid, op_relu, op_silu, op_gelu, op_gelu_tanh, op_negate.
Value *build_unary(Graph *graph, const OpType *type, Value *x);
// op_add, op_subtract, op_multiply, op_divide, op_maximum. Integers stay integers, except in a division.
Value *build_binary(Graph *graph, const OpType *type, Value *a, Value *b);
// Where a == b, `equal`; elsewhere `other`.
Value *build_select(Graph *graph, Value *a, Value *b, Value *equal, Value *other);

// op_reduce_sum or op_reduce_max, over the axes whose bits are set.
Value *build_reduce(Graph *graph, const OpType *type, Value *x, unsigned axes, bool keep_axes);
Value *build_mean(Graph *graph, Value *x, unsigned axes, bool keep_axes);
Value *build_softmax(Graph *graph, Value *x, int64_t axis);

Value *build_transpose(Graph *graph, Value *x, int64_t first, int64_t second);
// One size may be the constant -1.
Value *build_reshape(Graph *graph, Value *x, Shape shape);
Values build_split(Graph *graph, Value *x, Sizes sizes, int64_t axis);
Values build_split_equally(Graph *graph, Value *x, int64_t count, int64_t axis);
Value *build_concat(Graph *graph, Values tensors, int64_t axis);
Value *build_matmul(Graph *graph, Value *a, Value *b);
// A matmul whose operands are known to be floats with axes.
Value *build_product(Graph *graph, Value *a, Value *b, bool transpose_b);

// A bias may be NULL. The weight has its output features on `output_axis`.
Value *build_linear(Graph *graph, Value *x, Value *weight, int output_axis, Value *bias);
// The row `padding`, unless that is negative, gets no gradient from here.
Value *build_embedding(Graph *graph, Value *ids, Value *weight, int64_t padding);
Value *build_layer_norm(Graph *graph, Value *x, Value *weight, Value *bias, double epsilon);
Value *build_rms_norm(Graph *graph, Value *x, Value *weight, double epsilon);

Value *build_dropout(Graph *graph, Value *x, double probability);
// The gradient passes straight through.
Value *build_quantize(Graph *graph, Value *x, const Quantizer *quantizer);
Value *build_positions(Graph *graph, Value *ids);
Value *build_rope(Graph *graph, Value *x, int64_t heads, double base, RopeScaling scaling);

typedef struct {
    int64_t heads, kv_heads;
    bool causal;
    Value *mask; // or NULL
    double dropout;
} AttentionOptions;

Value *build_attention(Graph *graph, Value *q, Value *k, Value *v, AttentionOptions options);

typedef enum { LOSS_MEAN, LOSS_SUM, LOSS_NONE } LossReduction;

typedef struct {
    LossReduction reduction;
    int64_t ignore_index;
    double label_smoothing;
} LossOptions;

Value *build_cross_entropy(Graph *graph, Value *logits, Value *targets, LossOptions options);

#endif
