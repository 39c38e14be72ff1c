// Statistics over equal runs of a whole weight, from the piece that a rank holds. The weight is read with its
// output features first, so a run may end in mid-row and lie on several ranks.
#ifndef SHARDC_OPS_RUNS_H
#define SHARDC_OPS_RUNS_H

#include "ops/row.h"

typedef struct {
    const Value *placed; // of the old graph
    int output_axis;
    int64_t count; // 0 for each vector of the last axis, of a tensor of any shape
} Runs;

// For each element of the piece, its place in that order.
Value *place_in_runs(Graph *graph, const Runs *runs);
int64_t whole_size(const Runs *runs, int axis);
int64_t run_length(const Runs *runs);
// The sum or the maximum of each element's run. It broadcasts with x.
Value *reduce_runs(Graph *graph, const Runs *runs, const OpType *type, Value *x);

// Completes a reduction of a value that was placed so, over the tensor's axes whose bits are set.
Value *complete_reduction(Graph *graph, const Value *placed, unsigned axes, const OpType *type, Value *x);

#endif
