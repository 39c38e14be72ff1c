#include "runtime/cuda/attention_groups.h"

#include <sys/param.h>

enum {
    MOST_SAMPLES = 1 << 15, // they are an axis of a grid
    LOG_SUM_ALIGNMENT = 4,  // in floats, for the first of a group
};

static bool is_backward(const Command *call) {
    return call->step->kind == STEP_CUDNN_ATTENTION_GRAD;
}

// The length of the fewest near-equal stretches of at most `most` units, where each starts at an aligned
// log-sum; or 0.
static int64_t stretch_length(int64_t units, int64_t most, int64_t unit_log_sums) {
    if (units <= most)
        return units;
    int64_t step = 1;
    while (step * unit_log_sums % LOG_SUM_ALIGNMENT)
        step *= 2;
    most -= most % step;
    return most ? roundup(howmany(units, howmany(units, most)), step) : 0;
}

// How many samples a call may take, so that offsets have 32 bits. It is 0 for a broadcast or reversed tensor.
static int64_t most_samples(const Command *call) {
    int64_t most = MOST_SAMPLES;
    for (int i = ATTENTION_Q_ADDRESS; i < attention_lengths_address(is_backward(call)); i++) {
        AttentionTensor tensor = attention_tensor(call->sizes, i);
        if (tensor.row_stride <= 0 || tensor.row_stride > INT32_MAX / tensor.rows)
            return 0;
        if (call->sizes[ATTENTION_BATCH] > 1)
            most = MIN(most, tensor.sample_stride > 0
                                 ? (INT32_MAX - tensor.rows * tensor.row_stride) / tensor.sample_stride + 1
                                 : 0);
    }
    return most;
}

HeadGrouping choose_grouping(const Command *call) {
    const int64_t *sizes = call->sizes;
    for (int i = 0; i < ATTENTION_ROOM_BYTES; i++)
        if (sizes[i] <= 0 || sizes[i] > INT32_MAX)
            return (HeadGrouping){0};
    int64_t batch = sizes[ATTENTION_BATCH], heads = sizes[ATTENTION_KV_HEADS], most = most_samples(call);
    int64_t head_log_sums = sizes[ATTENTION_GROUP] * sizes[ATTENTION_QUERIES] % LOG_SUM_ALIGNMENT;
    int64_t room = sizes[ATTENTION_HEAD_BYTES] > 0
                       ? MAX(sizes[ATTENTION_ROOM_BYTES], 0) / sizes[ATTENTION_HEAD_BYTES]
                       : INT64_MAX;
    HeadGrouping grouping = {stretch_length(batch, MIN(most, MAX(room / heads, 1)), heads * head_log_sums),
                             stretch_length(heads, room, head_log_sums)};
    return grouping.samples && grouping.heads ? grouping : (HeadGrouping){0};
}

int64_t group_count(const Command *call, HeadGrouping grouping) {
    return grouping.samples ? howmany(call->sizes[ATTENTION_BATCH], grouping.samples) *
                                  howmany(call->sizes[ATTENTION_KV_HEADS], grouping.heads)
                            : 0;
}

HeadGroup group_at(const Command *call, HeadGrouping grouping, int64_t index) {
    const Step *step = call->step;
    int64_t in_sample = howmany(call->sizes[ATTENTION_KV_HEADS], grouping.heads);
    HeadGroup group = {index / in_sample * grouping.samples,
                       index % in_sample * grouping.heads,
                       {step->dtype, is_backward(call), step->library.causal, step->library.atomics,
                        .has_lengths = step->library.has_lengths}};
    int64_t *sizes = memcpy(group.problem.sizes, call->sizes, (size_t)step->sizes.count * sizeof *sizes);
    sizes[ATTENTION_BATCH] = MIN(sizes[ATTENTION_BATCH] - group.first_sample, grouping.samples);
    sizes[ATTENTION_KV_HEADS] = MIN(sizes[ATTENTION_KV_HEADS] - group.first_head, grouping.heads);
    sizes[ATTENTION_ROOM_BYTES] = sizes[ATTENTION_HEAD_BYTES] = 0;
    // The stride of a single sample is arbitrary, but cuDNN checks it.
    for (int i = ATTENTION_Q_ADDRESS; attention_strides(i) < step->sizes.count && sizes[ATTENTION_BATCH] == 1;
         i++) {
        AttentionTensor tensor = attention_tensor(sizes, i);
        sizes[attention_strides(i)] = tensor.rows * tensor.row_stride;
    }
    return group;
}

void group_addresses(const Command *command, const HeadGroup *group, DevicePointer *addresses) {
    const int64_t *sizes = command->sizes;
    int end = attention_lengths_address(is_backward(command));
    for (int i = 0; i < command->step->addresses.count; i++) {
        int64_t offset = 0;
        if (i == ATTENTION_LOG_SUM_ADDRESS) {
            offset = (group->first_sample * sizes[ATTENTION_KV_HEADS] + group->first_head) *
                     sizes[ATTENTION_GROUP] * sizes[ATTENTION_QUERIES] * dtype_bytes(DTYPE_F32);
        } else if (i >= end) {
            offset = group->first_sample * dtype_bytes(DTYPE_I32);
        } else if (i != ATTENTION_WORKSPACE_ADDRESS) {
            AttentionTensor tensor = attention_tensor(sizes, i);
            offset = (group->first_sample * tensor.sample_stride +
                      group->first_head * tensor.heads * tensor.size) *
                     dtype_bytes(command->step->dtype);
        }
        addresses[i] = command->addresses[i] + (DevicePointer)offset;
    }
}
