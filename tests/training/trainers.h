// Trains through the public API. The scratch folder is the working folder, so options may name files in it.
#pragma once

#include "tests/models/run.h"

#include "support/json.h"

#define TEXT(...) format_string(test_context, __VA_ARGS__)

// Two linear layers with dropout between them, and a squared error. Opening it writes "data.safetensors",
// which has 7 samples. Options follow "data=data.safetensors batch=3 steps=6".
shardc_model *open_small(const char *options);
// The same for any text, whose data is written as for make_tensors. Options follow "data=... batch=1
// steps=6".
shardc_model *open_with_data(const char *text, const char *data, const char *options);
void write_tensors(const char *name, const char *text);

// Trainers end with the test, or at `stop`.
shardc_trainer *start(shardc_model *model, const shardc_tensors *weights);
void stop(shardc_trainer *trainer);
const char *start_error(shardc_model *model, const shardc_tensors *weights);
const shardc_step_result *take_steps(shardc_trainer *trainer, int count);
const char *step_error(shardc_trainer *trainer);
// Starts, takes the steps, saves and stops.
const shardc_step_result *train_and_save(shardc_model *model, const shardc_tensors *weights, int count);

const char *metadata_of(const char *path, const char *key);
const char *state_file_of(const char *folder);
json_int_t saved_number(const char *folder, const char *name);
void assert_same_file(const char *path, const char *other);
void assert_close(double got, double wanted, double relative);
