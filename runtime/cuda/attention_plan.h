// Attention as a graph of cuDNN's, and the plan that cuDNN compiles from it. Nothing here throws or needs a
// context, so any thread may call it.
#pragma once

#include "program/step.h"
#include "runtime/cuda/cudnn_library.h"

// One call of cuDNN. It is the key of a plan, so it has no padding.
typedef struct {
    int64_t dtype, backward, causal, atomics, has_lengths;
    int64_t sizes[ATTENTION_SIZES + 2 * ATTENTION_TENSORS]; // as a step has them, with no workspace
} AttentionProblem;

enum { MOST_PLAN_DESCRIPTORS = 192, MOST_PLAN_SCALARS = 4 };

typedef struct {
    const Cudnn *cudnn;
    AttentionProblem problem;
    DnnDescriptor compiled; // NULL if there is none, and then `failure` says why
    char failure[DNN_REASON_BYTES];
    int64_t workspace_bytes; // cuDNN's own, and the sums that it leaves to its caller to provide
    DnnDescriptor descriptors[MOST_PLAN_DESCRIPTORS];
    int descriptor_count, scalar_count;
    int64_t scalar_ids[MOST_PLAN_SCALARS];
    float scalars[MOST_PLAN_SCALARS];
} AttentionPlan;

// Fills in a plan that has its library and its problem, for the GPU of the handle. Without a handle, a
// descriptor of a GPU takes its place. It takes about a second.
void attention_plan_build(AttentionPlan *plan, DnnHandle handle, DnnDescriptor described_gpu);
void attention_plan_destroy(AttentionPlan *plan);
// Binds the plan to addresses as a step has them. The caller destroys the result. If that is NULL, `failure`
// says why.
DnnDescriptor attention_plan_bind(const AttentionPlan *plan, const uint64_t *addresses,
                                  char failure[DNN_REASON_BYTES]);
