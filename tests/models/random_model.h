#pragma once

#include "support/text.h"

// The source of a valid model with random ops, styles and splits. Its inputs are x: f32[4, 3, 12] and
// ids: i64[4, 3], from 0 to 6; the 4 may be the dim `batch`.
const char *random_model(Context *context, unsigned seed, int steps);

#define RANDOM_MODEL_INPUTS                                                                                  \
    "x: f32[4, 3, 12] = 0.3 -1.2 0.8 1.5 -0.4 0.1 -0.9 1.1 0.6 -1.7 0.2 1.9 -0.6; ids: i64[4, 3] = 6 0 3 5 " \
    "1"
