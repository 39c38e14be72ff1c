// A training program on its devices, with its data and its progress.
#pragma once

#include "runtime/inputs.h"
#include "runtime/train/checkpoint.h"
#include "runtime/train/data.h"

typedef struct {
    const Dataset *dataset;
    const int64_t *dims;
    bool has_good_computed_ids; // for every batch
} Samples;

// A batch on the host.
typedef struct {
    Context *context;
    const Samples *samples;
    int64_t position;
    uint64_t stamp;          // of the file, before it was read
    const TensorSet *inputs; // NULL if that failed
    IdFindings findings;
} HostBatch;

typedef struct {
    Context *context;
    Context *call; // lasts until the next call
    const Executable *executable;
    TrainSettings settings;
    uint64_t seed;
    Session *session;
    Context *loading;           // NULL once the devices hold the weights
    Checkpoint checkpoint;      // lives in `loading`, and is zeroed unless it resumes
    Samples training, held_out; // each is zeroed without its file
    int64_t held_out_batches;
    HostBatch current, ahead; // `ahead` was read while the devices ran `current`
    Progress progress;
    CheckpointFolder *folder; // NULL unless this process writes checkpoints
    json_t *run; // what a checkpoint records besides the progress; NULL unless this is rank 0 and needs it
    int64_t kept_steps; // up to these, it has nothing to lose
    int64_t non_finite_at_start;
    bool updating; // it stays set if an update fails part of the way
    bool has_noted_ignored;
    bool has_diverged; // the last step failed by a value that is not finite, though its batch had none
} Trainer;

typedef struct {
    double loss, norm, learning_rate, loss_scale;
    bool skipped;
} StepResult;

// Checks the data, the checkpoint and the place to save, and only then compiles and loads. The executable
// must outlive the context.
Trainer *trainer_create(Context *context, const Executable *executable, const TrainSettings *settings,
                        SessionOptions options);
// `given` is NULL if the settings name the data. Bad data, and a loss that is not finite, throw and change
// nothing.
StepResult trainer_step(Trainer *trainer, const TensorSet *given);
// The mean of the held-out batches' losses.
double trainer_evaluate(Trainer *trainer);
void trainer_save(Trainer *trainer);
// For a run that cannot go on: saves its finished steps, and gives the folder. Weights that have diverged do
// not replace a checkpoint, and go to a folder within its own.
const char *trainer_rescue(Trainer *trainer);
// Fills the tensors that trainer_add_weights has added.
void trainer_fetch_weights(Trainer *trainer, void **wholes);

// Gives the context for one call to the trainer. Throws if the weights are lost.
Context *trainer_start_call(Trainer *trainer);
// Adds a whole tensor for each parameter, in a job only on rank 0, and gives their memory.
void **trainer_add_weights(Context *context, const Trainer *trainer, TensorSet *set);
// Plans the memory for these dims. The first time, it also compiles and loads.
void trainer_bind(Trainer *trainer, const int64_t *dims);
// A checkpoint's record of the settings, the model and the data.
json_t *trainer_describe_run(const Trainer *trainer);
// Tells the user where the run is not as the one that saved the checkpoint.
void trainer_report_changes(const Trainer *trainer, const Checkpoint *checkpoint);
// Throws unless all processes of the job train alike. `state_file` names the checkpoint, or is NULL.
void trainer_agree(const Trainer *trainer, Job *job, const char *state_file);
