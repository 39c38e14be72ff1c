// A program such as PyTorch may bring its own OpenMP, which oneDNN then calls in place of the system's.
#include "runtime/cpu/onednn.h"
#include "support/threads.h"
#include "tests/harness.h"

#include <stdlib.h>

static int own_thread_limit;

__attribute__((visibility("default"))) void omp_set_num_threads(int count);

void omp_set_num_threads(int count) {
    own_thread_limit = count;
}

TEST(the_programs_openmp_is_held_to_one_thread) {
    float result = 0;
    Product product = {.a = &(float){2},
                       .b = &(float){3},
                       .c = &result,
                       .m = 1,
                       .n = 1,
                       .k = 1,
                       .a_leading = 1,
                       .b_leading = 1,
                       .c_leading = 1};
    ck_assert_int_eq(onednn_multiply(onednn_load(test_context), &product, NULL), 0);
    ck_assert_float_eq(result, 6);
    ck_assert_int_eq(own_thread_limit, 1);
}

TEST(loading_the_library_leaves_this_thread_its_cores) {
    const int cores = available_cores();
    setenv("OMP_PROC_BIND", "true", true);
    onednn_load(test_context);
    ck_assert_int_eq(available_cores(), cores);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, loading_the_library_leaves_this_thread_its_cores);
    tcase_add_test(tests, the_programs_openmp_is_held_to_one_thread);
}
