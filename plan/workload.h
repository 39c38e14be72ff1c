// What a model is planned for, and what its predictions assume.
#ifndef SHARDC_PLAN_WORKLOAD_H
#define SHARDC_PLAN_WORKLOAD_H

#include "ir/graph.h"
#include "plan/machine.h"
#include "runtime/formulas.h"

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

#endif
