// Which slices of a graph's values stand or fall together. A feature is one index of one axis of one value.
// Ops join features into classes, by their sharding rules: whatever can be split can also be left out.
#ifndef SHARDC_PASSES_COMPRESS_FEATURES_H
#define SHARDC_PASSES_COMPRESS_FEATURES_H

#include "ops/ops.h"

enum { NO_FEATURE = -1 };

typedef struct {
    int parent;
    bool is_zero;     // the whole slice
    const Op *keeper; // of a class: an op that would give something else without it; or NULL
} FeatureNode;

typedef struct {
    Context *context;
    const Graph *graph;
    int (*firsts)[MAX_AXES]; // by value id; NO_FEATURE for an axis that cannot shrink
    FeatureNode *items;
    int count;
    Map parameters; // by name: the value
    Map quantizers; // by the path of a layer: that of its input
} Features;

// Each is a class of its own, and none is zero.
Features features_create(Context *context, const Graph *graph);
// Follows zeros from the parameters, and makes the classes.
void features_connect(Features *features);
int feature_class(const Features *features, int feature);

#endif
