// The self-test's kernel steps on the CPU, so that both devices answer to the same references.
#include "tests/cuda/steps.h"
#include "tests/harness.h"

static SelfTestStep *const STEPS[] = {check_numbers,     check_attention, check_cached_attention,
                                      check_scatter_add, check_layouts,   check_loss,
                                      check_moves,       check_loading,   check_sampling};

TEST(the_c_kernels_match_plain_loops) {
    ck_assert_ptr_null(STEPS[_i](test_context, TARGET_CPU));
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, the_c_kernels_match_plain_loops, 0, COUNT_OF(STEPS));
}
