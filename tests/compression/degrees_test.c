// Scales and masks cover the whole tensor, so no mesh changes them.
#include "tests/compression/configs.h"

#include <stdlib.h>

// The output is the weight that the layer multiplies by.
static shardc_tensors *effective(int rows, int columns, const char *style, const char *options,
                                 const char *weights) {
    Text zeros = {.context = test_context};
    for (int i = 0; i < columns; i++)
        text_add(&zeros, " 0");
    return run_text(TEXT("input x: f32[%d, %d]\nlayer a = linear(%d, %d, bias = false)\nw = transpose(a(x), "
                         "0, 1)\noutput w\nshard \"a\": %s",
                         columns, columns, columns, rows, style),
                    options, weights, TEXT("x: f32[%d, %d] = 1%s", columns, columns, text_string(&zeros)));
}

static void assert_effective(int rows, int columns, const char *style, const char *keys, const char *weights,
                             const char *wanted) {
    const char *shape = TEXT("f32[%d, %d]", rows, columns);
    shardc_tensors *got = effective(rows, columns, style, TEXT("tp=2 %s", config_option(keys)),
                                    TEXT("a.weight: %s = %s", shape, weights));
    assert_tensors(got, make_tensors(TEXT("w: %s = %s", shape, wanted)), keys);
}

TEST(a_mask_is_not_chosen_by_shard) {
    assert_effective(1, 4, "row", pruning("sparse", "l1", 0.5, "", "['a']"), "1 2 3 4", "0 0 3 4");
    assert_effective(1, 4, "row", pruning("sparse", "topk", 0.5, "", "['a']"),
                     "1 2 3 4; a.sparse_mask_scores: f32[1, 4] = -4 -3 -2 -1", "0 0 3 4");
}

TEST(equal_scores_go_by_their_place_in_the_whole) {
    assert_effective(2, 4, "row", pruning("sparse", "l1", 0.375, "", "['a']"), "-1 1", "-1 1 -1 0 0 0 0 0");
    assert_effective(2, 4, "row", pruning("sparse", "topk", 0.375, "", "['a']"),
                     "1; a.sparse_mask_scores: f32[2, 4] = -0.0 0.0", "1 1 1 0 0 0 0 0");
    assert_effective(4, 1, "column", pruning("row", "l1", 0.75, "", "['a']"), "2", "2 2 2 0");
}

TEST(a_scale_is_not_chosen_by_shard) {
    assert_effective(1, 4, "row", weights_in_forward(4, false, 1, "['a']"), "0.25 -1 3 -8", "0 -1 3 -8");
    assert_effective(2, 1, "column", weights_in_forward(4, false, 1, "['a']"), "8 -8", "7 -8");
}

TEST(three_groups_lie_on_two_ranks) {
    const char *weights = "0.25 -1 3 -8 1 0.5 -0.3 0.1 16 3 -5 0.9",
               *wanted = "0 -1 3 -8 0.875 0.5 -0.25 0.125 14 4 -4 0";
    assert_effective(1, 12, "row", weights_in_forward(4, false, 3, "['a']"), weights, wanted);
    assert_effective(2, 6, "column", weights_in_forward(4, false, 3, "['a']"), weights, wanted);
}

TEST(a_pruned_row_can_be_quantised_by_rows) {
    const char *source = "input x: f32[1, 3]\nlayer a = linear(3, 2)\ny = a(x)\noutput y\nshard \"a\": row";
    const char *pruned = exported(open_text(source, config_option(pruning("row", "l1", 0.5, "", "['a']"))),
                                  make_tensors("a.weight: f32[2, 3] = 1 1 1 -2 -2 -2; a.bias: f32[2] = 5"));
    static const int bits[] = {8, 8, 2, 1};
    shardc_model *model = open_path(
        pruned, TEXT("tp=2 grad=y %s", config_option(weights_in_forward(bits[_i], _i == 1, 2, "['a']"))));
    assert_tensors(run_model(model, NULL, make_tensors("x: f32[1, 3] = 1 2 3")),
                   make_tensors("y: f32[1, 2] = 0 -7; grad.a.weight: f32[2, 3] = 1 2 3"), "a row of zeros");
}

