#include "runtime/random.h"
#include "tests/harness.h"

#include <math.h>

// The known answers that Philox's authors publish with Random123.
static const struct {
    uint64_t key;
    uint32_t counter[4], answer[4];
} KNOWN[] = {
    {0, {0}, {0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}},
    {UINT64_MAX, {~0U, ~0U, ~0U, ~0U}, {0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}},
    {0x299f31d0a4093822,
     {0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344},
     {0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}},
};

TEST(philox_gives_the_known_answers) {
    uint32_t *words = duplicate(test_context, KNOWN[_i].counter, 4, sizeof *words);
    philox(KNOWN[_i].key, words);
    ck_assert_mem_eq(words, KNOWN[_i].answer, sizeof KNOWN[_i].answer);
}

static float *normals(uint64_t key, int64_t first, int64_t count) {
    float *values = NEW_ARRAY(test_context, float, count);
    random_normal(key, first, count, 2, values);
    return values;
}

// Each bound is five standard errors.
TEST(normals_have_the_right_moments) {
    enum { COUNT = 1 << 20 };
    const float *values = normals(random_key(1, "x"), 0, COUNT + 1);
    double moments[5] = {0}, neighbours = 0, bound = 5 / sqrt(COUNT);
    for (int i = 0; i < COUNT; i++) {
        double z = values[i] / 2, power = 1;
        for (int order = 0; order < COUNT_OF(moments); order++, power *= z)
            moments[order] += power / COUNT;
        neighbours += z * values[i + 1] / 2 / COUNT;
    }
    ck_assert_double_eq_tol(moments[1], 0, bound);
    ck_assert_double_eq_tol(moments[2], 1, bound * sqrt(2));
    ck_assert_double_eq_tol(moments[3], 0, bound * sqrt(15));
    ck_assert_double_eq_tol(moments[4], 3, bound * sqrt(96));
    ck_assert_double_eq_tol(neighbours, 0, bound);
}

TEST(a_value_depends_on_seed_name_and_whole_index_alone) {
    uint64_t key = random_key(1, "x");
    const float *whole = normals(key, 0, 32);
    for (int first = 1; first < 9; first++)
        ck_assert_mem_eq(normals(key, first, 11), whole + first, 11 * sizeof(float));
    ck_assert_float_ne(*normals(random_key(2, "x"), 0, 1), *whole);
    ck_assert_float_ne(*normals(random_key(1, "y"), 0, 1), *whole);
    ck_assert_float_ne(*normals(key, INT64_C(1) << 34, 1), *whole);
}

static float uniform(uint32_t word) {
    return ((float)(word >> 9) + 0.5F) * 0x1p-23F;
}

// A seed must keep its values, however they are computed. The counter's low word wraps on the way.
TEST(normals_have_the_bits_of_the_plain_formula) {
    enum { COUNT = 5000 };
    const int64_t first = (INT64_C(1) << 34) - 1001;
    const float *values = normals(77, first, COUNT);
    for (int64_t index = first; index < first + COUNT; index++) {
        uint32_t words[4] = {(uint32_t)(index / 4), (uint32_t)(index / 4 >> 32)}, *pair = words + (index & 2);
        philox(77, words);
        float radius = 2 * sqrtf(-2 * logf(uniform(pair[0]))), angle = 2 * (float)M_PI * uniform(pair[1]);
        ck_assert_float_eq(values[index - first], radius * (index % 2 ? sinf(angle) : cosf(angle)));
    }
}

TEST(integers_cover_their_range_evenly) {
    int64_t values[7000];
    int counts[7] = {0};
    random_integers(3, COUNT_OF(values), COUNT_OF(counts), values);
    for (int i = 0; i < COUNT_OF(values); i++)
        for (int value = 0; value < COUNT_OF(counts); value++)
            counts[value] += values[i] == value;
    int total = 0;
    for (int value = 0; value < COUNT_OF(counts); total += counts[value++])
        ck_assert_double_eq_tol(counts[value], 1000, 150);
    ck_assert_int_eq(total, COUNT_OF(values));
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, philox_gives_the_known_answers, 0, COUNT_OF(KNOWN));
    tcase_add_test(tests, normals_have_the_right_moments);
    tcase_add_test(tests, a_value_depends_on_seed_name_and_whole_index_alone);
    tcase_add_test(tests, normals_have_the_bits_of_the_plain_formula);
    tcase_add_test(tests, integers_cover_their_range_evenly);
}
