// A product of matrices on the CPU, and the panels of it that other ranks may take over.
#pragma once

#include "ir/dtype.h"
#include "runtime/comm/team.h"

#include <stdint.h>

// offer.c: work that a rank does from the front, and that a rank waiting for it may take from the back. Cores
// seldom run at the same speed, and heads seldom divide evenly.

// `scratch` is that of the thread which runs it. Tasks do not throw.
typedef void OfferedTask(const void *argument, int item, float *scratch);

// Zeros are an offer of nothing.
typedef struct {
    _Atomic uint64_t unclaimed; // the first item, and in the upper half the end
    OfferedTask *task;
    const void *argument;
    Signal helped;
    atomic_bool has_arrived; // its rank, at a collective
    char apart[64];          // keeps each offer on its own cache line
} Offer;

enum { NO_ITEM = -1 };
void offer_items(Offer *offer, int first, int end);
// The first or the last item that nobody has taken, or NO_ITEM.
int offer_claim(Offer *offer, bool from_back);
// Returns when all items have run. Without an offer, they run here.
void offer_run(Offer *offer, int count, OfferedTask *task, const void *argument, float *scratch);
// Takes items of the other rank, until that has arrived too or has long offered none.
void offer_arrive(Offer *own, Offer *other, float *scratch);
void offer_leave(Offer *own);

// One matrix product on one thread, and the ways to work it out.

// With bits, B is a packed weight, and transposed. An element is (code - zero) * scale. The codes have no
// padding, and 64 bytes follow them.
typedef struct {
    int bits;
    const float *scales, *zeros; // for each stored row, or else for each run
    // Runs are equal stretches of the whole weight. Each stored row starts at its place in that.
    int64_t run;
    const int64_t *places;
} Codes;

// C[m, n] = A[m, k] B[k, n], row-major. A transposed operand is stored as [k, m] or [n, k]. Sums are
// in f32, and a C of 16 bits is rounded once.
typedef struct {
    const void *a, *b;
    void *c;
    DType a_dtype, b_dtype, c_dtype;
    int64_t m, n, k, a_leading, b_leading, c_leading;
    bool transpose_a, transpose_b;
    bool adds; // to a C of f32
    Codes codes;
} Product;

enum { MOST_SKINNY_ROWS = 8 }; // see skinny.h

// For many rows, in one form for each vector unit. They fetch the next panel of B while they multiply by the
// last, so weights that come from memory cost no more than ones in the cache. `scratch` is aligned to 64
// bytes, and no size is 0. An element's bits depend only on its row, its column and k.
enum { TILED_SCRATCH_BYTES = 4 << 20 };
typedef void TiledMultiply(const Product *product, float *scratch, Offer *offer);
TiledMultiply tiled_multiply_avx2, tiled_multiply_avx512;

// For a few rows of an A that is not transposed, and a B that is. It does not add, and needs the same
// scratch.
enum { MOST_DOT_ROWS = 24 };
typedef void DotsMultiply(const Product *product, float *scratch);
DotsMultiply dots_multiply_plain, dots_multiply_avx2, dots_multiply_avx512;

// The floats of the scratch for each row of A, which is copied there. There may be two copies. The last
// quarter of the scratch is for rows of B that are unpacked.
static inline int64_t dots_leading(int64_t k) {
    return k / 128 * 128 + 128 + 16;
}

static inline bool dots_fit(int64_t m, int64_t k) {
    return m <= MOST_DOT_ROWS &&
           2 * (m + 1) * dots_leading(k) * (int64_t)sizeof(float) <= TILED_SCRATCH_BYTES / 4 * 3;
}
