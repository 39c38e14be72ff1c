// Where each buffer of a rank lies, decided before anything runs.
#ifndef SHARDC_RUNTIME_MEMORY_PLAN_H
#define SHARDC_RUNTIME_MEMORY_PLAN_H

#include "runtime/formulas.h"

// Parameters and moments have an arena of their own, so that they stay when the dims change.
typedef enum { ARENA_WORK, ARENA_PARAMETERS, ARENAS } Arena;

typedef struct {
    int64_t *offsets, *bytes; // by buffer
    int64_t arena_bytes[ARENAS];
} MemoryPlan;

static inline Arena buffer_arena(const Buffer *buffer) {
    return buffer->persistent ? ARENA_PARAMETERS : ARENA_WORK;
}

// Buffers whose lifetimes do not meet share memory, if `reuse`. Each has room for any micro-batch.
MemoryPlan plan_memory(Context *context, const Evaluation *evaluation, bool reuse);

#endif
