// The real NVRTC with shardc's options, for tests that look at what it makes.
#pragma once

#include "support/context.h"

// The PTX. Throws if a kernel spills registers; but an architecture such as "compute_90" is not assembled.
const char *ptx_without_spills(Context *context, const char *source, const char *architecture);
// Of each thread, from the report of ptxas that follows such PTX.
int registers_of(Context *context, const char *ptx, const char *kernel);
