// Carries splits along one mesh axis through a graph. Each op follows the first split operand that its rule
// accepts, weights first, and the other operands are converted to fit. With none, it is replicated.
#pragma once

#include "passes/passes.h"

#define REPLICATED ((const Placement){.kind = PLACEMENT_REPLICATED})

// What became of a value of the old graph.
typedef struct {
    Values values; // the first as it was made, then its conversions; none for a parameter not yet placed
    // A layer's parameter is stored as its style says, and never converted to another split.
    bool pinned;
    int pinned_axis;
    Sizes stated_parts;
    bool at_rest; // it is split only to save memory, and its users take it whole
} ValueForms;

typedef struct {
    Graph *graph;
    MeshAxis mesh_axis;
    int ranks;
    ValueForms *forms;
    const CutHints *hints;
    Size batch; // a rank's, when cutting micro-batches
} Sharder;

// With an empty new graph.
Sharder sharder_create(Model *model, MeshAxis mesh_axis, int old_value_count);
const Placement *sharder_placement(const Sharder *sharder, const Value *value);
bool sharder_has_placed(const Sharder *sharder, const Value *old);
// Of each operand as it was made; replicated for one not yet placed.
Placement *sharder_present(const Sharder *sharder, const Op *op);
bool sharder_try_leader(const Sharder *sharder, const Op *op, const Placement *present, int leader,
                        Signature *signature);
// Nothing else splits an axis that tensor parallelism does. A micro-batch takes whole samples of a rank's
// own.
bool sharder_can_split(const Sharder *sharder, const Value *old, const Placement *placement);

Value *sharder_add_collective(const Sharder *sharder, const OpType *type, Value *value,
                              const Placement *split, const Op *beside);
// Its operands must have been placed.
void sharder_op(const Sharder *sharder, const Op *op);
void sharder_output(const Sharder *sharder, Output output, Placement wanted);

// The steps of tensor-parallel sharding. The planner takes them one at a time, to see what each would do.
// shard_pin comes first; either of its forms may be NULL.
void shard_pin(const Layer *layer, ValueForms *weight, ValueForms *bias);
// Places an input or a parameter, unless its cut depends on its first use.
void shard_stored(const Sharder *sharder, const Op *op);
void shard_op(const Sharder *sharder, const Op *op);
void shard_output(const Sharder *sharder, const Output *output);
