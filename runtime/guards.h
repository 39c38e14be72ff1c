// Checks that ids are in range. Kernels survive a bad one, but their results mean nothing.
#ifndef SHARDC_RUNTIME_GUARDS_H
#define SHARDC_RUNTIME_GUARDS_H

#include "runtime/rank.h"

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

#endif
