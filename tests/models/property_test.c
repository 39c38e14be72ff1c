// Random models and plans. The reference is always one CPU rank, so on gpusim this compares CUDA with C too.
#include "tests/models/random_model.h"
#include "tests/models/run.h"

static const char *degree_of(int seed) {
    return format_string(test_context, "loss-chunk=8 tp=%d", 2 + seed % 7);
}

TEST(sharded_equals_unsharded) {
    const char *source = random_model(test_context, (unsigned)_i, 20);
    assert_tensors(run_text(source, format_string(test_context, "training grad=loss %s", degree_of(_i)), NULL,
                            RANDOM_MODEL_INPUTS),
                   run_text(source, "training grad=loss device=cpu", NULL, RANDOM_MODEL_INPUTS),
                   format_string(test_context, "%s of\n%s", degree_of(_i), source));
}

// The verifier runs after every pass, and this needs no C compiler, so it can take many more.
TEST(every_sharded_graph_is_well_typed) {
    for (int seed = 100 * _i; seed < 100 * (_i + 1); seed++)
        ck_assert_str_ne(
            ops_of(open_text(random_model(test_context, (unsigned)seed, 30), degree_of(seed)), "final", ""),
            "");
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, sharded_equals_unsharded, 0, 14);
    if (!on_cuda())
        tcase_add_loop_test(tests, every_sharded_graph_is_well_typed, 0, 5);
}
