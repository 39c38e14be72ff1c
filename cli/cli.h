// The command line: it parses arguments and prints, and leaves the rest to the public API.
#ifndef SHARDC_CLI_CLI_H
#define SHARDC_CLI_CLI_H

#include "support/context.h"

#include <shardc.h>
#include <stdbool.h>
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
    const char *flag, *value;
} DataFlag;

typedef struct {
    CommandId command;
    shardc_options *options;
    const char *model, *output, *stage, *emit, *log, *plot, *html;
    const char *plan, *config, *grad, *save, *resume, *trace; // these are among the options too
    bool json, overwrites, resumes_saved;
    DataFlag *given; // every flag, in order
    int given_count;
    DataFlag *data; // each --inputs and --input, or each --tokens, or the trials of bench-comm
    int data_count;
} Arguments;

typedef struct {
    const char *name, *usage, *summary;
    int (*run)(const Arguments *arguments);
    bool joins_job; // under a launcher, it is one rank of many
} CliCommand;

extern const CliCommand COMMANDS[COMMAND_COUNT];

enum { PARSED = -1 };

// The value of the next such flag from `*index` on, which moves past it; or NULL.
const char *next_value(const Arguments *arguments, const char *flag, int *index);
// PARSED, or the exit status after help or an error has been printed.
int parse_arguments(int count, char **words, Arguments *arguments);
// Prints and frees an error, and gives its exit status. Accepts NULL.
int report(shardc_error *error);
int report_usage(const char *format, ...) __attribute__((format(printf, 1, 2)));
int report_failure(const char *format, ...) __attribute__((format(printf, 1, 2)));
// Runs `body` in a context of its own, and reports what it throws.
int run_reporting(void (*body)(Context *, void *), void *argument);

// The job of this process, or NULL.
shardc_job *current_job(void);
// Whether an error has ended the job, so that its ranks can no longer meet.
bool job_is_over(void);
// Whether this process prints, logs and writes results.
bool is_first_rank(void);
// Runs the command, within a job if it has one.
int run_command(const Arguments *arguments);

typedef struct {
    shardc_model *model;
    shardc_tensors *weights, *inputs;
} Materials;

int train_model(const Arguments *arguments, const Materials *materials);
int generate_ids(const Arguments *arguments, const Materials *materials);
int bench_comm(const Arguments *arguments);

// The -o of a command. The checks give an exit status, after printing why.
bool prints_text(const Arguments *arguments);
int check_output(const Arguments *arguments);
// That the files to write are none of those that the command reads, nor each other.
// `materials` may be NULL.
int check_spared(const Arguments *arguments, const Materials *materials);
// Takes what a shardc_*_save_trace has given: prints the table, or else the error.
int report_trace(shardc_error *error, const char *const *table);
// Between these two, a request to stop waits, so that it leaves no temporary file.
void hold_interrupts(const char *output);
void release_interrupts(void);

#endif
