// C source to a shared object, through the system's C compiler and the cache.
#ifndef SHARDC_RUNTIME_COMPILE_HOST_COMPILER_H
#define SHARDC_RUNTIME_COMPILE_HOST_COMPILER_H

#include "support/names.h"
#include "support/text.h"

// The best that this CPU runs, such as "x86-64-v3".
const char *host_architecture(void);
bool host_can_run(const char *architecture);

Bytes host_compile(Context *context, const char *source, const char *architecture);
// The compiler's path. Throws, with the way to get one, if there is none.
const char *host_compiler(Context *context);

// Runs the compiler, without the cache. A large module is compiled in parts, one on each core. `compiler` is
// a program's path and its flags.
Bytes host_build(Context *context, Names compiler, const char *source, int cores);

#endif
