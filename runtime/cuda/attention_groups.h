// An attention step is one call of cuDNN for each group of samples, or of one sample's KV heads, that its
// workspace has room for.
#pragma once

#include "runtime/cuda/attention_plan.h"
#include "runtime/device.h"

// The last group along an axis may be smaller. If there is no way to group a step, these are 0.
typedef struct {
    int64_t samples, heads;
} HeadGrouping;

typedef struct {
    int64_t first_sample, first_head;
    AttentionProblem problem;
} HeadGroup;

// These three need only the command's step and sizes.
HeadGrouping choose_grouping(const Command *call);
int64_t group_count(const Command *call, HeadGrouping grouping);
HeadGroup group_at(const Command *call, HeadGrouping grouping, int64_t index);
// Moves each of the command's addresses to the start of the group.
void group_addresses(const Command *command, const HeadGroup *group, DevicePointer *addresses);
