// Choosing the layers to compress, and shrinking them for an export.
#pragma once

#include "passes/passes.h"

// What choose_compression is made of.

typedef VEC(Layer *) Layers;
typedef struct Searcher Searcher;

// `path` is the configuration's. All its searches share one limit of time.
Searcher *searcher_create(Context *context, const Model *model, const char *path);
// The linear layers and embeddings in whose paths the pattern occurs.
Layers search_layers(Searcher *searcher, const LayerPattern *pattern);

// A layer that is quantised after each update.
typedef struct {
    Quantizer *quantizer;
    const TechniqueGroup *group;
} ScheduledQuantizer;

// Gives each its phases. They are in the order of the model.
void schedule_bit_reductions(Context *context, const TechniqueConfig *config,
                             const ScheduledQuantizer *layers, int count);

// Names the teacher of each parameter.
void reduce_layers(Model *model, const CompressionConfig *config);

// shrink.c: removes pruned features from a logical graph, where that leaves its function as it is.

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
