// The ops that read packed weights.
#ifndef SHARDC_CODEGEN_LOWER_PACKED_H
#define SHARDC_CODEGEN_LOWER_PACKED_H

#include "codegen/emitter.h"

// The buffer of a rank's piece of a packed weight. Only these ops can read it.
View emit_packed_buffer(Emitter *emitter, Shape piece, int bits);
View lower_packed_rows(Emitter *emitter, const Op *op, const View *operands);
View lower_packed_matmul(Emitter *emitter, const Op *op, DType dtype, const View *operands);

#endif
