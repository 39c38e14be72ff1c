// Where each buffer of a rank lies, decided before anything runs.
#ifndef SHARDC_RUNTIME_MEMORY_PLAN_H
#define SHARDC_RUNTIME_MEMORY_PLAN_H

#include "runtime/formulas.h"

typedef struct {
    int64_t *offsets, *bytes; // by buffer
    int64_t arena_bytes[ARENAS], total_bytes;
} MemoryPlan;

// Buffers whose lifetimes do not meet share memory, if `reuse`. Each has room for any micro-batch.
MemoryPlan plan_memory(Context *context, const Evaluation *evaluation, bool reuse);

#endif
