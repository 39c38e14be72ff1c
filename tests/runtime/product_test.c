// The CPU's matmul kernels. Small whole numbers make every sum exact, in any order.
#include "runtime/cpu/eight.h"
#include "runtime/cpu/onednn.h"
#include "runtime/cpu/skinny.h"
#include "runtime/host_memory.h"
#include "tests/harness.h"

#include <math.h>

enum { PADDING = 3, UNTOUCHED = 776 };

// The same sources without the instruction sets, so that every CPU tests both tilings.
TiledMultiply plain_tiled_avx2, plain_tiled_avx512;
DotsMultiply plain_dots_avx2, plain_dots_avx512;
extern const SkinnyKernels plain_skinny_avx512;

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

static void set_scales(Product *p, int64_t count) {
    float *scales = NEW_ARRAY(test_context, float, count), *zeros = NEW_ARRAY(test_context, float, count);
    for (int64_t i = 0; i < count; i++) {
        scales[i] = (float)(1 << i % 3) / 2;
        zeros[i] = (float)(i % 5 - 2);
    }
    p->codes.scales = scales;
    p->codes.zeros = zeros;
}

// Every value of a code appears. Those after the last row are not zeros.
static void pack(Product *p, int bits) {
    const int64_t bytes = (p->n * p->k * bits + 7) / 8 + 64;
    unsigned char *codes = NEW_ARRAY(test_context, unsigned char, bytes);
    for (int64_t i = 0; i < bytes; i++)
        codes[i] = (unsigned char)(i * 37 + i / 256);
    set_scales(p, p->n);
    p->b = codes;
    p->b_leading = p->k;
    p->codes.bits = bits;
}

// The rows are every other one of a wider weight, without their first elements.
static void cut_into_runs(Product *p, int64_t run) {
    int64_t *places = NEW_ARRAY(test_context, int64_t, p->n);
    for (int64_t i = 0; i < p->n; i++)
        places[i] = 2 * i * (p->k + PADDING) + PADDING;
    set_scales(p, (places[p->n - 1] + p->k - 1) / run + 1);
    p->codes.run = run;
    p->codes.places = places;
}

static float b_at(const Product *p, int64_t row, int64_t column) {
    const int64_t index = p->transpose_b ? column * p->b_leading + row : row * p->b_leading + column;
    if (!p->codes.bits)
        return get(p->b_dtype, p->b, index);
    const int levels = 1 << p->codes.bits;
    const int code =
        (((const unsigned char *)p->b)[index * p->codes.bits / 8] >> index * p->codes.bits % 8) % levels;
    const int64_t group = p->codes.run ? (p->codes.places[column] + row) / p->codes.run : column;
    return ((float)(code < levels / 2 ? code : code - levels) - p->codes.zeros[group]) *
           p->codes.scales[group];
}

static float wanted_at(const Product *p, int64_t row, int64_t column) {
    float sum = p->adds ? UNTOUCHED : 0, rounded;
    for (int64_t i = 0; i < p->k; i++)
        sum += get(p->a_dtype, p->a, p->transpose_a ? i * p->a_leading + row : row * p->a_leading + i) *
               b_at(p, i, column);
    set(p->c_dtype, &rounded, 0, sum);
    return get(p->c_dtype, &rounded, 0);
}

// The bits of a form.
enum {
    TURNS_B = 1,
    TURNS_A = 2,
    ADDS = 4,
    IN_BF16 = 8,
    IN_F16 = 16,
    ROUNDS = 32,
    CODES_8 = 64,
    CODES_4 = 128,
    RUNS = 256
};
static const int FORMS[] = {0,
                            TURNS_B,
                            TURNS_A,
                            TURNS_A | TURNS_B,
                            ADDS,
                            IN_BF16 | TURNS_B | ROUNDS,
                            IN_BF16 | TURNS_A | ADDS,
                            IN_F16 | ROUNDS,
                            IN_F16 | TURNS_A | TURNS_B,
                            TURNS_B | CODES_8,
                            TURNS_B | CODES_4 | RUNS,
                            TURNS_B | CODES_4 | IN_BF16 | ROUNDS};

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
    if (form & (CODES_8 | CODES_4))
        pack(&p, form & CODES_8 ? 8 : 4);
    if (form & RUNS)
        cut_into_runs(&p, n % 2 ? 21 : 5);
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

