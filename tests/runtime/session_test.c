#include "tests/models/run.h"

#include <stdlib.h>

static const char MODEL[] = "dim batch\n"
                            "input x: f32[batch, 2]\n"
                            "layer up = linear(2, 3, bias = false)\n"
                            "layer down = linear(3, 1)\n"
                            "y = down(up(x))\n"
                            "output y\n"
                            "shard \"up\": column\n"
                            "shard \"down\": row\n";
// With these, y = 6 x0 + 9 x1 + 10.
static const char WEIGHTS[] =
    "up.weight: f32[3, 2] = count; down.weight: f32[1, 3] = 1; down.bias: f32[1] = 10";

// Its run needs 4 * rows * rows bytes.
static const char SQUARE[] = "dim rows\n"
                             "input x: f32[rows, 1]\n"
                             "y = sum(matmul(x, transpose(x, 0, 1)))\n"
                             "output y\n";

static void release_session(void *session) {
    shardc_session_free(session);
}

static shardc_session *open_session(const char *model, const char *options, const char *weights) {
    shardc_session *session = NULL;
    must(shardc_session_create(open_text(model, options), weights ? make_tensors(weights) : NULL, &session));
    defer(test_context, release_session, session);
    return session;
}

static void assert_run(shardc_session *session, const char *inputs, const char *expected) {
    shardc_tensors *outputs = NULL;
    must(shardc_session_run(session, make_tensors(inputs), &outputs));
    assert_tensors(outputs, make_tensors(expected), inputs);
    shardc_tensors_free(outputs);
}

static const char *refusal(shardc_session *session, const char *inputs) {
    shardc_tensors *outputs = NULL;
    const char *message = message_of(shardc_session_run(session, make_tensors(inputs), &outputs));
    ck_assert_ptr_null(outputs);
    return message;
}

static void assert_one_row(shardc_session *session) {
    assert_run(session, "x: f32[1, 2] = 1 2", "y: f32[1, 1] = 34");
}

TEST(dims_change_from_run_to_run) {
    const char *const options[] = {"tp=1 threads=3", "tp=2", "tp=4 isolate-buffers"};
    shardc_session *session = open_session(MODEL, options[_i], WEIGHTS);
    ck_assert_int_eq(shardc_session_usage(session, 0).allocated_bytes, 0);
    assert_one_row(session);
    int64_t small = shardc_session_usage(session, 0).allocated_bytes;
    assert_run(session, "x: f32[1, 2] = 0 1", "y: f32[1, 1] = 19");
    assert_run(session, "x: f32[300, 2] = 1 0 0 1", "y: f32[300, 1] = 16 19");
    ck_assert_int_gt(shardc_session_usage(session, 0).allocated_bytes, small);
    assert_run(session, "x: f32[0, 2] = 0", "y: f32[0, 1] = 0");
    assert_one_row(session);
    ck_assert_int_eq(shardc_session_usage(session, 0).allocated_bytes, small);
    ck_assert_int_eq(shardc_session_usage(session, 4).allocated_bytes, 0);
}

// More sizes than a session keeps commands for.
TEST(sizes_that_take_turns_share_the_memory_of_the_largest) {
    shardc_session *session = open_session(MODEL, "tp=2", WEIGHTS);
    int64_t large = 0;
    for (int round = 0; round < 4; round++) {
        assert_run(session, "x: f32[300, 2] = 1 0 0 1", "y: f32[300, 1] = 16 19");
        large = shardc_session_usage(session, 0).allocated_bytes;
        assert_one_row(session);
    }
    ck_assert_int_eq(shardc_session_usage(session, 0).allocated_bytes, large);
    for (int rows = 140; rows > 0; rows -= 2) {
        assert_run(session, format_string(test_context, "x: f32[%d, 2] = 1 0 0 1", rows),
                   format_string(test_context, "y: f32[%d, 1] = 16 19", rows));
        assert_one_row(session);
    }
}

TEST(a_session_survives_bad_inputs) {
    shardc_session *session = open_session(MODEL, "tp=2", WEIGHTS);
    assert_contains(refusal(session, "xx: f32[1, 2] = 0"), "the input x: f32[batch, 2] is missing");
    assert_one_row(session);
    assert_contains(refusal(session, "x: f32[1, 3] = 0"), "the input x is [1, 3]");
    assert_contains(refusal(session, "x: f32[2] = 0"), "the input x is [2]");
    assert_one_row(session);
}

TEST(a_session_survives_an_error_on_one_rank) {
    shardc_session *session = open_session("input n: i32[4] split(0)\noutput n\n", "tp=2", NULL);
    for (int round = 0; round < 3; round++) {
        assert_contains(refusal(session, "n: i64[4] = 1 2 3 5000000000"), "5000000000");
        assert_run(session, "n: i64[4] = 4 3 2 1", "n: i64[4] = 4 3 2 1");
    }
}

