// One matrix product on one thread, and the three ways to work it out.
#ifndef SHARDC_RUNTIME_CPU_PRODUCT_H
#define SHARDC_RUNTIME_CPU_PRODUCT_H

#include "runtime/cpu/offer.h"
#include "support/context.h"

// C[m, n] = A[m, k] B[k, n], row-major. A transposed operand is stored as [k, m] or [n, k].
typedef struct {
    const float *a, *b;
    float *c;
    int64_t m, n, k, a_leading, b_leading, c_leading;
    bool transpose_a, transpose_b;
} Product;

// For a few rows of an A that is not transposed, as in decoding, where the time is that of reading B.
enum { MOST_SKINNY_ROWS = 8 };
void skinny_multiply(const Product *product);

// For many rows, in one form for each vector unit. They fetch the next panel of B while they multiply by the
// last, so weights that come from memory cost no more than ones in the cache. `scratch` is aligned to 64
// bytes, and no size is 0. An element's bits depend only on its row, its column and k.
enum { TILED_SCRATCH_BYTES = 2 << 20 };
typedef void TiledMultiply(const Product *product, float *scratch, Offer *offer);
TiledMultiply tiled_multiply_avx2, tiled_multiply_avx512;

// oneDNN's sgemm is held to one thread of its own, since the rank's pool shares the work.
typedef struct OneDnn OneDnn;
// Throws, with the way to get it, if it is missing.
const OneDnn *onednn_load(Context *context);
const char *onednn_describe(Context *context);
// Gives the library's status, which is 0 if all went well.
int onednn_multiply(const OneDnn *onednn, const Product *product);

#endif
