// Applies the rules of ir/input_rule.h to the tensors that a user gives.
#ifndef SHARDC_RUNTIME_INPUT_RULES_H
#define SHARDC_RUNTIME_INPUT_RULES_H

#include "runtime/guards.h"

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

#endif