static void library(const Product *product, float *scratch, Offer *offer) {
    (void)offer;
    ck_assert_int_eq(onednn_multiply(onednn_load(test_context), product, scratch), 0);
}

static SkinnyMeans skinny_means;

static void skinny(const Product *product, float *scratch, Offer *offer) {
    (void)offer;
    ck_assert(is_skinny(product));
    skinny_means.scratch = memset(scratch, 0xFF, 64 << 10);
    skinny_multiply(product, skinny_means);
}

// NULL if this CPU cannot run them.
static const SkinnyKernels *skinny_kernels(int index) {
#ifdef __x86_64__
    if (index == 2 && __builtin_cpu_supports("avx2"))
        return &skinny_avx2;
    if (index == 3 && __builtin_cpu_supports("avx512bw"))
        return &skinny_avx512;
#endif
    return (const SkinnyKernels *[]){&skinny_plain, &plain_skinny_avx512, NULL, NULL}[index];
}

enum { SKINNY_KERNELS = 4 };

TEST(skinny_products_take_every_remainder) {
    static const int forms[] = {0, IN_BF16 | ROUNDS, IN_BF16, IN_F16 | ROUNDS};
    static const int64_t columns[] = {1, 5, 16, 31, 32, 49, 67, 130},
                         depths[] = {1, 6, 16, 17, 32, 47, 99, 128};
    skinny_means = (SkinnyMeans){.kernels = skinny_kernels(_i)};
    for (int form = 0; form < COUNT_OF(forms) && skinny_means.kernels; form++) {
        for (int i = 0; i < COUNT_OF(columns); i++) {
            const int64_t depth = depths[(i + 3 * form) % COUNT_OF(depths)];
            check_product(skinny, 1 + (i + form) % MOST_SKINNY_ROWS, columns[i], depth + i % 2 * 127,
                          forms[form]);
            check_product(skinny, 1 + (i + form) % MOST_STREAMED_ROWS, columns[i],
                          LEAST_STREAMED_DEPTH - 1 + depth, forms[form] | TURNS_B);
        }
    }
    if (skinny_means.kernels)
        check_product(skinny, 1, MOST_ADDED_COLUMNS + 3, 2, IN_BF16 | ROUNDS);
}

// The sums are inexact here, so another order would show.
TEST(skinny_products_have_the_same_bits_on_any_threads) {
    enum { M = 2, N = 333, K = 517 };
    float *numbers = NEW_ARRAY(test_context, float, N *K), results[2][M][N];
    for (int i = 0; i < N * K; i++)
        numbers[i] = 1 / (float)(i % 1013 + 3);
    Product p = {
        numbers,        numbers,          .m = M, .n = N, .k = K, .a_leading = K, .b_leading = _i ? K : N,
        .c_leading = N, .transpose_b = _i};
    SkinnyMeans means = {&skinny_plain, .scratch = host_allocate(test_context, TILED_SCRATCH_BYTES)};
    for (int threads = 1; threads <= 5; threads += 2) {
        p.c = memset(results[threads > 1], 0, sizeof results[0]);
        means.pool = pool_create(test_context, threads, false);
        skinny_multiply(&p, means);
        ck_assert_mem_eq(p.c, results[0], sizeof results[0]);
    }
    skinny_means = means;
    check_product(skinny, M, N, K, _i);
}

// Lets the tuner try its ways, of which passing at a distance of 2048 is made the fastest, and then 1536.
static Prefetching tuned(int64_t cached_bytes) {
    enum { BYTES = 1 << 20 };
    PrefetchTuner tuner = {.cached_bytes = cached_bytes};
    Prefetching way;
    for (uintptr_t i = 0; prefetching_choose(&tuner, (const void *)((1 + i % 49) * BYTES), BYTES, &way);
         i++) {
        const double layer = (double)(1 + i % 7) / 7 + 4;
        prefetching_record(&tuner, BYTES,
                           layer * (way.is_passing && way.bytes == 2048 ? 0.8
                                    : way.bytes == 1536                 ? 0.9
                                                                        : 1));
    }
    return way;
}

