// An export computes what the compressed model does.
#include "tests/compression/configs.h"

#include "support/file.h"
#include "tests/models/random_model.h"

#include <unistd.h>

#define CASES PROJECT_FOLDER "/tests/cases/"
#define HUB PROJECT_FOLDER "/tests/hub/folders/"

static const char *assert_same_function(shardc_model *model, const shardc_tensors *weights,
                                        const shardc_tensors *inputs) {
    const char *folder = exported(model, weights);
    assert_tensors(run_model(open_path(folder, "tp=2"), NULL, inputs), run_model(model, weights, inputs),
                   exported_source(folder));
    return folder;
}

TEST(an_export_needs_no_c_compiler) {
    setenv("CC", "/no/such/compiler", 1);
    setenv("XDG_CACHE_HOME", scratch_path("cache"), 1);
    const char *option = config_option(pruning("row", "l1", 0.5, "", with_related("up", "down")));
    shardc_model *model =
        open_text("input x: f32[4, 6]\nlayer up = linear(6, 12)\nlayer down = linear(12, 6)\n"
                  "y = down(up(x))\noutput y",
                  TEXT("%s packed", option));
    assert_contains(exported_source(exported(model, NULL)), "linear(6, 6");
}

// A define makes the export print the graph.
TEST(the_tour_can_be_printed) {
    const char *folder = exported(open_path(CASES "tour/model.sg", "D=axis=2"),
                                  open_tensors(CASES "tour/weights.safetensors"));
    assert_contains(exported_source(folder), "unrolled");
    assert_tensors(
        run_model(open_path(folder, "tp=3 grad=total"), NULL, open_tensors(CASES "tour/inputs.safetensors")),
        open_tensors(CASES "tour/expected.safetensors"), "the tour");
}

TEST(random_models_keep_their_function) {
    const char *option = config_option(pruning("row", "l1", 0.5, "", with_related("^(?!table|head)", ".")));
    shardc_model *model = open_text(random_model(test_context, (unsigned)_i, 20),
                                    TEXT("%s fetch=loss conv1d-to-linear", option));
    assert_same_function(model, NULL, make_tensors(RANDOM_MODEL_INPUTS));
}

// Each body makes y from x, and has up: linear(6, 12) and down: linear(N, 6).
static const struct {
    const char *body;
    int down_inputs;
    const char *up_shape, *note;
} BODIES[] = {
    {"y = down(dropout(gelu(up(x)), 0.5))", 12, "[6, 6]", NULL},
    {"layer gate = linear(6, 12)\nparam gain: f32[12] = normal(1)\ny = down(sigmoid(gate(x)) * up(x) * gain)",
     12, "[6, 6]", NULL},
    {"a, b = split(up(x), 2)\ny = down(silu(a) * b)", 6, "[2, 6]", NULL},
    {"y = down(concat([x, tanh(up(x))]))", 18, "[6, 6]", NULL},
    {"y = down(relu(up(x))) + down(up(2 * x)) + mean(up(x), axis = -1, keepdim = true)", 12, "[6, 6]", NULL},
    {"y = down(reshape(transpose(up(reshape(x, [2, 2, 6])), 0, 1), [4, 12]))", 12, "[6, 6]", NULL},
    {"y = down(concat([up(x), relu(up(-x))], axis = 0))", 12, "[6, 6]", NULL},
    {"param first: f32[1, 12] = ones()\ny = down(concat([first, up(x)], axis = 0))", 12, "[12, 6]",
     "stay as zeros"},
    {"y = down(sigmoid(up(x)))", 12, "[12, 6]",
     "6 of the 6 pruned rows of up stay as zeros, since the matmul at"},
    {"y = down(up(x) + 1)", 12, "[12, 6]", "stay as zeros"},
    {"y = down(softmax(up(x)))", 12, "[12, 6]", "since the softmax at"},
    {"layer norm = rms_norm(12)\ny = down(norm(up(x)))", 12, "[12, 6]", "since the rms_norm at"},
    {"h = up(x)\ny = down(h)\noutput h", 12, "[12, 6]", "stay as zeros"},
    {"y = down(quantize(up(x), 8, \"asymmetric\", [1, 2]))", 12, "[12, 6]", "since the quantize at"},
};

