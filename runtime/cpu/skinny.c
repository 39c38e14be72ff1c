// One core reads memory faster from many distant places at once than from one, since each gets its own
// prefetching. So B is cut into bands of rows, and each turn takes a row from every band.
#include "runtime/cpu/product.h"

#include "runtime/cpu/eight.h"

#include <string.h>

enum { BANDS = 8, LANES = 8, LINE = 2 * LANES, PREFETCHED_BYTES = 256 };

#define EACH_BAND(count) _Pragma("GCC unroll 8") for (int band = 0; band < (count); band++)

INLINED void prefetch_after(const Eight *place) {
    __builtin_prefetch((const void *)((uintptr_t)place + PREFETCHED_BYTES));
}

// c[band * c_step] is the dot product of `a` and row `band`.
INLINED void dot_rows(int count, const float *a, const float *b, int64_t b_step, int64_t k, float *c,
                      int64_t c_step) {
    Eight sums[BANDS] = {0};
    int64_t i = 0;
    for (; i + LINE <= k; i += LINE) {
        const Eight *factors = (const Eight *)(a + i);
        EACH_BAND(count) {
            const Eight *line = (const Eight *)(b + band * b_step + i);
            prefetch_after(line);
            sums[band] += factors[0] * line[0];
            sums[band] += factors[1] * line[1];
        }
    }
    EACH_BAND(count) {
        Eight lanes = sums[band];
        lanes += SHUFFLE(lanes, lanes, 4, 5, 6, 7, 0, 1, 2, 3);
        lanes += SHUFFLE(lanes, lanes, 2, 3, 0, 1, 6, 7, 4, 5);
        float sum = lanes[0] + lanes[1];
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
    for (; i + LINE <= n; i += LINE) {
        Eight low = {0}, high = {0};
        EACH_BAND(count) {
            const Eight *line = (const Eight *)(b + band * b_step + i);
            prefetch_after(line);
            low += factors[band] * line[0];
            high += factors[band] * line[1];
        }
        *(Eight *)(c + i) += low;
        *(Eight *)(c + i + LANES) += high;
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
    const float *b = (const float *)product->b + row * leading;
    for (int64_t i = 0; i < product->m; i++) {
        const float *a = (const float *)product->a + i * product->a_leading;
        float *c = (float *)product->c + i * product->c_leading;
        if (product->transpose_b)
            dot_rows(count, a, b, step * leading, product->k, c + row, step);
        else
            add_rows(count, a + row, step, b, step * leading, product->n, c);
    }
}

// The loader chooses a clone before ThreadSanitizer has started, which crashes it.
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
__attribute__((target_clones("fma", "default")))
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
        memset((float *)product->c + i * product->c_leading, 0, (size_t)product->n * sizeof(float));
    multiply(product);
}
