// What `shardc train` tells of its steps: progress on stderr, the log and the plot.
#ifndef SHARDC_CLI_TRAIN_H
#define SHARDC_CLI_TRAIN_H

#include "cli/cli.h"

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

enum { MOST_BINS = 1024 };

// Some points of a curve that follow each other.
typedef struct {
    int64_t count;
    double step_sum, loss_sum, least, most;
} Bin;

// All bins but the last are equally long. When they are used up, each two become one.
typedef struct {
    Bin bins[MOST_BINS];
    int count;
    int64_t points;
    double latest;
} Curve;

// Zeroed, it is empty.
typedef struct {
    Curve training, held_out, skipped;
    int64_t first_step, last_step;
} LossPlot;

void plot_add(LossPlot *plot, const StepRecord *record);
// `model` is its title, and `last_step` is the one that the run was to reach.
void plot_save(const LossPlot *plot, const char *path, const char *model, int64_t last_step);

typedef struct {
    const char *path;
    int descriptor; // -1 without a log
    bool restarts;  // the run may be another attempt at one that was killed before it saved
} TrainLog;

// Before the trainer is made, refuses a log that no resume could go on with.
TrainLog log_check(Context *context, const Arguments *arguments);
// Opens it on rank 0, until the context ends. The lines of the steps that the trainer has taken stay, and are
// added to the plot.
void log_open(Context *context, TrainLog *log, const Arguments *arguments, const shardc_trainer *trainer,
              LossPlot *plot);
// Gives 0 or the errno.
int log_add(const TrainLog *log, const StepRecord *record);
// Gives an exit status, after printing the cause unless it is 0.
int log_report(const TrainLog *log, int cause);

#endif
