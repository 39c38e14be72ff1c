// The search for the styles of layers: costs, the outline of a graph, the moves on it, and the search itself.
#pragma once

#include "passes/shard/sharder.h"
#include "plan/machine.h"

// cost.c: what the ops of a graph that is sharded along the tensor-parallel axis cost the first rank. The
// rest of the compiler is not run: the backward pass, the update and data parallelism are allowed for by
// formulas.

// A generation is passes over the prompt, of which a costing describes one, and then tokens.
typedef struct {
    int passes;
    double later_tokens;       // the first comes with the prompt
    const int64_t *token_dims; // NULL without a cache, where a token repeats the pass
    double positions;          // that a token attends to, on average
    double cache_growth;       // the cache's length over a pass's
} GenerationCosting;

// All that a cost depends on, besides the styles.
typedef struct {
    const Machine *machine;
    Mesh mesh;
    Strategy strategy;
    Recipe recipe;
    const int64_t *dims; // of one micro-batch of one rank
    double batch_share;  // where the batch is a constant, the part of it in that micro-batch; else 1
    int micro_batches;
    double block_share;   // of what all blocks keep for the backward pass, the part that the largest keeps
    double byte_price;    // in seconds, which a cost includes and an estimate does not
    double spared_share;  // of the blocks, the part that a recipe which recomputes leaves alone
    Size chunked_classes; // the width by which logits that are held in chunks are known, or NULL
    const GenerationCosting *generation; // NULL unless it generates
} CostContext;

