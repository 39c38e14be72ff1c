// The settings that decide each update, as a checkpoint keeps them for the run that resumes it.
#ifndef SHARDC_RUNTIME_TRAIN_COURSE_H
#define SHARDC_RUNTIME_TRAIN_COURSE_H

#include "runtime/train/checkpoint.h"

json_t *course_record(Context *context, const TrainSettings *settings);
// `settings` are those of the defaults and the configuration, before any flag. They take the saved values,
// except where `config`, which may be NULL, now states others than the saved run's did. `configured` starts
// equal to them, and takes what the last configuration stated.
void course_resume(Context *context, const Checkpoint *checkpoint, const json_t *config,
                   TrainSettings *configured, TrainSettings *settings);
// Such as "--lr 1e-05, --clip 0.1", for the values that differ from `other`.
const char *course_differences(Context *context, const TrainSettings *settings, const TrainSettings *other);

#endif
