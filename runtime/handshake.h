// Makes sure that the processes of a job do the same work. Each function throws on all ranks, naming one that
// differs and how, and does nothing without a job.
#ifndef SHARDC_RUNTIME_HANDSHAKE_H
#define SHARDC_RUNTIME_HANDSHAKE_H

#include "runtime/session.h"

#define HANDSHAKE "the handshake"

// Adds those of a table of options that ranks must agree on, with the values in `home`.
void add_option_facts(Text *facts, const Option *options, const void *home);
// Checks the program and the options of its session, and that the mesh has a rank for each process.
void agree_on_program(Context *context, const Executable *executable, const SessionOptions *options);
// `sources` is by parameter.
void agree_on_weights(Context *context, Job *job, const Ports *parameters, const ParameterSource *sources);
void agree_on_inputs(Context *context, Job *job, const Executable *executable, const TensorSet *inputs,
                     const int64_t *dims, const char *purpose);

#endif
