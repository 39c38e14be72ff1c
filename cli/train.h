// What `shardc train` tells of its steps: progress on stderr, and the log.
#ifndef SHARDC_CLI_TRAIN_H
#define SHARDC_CLI_TRAIN_H

#include <shardc.h>
#include <stdbool.h>
#include <stdio.h>

typedef struct {
    shardc_step_result result;
    bool evaluated;
    double held_out_loss;
} StepRecord;

typedef struct {
    shardc_training_info info; // as the run started
    bool on_terminal;
    double started, last_shown;
    double recent_seconds; // a moving mean of a step's
} ProgressView;

ProgressView progress_start_view(shardc_training_info info);
// A bar on a terminal, and plain lines elsewhere.
void progress_show(ProgressView *view, const StepRecord *record);
// Takes the bar away, if one is drawn, so that a line can be printed.
void progress_erase(void);

typedef struct {
    const char *path;
    int descriptor; // -1 without a log
} TrainLog;

// These two give 0 or the errno. In a job, only rank 0 has a log. The lines of steps up to `kept_steps` stay.
int log_open(TrainLog *log, const char *path, int64_t kept_steps);
int log_add(const TrainLog *log, const StepRecord *record);
// Gives an exit status, after printing the cause unless it is 0.
int log_report(const TrainLog *log, int cause);
void log_close(const TrainLog *log);

#endif
