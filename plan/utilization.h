// Model FLOPs utilization (MFU): the arithmetic that a model asks for, as a share of what its devices could
// do.
#pragma once

#include "ir/graph.h"
#include "plan/machine.h"
#include "runtime/comm/job.h"
#include "runtime/formulas.h"

// model_flops.c

// Of the matmuls and attention of one execution, forward and backward. It counts the logical graph, so
// nothing that is recomputed, padded or repeated on several ranks. Of generation, it counts a prompt's first
// token.
FlopTerms count_model_flops(const Graph *logical, const Recipe *recipe, const Names *fetched);

// utilization.c

// Each is of all ranks together, and NaN if it has no meaning or is not known.
typedef struct {
    double tokens_per_second, flops_per_second, mfu;
} Throughput;

// The dense peak of so many of the machine's devices, in the type that the executable multiplies in.
double peak_flops(const Machine *machine, const Executable *executable, int devices);
// That of the devices that a session with these options takes, or NaN. `machine` is the user's, or NULL.
double peak_flops_here(Context *context, const Executable *executable, const char *machine, const Job *job,
                       int threads);
// Of an execution that took so long, by any rank's evaluation. `peak` may be NaN.
Throughput throughput_of(const Evaluation *evaluation, double seconds, double peak);
