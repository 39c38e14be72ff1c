// Checkpoints hold whole tensors, so any mesh resumes from them. docs/formats.md describes the format.
#ifndef SHARDC_RUNTIME_TRAIN_CHECKPOINT_H
#define SHARDC_RUNTIME_TRAIN_CHECKPOINT_H

#include "runtime/session.h"
#include "runtime/train/settings.h"
#include "support/json.h"

enum { CHECKPOINT_VERSION = 1 };

#define CHECKPOINT_WEIGHTS "model.safetensors"
// Keys of the files' metadata.
#define KEY_VERSION "shardc.version"
#define KEY_STATE_FILE "shardc.state_file"
#define KEY_STATE "shardc.state"

// Makes the folder if it is missing, checks that it can be written, and keeps other trainers out of it for as
// long as the context lives. A folder that was made for nothing is then removed.
void checkpoint_folder_claim(Context *context, const char *folder, const NamedFiles *companions);
// Throws if the folder has something else than a plain file of that name.
void checkpoint_folder_require_plain(Context *context, const char *folder, const char *name);
const char *state_file_name(Context *context, int64_t steps, uint64_t hash);
bool is_state_file_name(const char *name);
// Removes what killed saves have left and, unless `current` is NULL, the state files of other names.
void checkpoint_folder_tidy(Context *context, const char *folder, const char *current);

// The hash of a checkpoint is the sum of these over its tensors and its state, so their order does not count.
typedef struct NamedHash NamedHash;
NamedHash *named_hash_start(Context *context, const char *name);
void named_hash_add(NamedHash *hash, const void *bytes, int64_t length);
uint64_t named_hash_value(const NamedHash *hash);
uint64_t state_hash(Context *context, const char *state);

// How many values of the weights and the moments are not finite. Throws if ranks disagree on any.
int64_t count_non_finite(Context *context, Session *session);
// Refuses to save more values that are not finite than the run started with. `settings` has a text for each
// setting that a resume should repeat.
void checkpoint_save(Context *context, Session *session, const TrainSettings *training,
                     const Progress *progress, json_t *settings, int64_t non_finite_at_start);

typedef struct {
    const char *folder, *state_file;
    const TensorSet *weights, *moments;
    Progress progress;
    const char *optimizer;
    const json_t *constants, *settings;
} Checkpoint;

// Checks the version and the hash; in a job, one rank on each machine reads the files for that. They stay
// open as long as the context.
Checkpoint checkpoint_open(Context *context, const char *folder, Job *job);
// Whether `path` holds the weights of a checkpoint.
bool checkpoint_is_at(Context *context, const char *path);
// The updates behind the weights, if they were trained with that compression; else -1.
int64_t checkpoint_updates(Context *context, const TensorSet *weights, uint64_t compression);
// How a checkpoint's settings name it.
const char *compression_setting(Context *context, uint64_t compression);
// Throws, naming the first difference, if it is of another model or optimizer.
void checkpoint_require_fit(Context *context, const Checkpoint *checkpoint, const Evaluation *evaluation);

#endif
