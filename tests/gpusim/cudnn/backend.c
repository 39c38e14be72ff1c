// The stand-in for cuDNN's handles, heuristics, plans and execution. It has one engine, for attention.
#include "tests/gpusim/cudnn/attention.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { WORKSPACE_ALIGNMENT = 256 };

struct cudnnContext {
    Handle handle;
    CUstream stream;
};

typedef struct {
    Work work;
    const Descriptor *plan;
    Attention attention;
    void *workspace;
} AttentionWork;

size_t cudnnGetVersion(void) {
    const char *chosen = getenv("GPUSIM_CUDNN");
    return chosen ? strtoul(chosen, NULL, 10) : CUDNN_VERSION;
}

size_t cudnnGetCudartVersion(void) {
    return CUDA_VERSION;
}

const char *cudnnGetErrorString(cudnnStatus_t status) {
#define NAME(suffix) \
    { CUDNN_STATUS_##suffix, "CUDNN_STATUS_" #suffix }
    static const struct {
        cudnnStatus_t status;
        const char *name;
    } names[] = {NAME(SUCCESS),
                 NAME(NOT_INITIALIZED),
                 NAME(BAD_PARAM),
                 NAME(BAD_PARAM_MISALIGNED_POINTER),
                 NAME(BAD_PARAM_NOT_FINALIZED),
                 NAME(BAD_PARAM_ATTRIBUTE_TYPE),
                 NAME(NOT_SUPPORTED),
                 NAME(EXECUTION_FAILED)};
    for (int i = 0; i < COUNT_OF(names); i++)
        if (names[i].status == status)
            return names[i].name;
    return "CUDNN_UNKNOWN_STATUS";
}

void cudnnGetLastErrorString(char *message, size_t bytes) {
    snprintf(message, bytes, "%s", sim_last_report());
}

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) {
    LOCKED_CALL;
    if (sim_require_context() || sim_check_unsafe_call() || sim_settings.fault == FAULT_CUDNN_NO_HANDLE)
        return CUDNN_STATUS_NOT_INITIALIZED;
    *handle = sim_new_handle(HANDLE_KIND, sizeof **handle, sim_current);
    sim_counts.cudnn_objects++;
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t check_handle(cudnnHandle_t handle) {
    if (sim_current && sim_current->fault)
        return CUDNN_STATUS_EXECUTION_FAILED;
    return sim_require_context() || sim_check_own_handle(handle, HANDLE_KIND) ? CUDNN_STATUS_BAD_PARAM
                                                                              : CUDNN_STATUS_SUCCESS;
}

// It waits for the device, as the manual says.
cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
    LOCKED_CALL;
    PASS_ON(check_handle(handle));
    if (sim_synchronize_device(sim_current))
        return CUDNN_STATUS_EXECUTION_FAILED;
    handle->handle.destroyed = true;
    sim_counts.cudnn_objects--;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
    LOCKED_CALL;
    PASS_ON(check_handle(handle));
    if (sim_check_stream(sim_current, stream))
        return CUDNN_STATUS_BAD_PARAM;
    handle->stream = stream;
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t check_tensor(const Descriptor *tensor) {
    int64_t axes = 0, stride_count = 0, alignment = VALUE_OF(int64_t, tensor, TENSOR_BYTE_ALIGNMENT);
    const int64_t *sizes = attribute_values(tensor, CUDNN_ATTR_TENSOR_DIMENSIONS, &axes);
    const int64_t *strides = attribute_values(tensor, CUDNN_ATTR_TENSOR_STRIDES, &stride_count);
    REQUIRE(axes == stride_count, CUDNN_STATUS_BAD_PARAM, "%ld axes have %ld strides", axes, stride_count);
    for (int axis = 0; axis < axes; axis++)
        REQUIRE(sizes[axis] > 0 && strides[axis] > 0, CUDNN_STATUS_BAD_PARAM,
                "axis %d has size %ld and stride %ld, which must be positive", axis, sizes[axis],
                strides[axis]);
    REQUIRE(alignment > 0 && !(alignment & (alignment - 1)), CUDNN_STATUS_BAD_PARAM,
            "an alignment of %ld bytes is no power of two", alignment);
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t check_pack(const Descriptor *pack) {
    int64_t count = 0, pointers = 0;
    const int64_t *ids = attribute_values(pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, &count);
    attribute_values(pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, &pointers);
    REQUIRE(count == pointers, CUDNN_STATUS_BAD_PARAM, "%ld ids have %ld pointers", count, pointers);
    for (int i = 0; i < count; i++)
        for (int j = 0; j < i; j++)
            REQUIRE(ids[i] != ids[j], CUDNN_STATUS_BAD_PARAM, "id %ld comes twice", ids[i]);
    return CUDNN_STATUS_SUCCESS;
}

static cudnnHandle_t handle_of(const Descriptor *graph) {
    return VALUE_OF(cudnnHandle_t, graph, OPERATIONGRAPH_HANDLE);
}

static const Descriptor *graph_of(const Descriptor *plan) {
    return CHILD_OF(CHILD_OF(plan, EXECUTION_PLAN_ENGINE_CONFIG), ENGINECFG_ENGINE);
}

static bool find_engine(const Descriptor *graph, Attention *attention) {
    return match_attention(graph, attention) && choose_engine(attention);
}

// The real one compiles its kernels here, and loads them into the current context.
static cudnnStatus_t build_plan(Descriptor *plan) {
    PASS_ON(check_handle(handle_of(graph_of(plan))));
    Attention attention;
    if (sim_check_unsafe_call() || !find_engine(graph_of(plan), &attention))
        return CUDNN_STATUS_NOT_SUPPORTED;
    plan->attention = sim_copy(&attention, sizeof attention);
    plan->handle.context = sim_current;
    sim_counts.cudnn_plans++;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t opaque) {
    LOCKED_CALL;
    Descriptor *descriptor = opaque;
    PASS_ON(check_family(descriptor));
    PASS_ON(check_complete(descriptor));
    // A heuristic's configurations come finalized, and NVIDIA's frontend finalizes them again.
    REQUIRE(!descriptor->finalized || descriptor->kind == KIND(ENGINECFG), CUDNN_STATUS_BAD_PARAM,
            "the descriptor is already finalized");
    if (descriptor->kind == KIND(TENSOR))
        PASS_ON(check_tensor(descriptor));
    else if (descriptor->kind == KIND(VARIANT_PACK))
        PASS_ON(check_pack(descriptor));
    else if (descriptor->kind == KIND(EXECUTION_PLAN))
        PASS_ON(build_plan(descriptor));
    descriptor->finalized = true;
    return CUDNN_STATUS_SUCCESS;
}

// The caller creates the configurations that it asks for.
static cudnnStatus_t list_configurations(const Descriptor *heuristic, int64_t room, int64_t *count,
                                         Descriptor **configurations) {
    Descriptor *graph = CHILD_OF(heuristic, ENGINEHEUR_OPERATION_GRAPH);
    PASS_ON(check_handle(handle_of(graph)));
    for (int i = 0; i < room; i++) {
        PASS_ON(check_live(configurations[i]));
        REQUIRE(configurations[i]->kind == KIND(ENGINECFG), CUDNN_STATUS_BAD_PARAM,
                "result %d is no engine configuration", i);
    }
    *count = find_engine(graph, &(Attention){0});
    if (*count && room) {
        PASS_ON(set_attribute(*configurations, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                              &graph));
        (*configurations)->finalized = true;
    }
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t opaque, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t room, int64_t *count,
                                       void *values) {
    LOCKED_CALL;
    const Descriptor *descriptor = opaque;
    bool results = name == CUDNN_ATTR_ENGINEHEUR_RESULTS,
         of_plan = name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE;
    REQUIRE(results || of_plan || name == CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE, CUDNN_STATUS_NOT_SUPPORTED,
            "reading attribute %d is not modelled", name);
    PASS_ON(check_finalized(descriptor, results   ? KIND(ENGINEHEUR)
                                        : of_plan ? KIND(EXECUTION_PLAN)
                                                  : KIND(ENGINECFG)));
    PASS_ON(check_family(descriptor));
    REQUIRE(type == (results ? CUDNN_TYPE_BACKEND_DESCRIPTOR : CUDNN_TYPE_INT64),
            CUDNN_STATUS_BAD_PARAM_ATTRIBUTE_TYPE, "attribute %d does not have type %d", name, type);
    REQUIRE(room >= !results && (values || !room), CUDNN_STATUS_BAD_PARAM, "there is no room for the value");
    count = count ? count : &room;
    if (results)
        return list_configurations(descriptor, room, count, values);
    Attention attention;
    if (!find_engine(of_plan ? graph_of(descriptor) : CHILD_OF(descriptor, ENGINECFG_ENGINE), &attention))
        return CUDNN_STATUS_NOT_SUPPORTED;
    *(int64_t *)values = attention.workspace_bytes;
    *count = 1;
    return CUDNN_STATUS_SUCCESS;
}

// Where a ragged tensor ends is known only when it runs.
static cudnnStatus_t bind_tensor(Tensor *tensor, const Descriptor *pack, bool ragged) {
    if (!tensor->name)
        return CUDNN_STATUS_SUCCESS;
    int64_t count = 0, at = 0;
    const int64_t *ids = attribute_values(pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, &count);
    char *const *pointers = attribute_value(pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
    while (at < count && ids[at] != tensor->id)
        at++;
    REQUIRE(at < count, CUDNN_STATUS_BAD_PARAM, "the variant pack lacks id %ld (%s)", tensor->id,
            tensor->name);
    tensor->data = pointers[at];
    uintptr_t address = (uintptr_t)tensor->data;
    if (tensor->by_value) {
        const Allocation *allocation = sim_find_allocation(address);
        REQUIRE(address && (!allocation || allocation->on_host), CUDNN_STATUS_BAD_PARAM,
                "%s is passed by value, so it must be in host memory", tensor->name);
        tensor->value = *(const float *)tensor->data;
        return CUDNN_STATUS_SUCCESS;
    }
    size_t bytes = ragged ? 0 : span_bytes(tensor, tensor->sizes[AXIS_BATCH], tensor->sizes[AXIS_ROW]);
    if (sim_check_range(sim_current, tensor->name, address, bytes))
        return CUDNN_STATUS_BAD_PARAM;
    REQUIRE(address % tensor->alignment == 0 && address % dtype_bytes(tensor->dtype) == 0,
            CUDNN_STATUS_BAD_PARAM_MISALIGNED_POINTER, "%s at %#lx lacks its alignment of %ld bytes",
            tensor->name, address, tensor->alignment);
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t bind_pack(AttentionWork *work, const Descriptor *pack) {
    Attention *attention = &work->attention;
    for (Role role = 0; role < ROLE_COUNT; role++) {
        Operand *operand = &attention->operands[role];
        PASS_ON(bind_tensor(&operand->tensor, pack, operand->offsets.name));
        PASS_ON(bind_tensor(&operand->offsets, pack, false));
        // The kernels skip masked tiles, whatever the graph fills them with.
        REQUIRE(role < ROLE_PAD_FILL || !has(attention, role) || operand->tensor.value == -INFINITY,
                CUDNN_STATUS_NOT_SUPPORTED, "%s must be minus infinity", operand->tensor.name);
    }
    work->workspace = VALUE_OF(void *, pack, VARIANT_PACK_WORKSPACE);
    uintptr_t workspace = (uintptr_t)work->workspace;
    if (!attention->workspace_bytes)
        return CUDNN_STATUS_SUCCESS;
    if (sim_check_range(sim_current, "the workspace", workspace, attention->workspace_bytes))
        return CUDNN_STATUS_BAD_PARAM;
    REQUIRE(workspace % WORKSPACE_ALIGNMENT == 0, CUDNN_STATUS_BAD_PARAM_MISALIGNED_POINTER,
            "the workspace at %#lx lacks an alignment of %d bytes", workspace, WORKSPACE_ALIGNMENT);
    return CUDNN_STATUS_SUCCESS;
}

static CUresult run_work(Work *work) {
    const AttentionWork *call = (AttentionWork *)work;
    REQUIRE(!call->plan->handle.destroyed, CUDA_ERROR_LAUNCH_FAILED,
            "the plan, which holds the kernels, was destroyed before they ran");
    return run_attention(work->context, &call->attention, call->workspace);
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t opaque_plan,
                                  cudnnBackendDescriptor_t pack) {
    LOCKED_CALL;
    Descriptor *plan = opaque_plan;
    PASS_ON(check_handle(handle));
    PASS_ON(check_finalized(plan, KIND(EXECUTION_PLAN)));
    PASS_ON(check_family(plan));
    PASS_ON(check_finalized(pack, KIND(VARIANT_PACK)));
    REQUIRE(plan->handle.context == sim_current, CUDNN_STATUS_BAD_PARAM, "the plan was built for device %d",
            plan->handle.context->device);
    AttentionWork work = {{.bytes = sizeof work, .run = run_work}, plan, .attention = *plan->attention};
    PASS_ON(bind_pack(&work, pack));
    // A plan may finish setting itself up when it first runs.
    if (sim_check_stream(sim_current, handle->stream) || (!plan->executed && sim_check_unsafe_call()) ||
        sim_settings.fault == FAULT_CUDNN_FAILS)
        return CUDNN_STATUS_EXECUTION_FAILED;
    plan->executed = true;
    return sim_enqueue(handle->stream, &work.work) ? CUDNN_STATUS_EXECUTION_FAILED : CUDNN_STATUS_SUCCESS;
}
