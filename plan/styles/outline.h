// A logical graph as the search sees it: a sequence of tasks, in which equal ones share a pattern. A pattern
// is solved once for each way in which its operands can arrive. Nothing here depends on the mesh.
#ifndef SHARDC_PLAN_STYLES_OUTLINE_H
#define SHARDC_PLAN_STYLES_OUTLINE_H

#include "passes/passes.h"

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

#endif
