// Runs the shardc program in the test's scratch folder.
#pragma once

#include "tests/harness.h"

#include <sys/resource.h>
#include <sys/types.h>

// The simulator's, for NVTX_INJECTION64_PATH. It is absent where CUDA has no NVTX.
#define PROFILER BUILD_FOLDER "/gpusim/libprofiler.so"

typedef struct {
    const char *line;     // the arguments, separated by spaces; a ~ is a space within one
    const char *variable; // NAME=VALUE
    const char *out;      // a file for stdout
    int resource;
    rlim_t limit;        // on that resource, unless 0
    const char *program; // in place of shardc
} Launch;

typedef struct {
    const char *out, *err;
} Printed;

// With these descriptors as stdout and stderr.
pid_t start_launch(Launch launch, int out, int err);
// Fails the test on any other exit status.
Printed expect_launch(int status, Launch launch);
#define EXPECT(status, ...) expect_launch(status, (Launch){.line = __VA_ARGS__})

// The names in the scratch folder, hidden ones too, in order and separated by spaces.
const char *scratch_names(void);
