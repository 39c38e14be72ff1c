// Choosing layers, and refusing bad configurations.
#include "tests/compression/configs.h"

static const char MODEL[] = "dim n\ninput ids: i64[n]\nlayer table = embedding(5, 6)\nlayer norm = "
                            "layer_norm(6)\nlayer h[2] = conv1d(6, 6)\n"
                            "layer aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa.größe = linear(6, 6)\nlayer open "
                            "= linear(6, n)\ny = h[1](h[0](norm(table(ids))))\noutput y";

static const char *refusal(const char *keys) {
    shardc_options *options = make_options("");
    shardc_error *error = shardc_options_set(options, "config", strchr(config_option(keys), '=') + 1);
    shardc_model *model = NULL;
    return message_of(error ? error : shardc_model_from_text("test.sg", MODEL, options, &model));
}

static const struct {
    const char *technique, *shared, *params, *modules, *message;
} MISTAKES[] = {
    {"sparse_pruning", "'method': 'snip_momentum',", "'dense_ratio': 0.5", "['h']",
     "sparse_pruning.shared_parameters.method is \"snip_momentum\", but shardc does not support "
     "snip_momentum"},
    {"channel_pruning", "", "'dense_ratio': 0.5", "['h']", "does not support channel_pruning"},
    {"row_pruning", "'method': 'l2',", "'dense_ratio': 0.5", "['h']",
     "method is \"l2\", but shardc supports l1 or topk"},
    {"row_pruning", "'schedule_offset': -1,", "'dense_ratio': 0.5", "['h']",
     "schedule_offset is -1, but it takes a whole number from 0"},
    {"row_pruning", "", "", "['h']",
     "compression_training.row_pruning.different_groups.g.params.dense_ratio is not given, but it is "
     "required"},
    {"row_pruning", "", "'dense_ratio': '0.5'", "['h']",
     "dense_ratio is \"0.5\", but it takes the share to keep, from 0 to 1, without quotes"},
    {"row_pruning", "", "'dense_ratio': -0.5", "['h']", "dense_ratio is -0.5"},
    {"row_pruning", "", "'dense_ratio': 0.5", "null", "g.modules is null, but it is required"},
    {"row_pruning", "", "'dense_ratio': 0.5", "'h'", "modules is \"h\", but it takes a list"},
    {"row_pruning", "", "'dense_ratio': 0.5", "['h', 3]", "modules[1] must be a regular expression"},
    {"row_pruning", "", "'dense_ratio': 0.5", "['h'], 'related_modules': ['open']",
     "related_modules is [\"open\"], but it takes a list"},
    {"row_pruning", "", "'dense_ratio': 0.5", "['h'], 'related_modules': [['(']]",
     "related_modules[0][0] is \"(\", but it takes a regular expression: missing closing"},
    {"row_pruning", "", "'dense_ratio': 0.5", "['*']", "\".*\" stands for any text"},
    {"row_pruning", "", "'dense_ratio': 0.5", "['^(a+)+$']",
     "modules[0] is \"^(a+)+$\", but the search in 'aaa"},
    {"row_pruning", "", "'dense_ratio': 0.5", "['h', 'h.1']",
     "modules[1] is \"h.1\", but that matches h.1, as does \"h\""},
    {"row_pruning", "", "'dense_ratio': 0.5", "['table']", "which is an embedding"},
    {"row_pruning", "", "'dense_ratio': 0.5", "['open']", "depends on a dim"},
    {"head_pruning", "", "'dense_ratio': 0.5", "['h']", "num_heads is not given, but it is required"},
    {"head_pruning", "'num_heads': 4,", "'dense_ratio': 0.5", "['h']",
     "6 input features do not divide by shared_parameters.num_heads, which is 4"},
    {"activation_quantization", "", "'bits': 6", "['h']", "params.bits is 6, but it takes 4 or 8"},
    {"weight_quantization", "", "'start_bits': 4, 'target_bits': 8", "['h']",
     "start_bits is 4, but it must be at least target_bits"},
    {"weight_quantization", "", "'start_bits': 8, 'target_bits': 0", "['h']",
     "target_bits is 0, but it takes a whole number from 1 to 32"},
    {"weight_quantization", "'quantization_type': 'asymmetric',", "'start_bits': 8, 'target_bits': 2",
     "['h']", "takes 3 bits or more"},
    {"weight_quantization", "'rounding': 'stochastic',", "'start_bits': 8, 'target_bits': 1", "['h']",
     "stochastic rounding takes 3 bits or more"},
    {"weight_quantization", "'quantize_groups': 5,", "'start_bits': 8, 'target_bits': 8", "['h']",
     "36 weights do not divide by shared_parameters.quantize_groups, which is 5"},
};

TEST(a_mistake_is_named_with_its_path_and_value) {
    assert_contains(refusal(technique(MISTAKES[_i].technique, MISTAKES[_i].shared, MISTAKES[_i].params,
                                      MISTAKES[_i].modules)),
                    MISTAKES[_i].message);
}

