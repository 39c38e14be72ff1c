// The float formats, worked out from their definitions rather than with the kernels' bit tricks.
#ifndef SHARDC_TESTS_CUDA_FLOATS_H
#define SHARDC_TESTS_CUDA_FLOATS_H

#include "ir/dtype.h"
#include "support/text.h"

// The nearest, and a tie to even.
float round_to(DType dtype, double number);
// As a buffer of that type holds them, after rounding.
const void *store_floats(Context *context, DType dtype, const float *values, int64_t count);
float stored_float(DType dtype, const void *stored, int64_t index);

#endif