TEST(head_pruning_may_leave_a_rank_nothing) {
    const char *source =
        "input x: f32[1, 3, 8]\nlayer qkv = linear(8, 24)\nlayer out = linear(8, 8)\nq, k, v = split(qkv(x), "
        "3)\n"
        "y = out(attention(q, k, v, 4))\noutput y\nshard \"qkv\": column\nshard \"out\": row";
    const char *weights =
        "qkv.weight: f32[24, 8] = 0.5 -1 0.25 0.75 -0.5 1 -0.25; qkv.bias: f32[24] = 0.1 -0.2; out.bias: "
        "f32[8] = 0;"
        "out.weight: f32[8, 8] = 1 -0.5 0.25 -1 0.75; out.head_pruning_scores: f32[1, 4] = 0 0 1 1";
    const char *option =
                   config_option(pruning("head", "topk", 0.5, "'num_heads': 4,", with_related("out", "qkv"))),
               *x = "x: f32[1, 3, 8] = 1 -2 0.5 3 -1";
    shardc_tensors *whole = run_text(source, TEXT("%s grad=y", option), weights, x);
    assert_tensors(run_text(source, TEXT("%s grad=y tp=2", option), weights, x), whole, "two ranks");
    const char *folder = exported(open_text(source, option), make_tensors(weights));
    assert_shape(open_tensors(folder), "qkv.weight", "[12, 8]");
    assert_tensors(run_model(open_path(folder, "tp=3"), NULL, make_tensors(x)), whole,
                   "two heads on three ranks");
}

// Enough scores for the search by digits, which is checked against the host's own ranking.
TEST(many_scores_are_ranked_exactly) {
    enum { ROWS = 1100, COLUMNS = 3 };
    const char *source = "input x: f32[3, 3]\nlayer a = conv1d(3, 1100, bias = false)\nw = a(x)\noutput "
                         "w\nshard \"a\": column(parts = [300, 800])";
    const char *option = config_option(pruning(_i ? "row" : "sparse", "topk", 0.37, "", "['a']"));
    shardc_tensors *weights =
        make_tensors(TEXT("a.weight: f32[3, 1100] = 1; %s = 0.5 -3 0.25 1e-20 0.25 -1e9 0.25",
                          _i ? "a.row_mask_scores: f32[1100, 1]" : "a.sparse_mask_scores: f32[3, 1100]"));
    Floats got = floats_of(run_model(open_text(source, TEXT("%s tp=3", option)), weights,
                                     make_tensors("x: f32[3, 3] = 1 0 0 0")),
                           "w");
    Floats wanted = floats_of(open_tensors(exported(open_text(source, option), weights)), "a.weight");
    int kept = 0;
    for (int i = 0; i < ROWS * COLUMNS; i++) {
        ck_assert_float_eq(got.values[i], wanted.values[i]);
        kept += got.values[i] == 1;
    }
    ck_assert_int_eq(kept, 1221);
}

TEST(stochastic_rounding_is_fair_and_the_same_on_any_mesh) {
    const char *option = config_option(technique("weight_quantization", "'rounding': 'stochastic',",
                                                 "'start_bits': 4, 'target_bits': 4", "['a']"));
    const char *weights = "a.weight: f32[250, 16] = -8 0.25 0.25 0.25";
    shardc_tensors *first = effective(250, 16, "row", option, weights);
    assert_same_bits(first, effective(250, 16, "column", TEXT("%s tp=3", option), weights));
    Floats now = floats_of(first, "w"),
           later = floats_of(effective(250, 16, "row", TEXT("%s step=1", option), weights), "w");
    int raised = 0, changed = 0;
    for (int i = 0; i < now.count; i++) {
        ck_assert(i % 4 ? now.values[i] == 0 || now.values[i] == 1 : now.values[i] == -8);
        raised += now.values[i] == 1;
        changed += now.values[i] != later.values[i];
    }
    // Of 3,000, within four deviations.
    ck_assert_int_lt(abs(raised - 750), 95);
    ck_assert_int_lt(abs(changed - 1125), 106);
}

TEST(bits_fall_through_ternary_to_binary) {
    const char *option = config_option(technique(
        "weight_quantization", "", "'start_bits': 3, 'target_bits': 1, 'quantization_period': 2", "['a']"));
    static const char *const wanted[] = {"0 -1 3 -4", "0 0 3.5 -3.5", "0 0 3.5 -3.5",
                                         "2.0625 -2.0625 2.0625 -2.0625"};
    for (int step = 0; step < COUNT_OF(wanted); step++)
        assert_tensors(effective(1, 4, "row", TEXT("%s tp=2 step=%d", option, step),
                                 "a.weight: f32[1, 4] = 0.25 -1 3 -4"),
                       make_tensors(TEXT("w: f32[1, 4] = %s", wanted[step])), TEXT("step %d", step));
}

