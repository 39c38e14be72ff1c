// Faults that the compiler once had, each with the right result.
#include "tests/models/run.h"

#include "api/internal.h"
#include "runtime/formulas.h"

#include <math.h>

static void assert_result(const char *source, const char *options, const char *inputs, const char *expected) {
    assert_tensors(run_text(source, options, NULL, inputs), make_tensors(expected), source);
}

#define BETWEEN_LAYERS(fused, body)                                                           \
    "input x: f32[2, 3, 12]\nlayer up = linear(12, " fused ")\nlayer down = linear(12, 12)\n" \
    "layer norm = rms_norm(2)\nflat = [2, 3, 12]\n" body                                      \
    "\noutput y\nshard \"up\": column\nshard \"down\": row"
#define ATTEND "\ny = down(attention(reshape(q, flat), reshape(k, flat), reshape(v, flat), 6))"

static const char *const RESHAPED[] = {
    BETWEEN_LAYERS("36", "q, k, v = split(up(x), 3)\nq = norm(reshape(q, [2, 3, 6, 2]))" ATTEND),
    BETWEEN_LAYERS("36", "q, k, v = split(reshape(up(x), [2, 3, 6, 6]), 3)" ATTEND),
    BETWEEN_LAYERS("36", "q, k, v = split(reshape(up(x), [2, 3, 3, 6, 2]), 3, axis = 2)" ATTEND),
    BETWEEN_LAYERS(
        "24", "a, b = split(reshape(up(x), [2, 3, 2, 12]), 2, axis = 2)\ny = down(reshape(a * b, flat))"),
};

TEST(heads_and_parts_are_found_through_a_reshape) {
    const char *source = RESHAPED[_i], *inputs = "x: f32[2, 3, 12] = 9 -20 31 4 -15 6 27";
    ck_assert_ptr_null(strstr(ops_of(open_text(source, "tp=4"), "shard", "c_"), "c_concat"));
    assert_tensors(run_text(source, "tp=4", NULL, inputs), run_text(source, "tp=1", NULL, inputs), source);
}

TEST(a_single_feature_can_be_split) {
    const char *source = "input x: f32[4, 1, 3]\nlayer fc = linear(1, 1)\ny = fc(transpose(x, 1, 2))\noutput "
                         "y\nshard \"fc\": row";
    assert_tensors(run_text(source, "tp=2 grad=y", "fc.weight: f32[1, 1] = 2; fc.bias: f32[1] = 0",
                            "x: f32[4, 1, 3] = count"),
                   make_tensors("grad.fc.weight: f32[1, 1] = 66; grad.x: f32[4, 1, 3] = 2"), source);
}

TEST(a_value_that_is_fanned_out_and_an_output_is_gathered_once) {
    const char *source = "input x: f32[2, 4] split(1)\nlayer a = linear(4, 4)\ny = a(x)\noutput x, y "
                         "split(1)\nshard \"a\": column";
    ck_assert_str_eq(ops_of(open_text(source, "tp=2"), "shard", "c_"), "c_allgather c_concat");
    ck_assert_str_eq(ops_of(open_text(source, "tp=2"), "final", "c_"), "c_allgather");
}

static const char *const DOUBLING_CUTS[] = {
    "input x: f32[3] split(0)\nfor i in 0..40 { x = concat([x, x]) }\noutput x",
    "input x: f32[1099511627776] split(0)\nfor i in 0..38 {\na, b = split(x, 2)\nx = a + b\n}\noutput x",
};

TEST(a_cut_cannot_grow_without_bound) {
    assert_contains(ops_of(open_text(DOUBLING_CUTS[_i], "tp=2"), "shard", "c_"), "c_concat");
}

// In a float, every 1 after the first term would be lost.
TEST(a_long_sum_down_a_column_loses_no_terms) {
    assert_result("input first: f32[1, 2]\ninput rest: f32[4096, 2]\ny = sum(concat([first, rest], axis = "
                  "0), axis = 0)\noutput y",
                  "tp=1", "first: f32[1, 2] = 16777216; rest: f32[4096, 2] = 1", "y: f32[2] = 16781312");
}

TEST(attention_broadcasts_its_batch) {
    assert_result("dim b\ninput q: f32[1, 1, 2] split(-1)\ninput v: f32[b, 3, 2]\ninput mask: i64[1, 3]\n"
                  "y = attention(q, v, v, 2, mask = mask)\noutput y",
                  "tp=2", "q: f32[1, 1, 2] = 0; v: f32[2, 3, 2] = count; mask: i64[1, 3] = 1 1 0",
                  "y: f32[2, 1, 2] = 1 2 7 8");
}

