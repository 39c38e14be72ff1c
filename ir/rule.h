// For rows of the op table.
#ifndef SHARDC_IR_RULE_H
#define SHARDC_IR_RULE_H

#include "ops/ops.h"

// Factors up to MAX_AXES - 1 are free for leading axes.
enum { FACTOR_ROWS = MAX_AXES, FACTOR_FEATURES, FACTOR_CONTRACTED };

#define MAXIMUM_EXPRESSION "($0 > $1) | ($0 != $0) ? $0 : $1"

int factor_by_axis(const Op *op, int slot, int axis);
// An axis has the factor of the result's axis that it fills, and none where it is broadcast.
int factor_by_broadcast(const Op *op, int slot, int axis);
void infer_like_first(Graph *graph, Op *op);
Shape local_result_shape(const Op *op, const Signature *signature, int index);
// For an op whose only attribute is the shape of its result.
Op *localize_shape(Graph *graph, const Op *op, const Signature *signature, Value *const *operands);
void describe_axis(Text *text, const Op *op);

static inline const Placement *signature_split(const Signature *signature) {
    return &signature->operands[signature->leader];
}

static inline int signature_ranks(const Signature *signature) {
    return mesh_degree(signature->model->mesh, signature->mesh_axis);
}

// For the attributes of an op, which outlive the caller's copy.
static inline const Shape *kept_shape(Graph *graph, Shape shape) {
    return duplicate(graph->context, &shape, 1, sizeof shape);
}

#endif
