// Runs a user's calls again and again, each time with another failure, and holds the outcome to a clean
// run's.
#pragma once

#include "tests/failures/inject.h"
#include "tests/models/run.h"

// One run's handles, which are freed after it, and what it has found.
typedef struct {
    shardc_options *options;
    shardc_model *model;
    shardc_tensors *weights, *inputs, *outputs;
    shardc_session *session;
    shardc_trainer *trainer;
    shardc_generator *generator;
    Text results;
} Trial;

// Gives false if it had to give up.
typedef bool Scenario(Trial *trial);

// Checks the error and the files, and frees the error. Gives whether there was one.
bool has_failed(shardc_error *error);
// Whether the error says `reason`. Any other is as for has_failed.
bool is_refused(shardc_error *error, const char *reason);
void must_recover(shardc_error *error);

#define FAILS(call) (inject_start(), has_failed(call))
#define IS_REFUSED(call, reason) (inject_start(), is_refused(call, reason))
// A user may try again, and the handles must then still give the right results.
#define CALL(call)              \
    do {                        \
        if (FAILS(call))        \
            must_recover(call); \
    } while (0)

// Enters the test's folder, and makes "out" there for what a scenario writes.
void sweep_prepare(void);
// Runs it without a failure, such as to leave older files in "out".
void run_plainly(Scenario *scenario);
// Each run finds "out" as it is now, and with `cold` an empty kernel cache. It takes `samples` of the points
// of failure, or as many as SHARDC_TEST_FAILURES says.
void sweep(Scenario *scenario, int samples, bool cold);
