// How to train: the defaults, then a DeepSpeed configuration, a resumed checkpoint and the flags, each
// overriding the last.
#pragma once

#include "ir/options.h"
#include "ir/recipe.h"
#include "runtime/destination.h"

enum {
    MAX_MICRO_BATCHES = 4096,
    MAX_BATCH = 1 << 24,
    MAX_STATIC_OVERFLOWS = 100, // in a row, with a loss scale that cannot fall
};

#define MAX_STEPS (INT64_C(1) << 36)
// With less, f32 could take it for 0, and a gradient of 0 would give 0 / 0.
#define LEAST_EPSILON 1e-30
#define LEAST_LOSS_SCALE 0x1p-24
// Of rates, decays and the like, so that their products fit f32.
#define MAX_FACTOR 1e18

typedef enum { DECAY_NONE, DECAY_LINEAR, DECAY_COSINE } DecayKind;

// `absolute` + `relative` x the peak.
typedef struct {
    double absolute, relative;
} Rate;

typedef struct {
    double peak;
    int64_t warmup_steps;
    DecayKind decay;
    int64_t last_step;  // where the decay ends
    bool follows_steps; // nothing but --steps has said where
    Rate initial, final;
    bool logarithmic; // the warm-up
    bool lags;        // DeepSpeed's schedulers are at step -1 during the first update
} RateSchedule;

typedef struct {
    bool dynamic;
    double initial, least;
    int64_t window, hysteresis;
    bool consecutive_hysteresis;
} LossScaling;

typedef struct TrainSettings {
    TRAINING_ROWS(OPTION_FIELD)
    int64_t seed;
    RateSchedule rate;
    double betas[2];
    bool corrects_bias;
    bool couples_decay;             // Adam proper, which adds the decay to the gradient
    bool epsilon_inside_root;       // LAMB
    double least_ratio, most_ratio; // LAMB
    DType precision;
    LossScaling scaling;                    // a static scale of 1 unless the precision is f16
    const char *tokenizer;                  // as in TokenHints
    Destination destination;                // what goes with `save`
    const struct TrainSettings *configured; // before the checkpoint and the flags
} TrainSettings;

extern const Option TRAINING_OPTIONS[];

// What a checkpoint holds besides tensors.
typedef struct {
    int64_t steps;     // taken, skipped ones too
    int64_t updates;   // that changed the weights
    int64_t inherited; // updates under the same compression before this run, which its schedule counts too
    int64_t samples;   // read so far
    double loss;       // of the last step, by which its log is known; NaN if there is none
    double loss_scale;
    int64_t last_overflow;
    int64_t patience; // overflows until a dynamic scale falls; with a fixed one, overflows in a row
} Progress;

// Without a batch, micro-batches, steps or data.
TrainSettings train_defaults(void);
// The step that does what the settings ask, and no more.
Recipe training_recipe(const TrainSettings *settings);

Progress progress_start(const TrainSettings *settings);
// Of the next step.
double learning_rate(const TrainSettings *settings, const Progress *progress);
// For parameters whose first update comes after `start` others.
void fill_controls(const TrainSettings *settings, const Progress *progress, int64_t start,
                   float controls[CONTROL_COUNT]);
// Counts a step and its samples, and adjusts the loss scale. Throws, naming the step and counting nothing, if
// it overflowed (the loss or the norm is not finite) and no smaller scale is left.
void progress_advance(Context *context, const TrainSettings *settings, Progress *progress, bool overflowed);
