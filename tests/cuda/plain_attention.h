// Attention and its gradients, by plain loops in double precision.
#pragma once

#include "ir/recipe.h"
#include "support/text.h"

// [batch, rows, heads, size], with its own strides for the first two.
typedef struct {
    const float *values;
    int64_t sample_stride, row_stride, size;
} Heads;

typedef struct {
    int64_t batch, heads, kv_heads, queries, keys, group, first_head;
    bool causal;
    Heads q, k, v, out_gradient;
    const float *mask; // may be NULL
    double dropout;
    const int64_t *streams;
    int64_t key, step;
    const int64_t *starts; // with a cache; else NULL
} PlainAttention;

// Dense sums, each with the sum of its terms' magnitudes, which rounding errors are relative to.
typedef struct {
    double *values, *magnitudes;
    int64_t count;
} Sums;

typedef struct {
    Sums out, log_sum, delta, gradients[3];
} PlainResults;

PlainResults attend_plainly(Context *context, const PlainAttention *problem);
