// CUDA source to a cubin, through NVRTC and the cache. It needs no GPU and no driver.
#ifndef SHARDC_RUNTIME_COMPILE_NVRTC_H
#define SHARDC_RUNTIME_COMPILE_NVRTC_H

#include "support/names.h"
#include "support/text.h"

// `architecture` is such as "sm_90".
Bytes nvrtc_compile(Context *context, const char *source, const char *architecture);
// As nvrtc_compile, with an NVRTC whose cubins this machine's driver can load.
Bytes nvrtc_compile_for_driver(Context *context, const char *source, const char *architecture);
// What kernels are compiled with, by an NVRTC of that version: 1203 is 12.3.
Names nvrtc_options(Context *context, int version, const char *architecture);
// NVRTC's version and file. Throws, with the way to get it, if it is missing.
const char *nvrtc_describe(Context *context);

#endif
