// The CPU's matmul kernels. Small whole numbers make every sum exact, in any order.
#include "runtime/cpu/eight.h"
#include "runtime/cpu/product.h"
#include "runtime/host_memory.h"
#include "tests/harness.h"

#include <math.h>

enum { PADDING = 3, UNTOUCHED = 776 };

// The same sources without the instruction sets, so that every CPU tests both tilings.
TiledMultiply plain_avx2, plain_avx512;

static void set(DType dtype, void *values, int64_t index, float value) {
    narrow_row(dtype, element_at(dtype, values, index), &value, 1);
}

static float get(DType dtype, const void *values, int64_t index) {
    return load_one(dtype, element_at(dtype, values, index));
}

// Between the rows are NaNs, and after the last there is nothing.
static void *numbers(DType dtype, int64_t rows, int64_t columns, int period) {
    int64_t count = rows * (columns + PADDING) - PADDING;
    void *values = host_allocate(test_context, count * dtype_bytes(dtype));
    for (int64_t i = 0; i < count; i++)
        set(dtype, values, i, i % (columns + PADDING) < columns ? (float)(i * i % period - 3) : NAN);
    return values;
}

static float wanted_at(const Product *p, int64_t row, int64_t column) {
    float sum = p->adds ? UNTOUCHED : 0, rounded;
    for (int64_t i = 0; i < p->k; i++)
        sum += get(p->a_dtype, p->a, p->transpose_a ? i * p->a_leading + row : row * p->a_leading + i) *
               get(p->b_dtype, p->b, p->transpose_b ? column * p->b_leading + i : i * p->b_leading + column);
    set(p->c_dtype, &rounded, 0, sum);
    return get(p->c_dtype, &rounded, 0);
}

// The bits of a form.
enum { TURNS_B = 1, TURNS_A = 2, ADDS = 4, IN_BF16 = 8, IN_F16 = 16, ROUNDS = 32 };
static const int FORMS[] = {0,
                            TURNS_B,
                            TURNS_A,
                            TURNS_A | TURNS_B,
                            ADDS,
                            IN_BF16 | TURNS_B | ROUNDS,
                            IN_BF16 | TURNS_A | ADDS,
                            IN_F16 | ROUNDS,
                            IN_F16 | TURNS_A | TURNS_B};

static void check_product(TiledMultiply *multiply, int64_t m, int64_t n, int64_t k, int form) {
    const DType dtype = form & IN_BF16 ? DTYPE_BF16 : form & IN_F16 ? DTYPE_F16 : DTYPE_F32;
    Product p = {.a_dtype = dtype,
                 .b_dtype = dtype,
                 .c_dtype = form & ROUNDS ? dtype : DTYPE_F32,
                 .m = m,
                 .n = n,
                 .k = k,
                 .transpose_a = form & TURNS_A,
                 .transpose_b = form & TURNS_B,
                 .adds = form & ADDS};
    p.a = p.transpose_a ? numbers(dtype, k, m, 7) : numbers(dtype, m, k, 7);
    p.b = p.transpose_b ? numbers(dtype, n, k, 13) : numbers(dtype, k, n, 13);
    p.a_leading = (p.transpose_a ? m : k) + PADDING;
    p.b_leading = (p.transpose_b ? k : n) + PADDING;
    p.c_leading = n + PADDING;
    p.c = NEW_ARRAY(test_context, float, (m + 1) * p.c_leading);
    for (int64_t i = 0; i < (m + 1) * p.c_leading; i++)
        set(p.c_dtype, p.c, i, UNTOUCHED);
    Context *work = context_child(test_context);
    multiply(&p, host_allocate(work, TILED_SCRATCH_BYTES), NULL);
    context_destroy(work);
    int wrong = 0;
    for (int64_t i = 0; i < (m + 1) * p.c_leading; i++) {
        int64_t row = i / p.c_leading, column = i % p.c_leading;
        wrong += get(p.c_dtype, p.c, i) != (row < m && column < n ? wanted_at(&p, row, column) : UNTOUCHED);
    }
    ck_assert_msg(wrong == 0, "%d x %d x %d, form %d", (int)m, (int)n, (int)k, form);
}

static void skinny(const Product *product, float *scratch, Offer *offer) {
    (void)scratch, (void)offer;
    skinny_multiply(product);
}

static void library(const Product *product, float *scratch, Offer *offer) {
    (void)offer;
    ck_assert_int_eq(onednn_multiply(onednn_load(test_context), product, scratch), 0);
}

TEST(skinny_products_take_every_remainder) {
    static const int64_t sizes[] = {1, 7, 8, 16, 17, 43, 64};
    for (int i = 0; i < COUNT_OF(sizes); i++)
        for (int j = 0; j < COUNT_OF(sizes); j++)
            check_product(skinny, 1 + (i + j) % MOST_SKINNY_ROWS, sizes[i], sizes[j], _i);
}

static void check_tiling(TiledMultiply *multiply, int form) {
    static const int64_t columns[] = {1, 8, 9, 16, 31, 32, 33, 48, 64, 65, 137}, depths[] = {1, 8, 19, 32};
    for (int i = 0; i < COUNT_OF(columns); i++)
        check_product(multiply, 7 + i, columns[i], depths[i % COUNT_OF(depths)], form);
    // Several blocks of rows and of the depth.
    check_product(multiply, 1033, 3, 9, form);
    check_product(multiply, 9, 69, 1537, form);
    if (form & ROUNDS)
        check_product(multiply, 1, 970, 770, form);
}

TEST(tiled_products_take_every_remainder) {
    check_tiling(plain_avx2, FORMS[_i]);
    check_tiling(plain_avx512, FORMS[_i]);
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2"))
        check_tiling(tiled_multiply_avx2, FORMS[_i]);
    if (__builtin_cpu_supports("avx512vl"))
        check_tiling(tiled_multiply_avx512, FORMS[_i]);
#endif
}

TEST(the_largest_block_fits_in_the_scratch) {
    check_product(_i ? plain_avx512 : plain_avx2, 516, 1, 768, 3);
}

TEST(the_library_takes_many_columns_in_several_calls) {
    check_product(library, 9, 3100, 5, FORMS[_i]);
    check_product(library, 515, 2, 515, FORMS[_i]);
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, skinny_products_take_every_remainder, 0, 2);
    tcase_add_loop_test(tests, tiled_products_take_every_remainder, 0, COUNT_OF(FORMS));
    tcase_add_loop_test(tests, the_largest_block_fits_in_the_scratch, 0, 2);
    tcase_add_loop_test(tests, the_library_takes_many_columns_in_several_calls, 0, COUNT_OF(FORMS));
}
