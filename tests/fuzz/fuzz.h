// What the fuzz targets share. README.md describes their inputs.
#pragma once

#include "api/internal.h"

// On the first line, this ends the options, and starts a part of the expected error.
#define FUZZ_REFUSAL "refused: "

// More are allowed, but take seconds under the sanitizers and reach nothing new.
enum { FUZZ_MOST_OPS = 1000, FUZZ_MOST_RANKS = 64 };

typedef struct {
    const char *folder;  // empty at the start of each input
    const char *options; // the first line
    Bytes body;          // the rest
} FuzzInput;

// A target throws where shardc refuses the input.
typedef void FuzzTarget(Context *context, const FuzzInput *input);
FuzzTarget fuzz_language, fuzz_safetensors, fuzz_npy, fuzz_tokens, fuzz_program, fuzz_checkpoint,
    fuzz_configuration;

// Ends the process if there is none of that name.
FuzzTarget *fuzz_target_named(const char *name);
// Gives shardc's refusal, which lasts until the next call, or NULL. Aborts if that reports a fault of
// shardc's.
const char *fuzz_run(FuzzTarget *target, Bytes bytes);
// Aborts unless it holds.
void fuzz_require(bool holds, const char *rule);

// Throws an error of the public API, and frees it. Accepts NULL.
void rethrow(Context *context, shardc_error *error);

// Gives the path. The file is removed with the context.
const char *fuzz_write(Context *context, const FuzzInput *input, const char *name, Bytes bytes);
// Writes the files that the body lists, and gives their paths.
Names fuzz_unpack(Context *context, const FuzzInput *input);

// Takes only those options of the line that name no file or host.
shardc_options *fuzz_options(Context *context, const char *line);
shardc_model *fuzz_open_model(Context *context, const char *path, const shardc_options *options);
// A source of the folder `models`.
const char *fuzz_model_text(const char *name);
// Its training step, which is compiled once, and only as far as text.
const Executable *fuzz_training_step(const char *name);
// Everything that is reported of a model without a C compiler.
void fuzz_inspect_model(Context *context, shardc_model *model);
// Reads each tensor whole and in slices, which must agree.
void fuzz_read_tensors(Context *context, const TensorSet *set);
void fuzz_take_steps(Context *context, const TrainSettings *settings, Progress progress);