TEST(rows_go_where_that_changes_nothing) {
    const char *source = TEXT("input x: f32[4, 6]\nlayer up = linear(6, 12)\nlayer down = conv1d(%d, "
                              "6)\n%s\noutput y\nshard \"up\": column(parts = 2)\nshard \"down\": row",
                              BODIES[_i].down_inputs, BODIES[_i].body);
    const char *drawn = exported(open_text(source, ""), NULL);
    shardc_tensors *weights = make_tensors("up.row_mask_scores: f32[12, 1] = 1 0 1 0 0 1 0 1 1 1 0 0");
    must(shardc_tensors_add_safetensors(weights, drawn));
    const char *folder = assert_same_function(
        open_text(source, config_option(pruning("row", "topk", 0.5, "", with_related("up", "down")))),
        weights, make_tensors("x: f32[4, 6] = 90 -200 50 300 -100"));
    assert_shape(open_tensors(folder), "up.weight", BODIES[_i].up_shape);
    assert_contains(notices(), BODIES[_i].note ? BODIES[_i].note : "");
    ck_assert((strstr(notices(), "stay as zeros") != NULL) == (BODIES[_i].note != NULL));
}

// Each sample's zeros become the lowest level on their way through `mix`.
TEST(a_quantiser_without_a_level_for_zero_keeps_the_rows) {
    const char *source = "input x: f32[3, 2]\nlayer up = linear(2, 4)\nlayer mix = linear(3, 3, bias = "
                         "false)\nlayer down = linear(4, 2)\n"
                         "y = down(transpose(mix(transpose(up(x), 0, 1)), 0, 1))\noutput y";
    shardc_tensors *weights = make_tensors("mix.activation_quantizer.x_min_max: f32[2] = 0.5 3");
    must(shardc_tensors_add_safetensors(weights, exported(open_text(source, ""), NULL)));
    const char *option = config_option(TEXT("%s%s", pruning("row", "l1", 0.5, "", with_related("up", "down")),
                                            inputs_quantized(8, true, true, "['mix']")));
    assert_shape(open_tensors(assert_same_function(open_text(source, option), weights,
                                                   make_tensors("x: f32[3, 2] = 90 -200 50"))),
                 "up.weight", "[4, 2]");
}

TEST(heads_go_from_a_fused_conv1d) {
    const char *keys =
        TEXT("%s%s", pruning("head", "l1", 0.5, "'num_heads': 3,", with_related("h.0.attn.c_proj", "c_attn")),
             pruning("row", "l1", 0, "", with_related("h.1.mlp.c_fc", "c_proj")));
    const char *folder = assert_same_function(open_path(HUB "gpt2/model", config_option(keys)), NULL,
                                              open_tensors(HUB "gpt2/inputs.safetensors"));
    assert_shape(open_tensors(folder), "transformer.h.0.attn.c_attn.weight", "[12, 24]");
    assert_shape(open_tensors(folder), "transformer.h.1.attn.c_attn.weight", "[12, 36]");
    assert_shape(open_tensors(folder), "transformer.h.1.mlp.c_fc.weight", "[12, 1]");
    ck_assert_int_ne(access(TEXT("%s/config.json", folder), F_OK), 0);
    shardc_tensors *outputs = NULL;
    assert_contains(message_of(try_run(open_path(folder, "fetch=logits"), NULL,
                                       make_tensors("input_ids: i64[1, 2000] = 1"), &outputs)),
                    "n_positions");
}

TEST(heads_go_from_megatrons_layout) {
    const char *option = config_option(
        pruning("head", "topk", 0.3, "'num_heads': 8,", with_related("attention.dense", "query_key_value")));
    const char *folder =
        assert_same_function(open_path(MEGATRON, option), NULL, make_tensors(MEGATRON_INPUTS));
    assert_shape(open_tensors(folder), "transformer.layers.1.attention.query_key_value.weight", "[144, 128]");
}

