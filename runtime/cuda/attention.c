// Attention steps through cuDNN. A step is one call for each group of samples, or of one sample's KV heads,
// that its workspace has room for. Calls of one shape share a plan, which outlasts a change of the dims.
#include "runtime/cuda/attention_plan.h"
#include "runtime/cuda/state.h"

#include <pthread.h>
#include <sys/param.h>

enum {
    MOST_SAMPLES = 1 << 15, // they are an axis of a grid
    MOST_KEPT_PLANS = 256,
    LOG_SUM_ALIGNMENT = 4, // in floats, for the first of a group
    HOPPER = 9,
};

// The last group along an axis may be smaller. If there is no way to group a step, these are 0.
typedef struct {
    int64_t samples, heads;
} Grouping;

typedef struct {
    int64_t first_sample, first_head;
    AttentionProblem problem;
} Group;

typedef struct {
    const Cudnn *cudnn;
    const AttentionPlan *plan;
    DnnDescriptor addresses;
} BoundPlan;

typedef VEC(BoundPlan *) BoundPlans;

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

static Grouping choose_grouping(const Command *call) {
    const int64_t *sizes = call->sizes;
    for (int i = 0; i < ATTENTION_ROOM_BYTES; i++)
        if (sizes[i] <= 0 || sizes[i] > INT32_MAX)
            return (Grouping){0};
    int64_t batch = sizes[ATTENTION_BATCH], heads = sizes[ATTENTION_KV_HEADS], most = most_samples(call);
    int64_t head_log_sums = sizes[ATTENTION_GROUP] * sizes[ATTENTION_QUERIES] % LOG_SUM_ALIGNMENT;
    int64_t room = sizes[ATTENTION_HEAD_BYTES] > 0
                       ? MAX(sizes[ATTENTION_ROOM_BYTES], 0) / sizes[ATTENTION_HEAD_BYTES]
                       : INT64_MAX;
    Grouping grouping = {stretch_length(batch, MIN(most, MAX(room / heads, 1)), heads * head_log_sums),
                         stretch_length(heads, room, head_log_sums)};
    return grouping.samples && grouping.heads ? grouping : (Grouping){0};
}

static int64_t group_count(const Command *call, Grouping grouping) {
    return grouping.samples ? howmany(call->sizes[ATTENTION_BATCH], grouping.samples) *
                                  howmany(call->sizes[ATTENTION_KV_HEADS], grouping.heads)
                            : 0;
}