// At call 3 the bits of b fall. That restarts its mixing and c's at once, and a's in the next call.
TEST(any_fall_restarts_the_mixing_of_all) {
    const char *source =
        "input x: f32[1, 2]\nlayer a = linear(2, 1, bias = false)\nlayer b = linear(2, 1, bias = false)\n"
        "layer c = linear(2, 1, bias = false)\ny = concat([a(x), b(x), c(x)])\noutput y";
    const char *option = config_option(technique(
        "weight_quantization", "'fp16_mixed_quantize': {'enabled': true, 'quantize_change_ratio': 0.25},",
        "'start_bits': 4, 'target_bits': 4",
        "['a', 'c']}, 'h': {'params': {'start_bits': 4, 'target_bits': 3, 'quantization_period': 3}, "
        "'modules': ['b']"));
    static const char *const shares[] = {"0.75", "0.5", "0.25 1 1", "0.75", "0.5", "0.25", "0", "0"};
    // The second weight rounds to 0, so what is left of it is the share.
    for (int step = 0; step < COUNT_OF(shares); step++)
        assert_tensors(
            run_text(source, TEXT("%s step=%d", option, step),
                     "a.weight: f32[1, 2] = 64 1; b.weight: f32[1, 2] = 64 1; c.weight: f32[1, 2] = 64 1",
                     "x: f32[1, 2] = 0 1"),
            make_tensors(TEXT("y: f32[1, 3] = %s", shares[step])), TEXT("step %d", step));
}

static const char *everything(void) {
    return config_option(TEXT("%s%s%s%s", weights_in_forward(4, true, 16, "['.']"),
                              pruning("sparse", "topk", 0.6, "", "['query', '4h_to_h']"),
                              pruning("row", "topk", 0.5, "", "['h_to_4h', 'head']"),
                              pruning("head", "l1", 0.5, "'num_heads': 8,", "['attention.dense']")));
}

TEST(a_transformer_is_the_same_on_every_mesh) {
    static const char *const meshes[] = {"tp=3", "tp=2 dp=2 zero=3 sequence-parallel", "tp=9"};
    const char *options = TEXT("%s D=layers=1 D=width=16 grad=loss", everything());
    shardc_tensors *inputs = make_tensors(MEGATRON_INPUTS);
    assert_tensors(run_model(open_path(MEGATRON, TEXT("%s %s", options, meshes[_i])), NULL, inputs),
                   run_model(open_path(MEGATRON, TEXT("%s device=cpu", options)), NULL, inputs), meshes[_i]);
}

TEST(no_weight_travels) {
    shardc_session *session = NULL;
    shardc_tensors *outputs = NULL;
    must(shardc_session_create(open_path(MEGATRON, TEXT("%s D=layers=1 tp=2 fetch=loss", everything())), NULL,
                               &session));
    must(shardc_session_run(session, make_tensors("input_ids: i64[1, 1] = 3; targets: i64[1, 1] = 4"),
                            &outputs));
    // The smallest split matrix has 31,232 bytes.
    ck_assert_int_lt(shardc_session_usage(session, 0).collective_bytes, 8000);
    shardc_tensors_free(outputs);
    shardc_session_free(session);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_mask_is_not_chosen_by_shard);
    tcase_add_test(tests, equal_scores_go_by_their_place_in_the_whole);
    tcase_add_test(tests, a_scale_is_not_chosen_by_shard);
    tcase_add_test(tests, three_groups_lie_on_two_ranks);
    tcase_add_loop_test(tests, a_pruned_row_can_be_quantised_by_rows, 0, 4);
    tcase_add_test(tests, head_pruning_may_leave_a_rank_nothing);
    tcase_add_loop_test(tests, many_scores_are_ranked_exactly, 0, 2);
    tcase_add_test(tests, stochastic_rounding_is_fair_and_the_same_on_any_mesh);
    tcase_add_test(tests, bits_fall_through_ternary_to_binary);
    tcase_add_test(tests, any_fall_restarts_the_mixing_of_all);
    tcase_add_loop_test(tests, a_transformer_is_the_same_on_every_mesh, 0, on_cuda() ? 2 : 3);
    if (!on_cuda())
        tcase_add_test(tests, no_weight_travels);
}
