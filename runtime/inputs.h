// The inputs of a run, and the checks of its ids.
#pragma once

#include "runtime/rank.h"

// guards.c: checks that ids are in range. Kernels survive a bad one, but their results mean nothing.

// The first error and the first notice that a check has found; each is NULL if there is none.
typedef struct {
    const char *error;  // a whole message, with the position and the value
    int64_t sample;     // that holds the bad id, or -1 if the first axis of the ids is not the batch
    const char *notice; // that every target is ignored
} IdFindings;

// Checks the ids among inputs that complete_inputs has given.
IdFindings check_input_ids(Context *context, const Evaluation *evaluation, const TensorSet *inputs);

// Room on the host, by guard, for the ids that the program computes. NULL if there are none.
int64_t **computed_ids_allocate(Context *context, const Evaluation *evaluation);
// Calls rank_expect for all ids that the program computes.
void computed_ids_expect(Rank *rank);
// Of a training program: whether they follow from the dims alone, as positions do, so that one check holds
// for every batch.
bool computed_ids_are_fixed(const Executable *executable);
// `ids` is from computed_ids_allocate, may be NULL, and serves once.
void computed_ids_fetch(Rank *rank, int64_t **ids);
IdFindings check_computed_ids(Context *context, const Evaluation *evaluation, int64_t *const *ids);

// Throws the error, or gives the notice.
void report_ids(Context *context, IdFindings findings);

// inputs.c: checks a run's inputs against the program, and completes them by its InputRules.

// The value of each dim from -D, or a negative one.
int64_t *preset_dims(Context *context, const Executable *executable);
// Gives each dim that is an axis of the input, and has no value yet, its size in `extents`.
void bind_dims(const Executable *executable, const Port *port, const Extents *extents, int64_t *dims);

_Noreturn void throw_missing_input(Context *context, const Executable *executable, const Port *port,
                                   const TensorSet *inputs);
// Gives the value of each dim, from -D and the inputs' shapes. Throws if a needed input is missing or does
// not fit.
int64_t *check_inputs(Context *context, const Executable *executable, const TensorSet *inputs);

// The value of each dim from -D, or a small one.
int64_t *sample_dims(Context *context, const Executable *executable);
// Adds normal floats, ids in range, and 0 or 1 for other integers. Positions keep their default.
void add_random_inputs(Context *context, const Executable *executable, const int64_t *dims, uint64_t seed,
                       TensorSet *inputs);

// Throws if the model refuses one of the tensors, or if an input is there under both of its names.
void check_input_names(Context *context, const Executable *executable, const TensorSet *given);
// The input's tensor, under either of its names; or NULL.
const StoredTensor *find_given(const Executable *executable, const Port *port, const TensorSet *given);
// Whether the program or a rule reads the input's values.
bool input_is_read(const Executable *executable, const Port *port);
// Whether the program can do nothing without it.
bool input_is_required(const Executable *executable, const Port *port);
// Such as "targets: i64[batch, seq] (or labels)".
const char *input_text(Context *context, const Executable *executable, const Port *port);

// The input that is not given and that the output needs, or NULL.
const Port *absent_input_behind(const Executable *executable, const char *output, const TensorSet *given);

// The given tensors, which must fit the dims, and one for each other input that the program reads. One that
// has no default gets zeros, since no output that is kept depends on it.
const TensorSet *complete_inputs(Context *context, const Evaluation *evaluation, const TensorSet *given);

// Checks given positions for ones that do not go up by one. `inputs` are the given tensors, completed.
IdFindings check_positions(Context *context, const Executable *executable, const TensorSet *inputs,
                           const TensorSet *given);
// Throws if a causal model's targets are its ids and not the next ones, or if it would drop a mask or
// positions that matter. The tensors may hold any number of samples.
void check_causal_inputs(Context *context, const Executable *executable, const TensorSet *given);
