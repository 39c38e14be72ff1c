#include "runtime/cpu/product.h"

#include <sched.h>

enum { END_SHIFT = 32 };

// Longer than the kernels between two matmuls usually take.
static const double PATIENCE_SECONDS = 2e-3;

void offer_items(Offer *offer, int first, int end) {
    offer->unclaimed = (uint64_t)end << END_SHIFT | (uint32_t)first;
}

int offer_claim(Offer *offer, bool from_back) {
    uint64_t seen = offer->unclaimed;
    for (;;) {
        int first = (int)(uint32_t)seen, end = (int)(seen >> END_SHIFT);
        if (first == end)
            return NO_ITEM;
        if (atomic_compare_exchange_weak(&offer->unclaimed, &seen,
                                         from_back ? seen - (UINT64_C(1) << END_SHIFT) : seen + 1))
            return from_back ? end - 1 : first;
    }
}

void offer_run(Offer *offer, int count, OfferedTask *task, const void *argument, float *scratch) {
    if (!offer) {
        for (int item = 0; item < count; item++)
            task(argument, item, scratch);
        return;
    }
    offer->task = task;
    offer->argument = argument;
    unsigned helped_at_end = offer->helped.count + (unsigned)count;
    offer_items(offer, 0, count);
    for (int item; (item = offer_claim(offer, false)) != NO_ITEM; helped_at_end--)
        task(argument, item, scratch);
    for (unsigned seen; (seen = offer->helped.count) != helped_at_end;)
        signal_wait(&offer->helped, seen, true, INFINITY);
}

void offer_arrive(Offer *own, Offer *other, float *scratch) {
    own->has_arrived = true;
    double idle_since = monotonic_seconds();
    while (!other->has_arrived && monotonic_seconds() - idle_since < PATIENCE_SECONDS) {
        int item = offer_claim(other, true);
        if (item == NO_ITEM) {
            sched_yield();
            continue;
        }
        // The task is read only after the claim, which keeps its owner from offering another.
        other->task(other->argument, item, scratch);
        signal_raise(&other->helped);
        idle_since = monotonic_seconds();
    }
}

void offer_leave(Offer *own) {
    own->has_arrived = false;
}
