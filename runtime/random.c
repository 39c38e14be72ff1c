#include "runtime/random.h"

#include "runtime/philox.h"

#include <math.h>
#include <string.h>
#include <sys/param.h>
#include <xxhash.h>

#define INLINED static inline __attribute__((always_inline))

void philox(uint64_t key, uint32_t words[4]) {
    philox_rounds(key, words);
}

uint64_t random_key(uint64_t seed, const char *name) {
    return XXH3_64bits_withSeed(name, strlen(name), seed);
}

// Strictly between 0 and 1.
INLINED float uniform(uint32_t word) {
    return ((float)(int32_t)(word >> 9) + 0.5F) * 0x1p-23F;
}

enum { BLOCK_COUNTERS = 128 };

// Four values for each counter, by the Box-Muller transform. A seed's values are those of the C library's
// logf and sincosf, so these have loops to themselves, and the other loops are vectorised.
INLINED void draw_normals(uint64_t key, int64_t counter, int counters, float deviation, float *normals) {
    float radii[2 * BLOCK_COUNTERS] = {0}, angles[2 * BLOCK_COUNTERS] = {0};
    for (int i = 0; i < counters; i++) {
        uint32_t words[4];
        philox_words(key, counter + i, words);
        for (int pair = 0; pair < 2; pair++) {
            radii[2 * i + pair] = uniform(words[2 * pair]);
            angles[2 * i + pair] = 2 * (float)M_PI * uniform(words[2 * pair + 1]);
        }
    }
    for (int i = 0; i < 2 * counters; i++)
        radii[i] = logf(radii[i]);
    for (int i = 0; i < 2 * counters; i++)
        sincosf(angles[i], &normals[2 * i + 1], &normals[2 * i]);
    for (int i = 0; i < 2 * counters; i++) {
        float radius = deviation * sqrtf(-2 * radii[i]);
        normals[2 * i] *= radius;
        normals[2 * i + 1] *= radius;
    }
}

INLINED void fill_normal(uint64_t key, int64_t first, int64_t count, float deviation, float *values) {
    for (int64_t done = 0, length; done < count; done += length) {
        float normals[4 * BLOCK_COUNTERS];
        int64_t skipped = (first + done) % 4;
        length = MIN(count - done, 4 * BLOCK_COUNTERS - skipped);
        draw_normals(key, (first + done) / 4, (int)howmany(skipped + length, 4), deviation, normals);
        memcpy(values + done, normals + skipped, (size_t)length * sizeof *values);
    }
}

#ifdef __x86_64__
__attribute__((target("avx2"))) static void fill_normal_avx2(uint64_t key, int64_t first, int64_t count,
                                                             float deviation, float *values) {
    fill_normal(key, first, count, deviation, values);
}
#endif

void random_normal(uint64_t key, int64_t first, int64_t count, double deviation, float *values) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) {
        fill_normal_avx2(key, first, count, (float)deviation, values);
        return;
    }
#endif
    fill_normal(key, first, count, (float)deviation, values);
}

double random_fraction(uint64_t key, int64_t index) {
    return philox_fraction(key, index);
}

void random_integers(uint64_t key, int64_t count, int64_t limit, int64_t *values) {
    for (int64_t index = 0; index < count; index++) {
        uint32_t words[4];
        philox_words(key, index, words);
        values[index] = (int64_t)(((uint64_t)words[0] << 32 | words[1]) % (uint64_t)limit);
    }
}

// With fewer bits, a Feistel network favours some orders.
enum { FEISTEL_ROUNDS = 6, LEAST_HALF_BITS = 4 };

// A Feistel network permutes the numbers of an even count of bits. Applying it until the result is in range
// permutes the range. Checkpoints store only a position, so this order must never change.
static uint64_t permute(uint64_t key, uint64_t epoch, int half_bits, uint64_t value) {
    uint64_t mask = (UINT64_C(1) << half_bits) - 1, left = value >> half_bits, right = value & mask;
    for (uint32_t round = 0; round < FEISTEL_ROUNDS; round++) {
        uint32_t words[4] = {(uint32_t)right, round, (uint32_t)epoch, (uint32_t)(epoch >> 32)};
        philox(key, words);
        uint64_t mixed = left ^ (words[0] & mask);
        left = right;
        right = mixed;
    }
    return left << half_bits | right;
}

int64_t shuffled_index(uint64_t seed, int64_t epoch, int64_t index, int64_t count) {
    int half_bits = LEAST_HALF_BITS;
    while ((count - 1) >> half_bits >> half_bits)
        half_bits++;
    uint64_t key = random_key(seed, "order of samples"), value = (uint64_t)index;
    do
        value = permute(key, (uint64_t)epoch, half_bits, value);
    while (value >= (uint64_t)count);
    return (int64_t)value;
}
