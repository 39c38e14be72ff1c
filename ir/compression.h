// Compression: what a configuration asks for, and what that comes to for each layer.
#pragma once

#include "ir/model.h"

enum { MOST_BITS = 32, TERNARY_BITS = 2 };

// The key that ranks a score is its 32 bits and then its place, in 63 bits.
enum { PLACE_BITS = 31 };

// A ternary quantiser zeroes what is at most this share of the mean size.
#define TERNARY_THRESHOLD 0.7

typedef struct {
    const char *text;
    const char *place; // its JSON path
    bool has_related;
} LayerPattern;

// One of `different_groups`.
typedef struct {
    VEC(LayerPattern) modules, related;
    int64_t start_bits, target_bits, period;
    double dense_ratio;
} TechniqueGroup;

typedef struct {
    bool enabled;
    int64_t offset;
    bool asymmetric;
    bool in_forward, stochastic, mixes; // of weights
    int64_t quantize_groups;
    double change_ratio;
    bool is_static; // of activations
    bool learned;   // of masks
    int64_t heads;
    VEC(TechniqueGroup) groups;
} TechniqueConfig;

typedef struct {
    const char *prefix; // NULL if it is off
    Ids teacher_layers;
    Names others;
} LayerReduction;

typedef struct {
    const char *path;
    uint64_t fingerprint; // 0 if everything is off
    TechniqueConfig techniques[TECHNIQUES];
    LayerReduction reduction;
} CompressionConfig;

// Times are counts of updates.
typedef struct {
    int64_t start;
    int bits;
    int64_t mixed_from; // when the unquantised weight last had the whole share
} QuantizerPhase;

struct Quantizer {
    VEC(QuantizerPhase) phases; // before the first, it changes nothing
    bool asymmetric, stochastic;
    int64_t salt;
    // Of a weight: its equal runs, with the output features first. 0 is a run for each vector of the last
    // axis.
    int64_t groups;
    int output_axis;
    // The unquantised weight's share falls by `change_ratio` for this many updates, and is then 0.
    int64_t mixed_updates; // 0 if it never has one
    double change_ratio;
    bool has_range; // a fixed one
    double range[2];
};

typedef struct {
    Declaration *tensor; // the learned scores, or the mask; NULL if there is no such pruning
    bool learned;
    bool shrinks; // an export removes what is pruned
    int64_t start, keep;
    int output_axis; // of the tensor; among equal scores, those of earlier output features win
} Pruner;

// The layers that share a weight share this too.
struct WeightCompression {
    const Quantizer *quantizer; // NULL unless the weight is quantised
    Pruner pruners[TECHNIQUES];
    const Layer *deciders[TECHNIQUES]; // the first layer that each technique matches, or NULL
};

// The technique's key in a configuration.
const char *technique_name(Technique technique);
// A bit for each technique that applies to the layer.
unsigned layer_techniques(const Layer *layer);
int64_t keep_count(double dense_ratio, int64_t count);

// A quantiser that always acts, with these bits.
Quantizer *quantizer_create(Context *context, int bits, bool asymmetric);
// The phase in force after so many updates, or NULL before the first.
const QuantizerPhase *quantizer_phase(const Quantizer *quantizer, int64_t updates);

static inline int64_t constant_size(const Declaration *declaration, int axis) {
    return size_value(declaration->shape.sizes[axis]);
}
