#ifndef SHARDC_TESTS_MODELS_RANDOM_MODEL_H
#define SHARDC_TESTS_MODELS_RANDOM_MODEL_H

#include "support/text.h"

// The source of a valid model with random ops, styles and splits. Its inputs are x: f32[4, 3, 12] and
// ids: i64[4, 3], from 0 to 6.
const char *random_model(Context *context, unsigned seed, int steps);

#endif
