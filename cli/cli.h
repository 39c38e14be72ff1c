// The command line: it parses arguments and prints, and leaves the rest to the public API.
#pragma once

#include "ir/options.h"

#include <shardc.h>
#include <stdio.h>

typedef enum {
    COMMAND_OPS,
    COMMAND_COMPILE,
    COMMAND_RUN,
    COMMAND_VERIFY,
    COMMAND_TRAIN,
    COMMAND_PLAN,
    COMMAND_GENERATE,
    COMMAND_IMPORT,
    COMMAND_EXPORT,
    COMMAND_MEASURE,
    COMMAND_BENCH_COMM,
    COMMAND_DOCTOR,
    COMMAND_COUNT
} CommandId;

typedef struct {
    OptionId id;
    const char *flag, *value;
} GivenOption;

typedef struct {
    CommandId command;
    shardc_options *options;
    const char *model;
    const char *values[OPTION_COUNT]; // the last of each: "" for a switch, or NULL if none is given
    GivenOption *given;               // every option, in order
    int given_count;
} Arguments;

// What a command has opened. It is freed only after an error has been reported, since freeing may wait for
// other ranks. The model and the tensors are opened together, and those that no option names are NULL.
typedef struct {
    shardc_model *model;
    shardc_tensors *weights, *inputs, *outputs;
    shardc_session *session;
    shardc_trainer *trainer;
    shardc_generator *generator;
} Handles;

typedef void CommandFunction(Context *context, const Arguments *arguments, Handles *handles);

typedef struct {
    const char *name, *usage, *summary;
    CommandFunction *run;
    bool joins_job; // under a launcher, it is one rank of many
} CliCommand;

extern const CliCommand COMMANDS[COMMAND_COUNT];

// The next value of that option from `*index` on, which moves past it; or NULL.
const char *next_value(const Arguments *arguments, OptionId id, int *index);
void print_overview(FILE *stream);
// False if there is nothing to run, since help or the version has been printed.
bool parse_arguments(Context *context, int count, char **words, Arguments *arguments);

// Throws an error of the API, and frees it. Accepts NULL.
void check(Context *context, shardc_error *error);
// A mistake in the command line. The message refers to the help.
_Noreturn void throw_misuse(Context *context, const char *format, ...) PRINTF_LIKE(2);
// These print an error that the command goes on after, and give its status. The first accepts NULL.
int report(shardc_error *error);
int report_failure(const char *format, ...) PRINTF_LIKE(1);
// Runs `body` in a context of its own, and reports what it throws.
void run_reporting(void (*body)(Context *, void *), void *argument);
// That of the first error that was reported, or 0.
int exit_status(void);

// The job of this process, or NULL.
shardc_job *current_job(void);
// Whether an error has ended the job, so that its ranks can no longer meet.
bool job_is_over(void);
// Whether this process prints, logs and writes results.
bool is_first_rank(void);
// Runs the command, within a job if it has one.
void run_command(Context *context, const Arguments *arguments);

// Opens the model, and the tensors that options name.
void open_model(Context *context, const Arguments *arguments, Handles *handles);
CommandFunction train_model, generate_ids, bench_comm;

// Whether the result is text for stdout, and not for the file of -o.
bool prints_text(const Arguments *arguments);
// Throws unless -o can be written, if it is needed. It includes check_overwrites.
void check_output(Context *context, const Arguments *arguments);
// Throws if a file to write is one that a flag names to be read, or to be written as well.
void check_overwrites(Context *context, const Arguments *arguments);
// Throws if a file to write is one that the opened model and tensors read.
void check_sources_kept(Context *context, const Arguments *arguments, const Handles *handles);
// Takes what a shardc_*_save_trace has given: prints the table, or else the error.
void report_trace(shardc_error *error, const char *const *table);
// Between these two, a request to stop waits, so that it leaves no temporary file.
void hold_interrupts(const char *output);
void release_interrupts(void);

// What `shardc train` tells of its steps: progress on stderr, the log and the plot.

typedef struct {
    shardc_step_result result;
    bool evaluated;
    double held_out_loss;
    shardc_throughput throughput;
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
