// Cross-entropy sums exponentials relative to a row's maximum, which takes a second pass over the row. A
// GPU's thread can keep its own maximum so far instead, and rescale its sum when that grows.
#ifndef SHARDC_CODEGEN_CUDA_ONLINE_SUMS_H
#define SHARDC_CODEGEN_CUDA_ONLINE_SUMS_H

#include "codegen/kernel.h"

// The sum of exp(x - m), where m is the largest x or else -FLT_MAX. Its partial result is an ScExpSum.
extern const OpType ONLINE_SUM;

// A copy of a scheduled kernel, with that reduction in place of each sum that equals it.
const Kernel *with_online_sums(Context *context, const Kernel *kernel);

#endif