TEST(a_session_survives_inputs_that_do_not_fit) {
    shardc_session *session = open_session(SQUARE, "", NULL);
    for (int round = 0; round < 2; round++) {
        const char *message = refusal(session, "x: f32[2000000, 1] = count");
        assert_contains(message, "does not fit");
        assert_contains(message, "14.6 TiB");
        assert_run(session, "x: f32[2, 1] = 1 2", "y: f32[] = 9");
    }
}

TEST(weights_follow_the_dims_of_their_shapes) {
    const char *model = "dim n\ninput x: f32[n]\nparam w: f32[n] = ones()\ny = x + w\noutput y\n";
    shardc_session *drawn = open_session(model, "", NULL),
                   *given = open_session(model, "", "w: f32[2] = 5 7");
    assert_run(drawn, "x: f32[2] = 1", "y: f32[2] = 2");
    assert_run(drawn, "x: f32[500] = 1", "y: f32[500] = 2");
    assert_run(given, "x: f32[2] = 1", "y: f32[2] = 6 8");
    assert_contains(refusal(given, "x: f32[3] = 1"), "[3]");
    assert_run(given, "x: f32[2] = 2", "y: f32[2] = 7 9");
}

TEST(drawn_weights_depend_on_the_seed_and_not_on_the_degree) {
    const char *inputs = "x: f32[1, 2] = 1000 -700";
    shardc_tensors *unsharded = run_text(MODEL, "seed=5", NULL, inputs);
    assert_tensors(run_text(MODEL, "seed=5 tp=2", NULL, inputs), unsharded, "two ranks");
    ck_assert_float_ne(*floats_of(run_text(MODEL, "seed=6", NULL, inputs), "y").values,
                       *floats_of(unsharded, "y").values);
}

TEST(sessions_of_one_model_are_independent_and_outputs_outlive_them) {
    shardc_model *model = NULL;
    shardc_session *first = NULL, *second = NULL;
    shardc_tensors *outputs = NULL;
    must(shardc_model_from_text("test.sg", MODEL, make_options("tp=2"), &model));
    must(shardc_session_create(model, NULL, &first));
    must(shardc_session_create(model, make_tensors(WEIGHTS), &second));
    assert_run(first, "x: f32[1, 2] = 0", "y: f32[1, 1] = 0");
    assert_one_row(second);
    shardc_session_free(first);
    must(shardc_session_run(second, make_tensors("x: f32[2, 2] = 1"), &outputs));
    shardc_session_free(second);
    shardc_model_free(model);
    assert_tensors(outputs, make_tensors("y: f32[2, 1] = 25"), "the last run");
    shardc_tensors_free(outputs);
}

TEST(mistakes_are_found_before_the_compiler_is_needed) {
    setenv("CC", "no-such-compiler", 1);
    assert_contains(run_error(MODEL, "", "up.weight: f32[3, 2] = 0", "x: f32[1, 2] = 0"), "down.weight");
    assert_contains(run_error(SQUARE, "", NULL, "x: f32[2000000, 1] = count"), "does not fit");
    shardc_session *session = open_session(MODEL, "tp=2", WEIGHTS);
    assert_contains(refusal(session, "x: f32[1, 2] = 0"), "'no-such-compiler' was not found");
    unsetenv("CC");
    assert_one_row(session);
}

TEST(a_gpu_refuses_what_passes_its_memory) {
    setenv("GPUSIM_MEMORY", "200000000", 1);
    const char *message = run_error(SQUARE, "", NULL, "x: f32[8000, 1] = count");
    assert_contains(message, "does not fit on GPU 0");
    assert_contains(message, "needs 2560");
}

TEST(too_many_ranks_are_refused) {
    assert_contains(run_error(MODEL, "tp=257", NULL, ""), "limit of 256");
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, dims_change_from_run_to_run, 0, 3);
    tcase_add_test(tests, sizes_that_take_turns_share_the_memory_of_the_largest);
    tcase_add_test(tests, a_session_survives_bad_inputs);
    tcase_add_test(tests, a_session_survives_an_error_on_one_rank);
    tcase_add_test(tests, a_session_survives_inputs_that_do_not_fit);
    tcase_add_test(tests, weights_follow_the_dims_of_their_shapes);
    tcase_add_test(tests, drawn_weights_depend_on_the_seed_and_not_on_the_degree);
    tcase_add_test(tests, sessions_of_one_model_are_independent_and_outputs_outlive_them);
    tcase_add_test(tests, too_many_ranks_are_refused);
    if (on_cuda())
        tcase_add_test(tests, a_gpu_refuses_what_passes_its_memory);
    else
        tcase_add_test(tests, mistakes_are_found_before_the_compiler_is_needed);
}
