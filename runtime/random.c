#include "runtime/random.h"

#include <math.h>
#include <string.h>
#include <xxhash.h>

void philox(uint64_t key, uint32_t words[4]) {
    uint32_t low = (uint32_t)key, high = (uint32_t)(key >> 32);
    for (int round = 0; round < 10; round++) {
        uint64_t first = UINT64_C(0xD2511F53) * words[0], second = UINT64_C(0xCD9E8D57) * words[2];
        words[0] = (uint32_t)(second >> 32) ^ words[1] ^ low;
        words[1] = (uint32_t)second;
        words[2] = (uint32_t)(first >> 32) ^ words[3] ^ high;
        words[3] = (uint32_t)first;
        low += 0x9E3779B9;
        high += 0xBB67AE85;
    }
}

uint64_t random_key(uint64_t seed, const char *name) {
    return XXH3_64bits_withSeed(name, strlen(name), seed);
}

static void draw(uint64_t key, int64_t counter, uint32_t words[4]) {
    memcpy(words, (uint32_t[]){(uint32_t)counter, (uint32_t)(counter >> 32), 0, 0}, 4 * sizeof *words);
    philox(key, words);
}

// Strictly between 0 and 1.
static float uniform(uint32_t word) {
    return ((float)(word >> 9) + 0.5F) * 0x1p-23F;
}

void random_normal(uint64_t key, int64_t first, int64_t count, double deviation, float *values) {
    float normals[4] = {0};
    for (int64_t index = first; index < first + count; index++) {
        if (index == first || index % 4 == 0) {
            uint32_t words[4];
            draw(key, index / 4, words);
            for (int i = 0; i < 4; i += 2) {
                float radius = (float)deviation * sqrtf(-2 * logf(uniform(words[i])));
                float angle = 2 * (float)M_PI * uniform(words[i + 1]);
                normals[i] = radius * cosf(angle);
                normals[i + 1] = radius * sinf(angle);
            }
        }
        values[index - first] = normals[index % 4];
    }
}

double random_fraction(uint64_t key, int64_t index) {
    uint32_t words[4];
    draw(key, index, words);
    return ((double)((uint64_t)words[0] << 20 | words[1] >> 12) + 0.5) * 0x1p-52;
}

void random_integers(uint64_t key, int64_t count, int64_t limit, int64_t *values) {
    for (int64_t index = 0; index < count; index++) {
        uint32_t words[4];
        draw(key, index, words);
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
