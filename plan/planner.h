// Chooses what the user has left open: styles, and under --devices the mesh and its use.
#ifndef SHARDC_PLAN_PLANNER_H
#define SHARDC_PLAN_PLANNER_H

#include "plan/workload.h"
#include "runtime/train/settings.h"

// A mesh, and a way to use it.
typedef struct {
    Mesh mesh;
    Strategy strategy;
    bool is_free;      // the planner chooses all that no flag fixes, as under --devices
    bool recomputes;   // in training, even without --recompute
    int micro_batches; // 0 where the planner does not choose them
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

#endif
