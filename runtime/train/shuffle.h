// An order of samples that needs no table, so that any position can be read directly.
#ifndef SHARDC_RUNTIME_TRAIN_SHUFFLE_H
#define SHARDC_RUNTIME_TRAIN_SHUFFLE_H

#include <stdint.h>

// Permutes 0 to count - 1, differently for each seed and epoch.
int64_t shuffled_index(uint64_t seed, int64_t epoch, int64_t index, int64_t count);

#endif
