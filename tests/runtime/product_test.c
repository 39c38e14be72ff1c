// The CPU's matmul kernels. Small whole numbers make every sum exact, in any order.
#include "runtime/cpu/product.h"
#include "runtime/host_memory.h"
#include "tests/harness.h"

#include <math.h>

enum { PADDING = 3, UNTOUCHED = 777 };

// The same sources without the instruction sets, so that every CPU tests both tilings.
TiledMultiply plain_avx2, plain_avx512;

// Between the rows are NaNs, and after the last there is nothing.
static float *numbers(int64_t rows, int64_t columns, int period) {
    int64_t count = rows * (columns + PADDING) - PADDING;
    float *values = host_allocate(test_context, count * (int64_t)sizeof(float));
    for (int64_t i = 0; i < count; i++)
        values[i] = i % (columns + PADDING) < columns ? (float)(i * i % period - 3) : NAN;
    return values;
}

static float wanted_at(const Product *p, int64_t row, int64_t column) {
    float sum = 0;
    for (int64_t i = 0; i < p->k; i++)
        sum += p->a[p->transpose_a ? i * p->a_leading + row : row * p->a_leading + i] *
               p->b[p->transpose_b ? column * p->b_leading + i : i * p->b_leading + column];
    return sum;
}

// A bit of a form, beside the two that transpose.
enum { ADDS = 4 };

static void check_product(TiledMultiply *multiply, int64_t m, int64_t n, int64_t k, int transposes) {
    Product p = {.m = m,
                 .n = n,
                 .k = k,
                 .transpose_a = transposes & 2,
                 .transpose_b = transposes & 1,
                 .adds = transposes & ADDS};
    p.a = p.transpose_a ? numbers(k, m, 7) : numbers(m, k, 7);
    p.b = p.transpose_b ? numbers(n, k, 13) : numbers(k, n, 13);
    p.a_leading = (p.transpose_a ? m : k) + PADDING;
    p.b_leading = (p.transpose_b ? k : n) + PADDING;
    p.c_leading = n + PADDING;
    p.c = NEW_ARRAY(test_context, float, (m + 1) * p.c_leading);
    for (int64_t i = 0; i < (m + 1) * p.c_leading; i++)
        p.c[i] = UNTOUCHED;
    Context *work = context_child(test_context);
    multiply(&p, host_allocate(work, TILED_SCRATCH_BYTES), NULL);
    context_destroy(work);
    int wrong = 0;
    for (int64_t i = 0; i < (m + 1) * p.c_leading; i++) {
        int64_t row = i / p.c_leading, column = i % p.c_leading;
        wrong += p.c[i] !=
                 (row < m && column < n ? wanted_at(&p, row, column) + (p.adds ? UNTOUCHED : 0) : UNTOUCHED);
    }
    ck_assert_msg(wrong == 0, "%d x %d x %d, form %d", (int)m, (int)n, (int)k, transposes);
}

static void skinny(const Product *product, float *scratch, Offer *offer) {
    (void)scratch, (void)offer;
    skinny_multiply(product);
}

static void library(const Product *product, float *scratch, Offer *offer) {
    (void)scratch, (void)offer;
    ck_assert_int_eq(onednn_multiply(onednn_load(test_context), product), 0);
}

TEST(skinny_products_take_every_remainder) {
    static const int64_t sizes[] = {1, 7, 8, 16, 17, 43, 64};
    for (int i = 0; i < COUNT_OF(sizes); i++)
        for (int j = 0; j < COUNT_OF(sizes); j++)
            check_product(skinny, 1 + (i + j) % MOST_SKINNY_ROWS, sizes[i], sizes[j], _i);
}

static void check_tiling(TiledMultiply *multiply, int transposes) {
    static const int64_t columns[] = {1, 8, 9, 16, 31, 32, 33, 48, 64, 65, 137}, depths[] = {1, 8, 19, 32};
    for (int i = 0; i < COUNT_OF(columns); i++)
        check_product(multiply, 7 + i, columns[i], depths[i % COUNT_OF(depths)], transposes);
    // Several blocks of rows and of the depth.
    check_product(multiply, 1033, 3, 9, transposes);
    check_product(multiply, 9, 69, 1537, transposes);
}

TEST(tiled_products_take_every_remainder) {
    check_tiling(plain_avx2, _i);
    check_tiling(plain_avx512, _i);
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2"))
        check_tiling(tiled_multiply_avx2, _i);
    if (__builtin_cpu_supports("avx512vl"))
        check_tiling(tiled_multiply_avx512, _i);
#endif
}

TEST(the_largest_block_fits_in_the_scratch) {
    check_product(_i ? plain_avx512 : plain_avx2, 516, 1, 768, 3);
}

TEST(the_library_takes_many_columns_in_several_calls) {
    check_product(library, 9, 3100, 5, _i);
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, skinny_products_take_every_remainder, 0, 2);
    tcase_add_loop_test(tests, tiled_products_take_every_remainder, 0, ADDS + 1);
    tcase_add_loop_test(tests, the_largest_block_fits_in_the_scratch, 0, 2);
    tcase_add_loop_test(tests, the_library_takes_many_columns_in_several_calls, 0, ADDS + 1);
}
