// A few long columns would keep only a few blocks of a GPU busy. So one kernel reduces each stretch of them,
// and another reduces those results, both in a fixed order.
#ifndef SHARDC_CODEGEN_CUDA_SPLIT_COLUMNS_H
#define SHARDC_CODEGEN_CUDA_SPLIT_COLUMNS_H

#include "codegen/emitter.h"

// Takes a scheduled kernel. False, having done nothing, if it is not of that kind.
bool emit_split_columns(Emitter *emitter, const Kernel *kernel);
// Reduces the first axis of `parts` into `totals`, which has the other axes.
void emit_totals(Emitter *emitter, const OpType *reduction, View parts, View totals);

#endif