// Of one micro-batch. The largest and the transient bytes are maxima over ops, and the rest are sums.
typedef struct {
    double forward_seconds, backward_seconds;
    double block_seconds;    // the part of the forward pass that recomputation repeats
    double product_seconds;  // the part of that which a selective one does not
    double link_seconds;     // the part of both passes that is collectives
    double hideable_seconds; // the part of those that can run beside the gradient of a weight
    double token_seconds, token_link_seconds; // of each later token, and its collectives' part
    double matrices, parameter_bytes, largest_parameter_bytes;
    double input_bytes;
    double kept_bytes, block_kept_bytes; // to the end of the forward pass, outside blocks and in them
    double boundary_bytes;               // of what enters and leaves blocks
    double product_bytes;                // of what selective recomputation keeps in blocks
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
// `narrow`: as an operand of a product.
double value_bytes(const CostContext *costing, const Value *value, bool narrow);
// Of a logical graph: the costing's `chunked_classes`.
Size chunked_classes(const Graph *graph, const Strategy *strategy);
// Whether what the op keeps is stored in 16 bits.
bool keeps_narrow(const CostContext *costing, const Op *op);
// What makes a value, as far as that decides whether the backward pass computes it again.
typedef enum { MAKER_OTHER, MAKER_NORM, MAKER_ACTIVATION, MAKER_GATE, MAKER_SUM } Maker;
Maker maker_of(const Value *value);
// What must outlast the forward pass because of an operand of the op, or its result. NULL if nothing.
const Value *kept_for(const CostContext *costing, const Op *op, int slot);
// Of such a value.
double kept_bytes(const CostContext *costing, const Value *value, bool narrow);

// Of what all blocks of a logical graph keep for the backward pass.
typedef struct {
    int count;
    double largest;
    double *spared; // by the number of blocks that are recomputed, from 0 to `count`
} BlockShares;

BlockShares block_shares(const Graph *graph, const int64_t *dims);
// All but what is kept, which several ops may share.
Usage op_usage(const CostContext *costing, const Op *op, bool in_block);
void usage_add(Usage *total, const Usage *usage, double times);

Cost usage_cost(const CostContext *costing, const Usage *usage);
// Of a whole step or run.
Estimate usage_estimate(const CostContext *costing, const Usage *usage);

// outline.c: a logical graph as the search sees it: a sequence of tasks, in which equal ones share a pattern.
// A pattern is solved once for each way in which its operands can arrive. Nothing here depends on the mesh.

enum { NO_SLOT = -1 };

// The layers that share a weight, and so one choice.
typedef struct {
    VEC(Layer *) layers;
    const Value *value;
    VEC(const Value *) biases; // by layer, or NULL
    int axes; // it may be left whole or split on one of so many first axes; 0 if it is not free
} Weight;

typedef struct Pattern Pattern;

typedef struct {
    const Pattern *pattern;
    const int *slots; // of the sequence, for each value that the pattern touches
} SequenceMember;

// It touches `count` values: first `reads` that were there before, then those that it brings in or makes.
struct Pattern {
    int id, reads, count;
    int uses;

    // One op or one output, by the example of its first use.
    const Op *op;
    const Output *output;
    const Value **values;
    const bool *survives;    // by value: it is read later
    const bool *on_boundary; // by value: it is made here, and goes into or out of a block
    bool in_block;
    const Weight *weight; // that is first used here, or NULL

    // A pattern without an op or an output is a sequence, whose first slots are the values that it reads.
    VEC(SequenceMember) members;
    int slot_count;
    const int *exits; // by value: its slot at the end, or NO_SLOT
};

typedef struct {
    Context *context;
    const Graph *graph;
    const CutHints *hints;
    int *last_use;                    // by value id: the place of the last op or output that touches it
    VEC(const Weight *) free_weights; // in the order of their first uses
    Map patterns;
    const Pattern *whole;
    int member_count; // in all sequences that are solved
} Outline;

// `graph` is pruned, and its styles are inherited. Layers without a `shard` line are free if `frees_layers`.
const Outline *outline_create(Context *context, const Graph *graph, bool frees_layers);

// Gives the free layers the styles that split each free weight on that axis.
void outline_apply(const Outline *outline, const int *weight_axes);

// moves.c: a move is what the sharder does with one op or output. It is found by running the sharder on it.

// Stands for all forms that lead to the same moves.
typedef int FormsId;

enum { NO_FORMS = 0 };

typedef enum { HOLD_KEPT, HOLD_KEPT_NARROW, HOLD_BOUNDARY } HoldKind;

typedef struct {
    const Value *value;
    HoldKind kind;
} Hold;

typedef struct {
    int id; // from 0
    const Pattern *pattern;
    int weight_axis; // what was chosen for the pattern's weight, if that is free
    VEC(const Op *) ops;
    VEC(Hold) holds; // values that no earlier move holds
} SharderMove;

typedef struct {
    ValueForms forms;
    uint64_t held; // a bit for each form and width
} KnownForms;

typedef struct {
    Context *context;
    const CostContext *costing;
    Sharder sharder;
    Map forms_ids;
    VEC(KnownForms) forms;
    Ids key;
    int move_count;
    SharderMove *move; // the one in the making
    uint64_t *held;    // by the value of its pattern, as in KnownForms
} Mover;

Mover *mover_create(Context *context, const Outline *outline, const CostContext *costing);
// `before` has the forms of what the pattern reads, and `after` gets those of all that it touches.
const SharderMove *mover_try(Mover *mover, const Pattern *pattern, int weight_axis, const FormsId *before,
                             FormsId *after);
// The costing may differ from the mover's in all but the tensor-parallel degree, sequence parallelism and
// the purpose.
Usage move_usage(const SharderMove *move, const CostContext *costing);

// search.c: chooses the styles of the free layers, by dynamic programming over an outline.

typedef struct {
    const SharderMove *move;
    int times;
} Tally;

typedef struct {
    Cost cost;
    int *weight_axes; // by free weight of the outline
    VEC(Tally) tallies;
} Plan;

typedef VEC(Plan) Plans;

typedef enum {
    SEARCH_ROUGH,    // the fastest plan and the leanest, in less time on a large graph
    SEARCH_EXTREMES, // the fastest plan and the leanest
    SEARCH_FRONT,    // those two, and the plans between them
} SearchDepth;

// The fastest first. The result is exact unless the graph has too many states or ways to keep them all.
Plans search_plans(Context *context, const Outline *outline, const CostContext *costing, SearchDepth depth);
// In any costing that move_usage allows.
Usage plan_usage(const Plan *plan, const CostContext *costing);
