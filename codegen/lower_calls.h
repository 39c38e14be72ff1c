// The ops that become calls of hand-written kernels.
#ifndef SHARDC_CODEGEN_LOWER_CALLS_H
#define SHARDC_CODEGEN_LOWER_CALLS_H

#include "codegen/emitter.h"

// False, having done nothing, if the op is not one of them. If `overwrites`, a result may take the first
// operand's memory.
bool lower_call(Emitter *emitter, const Op *op, bool overwrites, const View *operands, View *results);

#endif
