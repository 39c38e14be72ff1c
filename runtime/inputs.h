// Checks a run's inputs against the program.
#ifndef SHARDC_RUNTIME_INPUTS_H
#define SHARDC_RUNTIME_INPUTS_H

#include "runtime/formulas.h"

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

#endif
