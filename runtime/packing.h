// Places blocks of memory with known lifetimes, the largest first, each as low as it can lie.
#pragma once

#include "support/containers.h"

typedef struct {
    int buffer, first_step, last_step; // the steps are -1 or more
    int64_t start, bytes;
} Slot;

typedef VEC(Slot) Slots;

// Reorders the slots and sets their starts. Returns the bytes that they span, but gives up and returns
// `bound` as soon as they reach it.
int64_t pack_by_size(Context *context, const Slots *slots, int64_t bound);
