// The float formats, worked out from their definitions rather than with the kernels' bit tricks.
#pragma once

#include "ir/dtype.h"

// The nearest, and a tie to even.
float round_to(DType dtype, double number);
// An element of a buffer of that type.
void store_float(DType dtype, void *stored, int64_t index, float number);
float stored_float(DType dtype, const void *stored, int64_t index);