TEST(what_is_switched_off_is_still_checked) {
    assert_contains(refusal("'row_pruning': {'shared_parameters': {'enabled': false}}"),
                    "different_groups is not given");
    assert_contains(refusal("'row_pruning': {'different_groups': {'g': {}}}"), "g.params is not given");
    const char *off = "'channel_pruning': {'different_groups': {'g': {'params': {'dense_ratio': 0.5}, "
                      "'modules': ['x']}}}, 'layer_reduction': {'enabled': false, 'teacher_layer': [1], "
                      "'keep_number_layer': 1, 'module_name_prefix': 'x', 'other_module_name': []}";
    ck_assert_str_eq(ops_of(open_text(MODEL, config_option(off)), "shard", ""),
                     ops_of(open_text(MODEL, ""), "shard", ""));
    ck_assert_str_eq(notices(), "");
}

#define GROUP(keys) "'row_pruning': {'different_groups': {'g': {" keys "}}}"

static const char *const MISSPELT[][2] = {
    {"'row_prunning': {}",
     "compression_training.row_prunning is {}, but shardc knows no such key; did you mean 'row_pruning'?"},
    {"'layer_reduction': {'enable': true}",
     "layer_reduction.enable is true, but shardc knows no such key; did you mean 'enabled'?"},
    {"'row_pruning': {'shared_params': {}, 'different_groups': {}}", "row_pruning.shared_params is {}, but"},
    {"'row_pruning': {'shared_parameters': {'enable': true}}", "shared_parameters.enable is true, but"},
    {"'channel_pruning': {'shared_parameters': {'enable': true}}", "did you mean 'enabled'?"},
    {"'weight_quantization': {'shared_parameters': {'fp16_mixed_quantize': {'on': 1}}}",
     "the keys here are enabled, quantize_change_ratio"},
    {"'row_pruning': {'different_group': {}}", "is 'different_group' meant to be 'different_groups'?"},
    {GROUP("'params': {'dense_ratio': 1}, 'related_module': []"), "did you mean 'related_modules'?"},
    {GROUP("'params': {'dense_ratio': 1, 'bits': 8}"), "g.params.bits is 8, but shardc knows no such key"},
    {GROUP("'params': {'dense_raito': 1}"), "is 'dense_raito' meant to be 'dense_ratio'?"},
};

TEST(an_unknown_key_is_refused_at_every_depth) {
    assert_contains(refusal(MISSPELT[_i][0]), MISSPELT[_i][1]);
}

TEST(layer_reduction_must_fit_the_student) {
    const char *keys = "'layer_reduction': {'enabled': true, 'module_name_prefix': '%s', 'teacher_layer': "
                       "%s, 'other_module_name': ['%s']}";
    assert_contains(refusal(TEXT(keys, "blocks", "[1, 3]", "norm")), "module_name_prefix is \"blocks\"");
    assert_contains(refusal(TEXT(keys, "h", "[1]", "norm")), "teacher_layer lists 1 layers, but h has 2");
    assert_contains(refusal(TEXT(keys, "h", "[1, -3]", "norm")), "teacher_layer is [1, -3]");
    assert_contains(refusal(TEXT(keys, "h", "[1, 3]", "nor")), "other_module_name[0] is \"nor\"");
}

TEST(what_has_no_effect_gets_a_warning) {
    open_text(MODEL, config_option(pruning("row", "l1", 1.5, "",
                                           "['norm', 'h'], 'related_modules': [[], ['nothing']]")));
    assert_contains(notices(), "the pattern \"norm\" matches no linear, conv1d or embedding layer "
                               "(compression_training.row_pruning.different_groups.g.modules[0])");
    assert_contains(notices(), "the pattern \"nothing\" matches no");
    assert_contains(notices(), "dense_ratio is 1.5, so nothing is pruned");
}

static const char *techniques_of(const char *layer, const char *options) {
    const char *text = NULL;
    must(shardc_model_json(open_text(MODEL, options), "shard", &text));
    const json_t *layers = json_object_get(own_json(test_context, json_loads(text, 0, NULL)), "layers");
    return json_text(test_context, json_object_get(json_object_get(layers, layer), "compression"),
                     JSON_COMPACT);
}

TEST(the_techniques_in_force_are_listed) {
    const char *option =
        config_option(TEXT("%s%s", weights_in_forward(8, false, 1, "['\\\\d$', 'gr\\\\w+e']"),
                           pruning("sparse", "topk", 0.5, "'schedule_offset': 3,", "['h.0']")));
    ck_assert_str_eq(techniques_of("h.0", TEXT("%s step=3", option)),
                     "[\"weight_quantization\",\"sparse_pruning\"]");
    ck_assert_str_eq(notices(), "");
    ck_assert_str_eq(techniques_of("h.0", TEXT("%s step=2", option)), "[\"weight_quantization\"]");
    assert_contains(notices(), "at --step 2, this has not begun: sparse_pruning (from 3)");
    ck_assert_str_eq(techniques_of("table", option), "[]");
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, a_mistake_is_named_with_its_path_and_value, 0, COUNT_OF(MISTAKES));
    tcase_add_test(tests, what_is_switched_off_is_still_checked);
    tcase_add_loop_test(tests, an_unknown_key_is_refused_at_every_depth, 0, COUNT_OF(MISSPELT));
    tcase_add_test(tests, layer_reduction_must_fit_the_student);
    tcase_add_test(tests, what_has_no_effect_gets_a_warning);
    tcase_add_test(tests, the_techniques_in_force_are_listed);
}
