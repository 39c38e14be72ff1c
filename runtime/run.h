// A plain run: inputs in, outputs out.
//
// It has three parts, because results belong to another context than the session: run_bind and run_execute
// throw to the session's, run_results to the one it is given.
#ifndef SHARDC_RUNTIME_RUN_H
#define SHARDC_RUNTIME_RUN_H

#include "runtime/session.h"

typedef struct Runner Runner;
typedef struct Results Results;

// The executable and the weights must outlive the context.
Runner *runner_create(Context *context, const Executable *executable, SessionOptions options);
Session *runner_session(const Runner *runner);

// Checks the inputs, and only then binds the session.
void run_bind(Runner *runner, const TensorSet *inputs);
// As run_bind, for inputs that are known to fit these dims.
void run_bind_dims(Runner *runner, const TensorSet *inputs, const int64_t *dims);
// Adds the tensors that a run will fill to `set`: in a job, only on rank 0. Outputs that need an optional
// input that is absent are left out.
Results *run_results(Context *context, const Runner *runner, TensorSet *set);
// For generation: every process gets the outputs, in memory of the caller's.
Results *run_results_at(Context *context, const Runner *runner, void **outputs);
// Runs the program on the inputs that were bound last.
void run_execute(Runner *runner, const Results *results);
// Adds a tensor to the set, and gives its memory, which is not cleared.
void *add_result(Context *context, TensorSet *set, const char *name, DType dtype, Extents extents);

#endif
