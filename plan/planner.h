// What the planner is given, and what it chooses.
#pragma once

#include "ir/graph.h"
#include "plan/forecast/forecast.h"
#include "runtime/train/settings.h"

// workload.c: what a model is planned for, and what its predictions assume.

// What a source or a compiled program says of its dims.
typedef struct Interface Interface;

const Interface *interface_of_source(const Graph *graph);
const Interface *interface_of_program(Context *context, const Executable *program);

// What follows the prompts of a generation.
typedef struct {
    int64_t tokens;  // of each text
    bool is_assumed; // nothing gave that number, so the tokens take no room in the cache

    // workload_settle fills in the rest.
    int length_dim;            // that of the prompts, or -1 if their length is fixed
    int64_t prompt, positions; // of a text, at its first token and at its last
    bool exceeds_context;      // so the positions are only the prompt's
} Continuation;

enum { TYPICAL_NEW_TOKENS = 256 };

// The near-equal passes in which the prompts of a data-parallel rank go through the cache.
int continuation_passes(const Continuation *continuation, Target target, int64_t texts);

static inline int64_t continuation_mean_positions(const Continuation *continuation) {
    return (continuation->prompt + continuation->positions + 1) / 2;
}

typedef struct {
    Machine machine;
    Target target;        // what is compiled for that machine; no device is probed
    int64_t memory_limit; // of a device; 0 if there is none
    Recipe recipe;
    const Interface *interface;
    Continuation continuation; // of generation only

    // workload_settle fills in the rest.
    int64_t *dims;     // by dim, and then one more: the length of a cache, should there be one
    bool *assumed;     // by dim: nothing gave it, so it has a typical value
    int batch_dim;     // the one that counts samples, or -1
    Batching batching; // of all data-parallel ranks together
} Workload;

// Gives every dim a value. If `batch` is 0 and no -D gives it, it has a sample for each of the ranks.
void workload_settle(Context *context, Workload *workload, int64_t batch, int64_t micro_batches, int ranks);
// Of a generation whose length is a dim: its dims for a pass of that length, over a cache of so many
// positions.
const int64_t *workload_pass_dims(Context *context, const Workload *workload, int64_t length,
                                  int64_t positions);
// Without a machine, so for the memory only. Of generation, it is that of the prompts.
Scenario workload_scenario(Context *context, const Workload *workload, const Executable *executable);
// The bytes of the fullest rank, by the runtime's own memory plan.
int64_t workload_peak_bytes(Context *context, const Workload *workload, const Executable *executable);
// Whether it is a generation whose batch is only assumed.
bool workload_may_be_one_text(const Workload *workload);
// Such as "training on h100 with batch = 8 (assumed), seq = 128".
const char *workload_text(Context *context, const Workload *workload);
// Says that the model at `path` does not fit, since `subject` needs so many bytes.
const char *workload_shortage_text(Context *context, const Workload *workload, const char *path,
                                   const char *subject, int64_t bytes);

// Whether the graph has a scalar output `loss` that depends on a parameter.
bool has_trainable_loss(const Graph *graph);

// planner.c: chooses what the user has left open: styles, and under --devices the mesh and its use.

// A mesh, and a way to use it.
typedef struct {
    Mesh mesh;
    Strategy strategy;
    bool is_free;          // the planner chooses all that no flag fixes, as under --devices
    bool recomputes;       // in training, even without --recompute
    int recomputed_blocks; // how many, or 0 for all
    int micro_batches;     // 0 where the planner does not choose them
} Arrangement;

typedef struct {
    Graph *logical, *sharded;
    Executable *executable;
} CompiledCandidate;

typedef struct {
    const char *path;     // of the model, for messages
    const Graph *logical; // the planner sets the styles of its free layers, and changes nothing else
    const Names *fetched;
    Workload workload; // under the flags as they are given

    Mesh mesh; // a degree of 0 is open under --devices, and otherwise 1
    Strategy strategy;
    int devices; // 0 unless the planner is to choose the mesh
    bool frees_layers, fixes_zero, fixes_micro_batches;
    bool is_strict; // it is an error if nothing fits the memory limit

    // The first two are asked only of training, since a configuration may give its batch by the rank.
    TrainSettings (*training)(Context *context, const void *owner, const Arrangement *arrangement);
    bool (*accepts_batch)(Context *context, const void *owner, const Arrangement *arrangement);
    // `logical` is a copy, whose context is to hold all that is made from it.
    CompiledCandidate (*compile)(const void *owner, Graph *logical, const Arrangement *arrangement,
                                 const Workload *workload);
    const void *owner;
} PlanningProblem;

typedef struct {
    Arrangement arrangement;
    CompiledCandidate compiled; // zeroed unless the planner had to compile it, to be sure that it fits
} PlannerChoice;

// Tells the user what it has chosen. What it compiles lasts as long as the graph's context.
PlannerChoice planner_choose(const PlanningProblem *problem);

// Such as "--tp 2 --dp 4 --zero 1". It leaves out the rewrites.
void print_mesh_flags(Text *text, Mesh mesh, const Strategy *strategy);
