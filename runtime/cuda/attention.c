// Attention steps through cuDNN. Calls of one shape share a plan, which outlasts a change of the dims.
#include "runtime/cuda/attention_groups.h"
#include "runtime/cuda/state.h"

#include <pthread.h>

enum { MOST_KEPT_PLANS = 256, HOPPER = 9, HOPPER_KEY_TILE = 128 };

typedef struct {
    CudaRank *rank;
    const AttentionPlan *plan;
    DnnDescriptor addresses;
} BoundPlan;

typedef VEC(BoundPlan *) BoundPlans;

static void check(CudaRank *rank, const char *call, int status) {
    if (status == DNN_STATUS_SUCCESS)
        return;
    char reason[DNN_REASON_BYTES];
    cudnn_explain(rank->device->cudnn, status, reason);
    rank_fail(rank, format_string(rank->context, "%s, which --no-tuning cudnn avoids,", call), reason);
}

int attention_open_library(Context *context, CudaDevice *device) {
    device->cudnn = cudnn_load(context);
    return device->cudnn->version;
}

static void destroy_handle(void *resource) {
    CudaRank *rank = resource;
    rank->device->cudnn->cudnnDestroy(rank->cudnn);
    rank->cudnn = NULL;
}

// No command uses the plans at this time. It leaves no handle if cuDNN does not start, as on a GPU that is
// too old for it.
static void forget_plans(CudaRank *rank) {
    Context *owner = context_renew(rank->context, &rank->plan_owner);
    rank->attention_plans = (Map){.context = owner};
    rank->plan_count = 0;
    const Cudnn *cudnn = rank->device->cudnn;
    DnnHandle handle = NULL;
    int status = cudnn->cudnnCreate(&handle);
    if (status != DNN_STATUS_SUCCESS) {
        char reason[DNN_REASON_BYTES];
        cudnn_explain(cudnn, status, reason);
        rank->cudnn_failure = format_string(owner, "it does not start (%s)", reason);
        return;
    }
    rank->cudnn = handle;
    defer(owner, destroy_handle, rank);
    check(rank, "cudnnSetStream", cudnn->cudnnSetStream(handle, rank->stream));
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

// Why the call gets no plan, even if cuDNN would make one; or NULL.
static const char *objection(const CudaRank *rank, const Command *call) {
    const Step *step = call->step;
    int major = rank->gpu->facts.major;
    if (!rank->cudnn)
        return rank->cudnn_failure;
    if (step->kind != STEP_CUDNN_ATTENTION_GRAD)
        return NULL;
    // Later GPUs have other engines, which add atomically unless they are set up otherwise.
    if (major > HOPPER && !step->library.atomics)
        return "its gradient may not repeat every bit on this GPU, which --atomics allows";
    // Unless a mask hides it, the empty half of the last tile is scored as 0. Its weights then overflow for a
    // query whose log-sum is below -88.7, as in some trained models (NVIDIA/cudnn-frontend, pull request
    // 628).
    if (major == HOPPER && !step->library.causal && !step->library.has_lengths &&
        call->sizes[ATTENTION_KEYS] % HOPPER_KEY_TILE == HOPPER_KEY_TILE / 2)
        return "its gradient can be NaN where the count of keys is an odd multiple of 64";
    return NULL;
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
    if (!rank->cudnn || (rank->plan_count > MOST_KEPT_PLANS && !rank->plan_users))
        forget_plans(rank);
    PlanBuilder *builder = NEW(owner, PlanBuilder);
    builder->rank = rank;
    for (const Command *call = calls; call < calls + count; call++) {
        HeadGrouping grouping = choose_grouping(call);
        for (int64_t i = 0; i < group_count(call, grouping) && !objection(rank, call); i++) {
            HeadGroup group = group_at(call, grouping, i);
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
    if (objection(rank, call))
        return objection(rank, call);
    HeadGrouping grouping = choose_grouping(call);
    for (int64_t i = 0; i < group_count(call, grouping); i++) {
        HeadGroup group = group_at(call, grouping, i);
        const AttentionPlan *plan = find_plan(rank, &group.problem);
        if (!plan->compiled)
            return *plan->failure ? plan->failure : "its plan could not be made";
        if (plan->workspace_bytes - ATTENTION_FIXED_BYTES > call->sizes[ATTENTION_ROOM_BYTES])
            return "it wants a larger workspace than the program has";
    }
    return grouping.samples ? NULL : "it cannot take tensors with these strides";
}

static void unbind(void *resource) {
    const BoundPlan *bound = resource;
    bound->rank->device->cudnn->cudnnBackendDestroyDescriptor(bound->addresses);
    bound->rank->plan_users--;
}

void attention_prepare(CudaRank *rank, Context *owner, Command *command) {
    BoundPlans *calls = command->prepared = NEW(owner, BoundPlans);
    HeadGrouping grouping = choose_grouping(command);
    for (int64_t i = 0; i < group_count(command, grouping); i++) {
        HeadGroup group = group_at(command, grouping, i);
        DevicePointer addresses[ATTENTION_ADDRESSES + 2];
        group_addresses(command, &group, addresses);
        char failure[DNN_REASON_BYTES];
        BoundPlan *bound = NEW(owner, BoundPlan);
        *bound = (BoundPlan){rank, .plan = find_plan(rank, &group.problem)};
        bound->addresses = attention_plan_bind(bound->plan, addresses, failure);
        if (!bound->addresses)
            rank_fail(rank, "the binding of cuDNN's plan", failure);
        rank->plan_users++;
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
