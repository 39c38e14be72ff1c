// Attention and its gradient on a rank's own data, as the hand-written kernels compute them.
#ifndef SHARDC_OPS_TILED_H
#define SHARDC_OPS_TILED_H

#include "ops/ops.h"

typedef enum {
    TILED_Q, // [..., positions, heads * size], as are the next two
    TILED_K,
    TILED_V,
    TILED_MASK, // [..., keys]; optional
    // With dropout. The weight of a key for a query is kept if sc_random(seed ^ salt, step, index) is at
    // least dropout_threshold, where index = (stream * queries + query) * keys + key.
    TILED_STREAMS, // i64[..., heads]
    TILED_RANDOM,  // i64[RANDOM_COUNT]
    // With a cache, which k, v and the mask then are: the number of keys before the first query's own.
    TILED_STARTS, // i64[...]
    // For the gradient.
    TILED_LOG_SUM,      // [..., queries, heads]: the second result of the forward op
    TILED_DELTA,        // [..., queries, heads]: each head's output times its gradient, summed
    TILED_OUT_GRADIENT, // as the first result
    // With a mask, and optional: a scalar that is 0 if it hides no key, so that the kernels can skip it.
    TILED_HIDDEN,
    TILED_SLOTS,
} TiledSlot;

// The index of the slot among a tiled op's operands, or -1 if it is absent.
int tiled_operand(const Op *op, TiledSlot slot);

// An element is kept if its random 32-bit word is at least this, and is then multiplied by dropout_gain.
static inline int64_t dropout_threshold(double probability) {
    return (int64_t)(probability * 4294967296.0);
}

static inline double dropout_gain(double probability) {
    return probability < 1 ? 1 / (1 - probability) : 0;
}

#endif
