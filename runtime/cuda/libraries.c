#include "runtime/cuda/libraries.h"

#include "support/text.h"

#define DRIVER_SYMBOL(function) LIBRARY_SYMBOL(Driver, function)
#define CUBLAS_SYMBOL(function) LIBRARY_SYMBOL(Cublas, function)
#define NCCL_SYMBOL(function) LIBRARY_SYMBOL(Nccl, function)

enum { CUDA_MAJOR = CUDA_VERSION / 1000 };

const char *driver_error_text(Context *context, const Driver *driver, CUresult result) {
    const char *name = NULL, *meaning = NULL;
    if (driver->cuGetErrorName(result, &name) != CUDA_SUCCESS ||
        driver->cuGetErrorString(result, &meaning) != CUDA_SUCCESS)
        return format_string(context, "CUDA error %d", (int)result);
    return format_string(context, "%s (%s)", name, meaning);
}

void driver_check(Context *context, const Driver *driver, const char *call, CUresult result) {
    if (result != CUDA_SUCCESS)
        throw_error(context, "%s failed with %s", call, driver_error_text(context, driver, result));
}

const Driver *driver_load(Context *context) {
    static const LibrarySymbol symbols[] = {DRIVER_FUNCTIONS(DRIVER_SYMBOL)};
    static const char *const files[] = {"libcuda.so.1", NULL};
    // Headers rename functions in minor versions too, such as cuEventElapsedTime in 12.8.
    const char *advice =
        format_string(context, "install an NVIDIA driver for CUDA %d.%d or later, or use --device cpu",
                      CUDA_MAJOR, CUDA_VERSION % 1000 / 10);
    Driver *driver = NEW(context, Driver);
    library_load(context, &(Library){"the CUDA driver", advice, files, symbols, COUNT_OF(symbols)}, driver);
    CUresult started = driver->cuInit(0);
    if (started == CUDA_SUCCESS)
        DRIVER_CALL(context, driver, cuDeviceGetCount, &driver->gpu_count);
    else if (started != CUDA_ERROR_NO_DEVICE)
        throw_error(context, "cuInit failed with %s; check that nvidia-smi works, or use --device cpu",
                    driver_error_text(context, driver, started));
    if (driver->gpu_count == 0)
        throw_error(context, "the CUDA driver sees no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES, or use "
                             "--device cpu");
    DRIVER_CALL(context, driver, cuDriverGetVersion, &driver->version);
    if (driver->version / 1000 < CUDA_MAJOR)
        throw_error(context, "the driver supports only CUDA %d.%d; %s", driver->version / 1000,
                    driver->version % 1000 / 10, advice);
    return driver;
}

const Cublas *cublas_load(Context *context) {
    static const LibrarySymbol symbols[] = {CUBLAS_FUNCTIONS(CUBLAS_SYMBOL)};
    const char *files[] = {format_string(context, "libcublasLt.so.%d", CUBLAS_VER_MAJOR), NULL};
    const char *advice = format_string(
        context, "install the CUDA %d toolkit, and add its lib64 folder to LD_LIBRARY_PATH", CUDA_MAJOR);
    Cublas *cublas = NEW(context, Cublas);
    cublas->path =
        library_load(context, &(Library){"cuBLASLt", advice, files, symbols, COUNT_OF(symbols)}, cublas);
    return cublas;
}

const Nccl *nccl_load(Context *context) {
    static const LibrarySymbol symbols[] = {NCCL_FUNCTIONS(NCCL_SYMBOL)};
    static const char *const files[] = {"libnccl.so.2", NULL};
    const char *advice = "install NCCL 2.14 or later (the package libnccl2), or let the ranks share one GPU "
                         "with CUDA_VISIBLE_DEVICES=0";
    Nccl *nccl = NEW(context, Nccl);
    nccl->path = library_load(context, &(Library){"NCCL", advice, files, symbols, COUNT_OF(symbols)}, nccl);
    ncclResult_t result = nccl->ncclGetVersion(&nccl->version);
    if (result != ncclSuccess)
        throw_error(context, "ncclGetVersion failed with %s", nccl->ncclGetErrorString(result));
    return nccl;
}

GpuFacts driver_gpu_facts(Context *context, const Driver *driver, int ordinal) {
    GpuFacts gpu = {0};
    int minor = 0;
    DRIVER_CALL(context, driver, cuDeviceGet, &gpu.device, ordinal);
    DRIVER_CALL(context, driver, cuDeviceGetName, gpu.name, sizeof gpu.name - 1, gpu.device);
    DRIVER_CALL(context, driver, cuDeviceTotalMem, &gpu.bytes, gpu.device);
    DRIVER_CALL(context, driver, cuDeviceGetAttribute, &gpu.major,
                CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, gpu.device);
    DRIVER_CALL(context, driver, cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
                gpu.device);
    gpu.architecture = format_string(context, "sm_%d%d", gpu.major, minor);
    return gpu;
}
