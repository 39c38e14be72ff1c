// Products of many rows, in one form for each vector unit. They fetch the next panel of B while they multiply
// by the last, so weights that come from memory cost no more than ones in the cache.
#ifndef SHARDC_RUNTIME_CPU_TILED_H
#define SHARDC_RUNTIME_CPU_TILED_H

#include "runtime/cpu/offer.h"
#include "runtime/cpu/product.h"

enum { TILED_SCRATCH_BYTES = 2 << 20 };

// `scratch` is aligned to 64 bytes, and no size is 0. An element's bits depend only on its row, its column
// and k.
typedef void TiledMultiply(const Product *product, float *scratch, Offer *offer);
TiledMultiply tiled_multiply_avx2, tiled_multiply_avx512;

#endif
