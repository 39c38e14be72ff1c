// The ways to reach one state of which none is both slower and larger than another.
#ifndef SHARDC_PLAN_STYLES_FRONT_H
#define SHARDC_PLAN_STYLES_FRONT_H

#include "plan/styles/moves.h"

// One move, or one trail after another. The empty trail is NULL.
typedef struct Trail {
    const struct Trail *before, *last;
    const Move *move;
} Trail;

typedef struct {
    Cost cost;
    Trail trail;
} Way;

typedef VEC(Way) Front;

Cost cost_add(Cost a, Cost b);

static inline double cost_peak(Cost cost) {
    return cost.bytes + cost.transient_bytes;
}

// Keeps the front in the order of time. Of equal ways the earlier stays.
void front_offer(Context *context, Front *front, Way way);
// Leaves at most `most` ways, 2 or more: the fastest, the leanest, and some that are evenly spread between.
void front_thin(Front *front, int most);
const Way *front_leanest(const Front *front);

#endif
