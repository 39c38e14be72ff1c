// What a model is planned for, and what its predictions assume.
#ifndef SHARDC_PLAN_PLANNING_H
#define SHARDC_PLAN_PLANNING_H

#include "driver/model.h"
#include "plan/machine.h"

typedef struct {
    Machine machine;
    Target target;        // what is compiled for that machine; no device is probed
    int64_t memory_limit; // of a device; 0 if there is none
    Recipe recipe;
    // By dim of the model or the program. One more follows them: the length of a cache, should there be one.
    int64_t *dims;
    bool *assumed;     // by dim: nothing gave it, so it has a typical value
    int batch_dim;     // the one that counts samples, or -1
    Batching batching; // of all data-parallel ranks together
} Workload;

// Of a source or of a compiled program. What the planner has chosen counts as given.
Workload model_workload(LoadedModel *model);
Workload model_workload_for(LoadedModel *model, Purpose purpose);

bool model_has_free_layers(const LoadedModel *model);
void model_plan(LoadedModel *model);
void program_require_room(LoadedModel *model);

// Such as "--tp 2 --dp 4 --zero 1". It leaves out the rewrites.
void print_mesh_flags(Text *text, Mesh mesh, const Strategy *strategy);

#endif