TEST(rope_takes_heads_wider_than_attention_does) {
    assert_result("input x: f32[1, 1, 1024]\ny = rope(x, 1)\noutput y", "tp=1", "x: f32[1, 1, 1024] = count",
                  "y: f32[1, 1, 1024] = count");
}

TEST(flat_logits_take_targets_in_rows) {
    assert_result("input x: f32[4, 2] split(-1)\ninput t: i64[2, 2]\ny = cross_entropy(x, t, reduction = "
                  "\"none\")\noutput y",
                  "tp=2", "x: f32[4, 2] = 0 100; t: i64[2, 2] = 0 0 1 0", "y: f32[4, 1] = 100 100 0 100");
}

TEST(transposed_targets_are_refused) {
    const char *path = scratch_file(
        "model.sg", "input x: f32[2, 3, 4]\ninput t: i64[3, 2]\ny = cross_entropy(x, t)\noutput y");
    shardc_model *model = NULL;
    assert_contains(message_of(shardc_model_open(path, make_options("tp=1"), &model)),
                    "the targets are [3, 2]");
}

TEST(rope_is_as_exact_at_late_positions) {
    enum { POSITIONS = 20000, PAIRS = 3 };
    const char *source = "dim seq\ninput x: f32[1, seq, 6]\ny = rope(x, 1)\noutput y";
    Floats y = floats_of(run_text(source, "tp=1", NULL, "x: f32[1, 20000, 6] = 1 1 1 0 0 0"), "y");
    for (int position = POSITIONS - 10; position < POSITIONS; position++) {
        for (int pair = 0; pair < PAIRS; pair++) {
            double angle = position * pow(10000, -(double)pair / PAIRS);
            ck_assert_double_eq_tol(y.values[2 * PAIRS * position + pair], cos(angle), 1e-6);
            ck_assert_double_eq_tol(y.values[2 * PAIRS * position + PAIRS + pair], sin(angle), 1e-6);
        }
    }
}

TEST(integer_matrices_multiply_exactly) {
    assert_result("input a: i64[2, 2] split(-1)\ninput b: i64[2]\ny = matmul(a, b) - 16777217\noutput y",
                  "tp=2", "a: i64[2, 2] = 1 2 1 4; b: i64[2] = 16777217 1", "y: i64[2] = 2 4");
}

// The buffers of a step that hold `w` in 16 bits.
static int count_rounded_copies(const char *options) {
    const char *source = "dim n\ninput x: f32[4, n]\nparam v: f32[n] = ones()\nparam w: f32[n, 1024]\n"
                         "loss = sum(matmul(x * v, w))\noutput loss";
    shardc_model *model =
        open_text(source, format_string(test_context, "no-tuning=rounded-weights %s", options));
    const Executable *step = model_compile(model->loaded, (Recipe){DTYPE_BF16, .trains = true}, TARGET_CUDA);
    Evaluation evaluation = evaluate_formulas(test_context, step, (int64_t[]){1 << 20}, 0);
    int copies = 0;
    VEC_EACH (buffer, &step->buffers)
        copies += evaluation.values[buffer->bytes] == 2LL << 30;
    return copies;
}

// Many weights are rounded again for the backward pass.
TEST(a_dim_counts_in_whether_weights_are_held_twice) {
    ck_assert_int_eq(count_rounded_copies("D=n=1048576"), 2);
    ck_assert_int_eq(count_rounded_copies(""), 1);
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, heads_and_parts_are_found_through_a_reshape, 0, COUNT_OF(RESHAPED));
    tcase_add_test(tests, a_single_feature_can_be_split);
    tcase_add_test(tests, a_value_that_is_fanned_out_and_an_output_is_gathered_once);
    tcase_add_loop_test(tests, a_cut_cannot_grow_without_bound, 0, COUNT_OF(DOUBLING_CUTS));
    tcase_add_test(tests, a_long_sum_down_a_column_loses_no_terms);
    tcase_add_test(tests, attention_broadcasts_its_batch);
    tcase_add_test(tests, rope_takes_heads_wider_than_attention_does);
    tcase_add_test(tests, flat_logits_take_targets_in_rows);
    tcase_add_test(tests, transposed_targets_are_refused);
    tcase_add_test(tests, rope_is_as_exact_at_late_positions);
    tcase_add_test(tests, integer_matrices_multiply_exactly);
    tcase_add_test(tests, a_dim_counts_in_whether_weights_are_held_twice);
}
