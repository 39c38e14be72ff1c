// The steps of tensor-parallel sharding. The planner takes them one at a time, to see what each would do.
#ifndef SHARDC_PASSES_SHARD_SHARD_H
#define SHARDC_PASSES_SHARD_SHARD_H

#include "passes/shard/sharder.h"

// Comes first. Either of the forms may be NULL.
void shard_pin(const Layer *layer, ValueForms *weight, ValueForms *bias);
// Places an input or a parameter, unless its cut depends on its first use.
void shard_stored(const Sharder *sharder, const Op *op);
void shard_op(const Sharder *sharder, const Op *op);
void shard_output(const Sharder *sharder, const Output *output);

#endif
