#ifndef SHARDC_DRIVER_COMPARE_H
#define SHARDC_DRIVER_COMPARE_H

#include "include/shardc.h"
#include "program/executable.h"
#include "runtime/io/tensors.h"

// One for each tensor, in the order of `other`, which the executable gave.
shardc_comparison *compare_outputs(Context *context, const Executable *executable, const TensorSet *reference,
                                   const TensorSet *other);

#endif
