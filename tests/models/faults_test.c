// Ways in which sharded systems have gone wrong, each with a small input and its right result.
#include "tests/models/run.h"

#define SPLIT_LOSS(classes, more)                                           \
    "dim n\ninput x: f32[n, " #classes "] split(-1)\ninput label: i64[n]\n" \
    "loss = cross_entropy(x, label" more ")\noutput loss"

static const struct {
    const char *fault, *source, *weights, *inputs, *expected;
    int degrees[3];
} FAULTS[] = {
    {"filler classes counted",
     SPLIT_LOSS(5, ""),
     NULL,
     "x: f32[1, 5] = 0; label: i64[1] = 4",
     "loss: f32[] = 1.609438",
     {2, 4}},
    {"a filler class taking over",
     SPLIT_LOSS(5, ""),
     NULL,
     "x: f32[1, 5] = -100; label: i64[1] = 0",
     "loss: f32[] = 1.609438",
     {2, 4, 8}},
    {"a rank whose classes are all hidden",
     SPLIT_LOSS(5, ""),
     NULL,
     "x: f32[1, 5] = 0 0 0 -inf -inf; label: i64[1] = 0",
     "loss: f32[] = 1.098612",
     {2}},
    {"an ignored label counted",
     SPLIT_LOSS(4, ""),
     NULL,
     "x: f32[2, 4] = 0; label: i64[2] = 1 -100",
     "loss: f32[] = 1.386294",
     {1, 2}},
    {"a mean of no targets",
     SPLIT_LOSS(4, ""),
     NULL,
     "x: f32[2, 4] = 0; label: i64[2] = -100",
     "loss: f32[] = 0",
     {1, 2}},
    {"smoothing over a rank's own classes",
     SPLIT_LOSS(4, ", label_smoothing = 0.1"),
     NULL,
     "x: f32[1, 4] = count; label: i64[1] = 3",
     "loss: f32[] = 0.590190",
     {1, 2}},
    {"a loss that overflows or is clipped",
     SPLIT_LOSS(4, ""),
     NULL,
     "x: f32[1, 4] = 1000 0 0 -1000; label: i64[1] = 3",
     "loss: f32[] = 2000",
     {1, 2}},
    {"the same with smoothing",
     SPLIT_LOSS(4, ", label_smoothing = 0.1"),
     NULL,
     "x: f32[1, 4] = 1000 0 0 -1000; label: i64[1] = 3",
     "loss: f32[] = 1900",
     {1, 2}},
    {"a mean of the ranks' mean losses",
     "input x: f32[6, 2] split(0)\ninput label: i64[6]\nloss = cross_entropy(x, label)\noutput loss",
     NULL,
     "x: f32[6, 2] = 0 -40  0 0  0 0  40 0  40 0  40 0; label: i64[6] = 1 -100 -100 0 0 0",
     "loss: f32[] = 10",
     {2}},
    {"gathered logits counted on every rank",
     "input x: f32[1, 4]\ninput label: i64[1]\nloss = cross_entropy(x, label)\noutput loss",
     NULL,
     "x: f32[1, 4] = 0; label: i64[1] = 2",
     "loss: f32[] = 1.386294",
     {2}},
    {"a mean of means",
     "input x: f32[3, 4] split(0)\ny = mean(x)\noutput y",
     NULL,
     "x: f32[3, 4] = count",
     "y: f32[] = 5.5",
     {2}},
    {"an empty rank in a reduction",
     "input x: f32[1, 4] split(0)\ny = mean(x)\nz = max(x - 9)\noutput y, z",
     NULL,
     "x: f32[1, 4] = count",
     "y: f32[] = 1.5; z: f32[] = -6",
     {2}},
    {"a NaN lost in a maximum",
     "input x: f32[2, 3] split(-1)\ny = max(x, axis = -1)\noutput y",
     NULL,
     "x: f32[2, 3] = nan 1 2  3 4 nan",
     "y: f32[2] = nan",
     {1, 2}},
    {"a reshape across a split",
     "input x: f32[2, 6] split(-1)\ny = reshape(x, [3, 4])\noutput y",
     NULL,
     "x: f32[2, 6] = count",
     "y: f32[3, 4] = count",
     {2, 4}},
    {"fused gate and up halved plainly",
     "input x: f32[1, 1]\nlayer fc = conv1d(1, 4, bias = false)\ngate, up = split(fc(x), 2)\ny = silu(gate) "
     "* up\n"
     "output y\nshard \"fc\": column",
     "fc.weight: f32[1, 4] = 1 2 3 4",
     "x: f32[1, 1] = 1",
     "y: f32[1, 2] = 2.193176 7.046377",
     {2, 3}},
    {"a bias added on every rank",
     "input x: f32[1, 2]\nlayer fc = linear(2, 1)\ny = fc(x)\noutput y\nshard \"fc\": row",
     "fc.weight: f32[1, 2] = 3 4; fc.bias: f32[1] = 10",
     "x: f32[1, 2] = 1 2",
     "y: f32[1, 1] = 21",
     {2, 3}},
    {"a tied weight under its other name",
     "input ids: i64[1]\nlayer table = embedding(3, 1)\nlayer head = linear(1, 3, bias = false, tie = "
     "table)\n"
     "y = head(table(ids))\noutput y\nshard \"table\": vocab",
     "head.weight: f32[3, 1] = 1 2 3",
     "ids: i64[1] = 1",
     "y: f32[1, 3] = 2 4 6",
     {2, 4}},
    {"a query that sees no key",
     "input x: f32[1, 2, 2] split(-1)\ninput keys: i64[1, 2]\ny = attention(x, x, x, 2, causal = true, mask "
     "= keys)\noutput y",
     NULL,
     "x: f32[1, 2, 2] = 1 2 3 4; keys: i64[1, 2] = 0 1",
     "y: f32[1, 2, 2] = 0 0 3 4",
     {1, 3}},
    {"partial sums added in 16 bits",
     "input x: bf16[4] split(0)\ny = sum(x)\noutput y",
     NULL,
     "x: f32[4] = 256 1 1 1",
     "y: f32[] = 259",
     {4}},
    {"partial sums that overflow 16 bits",
     "input x: f16[4] split(0)\ny = sum(x)\noutput y",
     NULL,
     "x: f32[4] = 60000 60000 -60000 -60000",
     "y: f32[] = 0",
     {4}},
    {"one GELU for the other",
     "input x: f32[1]\na = gelu(x)\nb = gelu(x, approximate = \"tanh\")\noutput a, b",
     NULL,
     "x: f32[1] = 1",
     "a: f32[1] = 0.841345; b: f32[1] = 0.841192",
     {1}},
    {"rope's base ignored, or neighbours paired",
     "input x: f32[1, 2, 4]\ny = rope(x, 1, base = 500000)\noutput y",
     NULL,
     "x: f32[1, 2, 4] = 1 1 0 0",
     "y: f32[1, 2, 4] = 1 1 0 0  0.540302 0.999999 0.841471 0.001414",
     {1}},
    {"a square weight read transposed",
     "input x: f32[1, 2]\nlayer a = linear(2, 2, bias = false)\nlayer b = conv1d(2, 2, bias = false)\ny = "
     "a(x)\nz = b(x)\n"
     "output y, z\nshard \"*\": row",
     "a.weight: f32[2, 2] = 1 2 3 4; b.weight: f32[2, 2] = 1 2 3 4",
     "x: f32[1, 2] = 1 10",
     "y: f32[1, 2] = 21 43; z: f32[1, 2] = 31 42",
     {1, 2}},
};