TEST(a_key_head_goes_only_with_all_its_queries) {
    const char *source =
        "input x: f32[1, 3, 4]\nlayer q = linear(4, 12)\nlayer k = linear(4, 6)\nlayer v = linear(4, "
        "6)\nlayer out = linear(12, 4)\n"
        "y = out(attention(rope(q(x), 6), rope(k(x), 3), v(x), 6, kv_heads = 3, causal = true))\noutput y";
    shardc_tensors *weights = make_tensors("out.head_pruning_scores: f32[1, 6] = 1 0 0 0 1 1");
    must(shardc_tensors_add_safetensors(weights, exported(open_text(source, ""), NULL)));
    const char *option =
        config_option(pruning("head", "topk", 0.5, "'num_heads': 6,", with_related("out", "q|k|v")));
    const char *folder = assert_same_function(open_text(source, option), weights,
                                              make_tensors("x: f32[1, 3, 4] = 90 -200 50 300 -100"));
    assert_shape(open_tensors(folder), "q.weight", "[8, 4]");
    assert_shape(open_tensors(folder), "k.weight", "[4, 4]");
    assert_contains(notices(), "2 of the 6 pruned columns of out stay as zeros");
}

TEST(a_tied_weight_stays_one) {
    const char *option = config_option(TEXT("%s%s", weights_in_forward(4, false, 1, "['word', 'head']"),
                                            pruning("sparse", "l1", 0.5, "", "['head']")));
    const char *folder =
        assert_same_function(open_path(MEGATRON, TEXT("%s D=layers=0 plan=%s", option,
                                                      scratch_file("plan", "shard \"head\": column"))),
                             NULL, make_tensors(MEGATRON_INPUTS));
    ck_assert(!has_tensor(open_tensors(folder), "head.weight"));
    assert_contains(exported_source(folder), "tie = word_embeddings");
    assert_contains(notices(), "word_embeddings shares its weight with head, and so its sparse_pruning");
}

TEST(input_quantisers_stay_in_the_source) {
    const char *source = "input x: f32[2, 3]\nlayer a = linear(3, 2)\ny = a(x)\noutput y";
    shardc_tensors *weights = make_tensors(
        "a.weight: f32[2, 3] = 1 2; a.bias: f32[2] = 0; a.activation_quantizer.x_min_max: f32[2] = -1 3");
    const char *folder =
        assert_same_function(open_text(source, config_option(inputs_quantized(4, true, _i, "['a']"))),
                             weights, make_tensors("x: f32[2, 3] = 0.3 -1.7 2.1 5"));
    assert_contains(exported_source(folder), _i ? "bits = 4, type = \"asymmetric\", range = [-1.0, 3.0])"
                                                : "bits = 4, type = \"asymmetric\")");
    ck_assert_int_eq(shardc_tensors_count(open_tensors(folder)), 2);
}

TEST(converting_conv1d_keeps_the_users_text) {
    const char *source = "# conv1d\ninput x: f32[2, 3]\nlayer a = %s(3, 2)  # kept\nlayer b = linear(3, 2, "
                         "tie = a)\ny = a(x) * b(x)\noutput y\n";
    const char *folder = assert_same_function(
        open_text(TEXT(source, "conv1d"), "conv1d-to-linear"),
        make_tensors("a.weight: f32[3, 2] = count; a.bias: f32[2] = 1; b.bias: f32[2] = 2"),
        make_tensors("x: f32[2, 3] = count"));
    ck_assert_str_eq(
        exported_source(folder),
        TEXT("%s\n# It does not run without --weights.\nconst pretrained = true\n", TEXT(source, "linear")));
    assert_tensors(open_tensors(folder), make_tensors("a.weight: f32[2, 3] = 0 2 4 1 3 5"), "transposed");
}

