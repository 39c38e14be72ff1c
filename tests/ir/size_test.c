#include "ir/size.h"
#include "tests/harness.h"

#include <stdlib.h>

static SizeTable *table;
static Size batch, seq;

static void start(void) {
    table = size_table_create(test_context);
    batch = size_dim(table, 0, "batch");
    seq = size_dim(table, 1, "seq");
}

static Size number(int64_t value) {
    return size_constant(table, value);
}

static Size random_size(unsigned *state, int depth) {
    int choice = rand_r(state) / 16 % (depth ? 6 : 3);
    if (choice < 3)
        return choice == 0 ? number(rand_r(state) % 9 + 1) : choice == 1 ? batch : seq;
    Size a = random_size(state, depth - 1), b = random_size(state, depth - 1);
    return choice == 3 ? size_add(a, b) : choice == 4 ? size_multiply(a, b) : size_divide(a, number(2));
}

TEST(equal_polynomials_are_one_object) {
    start();
    unsigned state = 1;
    for (int i = 0; i < 500; i++) {
        Size a = random_size(&state, 2), b = random_size(&state, 2), c = random_size(&state, 2);
        ck_assert_ptr_eq(size_multiply(a, size_add(b, c)),
                         size_add(size_multiply(c, a), size_multiply(b, a)));
        ck_assert_ptr_eq(size_subtract(size_add(a, b), a), b);
        ck_assert_ptr_eq(size_divide(size_multiply(a, b), b), a);
    }
}

TEST(division_says_when_it_is_not_exact) {
    start();
    ck_assert_ptr_null(size_divide(batch, seq));
    ck_assert_ptr_null(size_divide(size_add(batch, number(1)), batch));
    ck_assert_ptr_null(size_divide(batch, number(0)));
    ck_assert_ptr_null(size_divide_evenly(size_scale(batch, 3), number(2)));
    ck_assert_str_eq(size_text(size_divide(size_subtract(size_scale(batch, 3), number(1)), number(2))),
                     "(3 * batch - 1) / 2");
}

TEST(even_shares_do_not_depend_on_the_rank) {
    start();
    Size index = size_index(table, 0, "tp");
    ck_assert_ptr_eq(size_share(size_scale(seq, 12), index, 4), size_scale(seq, 3));
    ck_assert_ptr_eq(size_share_start(number(12), index, 4), size_scale(index, 3));
    ck_assert_str_eq(size_text(size_share_start(number(14), index, 4)), "min(tp, 2) + 3 * tp");
}

static void overflow(Context *context, void *unused) {
    (void)context, (void)unused;
    size_multiply(size_scale(batch, INT64_C(1) << 40), number(INT64_C(1) << 40));
}

TEST(overflow_is_an_error) {
    start();
    assert_contains(thrown_by(overflow, NULL), "too large");
}

static void take_value(Context *context, void *size) {
    (void)context;
    size_value(*(Size *)size);
}

TEST(only_a_constant_has_a_value) {
    start();
    Size size = size_scale(batch, 3);
    assert_contains(thrown_by(take_value, &size), "a fault in shardc: the size 3 * batch is not a constant");
}

TEST(large_denominators_do_not_overflow) {
    start();
    Size large = number(INT64_C(1) << 40), sliver = size_divide(batch, large);
    ck_assert_ptr_eq(size_add(sliver, sliver), size_divide(batch, number(INT64_C(1) << 39)));
    ck_assert_ptr_null(size_divide_evenly(sliver, large));
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, large_denominators_do_not_overflow);
    tcase_add_test(tests, equal_polynomials_are_one_object);
    tcase_add_test(tests, division_says_when_it_is_not_exact);
    tcase_add_test(tests, even_shares_do_not_depend_on_the_rank);
    tcase_add_test(tests, overflow_is_an_error);
    tcase_add_test(tests, only_a_constant_has_a_value);
}
