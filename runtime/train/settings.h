// How to train: the defaults, overridden by a DeepSpeed configuration, overridden by flags.
#ifndef SHARDC_RUNTIME_TRAIN_SETTINGS_H
#define SHARDC_RUNTIME_TRAIN_SETTINGS_H

#include "ir/recipe.h"
#include "support/context.h"

enum { MAX_MICRO_BATCHES = 4096 };

typedef enum { DECAY_NONE, DECAY_LINEAR, DECAY_COSINE } DecayKind;

typedef struct {
    double peak;
    int64_t warmup_steps;
    DecayKind decay;
    int64_t last_step; // where the decay ends
    double final_rate;
} RateSchedule;

typedef struct {
    bool dynamic;
    double initial, least;
    int64_t window, hysteresis;
    bool consecutive_hysteresis;
} LossScaling;

typedef struct {
    int64_t batch, micro_batches, steps;
    Optimizer optimizer;
    RateSchedule rate;
    double betas[2], epsilon, weight_decay, clip;
    DType precision;
    LossScaling scaling; // a static scale of 1 unless the precision is f16
    bool shuffles, recomputes;
    const char *data;
    const char *held_out;                      // or NULL
    int64_t evaluate_every, evaluated_batches; // 0: only after the last step; 0: all that the file holds
    const char *save, *resume;                 // folders, or NULL
    int64_t save_every;                        // 0: only at the end
} TrainSettings;

// What a checkpoint holds besides tensors.
typedef struct {
    int64_t steps;   // taken, skipped ones too
    int64_t updates; // that changed the weights
    int64_t samples; // read so far
    double loss_scale;
    int64_t last_overflow, patience; // of dynamic loss scaling
} Progress;

Progress progress_start(const TrainSettings *settings);
// Of the next step.
double learning_rate(const TrainSettings *settings, const Progress *progress);
void fill_controls(const TrainSettings *settings, const Progress *progress, float controls[CONTROL_COUNT]);
// Counts a step, and adjusts the loss scale. Throws, naming the step, if it overflowed and no smaller scale
// is left.
void progress_advance(Context *context, const TrainSettings *settings, Progress *progress, bool overflowed);

#endif
