// The ops that become calls of hand-written kernels.
#ifndef SHARDC_CODEGEN_LOWER_CALLS_H
#define SHARDC_CODEGEN_LOWER_CALLS_H

#include "codegen/emitter.h"

// What the rest of the graph allows an op.
typedef struct {
    bool overwrites;   // nothing else reads its first operand
    DType result_type; // 16 bits if the first result, or each of attention's gradients, is only ever rounded
                       // to them
} LowerOptions;

// False, having done nothing, if the op is not one of them.
bool lower_call(Emitter *emitter, const Op *op, LowerOptions options, const View *operands, View *results);

#endif
