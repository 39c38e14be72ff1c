#ifndef SHARDC_API_COMPARE_H
#define SHARDC_API_COMPARE_H

#include "include/shardc.h"
#include "runtime/io/tensors.h"

// Two tensors of one shape. The result borrows the reference's name.
shardc_comparison compare_tensors(Context *context, const StoredTensor *reference, const StoredTensor *other);

#endif
