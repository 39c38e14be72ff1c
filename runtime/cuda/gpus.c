// Takes the GPUs' primary contexts, and loads the kernels into them. This runs on the caller's thread, which
// keeps its own CUDA context, and may be in the middle of a stream capture.
#include "runtime/cuda/state.h"

// Unless this fails, `leave_gpu` must follow, with the mode that it gives.
static CUresult enter_gpu(CudaDevice *device, const Gpu *gpu, CUstreamCaptureMode *callers_mode) {
    CUresult result = device->driver->cuCtxPushCurrent(gpu->context);
    if (result != CUDA_SUCCESS)
        return result;
    *callers_mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    device->driver->cuThreadExchangeStreamCaptureMode(callers_mode);
    turn_take(device, TURN_SHARED);
    return CUDA_SUCCESS;
}

static void leave_gpu(CudaDevice *device, CUstreamCaptureMode callers_mode) {
    turn_end(device);
    device->driver->cuThreadExchangeStreamCaptureMode(&callers_mode);
    device->driver->cuCtxPopCurrent(&(CUcontext){NULL});
}

static CUresult load_module(CudaDevice *device, Gpu *gpu, Bytes cubin) {
    CUstreamCaptureMode mode;
    CUresult result = enter_gpu(device, gpu, &mode);
    if (result != CUDA_SUCCESS)
        return result;
    CUmodule module = NULL;
    result = device->driver->cuModuleLoadData(&module, cubin.data);
    gpu->module = result == CUDA_SUCCESS ? module : NULL;
    leave_gpu(device, mode);
    return result;
}

// `binary` starts as the executable's, and is the last one compiled for the next GPU.
static void load_kernels(Context *context, CudaDevice *device, Gpu *gpu, Binary *binary) {
    const Driver *driver = device->driver;
    const char *architecture = gpu->facts.architecture;
    if (binary->code.length) {
        CUresult result = load_module(device, gpu, binary->code);
        if (result != CUDA_ERROR_NO_BINARY_FOR_GPU && result != CUDA_ERROR_INVALID_IMAGE &&
            result != CUDA_ERROR_INVALID_SOURCE) {
            driver_check(context, driver, "cuModuleLoadData", result);
            return;
        }
        notify(context, "the kernels for %s do not load on the %s; compiling them for %s",
               binary->architecture, gpu->facts.name, architecture);
    }
    *binary =
        (Binary){architecture, nvrtc_compile_for_driver(context, device->executable->source, architecture)};
    driver_check(context, driver, "cuModuleLoadData", load_module(device, gpu, binary->code));
}

static void close_gpus(void *resource) {
    CudaDevice *device = resource;
    for (int i = 0; i < device->gpu_count && device->gpus[i].context; i++) {
        const Gpu *gpu = &device->gpus[i];
        CUstreamCaptureMode mode;
        if (enter_gpu(device, gpu, &mode) == CUDA_SUCCESS) {
            for (int rank = i; rank < device->rank_count; rank += device->gpu_count)
                memory_free_orphans(&device->ranks[rank]);
            if (gpu->module)
                device->driver->cuModuleUnload(gpu->module);
            leave_gpu(device, mode);
        }
        device->driver->cuDevicePrimaryCtxRelease(gpu->facts.device);
    }
}

void gpus_open(Context *context, CudaDevice *device, int first_ordinal) {
    defer(context, close_gpus, device);
    Binary binary = device->executable->binary;
    for (int i = 0; i < device->gpu_count; i++) {
        Gpu *gpu = &device->gpus[i];
        gpu->ordinal = first_ordinal + i;
        gpu->facts = driver_gpu_facts(context, device->driver, gpu->ordinal);
        DRIVER_CALL(context, device->driver, cuDevicePrimaryCtxRetain, &gpu->context, gpu->facts.device);
        load_kernels(context, device, gpu, &binary);
    }
}
