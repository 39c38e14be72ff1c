// Cuts skinny products up by their shapes alone, so that no bit depends on the count of threads.
#include "runtime/cpu/skinny.h"

#include "runtime/cpu/eight.h"

#include <sys/param.h>

enum {
    ITEM_BYTES = 64 << 10, // of a transposed B
    // The other B is cut into slabs of rows, which are summed apart. So a few threads each read whole rows.
    SLABS = 4,
    LEAST_SLAB_ROWS = 32,
    STRIP = 64,
    WEIGHTS_PER_ELEMENT = 2, // of the pool's costs
};
_Static_assert(sizeof(float[SLABS][MOST_SKINNY_ROWS][MOST_ADDED_COLUMNS + STRIP]) <= TILED_SCRATCH_BYTES,
               "the slabs' sums fit in the scratch");

float skinny_zeros[MOST_ADDED_COLUMNS];

typedef struct {
    const SkinnyKernels *kernels;
    Product product;
    Prefetching prefetching;
    int64_t item_turns;
    int64_t slabs, strips;
    float *sums; // [slabs, m, sums_leading]
} SkinnyWork;

bool is_skinny(const Product *product) {
    if (product->transpose_a || product->adds || product->codes.bits || product->a_dtype != product->b_dtype)
        return false;
    return product->transpose_b ? product->m <= MOST_STREAMED_ROWS && product->k >= LEAST_STREAMED_DEPTH
                                : product->m <= MOST_SKINNY_ROWS;
}

static void dot_item(const void *argument, int item, float *scratch UNUSED) {
    const SkinnyWork *work = argument;
    work->kernels->dot_rows(&work->product, item * work->item_turns,
                            MIN((item + 1) * work->item_turns, skinny_turns(&work->product)),
                            work->prefetching);
}

// A strip apart, so that the rows seldom share sets of the cache.
static int64_t sums_leading(const SkinnyWork *work) {
    return (work->strips + 1) * STRIP;
}

static float *sums_of(const SkinnyWork *work, int64_t slab, int64_t row, int64_t strip) {
    return work->sums + (slab * work->product.m + row) * sums_leading(work) + strip * STRIP;
}

// An item is a strip of a slab.
static void add_strips(void *argument, int64_t first, int64_t end) {
    const SkinnyWork *work = argument;
    for (int64_t count = 0; first < end; first += count) {
        const int64_t slab = first / work->strips, strip = first % work->strips;
        count = MIN(work->strips - strip, end - first);
        Product part = work->product;
        const int64_t start = part.k * slab / work->slabs;
        part.a = element_at(part.a_dtype, part.a, start);
        part.b = element_at(part.b_dtype, part.b, start * part.b_leading + strip * STRIP);
        part.c = sums_of(work, slab, 0, strip);
        part.c_leading = sums_leading(work);
        part.k = part.k * (slab + 1) / work->slabs - start;
        part.n = MIN(count * STRIP, part.n - strip * STRIP);
        for (int64_t row = 0; row < part.m; row++)
            memset(sums_of(work, slab, row, strip), 0, (size_t)count * sizeof(float[STRIP]));
        work->kernels->add_rows(&part, work->prefetching);
    }
}

static void join_slabs(void *argument, int64_t first, int64_t end) {
    const SkinnyWork *work = argument;
    const Product *product = &work->product;
    for (int64_t row = 0; row < product->m; row++) {
        for (int64_t strip = first; strip < end; strip++) {
            float sums[STRIP] = {0};
            for (int64_t slab = 0; slab < work->slabs; slab++)
                for (int i = 0; i < STRIP; i++)
                    sums[i] += sums_of(work, slab, row, strip)[i];
            WITH_CONSTANT_TYPE(
                product->c_dtype, narrow_row,
                element_at(product->c_dtype, product->c, row * product->c_leading + strip * STRIP), sums,
                MIN(STRIP, product->n - strip * STRIP));
        }
    }
}

static void share(Pool *pool, int64_t count, int64_t cost, PoolTask *task, SkinnyWork *work) {
    if (pool)
        pool_run(pool, count, (double)cost, task, work);
    else
        task(work, 0, count);
}

static void dot_all(SkinnyWork *work, SkinnyMeans means) {
    const Product *product = &work->product;
    const int64_t turn = SKINNY_BANDS * product->k;
    work->item_turns = howmany(ITEM_BYTES, turn * dtype_bytes(product->b_dtype));
    const int items = (int)howmany(skinny_turns(product), work->item_turns);
    if (means.pool && !means.offer)
        pool_balance(means.pool, items, (double)(work->item_turns * turn) / WEIGHTS_PER_ELEMENT, dot_item,
                     work);
    else
        offer_run(means.offer, items, dot_item, work, NULL);
}

static void add_all(SkinnyWork *work, Pool *pool) {
    const Product whole = work->product;
    work->slabs = whole.k >= (int64_t)SLABS * LEAST_SLAB_ROWS ? SLABS : 1;
    for (int64_t column = 0; column < whole.n; column += MOST_ADDED_COLUMNS) {
        work->product.b = element_at(whole.b_dtype, whole.b, column);
        work->product.c = element_at(whole.c_dtype, whole.c, column);
        work->product.n = MIN(MOST_ADDED_COLUMNS, whole.n - column);
        work->strips = howmany(work->product.n, STRIP);
        share(pool, work->slabs * work->strips, whole.k / work->slabs * STRIP / WEIGHTS_PER_ELEMENT,
              add_strips, work);
        share(pool, work->strips, work->slabs * whole.m * STRIP, join_slabs, work);
    }
}

void skinny_multiply(const Product *product, SkinnyMeans means) {
    SkinnyWork work = {means.kernels, *product, .sums = means.scratch};
    const int64_t bytes = product->n * product->k * dtype_bytes(product->b_dtype);
    const bool is_timed = prefetching_choose(product->m <= MOST_STREAMED_ROWS ? means.tuner : NULL,
                                             product->b, bytes, &work.prefetching);
    const double start = is_timed ? monotonic_seconds() : 0;
    if (product->transpose_b)
        dot_all(&work, means);
    else
        add_all(&work, means.pool);
    if (is_timed)
        prefetching_record(means.tuner, bytes, monotonic_seconds() - start);
}