TEST(the_fastest_prefetching_is_kept_unless_it_evicts_weights_that_fit) {
    ck_assert(tuned(8 << 20).is_passing && tuned(8 << 20).bytes == 2048);
    ck_assert(!tuned(64 << 20).is_passing && tuned(64 << 20).bytes == 1536);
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
    check_tiling(plain_tiled_avx2, FORMS[_i]);
    check_tiling(plain_tiled_avx512, FORMS[_i]);
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2"))
        check_tiling(tiled_multiply_avx2, FORMS[_i]);
    if (__builtin_cpu_supports("avx512bw"))
        check_tiling(tiled_multiply_avx512, FORMS[_i]);
#endif
}

TEST(the_largest_block_fits_in_the_scratch) {
    check_product(_i ? plain_tiled_avx512 : plain_tiled_avx2, 516, 1, 768, 3);
}

TEST(the_library_takes_many_columns_in_several_calls) {
    check_product(library, 9, 3100, 5, FORMS[_i]);
    check_product(library, 515, 2, 515, FORMS[_i]);
}

static void library_in_bf16(const Product *product, float *scratch, Offer *offer) {
    (void)offer;
    ck_assert_int_eq(onednn_multiply_bf16(onednn_load(test_context), product, scratch), 0);
}

static bool has_bf16_instructions(void) {
#ifdef __x86_64__
    return __builtin_cpu_supports("avx512bf16");
#else
    return false;
#endif
}

// Without the instructions the library is not used. But version 3, or any with AVX-512, still takes the call.
TEST(the_library_multiplies_bf16_where_the_cpu_can) {
    ck_assert(has_bf16_instructions() == (onednn_for_bf16(test_context) != NULL));
    ck_assert_str_eq(notices(), "");
    Product probe = {
        &(uint16_t){0}, &(uint16_t){0}, &(float){0}, DTYPE_BF16, DTYPE_BF16, DTYPE_F32, 1, 1, 1, 1, 1,
        .c_leading = 1};
    if (!has_bf16_instructions() && onednn_multiply_bf16(onednn_load(test_context), &probe, NULL) != 0)
        return;
    static const int64_t sizes[][3] = {{9, 1600, 5}, {515, 17, 33}, {33, 47, 1601}, {1, 20, 64}};
    for (int i = 0; i < COUNT_OF(sizes); i++)
        for (int last = 0; last < 3; last++)
            check_product(library_in_bf16, sizes[i][0], sizes[i][1], sizes[i][2],
                          IN_BF16 | _i | (int[]){0, ADDS, ROUNDS}[last]);
}

static DotsMultiply *dots_under_test;

static void dots(const Product *product, float *scratch, Offer *offer) {
    (void)offer;
    memset(scratch, 0xFF, (size_t)(2 * (product->m + 1) * dots_leading(product->k)) * sizeof(float));
    dots_under_test(product, scratch);
}

// NULL if this CPU cannot run it.
static DotsMultiply *dots_kernel(int index) {
#ifdef __x86_64__
    if (index == 3 && __builtin_cpu_supports("avx2"))
        return dots_multiply_avx2;
    if (index == 4 && __builtin_cpu_supports("avx512bw"))
        return dots_multiply_avx512;
#endif
    return (DotsMultiply *[]){plain_dots_avx2, plain_dots_avx512, dots_multiply_plain, NULL, NULL}[index];
}

enum { DOTS_KERNELS = 5 };

TEST(dot_products_take_every_remainder) {
    static const int forms[] = {0,
                                IN_BF16 | ROUNDS,
                                IN_F16,
                                CODES_8,
                                CODES_4,
                                CODES_4 | IN_F16 | ROUNDS,
                                CODES_8 | RUNS | IN_BF16 | ROUNDS,
                                CODES_4 | RUNS};
    static const int64_t sizes[][3] = {{1, 1, 1},   {1, 19, 129}, {1, 275, 7}, {1, 27, 2113},
                                       {1, 8, 128}, {2, 7, 16},   {3, 16, 35}, {4, 3, 1041},
                                       {5, 17, 8},  {6, 2, 63},   {13, 10, 9}, {MOST_DOT_ROWS, 5, 70}};
    dots_under_test = dots_kernel(_i);
    for (int i = 0; i < COUNT_OF(forms) && dots_under_test; i++)
        for (int j = 0; j < COUNT_OF(sizes); j++)
            check_product(dots, sizes[j][0], sizes[j][1], sizes[j][2], TURNS_B | forms[i]);
}

