// Products of a few rows of floats, as in decoding, whose time is that of reading B. One core reads memory
// faster from several distant places at once than from one, so B's rows are cut into bands, and each turn
// takes a row from every band.
#pragma once

#include "runtime/cpu/cpu.h"

enum {
    SKINNY_BANDS = 4,
    // With more rows, a transposed B is bound by arithmetic, and goes to the dot products of product.h.
    MOST_STREAMED_ROWS = 2,
    LEAST_STREAMED_DEPTH = 32,
    MOST_ADDED_COLUMNS = 16384,
};

// prefetching.c: how B is fetched ahead of its use. That changes no bit, and what is best differs between
// CPUs, so the products themselves are timed.

typedef struct {
    int bytes;       // how far, in each band
    bool is_passing; // B leaves the outer caches to what is read again sooner
} Prefetching;

enum { PREFETCHINGS = 7 };

// Zeros are a start, but for `cached_bytes`.
typedef struct {
    int64_t cached_bytes;      // weights up to this size may stay in the caches from one token to the next
    uintptr_t lowest, highest; // of the weights so far
    unsigned products;
    int chosen, trials[PREFETCHINGS];
    double slowness[PREFETCHINGS];
} PrefetchTuner;

// Whether the next product is a trial, whose time prefetching_record wants.
bool prefetching_choose(PrefetchTuner *tuner, const void *b, int64_t bytes, Prefetching *prefetching);
void prefetching_record(PrefetchTuner *tuner, int64_t bytes, double seconds);

// The kernels for one kind of vector unit. An element's bits depend only on its row, its column and k.
typedef struct {
    // For a transposed B: the turns from `first` to `end`, which give those columns of every band of C.
    void (*dot_rows)(const Product *product, int64_t first, int64_t end, Prefetching prefetching);
    // For the other B: adds to a C of f32, whose rows have room for a multiple of 16.
    void (*add_rows)(const Product *product, Prefetching prefetching);
} SkinnyKernels;

extern const SkinnyKernels skinny_plain, skinny_avx2, skinny_avx512;

// Stands in for the rows that the last bands lack.
extern float skinny_zeros[MOST_ADDED_COLUMNS];

// Of a transposed B. The last bands may end early.
static inline int64_t skinny_turns(const Product *product) {
    return (product->n + SKINNY_BANDS - 1) / SKINNY_BANDS;
}

// skinny.c: shares such products among a rank's threads, and with a rank that waits.

// What works on a product. Without a pool, the calling thread does it all.
typedef struct {
    const SkinnyKernels *kernels;
    float *scratch; // of TILED_SCRATCH_BYTES
    Pool *pool;
    Offer *offer;         // or NULL
    PrefetchTuner *tuner; // or NULL
} SkinnyMeans;

bool is_skinny(const Product *product);
void skinny_multiply(const Product *product, SkinnyMeans means);
