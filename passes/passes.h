// The passes. pipeline.c lists them in order.
#ifndef SHARDC_PASSES_PASSES_H
#define SHARDC_PASSES_PASSES_H

#include "ir/ops.h"

// Keeps only the named outputs; an empty list keeps all.
void select_outputs(Graph *graph, const Names *wanted);

// Needs a logical graph whose model has its mesh. Gives the graph after tensor-parallel sharding.
Graph *pipeline_shard(Graph *graph);
// Needs that graph. Gives the primitives that code generation takes.
Graph *pipeline_lower(Graph *graph);

// Removes ops that no output needs. Inputs and parameters stay, since they are the model's interface.
Graph *pass_prune(Graph *graph);
// Gives each layer that shares a weight the style that the weight's split implies.
Graph *pass_inherit_styles(Graph *graph);
// Applies the op table's rules along the tensor-parallel axis, and inserts the conversions they need.
Graph *pass_shard(Graph *graph);
// Adds the ids that embeddings and losses read as outputs to be checked.
Graph *pass_guard_ids(Graph *graph);
// Replaces composite ops by primitives.
Graph *pass_decompose(Graph *graph);
// Computes equal ops once.
Graph *pass_merge_equal(Graph *graph);

// The axis of a layer's weight that its style splits, or NO_AXIS.
int style_weight_axis(const Layer *layer);
// By value id: the cuts that would let a value's users keep it split.
Wishes *gather_wishes(const Graph *graph);

// Rebuilds a graph op by op. `rewrite` gets an op and its operands in the new graph, and returns its results
// there.
typedef Values Rewrite(Graph *graph, const Op *op, Value *const *operands, void *state);
Graph *rewrite_graph(const Graph *old, Level level, Rewrite *rewrite, void *state);

#endif