TEST(known_faults_are_absent) {
    for (int i = 0; i < 3 && FAULTS[_i].degrees[i]; i++) {
        const char *options = format_string(test_context, "tp=%d", FAULTS[_i].degrees[i]);
        assert_tensors(run_text(FAULTS[_i].source, options, FAULTS[_i].weights, FAULTS[_i].inputs),
                       make_tensors(FAULTS[_i].expected),
                       format_string(test_context, "'%s' with %s", FAULTS[_i].fault, options));
    }
}

TEST(ignoring_every_target_gets_a_notice) {
    run_text(SPLIT_LOSS(4, ""), "tp=2", NULL, "x: f32[2, 4] = 0; label: i64[2] = -100");
    assert_contains(notices(), "all of label is ignored");
}

TEST(a_rank_holds_its_piece_of_each_fused_part) {
    shardc_tensors *outputs =
        run_text("input x: f32[1, 1]\nlayer fc = conv1d(1, 6, bias = false)\ny = fc(x)\n"
                 "output y split(-1)\nshard \"fc\": column(parts = 3)",
                 "tp=2 per-rank", "fc.weight: f32[1, 6] = count", "x: f32[1, 1] = 1");
    assert_tensors(
        outputs, make_tensors("y: f32[1, 6] = count; rank0.y: f32[1, 3] = 0 2 4; rank1.y: f32[1, 3] = 1 3 5"),
        "fused parts");
}

