// The gradient of each op, on a rank's own pieces.
#ifndef SHARDC_PASSES_DERIVE_GRADIENTS_H
#define SHARDC_PASSES_DERIVE_GRADIENTS_H

#include "ops/ops.h"

// The arrays are by the id of a forward value.
typedef struct {
    Graph *graph;
    bool *active;         // it depends on something whose gradient is wanted
    Value **gradients;    // the sum of what its users have contributed so far, or NULL
    const Op **completer; // of a partial maximum: the all-reduce
    Map placed;           // the values of the backward pass that have been given a placement
} Backward;

// Adds to the gradients of the op's active operands. Some result has a gradient.
void differentiate_op(Backward *backward, const Op *op);
// Adds a term, which is placed as the transpose of the forward value's placement says.
void contribute(Backward *backward, const Value *forward, Value *term);
// Zeros if nothing has contributed.
Value *gradient_of(Backward *backward, const Value *forward);

#endif
