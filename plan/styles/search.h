// Chooses the styles of the free layers, by dynamic programming over an outline.
#ifndef SHARDC_PLAN_STYLES_SEARCH_H
#define SHARDC_PLAN_STYLES_SEARCH_H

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

// The ways to reach one state, of which none is both slower and larger than another.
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

typedef struct {
    const Move *move;
    int times;
} Tally;

typedef struct {
    Cost cost;
    int *weight_axes; // by free weight of the outline
    VEC(Tally) tallies;
} Plan;

typedef VEC(Plan) Plans;

typedef enum {
    SEARCH_ROUGH,    // the fastest plan and the leanest, in less time on a large graph
    SEARCH_EXTREMES, // the fastest plan and the leanest
    SEARCH_FRONT,    // those two, and the plans between them
} SearchDepth;

// The fastest first. The result is exact unless the graph has too many states or ways to keep them all.
Plans search_plans(Context *context, const Outline *outline, const CostContext *costing, SearchDepth depth);
// In any costing that move_usage allows.
Usage plan_usage(const Plan *plan, const CostContext *costing);

#endif
