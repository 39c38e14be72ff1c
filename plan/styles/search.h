// Chooses the styles of the free layers, by dynamic programming over an outline.
#ifndef SHARDC_PLAN_STYLES_SEARCH_H
#define SHARDC_PLAN_STYLES_SEARCH_H

#include "plan/styles/moves.h"

typedef struct {
    const SharderMove *move;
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
