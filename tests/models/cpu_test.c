// What the CPU's fast paths must not change.
#include "tests/models/run.h"

static const char PRODUCTS[] =
    "input x: f32[150, 90]\nlayer a = linear(90, 2500)\nlayer b = linear(2500, 70)\n"
    "y = b(tanh(a(x / 9)))\ntotal = sum(y * y)\noutput y, total";

static shardc_tensors *run_products(const char *options) {
    return run_text(PRODUCTS, format_string(test_context, "grad=total %s", options), NULL,
                    "x: f32[150, 90] = 3 -1 4 1 -5 9 2 -6 5 3 -5");
}

TEST(own_matmuls_agree_with_the_library) {
    assert_tensors(run_products(""), run_products("no-tuning=own-matmul"), "oneDNN");
}

// Threads cut the products, and the bundles of columns that are summed, at other places.
TEST(threads_change_no_bit) {
    assert_same_bits(run_products("threads=1"), run_products("threads=3"));
}

// On two cores, the rank that is done first takes panels of the other. A third thread rules that out.
TEST(help_from_another_rank_changes_no_bit) {
    static const char model[] =
        "input x: f32[64, 900]\nlayer a = linear(900, 4000)\ny = a(x)\noutput y\nshard \"a\": column";
    const char *input = "x: f32[64, 900] = 3 -1 4 1 -5 9 2 -6 5 3 -5";
    assert_same_bits(run_text(model, "tp=2 threads=2", NULL, input),
                     run_text(model, "tp=2 threads=3", NULL, input));
}

// One float for each lane would be off by 1e-4.
TEST(a_long_sum_stays_accurate) {
    shardc_tensors *outputs =
        run_text("input x: f32[3000001]\ny = sum(x)\noutput y", "", NULL, "x: f32[3000001] = 0.1");
    ck_assert_double_eq_tol(floats_of(outputs, "y").values[0], 3000001 * (double)0.1F, 0.1);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, own_matmuls_agree_with_the_library);
    tcase_add_test(tests, threads_change_no_bit);
    tcase_add_test(tests, help_from_another_rank_changes_no_bit);
    tcase_add_test(tests, a_long_sum_stays_accurate);
}