TEST(names_may_hide_what_the_language_has) {
    const char *source = "module M(x) {\n layer a = conv1d(3, 3)\n return softmax(a(x))\n}\ninput v1: f32[2, "
                         "3]\nkept = v1\nlayer m = M()\n"
                         "layer softmax = conv1d(3, 3)\nlayer linear = conv1d(3, 3)\nlayer y = conv1d(3, "
                         "3)\nv1 = linear(softmax(m(v1)))\ny = y(v1)\noutput v1, y, kept";
    assert_same_function(open_text(source, "conv1d-to-linear"), NULL,
                         make_tensors("v1: f32[2, 3] = 100 -300 200 50"));
    assert_same_function(open_text("dim b\ninput x: f32[b]\nn = b\nb = sum(x)\noutput b, n", "fetch=b,n"),
                         NULL, make_tensors("x: f32[2] = 5"));
}

TEST(an_unchanged_shape_leaves_a_folder_for_transformers) {
    const char *folder = exported(
        open_path(HUB "llama/model", config_option(pruning("sparse", "l1", 0.5, "", "['mlp']"))), NULL);
    ck_assert_int_eq(access(TEXT("%s/config.json", folder), F_OK), 0);
    assert_same_bits(run_model(open_path(folder, ""), NULL, open_tensors(HUB "llama/inputs.safetensors")),
                     run_model(open_path(TEXT("%s/model.sg", folder), ""), open_tensors(folder),
                               open_tensors(HUB "llama/inputs.safetensors")));
    assert_contains(
        message_of(shardc_model_export(open_path(HUB "llama/model", "packed"), NULL, folder, NULL)),
        "--overwrite");
    must(shardc_model_export(open_path(HUB "llama/model", "packed overwrite"), NULL, folder, NULL));
    ck_assert_int_ne(access(TEXT("%s/config.json", folder), F_OK), 0);
}

TEST(an_export_spares_what_it_reads) {
    const char *source = "input x: f32[2, 3]\nlayer a = linear(3, 2)\ny = a(x)\noutput y",
               *folder = exported(open_text(source, ""), NULL);
    assert_contains(message_of(shardc_model_export(open_path(folder, "packed"), NULL, folder, NULL)),
                    "would overwrite");
    assert_contains(
        message_of(shardc_model_export(open_text(source, "packed"), open_tensors(folder), folder, NULL)),
        "would overwrite");
    assert_contains(message_of(shardc_model_export(
                        open_text(source, "packed overwrite"),
                        make_tensors("a.weight: f32[2, 3] = nan; a.bias: f32[2] = 0"), folder, NULL)),
                    "a.weight has a value that is not finite");
    ck_assert_str_eq(exported_source(folder), source);
    assert_contains(message_of(shardc_model_export(open_text(source, ""), make_tensors("a.bias: f32[2] = 0"),
                                                   scratch_path("new"), NULL)),
                    "'a.weight' is missing");
    ck_assert_int_ne(access(scratch_path("new"), F_OK), 0);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, an_export_needs_no_c_compiler);
    tcase_add_test(tests, the_tour_can_be_printed);
    tcase_add_loop_test(tests, random_models_keep_their_function, 0, 10);
    tcase_add_loop_test(tests, rows_go_where_that_changes_nothing, 0, COUNT_OF(BODIES));
    tcase_add_test(tests, a_quantiser_without_a_level_for_zero_keeps_the_rows);
    tcase_add_test(tests, heads_go_from_a_fused_conv1d);
    tcase_add_test(tests, heads_go_from_megatrons_layout);
    tcase_add_test(tests, a_key_head_goes_only_with_all_its_queries);
    tcase_add_test(tests, a_tied_weight_stays_one);
    tcase_add_loop_test(tests, input_quantisers_stay_in_the_source, 0, 2);
    tcase_add_test(tests, converting_conv1d_keeps_the_users_text);
    tcase_add_test(tests, names_may_hide_what_the_language_has);
    tcase_add_test(tests, an_unchanged_shape_leaves_a_folder_for_transformers);
    tcase_add_test(tests, an_export_spares_what_it_reads);
}
