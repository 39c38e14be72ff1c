// What this machine has, in words.
#include "runtime/cuda/cuda_device.h"

#include "runtime/cuda/libraries.h"

const char *cuda_architecture(Context *context) {
    return driver_gpu_facts(context, driver_load(context), 0).architecture;
}

const char *cuda_describe_gpus(Context *context) {
    const Driver *driver = driver_load(context);
    Text line = {.context = context};
    int alike = 1;
    for (int i = 0; i < driver->gpu_count; i++) {
        GpuFacts gpu = driver_gpu_facts(context, driver, i);
        if (i + 1 < driver->gpu_count &&
            strcmp(gpu.name, driver_gpu_facts(context, driver, i + 1).name) == 0) {
            alike++;
            continue;
        }
        text_printf(&line, "%d x %s (%s, %.1f GiB), ", alike, gpu.name, gpu.architecture,
                    (double)gpu.bytes / (1 << 30));
        alike = 1;
    }
    text_printf(&line, "driver for CUDA %d.%d", driver->version / 1000, driver->version % 1000 / 10);
    return text_string(&line);
}

// cuBLAS and NCCL number their versions alike.
static const char *describe_library(Context *context, const char *title, int version, const char *path) {
    return format_string(context, "%s %d.%d.%d (%s)", title, version / 10000, version / 100 % 100,
                         version % 100, path);
}

const char *cuda_describe_cublas(Context *context) {
    const Cublas *cublas = cublas_load(context);
    return describe_library(context, "cuBLASLt", (int)cublas->cublasLtGetVersion(), cublas->path);
}

const char *cuda_describe_nccl(Context *context) {
    const char *path = NULL;
    int version = nccl_version(nccl_load(context), &path);
    return describe_library(context, "NCCL", version, path);
}
