// The kinds of step, and what is known of each. A collective also needs an op whose placements its row
// matches, and an entry in the table of each transport.
#pragma once

#include <stdbool.h>

typedef enum {
    STEP_KERNEL,
    STEP_MATMUL,
    STEP_CUDNN_ATTENTION,
    STEP_CUDNN_ATTENTION_GRAD,
    STEP_ALLREDUCE_SUM,
    STEP_ALLREDUCE_MAX,
    STEP_ALLGATHER,
    STEP_REDUCESCATTER,
    STEP_KINDS,
} StepKind;

// Which member of a Step's union a kind uses. A library call is one that the machine may be unable to make,
// so it belongs to an alternative that others follow.
typedef enum { STEP_CLASS_KERNEL, STEP_CLASS_MATMUL, STEP_CLASS_LIBRARY, STEP_CLASS_COLLECTIVE } StepClass;

// In a maximum of floats, a NaN wins.
typedef enum { REDUCE_NONE, REDUCE_SUM, REDUCE_MAX } ReduceOp;

typedef struct {
    const char *name; // in program files, op lists and traces, so it never changes
    StepClass class;
    // The other columns are for collectives.
    ReduceOp reduce;
    const char *label; // in pictures, and in bench-comm and its --collectives
    const char *noun;  // with its article, in messages
    int ring_rounds;   // how often a ring passes the whole tensor on
    // Whether that side of a transfer has a block for each rank of the group, or else one block.
    bool source_per_rank, destination_per_rank;
    bool is_benchmarked; // bench-comm times it, and CUDA tries it at several sizes before a run
} StepInfo;

static const StepInfo STEP_INFO[STEP_KINDS] = {
    [STEP_KERNEL] = {"kernel", .class = STEP_CLASS_KERNEL},
    [STEP_MATMUL] = {"matmul", .class = STEP_CLASS_MATMUL},
    [STEP_CUDNN_ATTENTION] = {"cudnn_attention", .class = STEP_CLASS_LIBRARY},
    [STEP_CUDNN_ATTENTION_GRAD] = {"cudnn_attention_grad", .class = STEP_CLASS_LIBRARY},
    [STEP_ALLREDUCE_SUM] = {"c_allreduce_sum", STEP_CLASS_COLLECTIVE, REDUCE_SUM, "all-reduce",
                            "an all-reduce", .ring_rounds = 2, .is_benchmarked = true},
    [STEP_ALLREDUCE_MAX] = {"c_allreduce_max", STEP_CLASS_COLLECTIVE, REDUCE_MAX, "all-reduce (max)",
                            "an all-reduce", .ring_rounds = 2},
    [STEP_ALLGATHER] = {"c_allgather", STEP_CLASS_COLLECTIVE, REDUCE_NONE, "all-gather", "an all-gather",
                        .destination_per_rank = true, .ring_rounds = 1, .is_benchmarked = true},
    [STEP_REDUCESCATTER] = {"c_reducescatter", STEP_CLASS_COLLECTIVE, REDUCE_SUM, "reduce-scatter",
                            "a reduce-scatter", .source_per_rank = true, .ring_rounds = 1,
                            .is_benchmarked = true},
};

// How many blocks the source, the destination, and the larger of them have in a group of so many ranks.
static inline int source_blocks(StepKind kind, int ranks) {
    return STEP_INFO[kind].source_per_rank ? ranks : 1;
}

static inline int destination_blocks(StepKind kind, int ranks) {
    return STEP_INFO[kind].destination_per_rank ? ranks : 1;
}

static inline int whole_blocks(StepKind kind, int ranks) {
    return STEP_INFO[kind].source_per_rank ? ranks : destination_blocks(kind, ranks);
}

// A block of a destination is made of block `block` of the sources of these ranks of the group.
typedef struct {
    int first_rank, end_rank, block;
} BlockTerms;

// Of that block of the destination of the rank with index `self`.
static inline BlockTerms block_terms(StepKind kind, int ranks, int self, int block) {
    bool reduces = STEP_INFO[kind].reduce != REDUCE_NONE;
    return (BlockTerms){reduces ? 0 : block, reduces ? ranks : block + 1,
                        STEP_INFO[kind].source_per_rank ? self : 0};
}
