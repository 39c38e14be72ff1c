// What choose_compression is made of.
#ifndef SHARDC_PASSES_COMPRESS_CHOOSE_H
#define SHARDC_PASSES_COMPRESS_CHOOSE_H

#include "passes/passes.h"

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

#endif
