// The primitives that do not fuse, as views and steps.
#ifndef SHARDC_CODEGEN_LOWER_OPS_H
#define SHARDC_CODEGEN_LOWER_OPS_H

#include "codegen/cuda/epilogue.h"
#include "codegen/lower_calls.h"

// Fills a view for each of the op's results.
void lower_op(Emitter *emitter, const Model *model, const Op *op, LowerOptions options, const View *operands,
              View *results);
// The third operand is the epilogue's bias or its total, if it has one. Gives the epilogue's result.
View lower_matmul_with(Emitter *emitter, const Op *op, const Epilogue *epilogue, const View *operands);

#endif