static Group group_at(const Command *call, Grouping grouping, int64_t index) {
    const Step *step = call->step;
    int64_t in_sample = howmany(call->sizes[ATTENTION_KV_HEADS], grouping.heads);
    Group group = {index / in_sample * grouping.samples,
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

static void check(CudaRank *rank, const char *call, int status) {
    if (status == DNN_STATUS_SUCCESS)
        return;
    char reason[DNN_REASON_BYTES];
    cudnn_explain(rank->device->cudnn, status, reason);
    rank_fail(rank, format_string(rank->context, "%s, which --no-tuning cudnn avoids,", call), reason);
}

#define CUDNN_CALL(rank, function, ...) check(rank, #function, (rank)->device->cudnn->function(__VA_ARGS__))

int attention_open_library(Context *context, CudaDevice *device) {
    device->cudnn = cudnn_load(context);
    return device->cudnn->version;
}

static void destroy_handle(void *resource) {
    CudaRank *rank = resource;
    rank->device->cudnn->cudnnDestroy(rank->cudnn);
    rank->cudnn = NULL;
}

// No command uses the plans at this time.
static void forget_plans(CudaRank *rank) {
    Context *owner = context_renew(rank->context, &rank->plan_owner);
    rank->attention_plans = (Map){.context = owner};
    rank->plan_count = 0;
    DnnHandle handle = NULL;
    CUDNN_CALL(rank, cudnnCreate, &handle);
    rank->cudnn = handle;
    defer(owner, destroy_handle, rank);
    CUDNN_CALL(rank, cudnnSetStream, handle, rank->stream);
}

typedef struct {
    CudaRank *rank;
    AttentionPlan plan;
} OwnedPlan;

// It holds the code of kernels that may be running.
static void destroy_plan(void *resource) {
    OwnedPlan *owned = resource;
    rank_settle(owned->rank);
    attention_plan_destroy(&owned->plan);
}

// It is not built yet if it is new.
static AttentionPlan *find_plan(CudaRank *rank, const AttentionProblem *problem) {
    void **slot = map_slot(&rank->attention_plans, problem, sizeof *problem);
    if (!*slot) {
        OwnedPlan *owned = NEW(rank->plan_owner, OwnedPlan);
        *owned = (OwnedPlan){rank, {rank->device->cudnn, .problem = *problem}};
        defer(rank->plan_owner, destroy_plan, owned);
        rank->plan_count++;
        *slot = &owned->plan;
    }
    return *slot;
}

// Later GPUs have other engines, which add atomically unless they are set up otherwise.
static bool may_not_repeat(const CudaRank *rank, const Command *call) {
    return is_backward(call) && !call->step->library.atomics && rank->gpu->facts.major > HOPPER;
}

static bool is_unbuilt(const AttentionPlan *plan) {
    return !plan->compiled && !*plan->failure;
}

// The rank's thread leaves the handle and these plans alone until it has joined this one.
typedef struct {
    const CudaRank *rank;
    VEC(AttentionPlan *) plans;
    pthread_t thread;
} PlanBuilder;

static void build_plans(const PlanBuilder *builder) {
    VEC_EACH (plan, &builder->plans)
        if (is_unbuilt(*plan))
            attention_plan_build(*plan, builder->rank->cudnn, NULL);
}

static void *run_builder(void *argument) {
    const PlanBuilder *builder = argument;
    const Driver *driver = builder->rank->device->driver;
    driver->cuThreadExchangeStreamCaptureMode(&(CUstreamCaptureMode){CU_STREAM_CAPTURE_MODE_RELAXED});
    if (driver->cuCtxSetCurrent(builder->rank->gpu->context) == CUDA_SUCCESS)
        build_plans(builder);
    driver->cuCtxSetCurrent(NULL);
    return NULL;
}

static void join_builder(void *builder) {
    pthread_join(((PlanBuilder *)builder)->thread, NULL);
}

void attention_start_plans(CudaRank *rank, Context *owner, const Command *calls, int count) {
    if (!rank->cudnn || rank->plan_count > MOST_KEPT_PLANS)
        forget_plans(rank);
    PlanBuilder *builder = NEW(owner, PlanBuilder);
    builder->rank = rank;
    for (const Command *call = calls; call < calls + count; call++) {
        Grouping grouping = choose_grouping(call);
        for (int64_t i = 0; i < group_count(call, grouping) && !may_not_repeat(rank, call); i++) {
            Group group = group_at(call, grouping, i);
            AttentionPlan *plan = find_plan(rank, &group.problem);
            if (is_unbuilt(plan))
                VEC_PUSH(owner, &builder->plans, plan);
        }
    }
    if (builder->plans.count && pthread_create(&builder->thread, NULL, run_builder, builder) == 0)
        defer(owner, join_builder, builder);
    else
        build_plans(builder);
}

const char *attention_refusal(CudaRank *rank, const Command *call) {
    if (may_not_repeat(rank, call))
        return "its gradient may not repeat every bit on this GPU, which --atomics allows";
    Grouping grouping = choose_grouping(call);
    for (int64_t i = 0; i < group_count(call, grouping); i++) {
        Group group = group_at(call, grouping, i);
        const AttentionPlan *plan = find_plan(rank, &group.problem);
        if (!plan->compiled)
            return *plan->failure ? plan->failure : "its plan could not be made";
        if (plan->workspace_bytes - ATTENTION_FIXED_BYTES > call->sizes[ATTENTION_ROOM_BYTES])
            return "it wants a larger workspace than the program has";
    }
    return grouping.samples ? NULL : "it cannot take tensors with these strides";
}

static void find_addresses(const Command *command, const Group *group, DevicePointer *addresses) {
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

static void unbind(void *resource) {
    const BoundPlan *bound = resource;
    bound->cudnn->cudnnBackendDestroyDescriptor(bound->addresses);
}

void attention_prepare(CudaRank *rank, Context *owner, Command *command) {
    BoundPlans *calls = command->prepared = NEW(owner, BoundPlans);
    Grouping grouping = choose_grouping(command);
    for (int64_t i = 0; i < group_count(command, grouping); i++) {
        Group group = group_at(command, grouping, i);
        DevicePointer addresses[ATTENTION_ADDRESSES + 2];
        find_addresses(command, &group, addresses);
        char failure[DNN_REASON_BYTES];
        BoundPlan *bound = NEW(owner, BoundPlan);
        *bound = (BoundPlan){rank->device->cudnn, .plan = find_plan(rank, &group.problem)};
        bound->addresses = attention_plan_bind(bound->plan, addresses, failure);
        if (!bound->addresses)
            rank_fail(rank, "the binding of cuDNN's plan", failure);
        defer(owner, unbind, bound);
        VEC_PUSH(owner, calls, bound);
    }
}

void attention_execute(CudaRank *rank, const Command *command) {
    const BoundPlans *calls = command->prepared;
    VEC_EACH (call, calls) {
        int status = rank->device->cudnn->cudnnBackendExecute(rank->cudnn, (*call)->plan->compiled,
                                                              (*call)->addresses);
        if (status != DNN_STATUS_SUCCESS)
            rank->device->faulted = true;
        check(rank, "cudnnBackendExecute", status);
    }
}
