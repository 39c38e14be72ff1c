// Stands in for the CUDA device in a build without the CUDA headers.
#include "runtime/cuda/cuda_device.h"

#include "runtime/compile/nvrtc.h"

#include <stdlib.h>

// In such a build, NVRTC's stand-in throws with the remedy.
static _Noreturn void refuse(Context *context) {
    nvrtc_describe(context);
    abort();
}

const DeviceKind *cuda_device(Context *context) {
    refuse(context);
}

const char *cuda_architecture(Context *context) {
    refuse(context);
}

const char *cuda_describe_gpus(Context *context) {
    refuse(context);
}

const char *cuda_describe_cublas(Context *context) {
    refuse(context);
}

const char *cuda_describe_nccl(Context *context) {
    refuse(context);
}
