// Counter-based random numbers: an element's value follows from the seed, the tensor's name and the
// element's index in the whole tensor, so it is the same on every mesh.
#pragma once

#include <stdint.h>

// Philox4x32-10, of Salmon, Moraes, Dror and Shaw.
void philox(uint64_t key, uint32_t words[4]);
uint64_t random_key(uint64_t seed, const char *name);

void random_normal(uint64_t key, int64_t first, int64_t count, double deviation, float *values);
// A number strictly between 0 and 1.
double random_fraction(uint64_t key, int64_t index);
// Integers from 0 to limit - 1.
void random_integers(uint64_t key, int64_t count, int64_t limit, int64_t *values);

// Permutes 0 to count - 1 without a table, differently for each seed and epoch.
int64_t shuffled_index(uint64_t seed, int64_t epoch, int64_t index, int64_t count);
