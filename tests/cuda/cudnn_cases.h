// Models of one attention, for the self-test and for the test of the real cuDNN's plans.
#pragma once

#include "program/executable.h"

typedef enum { CASES_HEADS, CASES_MASKS, CASES_GROUPS } CudnnCases;

enum {
    IS_CAUSAL = 1,
    HAS_MASK = 2,
    IS_FUSED = 4, // q, k, v and their gradients are slices of one buffer; otherwise the gradients are f32
    IS_F16 = 8,
    HAS_ATOMICS = 16,
    HAS_LOW_SCORES = 32, // so that a key past the end, if it were scored as 0, would have an infinite weight
    HAS_OWN_GRADIENT = 64, // the session must not give it to cuDNN on sm_90
};

typedef struct {
    CudnnCases kind;
    int batch, queries, keys, kv_heads, group, key_size, value_size;
    unsigned traits;
    int room; // the KV heads that the gradient's workspace is cut down to, or 0
} CudnnCase;

extern const CudnnCase CUDNN_CASES[];
extern const int CUDNN_CASE_COUNT;

// If not, the context has the reason.
bool has_cudnn(Context *context);
// With the gradients. It has no dims.
const Executable *compile_cudnn_case(Context *context, const CudnnCase *test);