static shardc_tensors *run_heads(int heads, int kv_heads, int degree) {
    static const char *const source =
        "const heads = 1\nconst kv = 1\nparam x: f32[2, 5, 7] = normal(20)\n"
        "layer qkv = linear(7, 4 * (heads + 2 * kv))\nlayer out = linear(4 * heads, 7)\n"
        "q, k, v = split(qkv(x), [4 * heads, 4 * kv, 4 * kv])\n"
        "y = out(attention(rope(q, heads), rope(k, kv), v, heads, kv_heads = kv, causal = true))\n"
        "output y\nshard \"qkv\": column\nshard \"out\": row";
    return run_text(source, format_string(test_context, "D=heads=%d D=kv=%d tp=%d", heads, kv_heads, degree),
                    NULL, "");
}

TEST(heads_need_not_divide) {
    static const int forms[][3] = {{3, 3, 2}, {2, 2, 3}, {4, 1, 2}, {9, 3, 2}};
    const int *form = forms[_i];
    assert_tensors(run_heads(form[0], form[1], form[2]), run_heads(form[0], form[1], 1), "uneven heads");
}

TEST(a_rerun_repeats_every_bit) {
    assert_same_bits(run_heads(9, 3, 2), run_heads(9, 3, 2));
}

TEST(drawn_weights_do_not_depend_on_the_mesh) {
    static const char *const source =
        "input x: f32[5, 5]\nlayer a = linear(5, 7)\nlayer b = conv1d(5, 7)\n"
        "y = a(x)\nz = b(x)\noutput y, z\nshard \"a\": column\nshard \"b\": row";
    static const char *const identity = "x: f32[5, 5] = 1 0 0 0 0 0";
    shardc_tensors *whole = run_text(source, "seed=7", NULL, identity);
    assert_same_bits(whole, run_text(source, "seed=7 tp=3", NULL, identity));
    ck_assert(floats_of(whole, "y").values[0] != floats_of(whole, "z").values[0]);
    ck_assert(floats_of(whole, "y").values[0] !=
              floats_of(run_text(source, "seed=8", NULL, identity), "y").values[0]);
}

TEST(ids_out_of_range_are_the_same_error_at_every_degree) {
    static const char *const source = "dim n\ninput ids: i64[2, n]\ninput label: i32[2, n]\nlayer table = "
                                      "embedding(5, 3)\nlayer places = embedding(2, 3)\n"
                                      "layer head = linear(3, 5, tie = table)\nloss = "
                                      "cross_entropy(head(table(ids) + places(positions(ids))), label)\n"
                                      "output loss\nshard \"table\": vocab\nshard \"places\": vocab";
    static const char *const faults[][2] = {
        {"ids: i64[2, 2] = 0 1 5 2; label: i64[2, 2] = 0",
         "ids[1, 0] is 5, but the embedding table takes ids from 0 to 4"},
        {"ids: i64[2, 2] = 0 -1 0 0; label: i64[2, 2] = 0", "ids[0, 1] is -1"},
        {"ids: i64[2, 2] = 4294967297; label: i64[2, 2] = 0", "ids[0, 0] is 4294967297"},
        {"ids: i64[2, 2] = 0; label: i64[2, 2] = 0 0 0 5",
         "label[1, 1] is 5, but cross_entropy takes ids from 0 to 4, or -100"},
        {"ids: i64[2, 2] = 0; label: i64[2, 2] = 4294967297", "label[0, 0] is 4294967297"},
        {"ids: i64[2, 3] = 0; label: i64[2, 3] = 0", "positions(ids)[0, 2] is 2, but the embedding places"},
    };
    const char *message = run_error(source, "tp=1", NULL, faults[_i][0]);
    assert_contains(message, faults[_i][1]);
    assert_contains(message, "test.sg:7:");
    ck_assert_str_eq(run_error(source, "tp=3", NULL, faults[_i][0]), message);
}

TEST(long_sums_keep_their_precision) {
    shardc_tensors *outputs =
        run_text("dim n\ninput x: f32[n]\ny = mean(x)\noutput y", "", NULL, "x: f32[300000] = 0.1");
    assert_tensors(outputs, make_tensors("y: f32[] = 0.1"), "a long mean");
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, known_faults_are_absent, 0, COUNT_OF(FAULTS));
    tcase_add_test(tests, ignoring_every_target_gets_a_notice);
    tcase_add_test(tests, a_rank_holds_its_piece_of_each_fused_part);
    tcase_add_loop_test(tests, heads_need_not_divide, 0, 4);
    tcase_add_test(tests, a_rerun_repeats_every_bit);
    tcase_add_test(tests, drawn_weights_do_not_depend_on_the_mesh);
    tcase_add_loop_test(tests, ids_out_of_range_are_the_same_error_at_every_degree, 0, 6);
    tcase_add_test(tests, long_sums_keep_their_precision);
}
