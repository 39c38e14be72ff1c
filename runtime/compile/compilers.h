// Compiles the kernels of either device, through the cache.
#ifndef SHARDC_RUNTIME_COMPILE_COMPILERS_H
#define SHARDC_RUNTIME_COMPILE_COMPILERS_H

#include "support/names.h"
#include "support/text.h"

// host_compiler.c: C source to a shared object, with the system's C compiler.

// The best that this CPU runs, such as "x86-64-v3".
const char *host_architecture(void);
bool host_can_run(const char *architecture);

Bytes host_compile(Context *context, const char *source, const char *architecture);
// The compiler's path. Throws, with the way to get one, if there is none.
const char *host_compiler(Context *context);

// Runs the compiler, without the cache. A large module is compiled in parts, one on each core. `compiler` is
// a program's path and its flags.
Bytes host_build(Context *context, Names compiler, const char *source, int cores);

// nvrtc.c: CUDA source to a cubin. It needs no GPU and no driver.

// `architecture` is such as "sm_90".
Bytes nvrtc_compile(Context *context, const char *source, const char *architecture);
// As nvrtc_compile, with an NVRTC whose cubins this machine's driver can load.
Bytes nvrtc_compile_for_driver(Context *context, const char *source, const char *architecture);
// What kernels are compiled with, by an NVRTC of that version: 1203 is 12.3.
Names nvrtc_options(Context *context, int version, const char *architecture);
// NVRTC's version and file. Throws, with the way to get it, if it is missing.
const char *nvrtc_describe(Context *context);

#endif
