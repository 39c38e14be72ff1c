// The rule for a file that shardc is about to write: without --overwrite, it replaces only what shardc can
// make again.
#ifndef SHARDC_DRIVER_REPLACING_H
#define SHARDC_DRIVER_REPLACING_H

#include "runtime/io/tensors.h"
#include "support/text.h"

// Throws bad usage if writing a result to `path` would lose what is there.
void require_replaceable(Context *context, bool overwrites, const char *path);
// Throws now what write_result would throw at its start.
void require_result_writable(Context *context, bool overwrites, const char *path);
void write_result(Context *context, bool overwrites, const char *path, Bytes bytes);
// Tensors that are not a run's outputs may also replace others that were saved so.
void write_result_tensors(Context *context, bool overwrites, const char *path, const TensorSet *set,
                          bool are_outputs);

#endif
