// Runs the C compiler on a module of kernels. A large module is compiled in parts, one on each core.
#ifndef SHARDC_RUNTIME_COMPILE_HOST_BUILD_H
#define SHARDC_RUNTIME_COMPILE_HOST_BUILD_H

#include "support/names.h"
#include "support/text.h"

#define COMPILER_ADVICE "install one (apt install gcc), name it in CC, or run a program from `shardc compile`"

// Gives a shared object. `compiler` is a program's path and its flags.
Bytes host_build(Context *context, Names compiler, const char *source, int cores);

#endif
