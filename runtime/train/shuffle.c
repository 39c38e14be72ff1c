// A Feistel network permutes the numbers of an even count of bits. Applying it until the result is in range
// permutes the range. Checkpoints store only a position, so this order must never change.
#include "runtime/train/shuffle.h"

#include "runtime/random.h"

// With fewer bits, the network favours some orders.
enum { ROUNDS = 6, LEAST_HALF_BITS = 4 };

static uint64_t permute(uint64_t key, uint64_t epoch, int half_bits, uint64_t value) {
    uint64_t mask = (UINT64_C(1) << half_bits) - 1, left = value >> half_bits, right = value & mask;
    for (uint32_t round = 0; round < ROUNDS; round++) {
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
