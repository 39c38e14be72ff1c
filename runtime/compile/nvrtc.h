// CUDA source to a cubin, through NVRTC and the cache. It needs no GPU and no driver.
#ifndef SHARDC_RUNTIME_COMPILE_NVRTC_H
#define SHARDC_RUNTIME_COMPILE_NVRTC_H

#include "support/text.h"

// `architecture` is such as "sm_90". A spill to local memory is an error if `forbid_spills`.
Bytes nvrtc_compile(Context *context, const char *source, const char *architecture, bool forbid_spills);
// The same, with an NVRTC whose cubins this machine's driver can load.
Bytes nvrtc_compile_for_driver(Context *context, const char *source, const char *architecture);
// The PTX, which is not cached. A spill is an error, but an architecture such as "compute_90" is not
// assembled.
const char *nvrtc_ptx(Context *context, const char *source, const char *architecture);
// Its version and file. Throws, with the way to get it, if it is missing.
const char *nvrtc_describe(Context *context);

#endif
