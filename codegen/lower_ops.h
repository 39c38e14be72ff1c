// The primitives that do not fuse, as views and steps.
#ifndef SHARDC_CODEGEN_LOWER_OPS_H
#define SHARDC_CODEGEN_LOWER_OPS_H

#include "codegen/emitter.h"

// What the rest of the graph allows an op.
typedef struct {
    bool overwrites;   // nothing else reads its first operand
    DType result_type; // 16 bits if the result is only ever rounded to them
} Freedom;

// Fills a view for each of the op's results.
void lower_op(Emitter *emitter, const Model *model, const Op *op, Freedom freedom, const View *operands,
              View *results);

#endif
