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

// Returns when all items have run. Without an offer, they run here.
void offer_run(Offer *offer, int count, OfferedTask *task, const void *argument, float *scratch);
// Takes items of the other rank, until that has arrived too or has long offered none.
void offer_arrive(Offer *own, Offer *other, float *scratch);
void offer_leave(Offer *own);

// One matrix product on one thread, and the three ways to work it out.

// C[m, n] = A[m, k] B[k, n], row-major. A transposed operand is stored as [k, m] or [n, k]. Sums are
// in f32, and a C of 16 bits is rounded once.
typedef struct {
    const void *a, *b;
    void *c;
    DType a_dtype, b_dtype, c_dtype;
    int64_t m, n, k, a_leading, b_leading, c_leading;
    bool transpose_a, transpose_b;
    bool adds; // to a C of f32, which skinny_multiply cannot
} Product;

// For a few rows of an A that is not transposed, as in decoding, where the time is that of reading B.
enum { MOST_SKINNY_ROWS = 8 };
void skinny_multiply(const Product *product);

// For many rows, in one form for each vector unit. They fetch the next panel of B while they multiply by the
// last, so weights that come from memory cost no more than ones in the cache. `scratch` is aligned to 64
// bytes, and no size is 0. An element's bits depend only on its row, its column and k.
enum { TILED_SCRATCH_BYTES = 4 << 20 };
typedef void TiledMultiply(const Product *product, float *scratch, Offer *offer);
TiledMultiply tiled_multiply_avx2, tiled_multiply_avx512;

// oneDNN's sgemm is held to one thread of its own, since the rank's pool shares the work.
typedef struct OneDnn OneDnn;
// Throws, with the way to get it, if it is missing.
const OneDnn *onednn_load(Context *context);
const char *onednn_describe(Context *context);
// Gives the library's status, which is 0 if all went well.
int onednn_multiply(const OneDnn *onednn, const Product *product, float *scratch);
