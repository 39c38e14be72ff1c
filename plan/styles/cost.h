// What the ops of a graph that is sharded along the tensor-parallel axis cost the first rank. The rest of the
// compiler is not run: the backward pass, the update and data parallelism are allowed for by formulas.
#ifndef SHARDC_PLAN_STYLES_COST_H
#define SHARDC_PLAN_STYLES_COST_H

#include "ops/ops.h"
#include "plan/machine.h"

// All that a cost depends on, besides the styles.
typedef struct {
    const Machine *machine;
    Mesh mesh;
    Strategy strategy;
    Recipe recipe;
    const int64_t *dims; // of one micro-batch of one rank
    double batch_share;  // where the batch is a constant, the part of it in that micro-batch; else 1
    int micro_batches;
    double block_share; // of what all blocks keep for the backward pass, the part that the largest keeps
    double byte_price;  // in seconds, which a cost includes and an estimate does not
} CostContext;

// Of one micro-batch. The largest and the transient bytes are maxima over ops, and the rest are sums.
typedef struct {
    double forward_seconds, backward_seconds;
    double block_seconds;    // the part of the forward pass that recomputation repeats
    double link_seconds;     // the part of both passes that is collectives
    double hideable_seconds; // the part of those that can run beside the gradient of a weight
    double matrices, parameter_bytes, largest_parameter_bytes;
    double input_bytes;
    double kept_bytes, block_kept_bytes; // to the end of the forward pass, outside blocks and in them
    double boundary_bytes;               // of what enters and leaves blocks
    double transient_bytes;
} Usage;

// The part of an estimate that adds up from op to op, which is what the search can minimise.
typedef struct {
    double seconds, bytes;
    double transient_bytes; // on top of `bytes`
} Cost;

typedef struct {
    double seconds, bytes;
} Estimate;

static inline double cost_peak(Cost cost) {
    return cost.bytes + cost.transient_bytes;
}

static inline bool costing_differentiates(const CostContext *costing) {
    return costing->recipe.trains || costing->recipe.gradient != GRADIENT_NONE;
}

// Whether it is a parameter, perhaps converted or viewed.
bool is_weight(const Value *value);
// How the machine stores the operands and results of products.
DType rounded_type(const CostContext *costing);
// `narrow`: as an operand of a product.
double value_bytes(const CostContext *costing, const Value *value, bool narrow);
// Whether what the op keeps is stored in 16 bits.
bool keeps_narrow(const CostContext *costing, const Op *op);
// What must outlast the forward pass because of an operand of the op, or its result. NULL if nothing.
const Value *kept_for(const CostContext *costing, const Op *op, int slot);

// Of a logical graph: the costing's `block_share`.
double largest_block_share(const Graph *graph, const int64_t *dims);
// All but what is kept, which several ops may share.
Usage op_usage(const CostContext *costing, const Op *op, bool in_block);
void usage_add(Usage *total, const Usage *usage, double times);

Cost usage_cost(const CostContext *costing, const Usage *usage);
// Of a whole step or run.
Estimate usage_estimate(const CostContext *costing, const Usage *usage);

#endif
