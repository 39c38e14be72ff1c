// Work that a rank does from the front, and that a rank waiting for it may take from the back. Cores seldom
// run at the same speed, and heads seldom divide evenly.
#ifndef SHARDC_RUNTIME_CPU_OFFER_H
#define SHARDC_RUNTIME_CPU_OFFER_H

#include "runtime/comm/signal.h"

#include <stdint.h>

// `scratch` is that of the thread which runs it. Tasks do not throw.
typedef void OfferedTask(const void *argument, int item, float *scratch);

// Zeros are an offer of nothing.
typedef struct {
    _Atomic uint64_t unclaimed; // the first item, and in the upper half the end
    OfferedTask *task;
    const void *argument;
    Signal helped;
    atomic_bool has_arrived; // its rank, at a collective
    char apart[64];          // keeps each offer on its own cache line
} Offer;

// Returns when all items have run. Without an offer, they run here.
void offer_run(Offer *offer, int count, OfferedTask *task, const void *argument, float *scratch);
// Takes items of the other rank, until that has arrived too or has long offered none.
void offer_arrive(Offer *own, Offer *other, float *scratch);
void offer_leave(Offer *own);

#endif
