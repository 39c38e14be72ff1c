// Runs models through the public API. Options are written "tp=2 fetch=loss per-rank".
// The device is the CPU, or what SHARDC_TEST_DEVICE names. Handles are freed when the test ends.
#pragma once

#include "tests/harness.h"

#include <shardc.h>

typedef struct {
    const char *shape; // such as "[2, 3]"
    int64_t count;
    float *values;
} Floats;

bool on_cuda(void);
// Fails the test on an error.
void must(shardc_error *error);
// Fails the test without one.
const char *message_of(shardc_error *error);

shardc_options *make_options(const char *options);
shardc_model *open_text(const char *text, const char *options);
shardc_model *open_path(const char *path, const char *options);
// Op types of a stage, separated by spaces; only the collectives if `prefix` is "c_".
const char *ops_of(shardc_model *model, const char *stage, const char *prefix);

// Tensors written as "x: f32[2, 2] = 1 2 3 4; ids: i64[1] = 0". A list that is too short repeats;
// "count" gives 0, 1, 2, ...
shardc_tensors *make_tensors(const char *text);
shardc_tensors *open_tensors(const char *path);

shardc_error *try_run(shardc_model *model, const shardc_tensors *weights, const shardc_tensors *inputs,
                      shardc_tensors **outputs);
shardc_tensors *run_model(shardc_model *model, const shardc_tensors *weights, const shardc_tensors *inputs);
// `weights` may be NULL.
shardc_tensors *run_text(const char *text, const char *options, const char *weights, const char *inputs);
const char *run_error(const char *text, const char *options, const char *weights, const char *inputs);

Floats floats_of(shardc_tensors *tensors, const char *name);
// Every expected tensor has its shape, and its values within 3e-5 of the largest, plus 2e-6. Gradients count
// if the run gave any.
// Infinities and NaN must be matched exactly. `what` is shown on failure.
void assert_tensors(shardc_tensors *got, shardc_tensors *expected, const char *what);
void assert_same_bits(shardc_tensors *a, shardc_tensors *b);
