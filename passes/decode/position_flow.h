// Follows one axis of an input through a graph, by the factors of the ops' sharding rules.
#pragma once

#include "ops/ops.h"

// Where the followed index lies in a value: on `axis`, changing after every `inner` entries.
typedef struct {
    int axis; // NO_AXIS if the value does not depend on the input
    Size inner;
} Track;

typedef struct {
    Size length;   // of the followed axis
    int dim;       // that it is on one device, or -1
    Track *tracks; // by value id; they end at the mixer
    // The first op of each kind, or NULL.
    const Op *mixer;  // its result at one index depends on later ones, for all that is known
    const Op *binder; // its result depends on the length, or on the index itself
} AxisFlow;

// Along positions, an op that counts them is no obstacle, since it can resume after those in a cache.
AxisFlow follow_axis(const Graph *graph, const Value *input, int axis, bool is_positions);
// Whether that axis of the value is the followed one, and nothing more.
bool flow_fills(const AxisFlow *flow, const Value *value, int axis);
// Whether the op counts positions, and does so along the followed axis.
bool flow_counts_positions(const AxisFlow *flow, const Op *op);
