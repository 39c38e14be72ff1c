// The CUDA device. A build without the CUDA headers has the same functions, which say so.
#ifndef SHARDC_RUNTIME_CUDA_CUDA_DEVICE_H
#define SHARDC_RUNTIME_CUDA_CUDA_DEVICE_H

#include "runtime/device.h"

// Throws, with the cause and the remedy, unless there is a driver with a GPU.
const DeviceKind *cuda_device(Context *context);
// The first GPU's architecture, such as "sm_90".
const char *cuda_architecture(Context *context);

// For `doctor`: each gives a line, or throws with the way to get what is missing.
const char *cuda_describe_gpus(Context *context);
const char *cuda_describe_cublas(Context *context);
const char *cuda_describe_nccl(Context *context);

#endif
