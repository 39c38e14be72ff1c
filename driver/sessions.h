// Makes a model ready to run, to train or to generate.
#ifndef SHARDC_DRIVER_SESSIONS_H
#define SHARDC_DRIVER_SESSIONS_H

#include "driver/model.h"
#include "runtime/train/trainer.h"

// What a session starts from. It is made in the model's context, and the session in one of its own.
typedef struct {
    const Executable *executable;
    SessionOptions options;
    TrainSettings training; // zeroed unless it trains
} SessionSetup;

// These compile the model and find its weights. `weights` may be NULL.
SessionSetup prepare_run(LoadedModel *model, Recipe recipe, const TensorSet *weights);
SessionSetup prepare_training(LoadedModel *model, const TensorSet *weights);
SessionSetup prepare_generation(LoadedModel *model, const TensorSet *weights);

Trainer *start_training(Context *context, const LoadedModel *model, SessionSetup *setup);
// Both are asked after a step.
bool is_evaluation_due(const Trainer *trainer);
bool is_save_due(const Trainer *trainer);
// After a failed step: whether the run is over, with finished steps that could still be saved.
bool needs_rescue(const Trainer *trainer);
// Saves those steps, and throws `cause` with a note of where they are.
_Noreturn void rescue_and_throw(Trainer *trainer, const char *cause);

typedef struct {
    Ids ids;
    const char *error; // why they are unknown, which matters only to a request without --eos; else NULL
} EndTokens;

EndTokens find_end_tokens(Context *context, const LoadedModel *model, const TensorSet *weights);
// The settings of one request. The end tokens apply unless it has --eos.
GenerateSettings generation_settings(Context *context, const Settings *settings, const EndTokens *end_tokens);

#endif
