#ifndef SHARDC_RUNTIME_CPU_CPU_DEVICE_H
#define SHARDC_RUNTIME_CPU_CPU_DEVICE_H

#include "runtime/device.h"

extern const DeviceKind CPU_DEVICE;

#endif
