// What the planner is given, and what it chooses.
#pragma once

#include "ir/graph.h"
#include "plan/machine.h"
#include "runtime/formulas.h"
#include "runtime/train/settings.h"

// workload.c: what a model is planned for, and what its predictions assume.

// What a source or a compiled program says of its dims.
typedef struct Interface Interface;

const Interface *interface_of_source(const Graph *graph);
const Interface *interface_of_program(Context *context, const Executable *program);

typedef struct {
    Machine machine;
    Target target;        // what is compiled for that machine; no device is probed
    int64_t memory_limit; // of a device; 0 if there is none
    Recipe recipe;
    const Interface *interface;

    // workload_settle fills in the rest.
    int64_t *dims;     // by dim, and then one more: the length of a cache, should there be one
    bool *assumed;     // by dim: nothing gave it, so it has a typical value
    int batch_dim;     // the one that counts samples, or -1
    Batching batching; // of all data-parallel ranks together
} Workload;

// Gives every dim a value. If `batch` is 0 and no -D gives it, it has a sample for each of the ranks.
void workload_settle(Context *context, Workload *workload, int64_t batch, int64_t micro_batches, int ranks);
// The bytes of the fullest rank, by the runtime's own memory plan.
int64_t workload_peak_bytes(Context *context, const Workload *workload, const Executable *executable);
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
