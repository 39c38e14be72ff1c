// The command line: it parses arguments and prints, and leaves the rest to the public API.
#ifndef SHARDC_CLI_CLI_H
#define SHARDC_CLI_CLI_H

#include "ir/options.h"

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
    OptionId id;
    const char *flag, *value;
} GivenOption;

#define TEXT_FIELD(id, flag, value, commands, name, help) const char *name;

typedef struct {
    CommandId command;
    shardc_options *options;
    const char *model;
    // The last value of each option that only the command knows: "" for a switch, or NULL if none is given.
    ALL_ROWS(SKIP, TEXT_FIELD, SKIP)
    GivenOption *given; // every option, in order
    int given_count;
} Arguments;

typedef struct {
    const char *name, *usage, *summary;
    int (*run)(const Arguments *arguments);
    bool joins_job; // under a launcher, it is one rank of many
} CliCommand;

extern const CliCommand COMMANDS[COMMAND_COUNT];

enum { PARSED = -1 };

// The next value of that option from `*index` on, which moves past it; or NULL.
const char *next_value(const Arguments *arguments, OptionId id, int *index);
// The last value of that option: "" for a switch, or NULL if none is given.
const char *last_value(const Arguments *arguments, OptionId id);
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

// What a command has opened. The tensors are NULL where no option names any.
typedef struct {
    shardc_model *model;
    shardc_tensors *weights, *inputs;
} Operands;

int train_model(const Arguments *arguments, const Operands *operands);
int generate_ids(const Arguments *arguments, const Operands *operands);
int bench_comm(const Arguments *arguments);

// The -o of a command. The checks give an exit status, after printing why.
bool prints_text(const Arguments *arguments);
int check_output(const Arguments *arguments);
// That the files to write are none of those that flags name to be read, nor each other.
int check_overwrites(const Arguments *arguments);
// That they are none of the files that the opened model and tensors read either.
int check_operands_kept(const Arguments *arguments, const Operands *operands);
// Takes what a shardc_*_save_trace has given: prints the table, or else the error.
int report_trace(shardc_error *error, const char *const *table);
// Between these two, a request to stop waits, so that it leaves no temporary file.
void hold_interrupts(const char *output);
void release_interrupts(void);

#endif
