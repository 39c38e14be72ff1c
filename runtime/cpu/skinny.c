// One core reads memory faster from many distant places at once than from one, since each gets its own
// prefetching. So B is cut into bands of rows, and each turn takes a row from every band.
#include "runtime/cpu/skinny.h"

#include <string.h>

enum { BANDS = 8, LANES = 16, PREFETCHED_BYTES = 512 };

typedef float Lanes __attribute__((vector_size(LANES * sizeof(float)), aligned(sizeof(float)), may_alias));

#define INLINED static inline __attribute__((always_inline))
#define EACH_BAND(count) _Pragma("GCC unroll 8") for (int band = 0; band < (count); band++)

INLINED void prefetch_after(const float *place) {
    __builtin_prefetch((const void *)((uintptr_t)place + PREFETCHED_BYTES));
}

// c[band * c_step] is the dot product of `a` and row `band`.
INLINED void dot_rows(int count, const float *a, const float *b, int64_t b_step, int64_t k, float *c,
                      int64_t c_step) {
    Lanes sums[BANDS] = {0};
    int64_t i = 0;
    for (; i + LANES <= k; i += LANES) {
        EACH_BAND(count) {
            prefetch_after(b + band * b_step + i);
            sums[band] += *(const Lanes *)(a + i) * *(const Lanes *)(b + band * b_step + i);
        }
    }
    EACH_BAND(count) {
        Lanes lanes = sums[band];
        float quarters[4];
        for (int j = 0; j < 4; j++)
            quarters[j] = (lanes[j] + lanes[j + 4]) + (lanes[j + 8] + lanes[j + 12]);
        float sum = (quarters[0] + quarters[2]) + (quarters[1] + quarters[3]);
        for (int64_t j = i; j < k; j++)
            sum += a[j] * b[band * b_step + j];
        c[band * c_step] = sum;
    }
}

// Adds row `band` times a[band * a_step] to c.
INLINED void add_rows(int count, const float *a, int64_t a_step, const float *b, int64_t b_step, int64_t n,
                      float *c) {
    float factors[BANDS];
    EACH_BAND(count)
    factors[band] = a[band * a_step];
    int64_t i = 0;
    for (; i + LANES <= n; i += LANES) {
        Lanes sum = {0};
        EACH_BAND(count) {
            prefetch_after(b + band * b_step + i);
            sum += factors[band] * *(const Lanes *)(b + band * b_step + i);
        }
        *(Lanes *)(c + i) += sum;
    }
    for (; i < n; i++) {
        float sum = 0;
        EACH_BAND(count)
        sum += factors[band] * b[band * b_step + i];
        c[i] += sum;
    }
}

// Takes B's row `row`, and `count` - 1 more that are `step` apart. They stay in the cache for A's later rows.
INLINED void take_rows(const Product *product, int count, int64_t row, int64_t step) {
    int64_t leading = product->b_leading;
    const float *b = product->b + row * leading;
    for (int64_t i = 0; i < product->m; i++) {
        const float *a = product->a + i * product->a_leading;
        float *c = product->c + i * product->c_leading;
        if (product->transpose_b)
            dot_rows(count, a, b, step * leading, product->k, c + row, step);
        else
            add_rows(count, a + row, step, b, step * leading, product->n, c);
    }
}

#ifdef __x86_64__
__attribute__((target_clones("avx512f", "fma", "default")))
#endif
static void
multiply(const Product *product) {
    int64_t rows = product->transpose_b ? product->n : product->k, band_rows = rows / BANDS;
    for (int64_t row = 0; row < band_rows; row++)
        take_rows(product, BANDS, row, band_rows);
    for (int64_t row = band_rows * BANDS; row < rows; row++)
        take_rows(product, 1, row, 0);
}

void skinny_multiply(const Product *product) {
    for (int64_t i = 0; i < product->m && !product->transpose_b; i++)
        memset(product->c + i * product->c_leading, 0, (size_t)product->n * sizeof(float));
    multiply(product);
}
