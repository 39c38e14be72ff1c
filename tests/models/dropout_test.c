// Masks follow from the seed, the op, the step and the element, and from nothing else.
#include "tests/models/run.h"

#include <math.h>

enum { ROWS = 4, COLUMNS = 64, ELEMENTS = ROWS * COLUMNS };

static shardc_tensors *drop(const char *split, const char *options) {
    const char *source = format_string(test_context,
                                       "module Drop(x) { return dropout(x, 0.5) }\ninput x: f32[4, 64] "
                                       "%s\nlayer one = Drop()\nlayer two = Drop()\n"
                                       "a = one(x)\nb = two(x)\nagain = one(x)\nnone = dropout(x, 0)\nall = "
                                       "dropout(x, 1)\noutput b, again, none, all\noutput a %s",
                                       split, split);
    return run_text(source, format_string(test_context, "training grad=a %s", options), NULL,
                    "x: f32[4, 64] = 1");
}

static int agreeing(const float *a, const float *b, int count) {
    int same = 0;
    for (int i = 0; i < count; i++)
        same += a[i] == b[i];
    return same;
}

static void assert_independent(const float *a, const float *b, int count) {
    ck_assert_double_eq_tol(agreeing(a, b, count), count / 2.0, 2 * sqrt(count));
}

TEST(a_mask_is_the_same_however_it_is_split) {
    shardc_tensors *whole = drop("", "device=cpu");
    assert_same_bits(whole, drop("", "tp=2"));
    assert_same_bits(whole, drop("split(0)", "tp=3"));
    assert_same_bits(whole, drop("split(1)", "tp=5"));
    ck_assert_int_eq(
        agreeing(floats_of(drop("", "fetch=b"), "b").values, floats_of(whole, "b").values, ELEMENTS),
        ELEMENTS);
}

TEST(masks_differ_from_each_other) {
    shardc_tensors *results = drop("split(1)", "tp=2 per-rank");
    const float *a = floats_of(results, "a").values;
    assert_independent(floats_of(results, "rank0.a").values, floats_of(results, "rank1.a").values,
                       ELEMENTS / 2);
    assert_independent(a, a + ELEMENTS / 2, ELEMENTS / 2);
    assert_independent(a, floats_of(results, "b").values, ELEMENTS);
    assert_independent(a, floats_of(results, "again").values, ELEMENTS);
    assert_independent(a, floats_of(drop("split(1)", "tp=2 step=1"), "a").values, ELEMENTS);
    assert_independent(a, floats_of(drop("split(1)", "tp=2 seed=1"), "a").values, ELEMENTS);
}

TEST(backward_has_the_same_mask_and_the_extremes_are_plain) {
    shardc_tensors *results = drop("split(1)", "tp=2");
    const float *a = floats_of(results, "a").values;
    ck_assert_int_eq(agreeing(a, floats_of(results, "grad.x").values, ELEMENTS), ELEMENTS);
    for (int i = 0; i < ELEMENTS; i++)
        ck_assert(a[i] == 0 || a[i] == 2);
    assert_tensors(results, make_tensors("none: f32[4, 64] = 1; all: f32[4, 64] = 0"), "p = 0 and p = 1");
}

TEST(a_mask_counts_elements_across_fused_parts) {
    const char *source = "input x: f32[3, 2]\nlayer fc = linear(2, 17)\ny = dropout(fc(x), 0.5)\noutput y\n"
                         "shard \"fc\": column(parts = [5, 2, 10])";
    assert_tensors(run_text(source, "training grad=y tp=3", NULL, "x: f32[3, 2] = count"),
                   run_text(source, "training grad=y device=cpu", NULL, "x: f32[3, 2] = count"),
                   "three parts");
}

// With the identity for values, attention gives its weights. Over those without dropout, that is the mask,
// and the same function written out with it must have the same gradient.
#define QUERIES                                                                                      \
    "input x: f32[2, 6, 18] split(-1)\ninput eye: f32[6, 6]\ninput probe: f32[2, 6, 18]\nk, rest = " \
    "split(x, [6, 12])\n"

TEST(attention_drops_weights_and_differentiates_through_that) {
    const char *fused = QUERIES "kept = attention(x, k, eye, 3, kv_heads = 1, dropout = 0.25)\n"
                                "plain = attention(x, k, eye, 3, kv_heads = 1)\nmask = kept / plain\n"
                                "loss = sum(kept * probe)\noutput loss, mask";
    const char *spelt =
        QUERIES "input mask: f32[2, 6, 18]\nq = transpose(reshape(x, [2, 6, 3, 6]), 1, 2)\n"
                "weights = softmax(matmul(q, transpose(reshape(k, [2, 1, 6, 6]), 2, 3)) / sqrt(6))\n"
                "dropped = transpose(reshape(mask, [2, 6, 3, 6]), 1, 2) * weights\n"
                "loss = sum(reshape(transpose(matmul(dropped, eye), 1, 2), [2, 6, 18]) * probe)\noutput loss";
    shardc_tensors *inputs =
        make_tensors("x: f32[2, 6, 18] = 0.3 -1.2 0.8 1.5 -0.4 0.1 -0.9; eye: f32[6, 6] = 1 0 0 0 0 0 0;"
                     "probe: f32[2, 6, 18] = 1 -2 0.5 3 -1");
    shardc_tensors *results = run_model(open_text(fused, "training grad=loss tp=2"), NULL, inputs);
    assert_tensors(results, run_model(open_text(fused, "training grad=loss device=cpu"), NULL, inputs),
                   "one rank");
    Floats mask = floats_of(results, "mask");
    int dropped = 0;
    for (int i = 0; i < mask.count; i++) {
        dropped += mask.values[i] == 0;
        ck_assert(mask.values[i] == 0 || fabs(mask.values[i] - 4.0 / 3) < 1e-5);
    }
    ck_assert_double_eq_tol(dropped, (double)mask.count / 4, 25);
    must(shardc_tensors_add_memory(inputs, "mask", SHARDC_F32, 3, (int64_t[]){2, 6, 18}, mask.values));
    assert_tensors(
        results, run_model(open_text(spelt, "grad=loss fetch=loss,grad.x,grad.eye device=cpu"), NULL, inputs),
        "written out");
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_mask_is_the_same_however_it_is_split);
    tcase_add_test(tests, masks_differ_from_each_other);
    tcase_add_test(tests, backward_has_the_same_mask_and_the_extremes_are_plain);
    tcase_add_test(tests, a_mask_counts_elements_across_fused_parts);
    tcase_add_test(tests, attention_drops_weights_and_differentiates_through_that);
}