// One row of A becomes integers, if that loses nothing. Its first element meets codes of 0 in the second row
// of B, which must then keep its other terms.
TEST(one_row_times_codes_is_as_accurate_as_floats) {
    static const struct {
        float first, rest;
    } rows[] = {{1, 1},           {300, 1},       {1e6F, 1},     {0, 0},
                {1e-35F, 1e-35F}, {1e33F, 1e33F}, {INFINITY, 1}, {NAN, 1}};
    enum { LENGTH = 300 };
    float a[LENGTH], c[2], *scratch = host_allocate(test_context, TILED_SCRATCH_BYTES);
    for (int i = 0; i < 2 * COUNT_OF(rows) && dots_kernel(_i); i++) {
        Product p = {a, .c = c, .m = 1, .n = 2, .k = LENGTH, .a_leading = LENGTH, .transpose_b = true};
        pack(&p, i % 2 ? 8 : 4);
        p.codes.zeros = (float[]){0, 0};
        ((char *)p.b)[0] = 1;
        ((char *)p.b)[LENGTH * p.codes.bits / 8] = 0;
        for (int j = 0; j < LENGTH; j++)
            a[j] = j ? rows[i / 2].rest * sinf((float)(j * j)) : rows[i / 2].first;
        dots_kernel(_i)(&p, scratch);
        for (int column = 0; column < 2; column++) {
            double sum = 0, squares = 0;
            for (int j = 0; j < LENGTH; j++) {
                const double term = (double)a[j] * b_at(&p, j, column);
                sum += term;
                squares += term * term;
            }
            ck_assert_msg(isfinite(sum) ? fabs(c[column] - sum) <= 0x1p-21 * sqrt(squares)
                                        : !isfinite(c[column]),
                          "case %d gives %.9g for %.9g", i, c[column], sum);
        }
    }
}

// The largest codes meet the largest halves of the integers.
TEST(sums_of_integers_do_not_overflow) {
    enum { LENGTH = 9000 };
    float *a = NEW_ARRAY(test_context, float, LENGTH), c = 0;
    Product p = {a, .c = &c, .m = 1, .n = 1, .k = LENGTH, .a_leading = LENGTH, .transpose_b = true};
    pack(&p, 8);
    memset((void *)p.b, 0x80, LENGTH);
    for (int i = 0; i < LENGTH; i++)
        a[i] = 0x1.fffcp0F;
    (dots_kernel(_i) ? dots_kernel(_i)
                     : dots_multiply_plain)(&p, host_allocate(test_context, TILED_SCRATCH_BYTES));
    ck_assert_float_eq_tol(c, LENGTH * a[0] * b_at(&p, 0, 0), 1);
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, the_library_multiplies_bf16_where_the_cpu_can, 0, (TURNS_A | TURNS_B) + 1);
    tcase_add_loop_test(tests, dot_products_take_every_remainder, 0, DOTS_KERNELS);
    tcase_add_loop_test(tests, one_row_times_codes_is_as_accurate_as_floats, 0, DOTS_KERNELS);
    tcase_add_loop_test(tests, sums_of_integers_do_not_overflow, 0, DOTS_KERNELS);
    tcase_add_loop_test(tests, skinny_products_take_every_remainder, 0, SKINNY_KERNELS);
    tcase_add_loop_test(tests, skinny_products_have_the_same_bits_on_any_threads, 0, 2);
    tcase_add_test(tests, the_fastest_prefetching_is_kept_unless_it_evicts_weights_that_fit);
    tcase_add_loop_test(tests, tiled_products_take_every_remainder, 0, COUNT_OF(FORMS));
    tcase_add_loop_test(tests, the_largest_block_fits_in_the_scratch, 0, 2);
    tcase_add_loop_test(tests, the_library_takes_many_columns_in_several_calls, 0, COUNT_OF(FORMS));
}
