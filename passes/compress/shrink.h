// Removes pruned features from a logical graph, where that leaves its function as it is.
#ifndef SHARDC_PASSES_COMPRESS_SHRINK_H
#define SHARDC_PASSES_COMPRESS_SHRINK_H

#include "ops/ops.h"

// A weight and its biases are zero where the mask is.
typedef struct {
    const Layer *layer;
    Technique technique; // of rows or of heads
    const float *mask;   // for each output feature, or each input feature
} Pruned;

typedef VEC(Pruned) PrunedLayers;

// For each axis of a parameter: whether each index stays. NULL if all do.
typedef struct {
    const bool *axes[MAX_AXES];
} Survivors;

// Gives a map from parameters' names to their Survivors. It changes the shapes of the graph's values and the
// layers' parts in place, and no attribute, so the graph is then fit only for print_source. What cannot go is
// reported to `context`, which also owns the map.
Map shrink_graph(Context *context, Graph *graph, const PrunedLayers *pruned);

#endif
