// The ops that become calls of hand-written kernels.
#ifndef SHARDC_CODEGEN_LOWER_CALLS_H
#define SHARDC_CODEGEN_LOWER_CALLS_H

#include "codegen/emitter.h"

// False, having done nothing, if the op is not one of them.
bool lower_call(Emitter *emitter, const Op *op, const View *operands, View *results);
// op_scatter_add in place. The table is dense and f32, and shares no memory with the ids or the rows.
void emit_scatter_add(Emitter *emitter, View table, View ids, View rows);

#endif
