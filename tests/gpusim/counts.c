#include "tests/gpusim/counts.h"

#include "tests/harness.h"

#include <dlfcn.h>

SimCounts take_sim_counts(void) {
    SimCounts *counts = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "sim_counts");
    ck_assert_msg(counts, "the test does not run on the simulator");
    SimCounts taken = *counts;
    *counts = (SimCounts){0};
    return taken;
}
