// Primary contexts, and each thread's stack of current ones.
#include "tests/gpusim/driver/sim.h"

enum { MAX_PUSHED = 16 };

_Thread_local CUcontext sim_current;

static struct CUctx_st contexts[MAX_DEVICES];
static _Thread_local CUcontext pushed[MAX_PUSHED];
static _Thread_local int pushed_count;

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    DEVICE_CALL(device);
    contexts[device].device = device;
    contexts[device].retained++;
    *context = &contexts[device];
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    DEVICE_CALL(device);
    CUcontext context = &contexts[device];
    REQUIRE(context->retained, CUDA_ERROR_INVALID_CONTEXT, "the context of device %d is not retained",
            device);
    if (context->retained == 1)
        sim_synchronize_context(context);
    if (--context->retained)
        return CUDA_SUCCESS;
    for (Handle *handle = sim_newest_handle; handle; handle = handle->older)
        handle->destroyed |= handle->context == context;
    sim_free_memory_of(context);
    *context = (struct CUctx_st){.device = device};
    return CUDA_SUCCESS;
}

CUresult sim_require_context(void) {
    PASS_ON(sim_check_device(0));
    REQUIRE(sim_current, CUDA_ERROR_INVALID_CONTEXT, "this thread has no current context");
    REQUIRE(sim_current->retained, CUDA_ERROR_CONTEXT_IS_DESTROYED, "the current context was released");
    return sim_current->fault;
}

static CUresult make_current(CUcontext context) {
    REQUIRE(!context || ((uintptr_t)context - (uintptr_t)contexts < sizeof contexts && context->retained),
            CUDA_ERROR_INVALID_CONTEXT, "%p is not a retained context", (void *)context);
    sim_current = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
    DEVICE_CALL(0);
    return make_current(context || !pushed_count ? context : pushed[--pushed_count]);
}

CUresult cuCtxPushCurrent(CUcontext context) {
    DEVICE_CALL(0);
    REQUIRE(context, CUDA_ERROR_INVALID_CONTEXT, "the context is null");
    REQUIRE(pushed_count < MAX_PUSHED, CUDA_ERROR_NOT_SUPPORTED, "so deep a stack is not modelled");
    pushed[pushed_count] = sim_current;
    PASS_ON(make_current(context));
    pushed_count++;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
    DEVICE_CALL(0);
    REQUIRE(sim_current, CUDA_ERROR_INVALID_CONTEXT, "there is no context to pop");
    if (context)
        *context = sim_current;
    sim_current = pushed_count ? pushed[--pushed_count] : NULL;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    DEVICE_CALL(0);
    *context = sim_current;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device) {
    CONTEXT_CALL;
    *device = sim_current->device;
    return CUDA_SUCCESS;
}
