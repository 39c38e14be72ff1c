// The ids that sampling must give, on every mesh and device.
#pragma once

#include "runtime/generate/generator.h"

// Chooses the next id from a row of logits, and of equal ones the lowest. NO_ID if a logit is NaN, or the
// largest is not finite. The penalty is for the ids of `text`, and `key` is that of Philox.
int64_t sample_id(Context *context, const Sampling *sampling, const float *logits, int64_t count,
                  const Ids *text, uint64_t key);
