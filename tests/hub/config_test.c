// Configs and folders as users have them.
#include "tests/generate/texts.h"
#include "tests/hub/folders.h"

#include "api/internal.h"
#include "driver/driver.h"
#include "runtime/io/weights.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

static const char *source_of(const char *folder) {
    const char *text = NULL;
    must(shardc_model_emit(open_path(folder, ""), "source", &text));
    return text;
}

static const char *open_error(const char *path) {
    shardc_model *model = NULL;
    return message_of(shardc_model_open(path, make_options(""), &model));
}

static const char *run_folder_error(const char *family, const char *folder) {
    shardc_tensors *outputs = NULL;
    return message_of(
        try_run(open_path(folder, ""), NULL, open_tensors(hub_file(family, "inputs.safetensors")), &outputs));
}

typedef struct {
    const char *family, *changes, *expected;
} Change;

#define LLAMA3 \
    "'factor': 8, 'low_freq_factor': 0.5, 'high_freq_factor': 2, 'original_max_position_embeddings': 14"

static const Change SAME_MODELS[] = {
    {"llama",
     "{'rope_parameters': 'absent', 'rope_theta': 100, 'rope_scaling': {'rope_type': 'llama3', " LLAMA3 "}}",
     NULL},
    {"llama", "{'rope_parameters': {'full_attention': {'rope_theta': 100.0, 'type': 'llama3', " LLAMA3 "}}}",
     NULL},
    {"llama", "{'rope_scaling': null, 'rope_theta': 7, 'architectures': 'absent', 'sliding_window': 2}",
     NULL},
    {"qwen2",
     "{'rope_parameters': null, 'rope_theta': 5e5, 'rope_scaling': {'type': 'linear', 'factor': 2.5}}", NULL},
    {"qwen2",
     "{'layer_types': 'absent', 'sliding_window': 2, 'max_window_layers': 1, 'attention_bias': false}", NULL},
    {"qwen2",
     "{'layer_types': 'absent', 'sliding_window': 2, 'use_sliding_window': true, 'max_window_layers': 2}",
     NULL},
    {"gpt2", "{'model_type': 'absent', 'pruned_heads': {}, 'n_ctx': 4}", NULL},
    {"bert_masked_lm", "{'position_embedding_type': 'absolute'}", NULL},
};

TEST(layouts_of_one_config_give_one_source) {
    const Change *change = &SAME_MODELS[_i];
    ck_assert_str_eq(source_of(copy_folder(change->family, "model", change->changes)),
                     source_of(hub_file(change->family, "model")));
    ck_assert_str_eq(notices(), "");
}

static const Change SPELLINGS[] = {
    {"llama", "{'architectures': ['FSDPLlamaForCausalLM']}", "LlamaForCausalLM"},
    {"llama", "{'architectures': ['LLaMAForCausalLM']}", "LlamaForCausalLM"},
    {"llama", "{'architectures': ['MistralForCausalLM']}", "LlamaForCausalLM"},
    {"gpt2", "{'architectures': ['OptimizedModule']}", "GPT2LMHeadModel"},
    {"bert", "{'architectures': ['MiniLMModel']}", "BertModel"},
    {"bert_masked_lm", "{'architectures': ['BertForPreTraining']}", "BertForMaskedLM"},
};

TEST(the_model_type_decides_however_the_class_is_spelt) {
    const Change *change = &SPELLINGS[_i];
    ck_assert_str_eq(source_of(copy_folder(change->family, "model", change->changes)),
                     source_of(hub_file(change->family, "model")));
    assert_contains(notices(), format_string(test_context, "is read as %s\n", change->expected));
}

static const Change SETTINGS[] = {
    {"mistral", "{'num_attention_heads': 16, 'num_key_value_heads': 'absent'}", "const kv_heads = 8 "},
    {"mistral", "{'num_key_value_heads': null}", "const kv_heads = heads\n"},
    {"qwen2", "{'num_attention_heads': 64, 'head_dim': 2, 'num_key_value_heads': 'absent'}",
     "const kv_heads = 32 "},
    {"qwen2",
     "{'use_sliding_window': true, 'sliding_window': 3, 'layer_types': 'absent', 'max_window_layers': "
     "'absent'}",
     "const window = 0\n"},
    {"gpt2", "{}", "const activation = gelu_tanh "},
    {"gpt2", "{'n_inner': 7}", "const hidden = 7 "},
    {"gpt2", "{'num_attention_heads': 2}", "const heads = 2 "},
    {"gpt2", "{'tie_word_embeddings': false}", "const tied = false "},
    {"gpt2", "{'tie_word_embeddings': 'absent'}", "const tied = true\n"},
    {"bert_masked_lm", "{'tie_word_embeddings': 'absent'}", "const tied = true\n"},
    {"bert", "{}", "const activation = gelu "},
    {"bert", "{'pad_token_id': null}", "const padding_id = -1\n"},
    {"llama", "{'num_key_value_heads': 'absent', 'head_dim': null}",
     "kv_heads = heads\nconst head_size = width / heads\n"},
    {"llama", "{'rope_parameters': {'rope_type': 'default', 'rope_theta': 9, 'factor': 3}}",
     "const rope_factor = 1.0\n"},
    {"qwen2", "{}", "const context = 40 "},
    {"qwen2",
     "{'use_sliding_window': true, 'sliding_window': 3, 'layer_types': ['full_attention', "
     "'sliding_attention']}",
     "const window = 3 "},
    {"llama", "{'pad_token_id': -1}", "const padding_id = vocab + -1 "},
    {"mistral", "{'max_window_layers': 2}", "const window = 12 "},
    {"mistral", "{'sliding_window': null}", "const window = 0\n"},
};

TEST(keys_set_consts) {
    assert_contains(source_of(copy_folder(SETTINGS[_i].family, "model", SETTINGS[_i].changes)),
                    SETTINGS[_i].expected);
}

TEST(an_assumed_value_is_said) {
    assert_contains(source_of(copy_folder("mistral", "model",
                                          "{'sliding_window': 'absent', 'rope_parameters': 'absent'}")),
                    "const window = 4096  # sliding_window, assumed");
    assert_contains(notices(), "as transformers assumes: sliding_window = 4096, rope_theta = 10000");
}

static const Change REFUSALS[] = {
    {"gpt2", "{'architectures': ['T5Model'], 'model_type': 't5'}",
     "does not know the architecture \"T5Model\""},
    {"bert", "{'architectures': ['BertForTokenClassification']}",
     "it knows BertModel, BertForMaskedLM, GPT2LMHeadModel"},
    {"llama", "{'architectures': ['FSDPLlamaForSequenceClassification']}", "does not know the architecture"},
    {"llama", "{'model_type': 'gemma'}", "of model_type \"gemma\""},
    {"bert", "{'architectures': null}", "lists no architectures"},
    {"gpt2", "{'activation_function': 'mish\\nconst x = 1'}",
     "activation_function is \"mish\\nconst x = 1\", but must be an activation"},
    {"llama", "{'rope_parameters': {'rope_type': 'yarn'}}",
     "rope_type is \"yarn\", but shardc supports only"},
    {"llama", "{'rope_scaling': {'type': 'dynamic', 'factor': 2}}", "rope_type is \"dynamic\""},
    {"llama", "{'rope_scaling': {'factor': 2}}", "rope_scaling has a factor, but no rope_type"},
    {"llama", "{'rope_scaling': {'type': 'linear'}}", "lacks factor"},
    {"llama", "{'rope_scaling': 2}", "rope_scaling is 2, but must be an object"},
    {"llama", "{'rope_parameters': {'a': {'rope_theta': 1}, 'b': {'rope_theta': 2}}}",
     "differs between types of layer"},
    {"llama", "{'partial_rotary_factor': 0.5}", "partial_rotary_factor is 0.5"},
    {"llama", "{'quantization_config': {'bits': 4}}", "quantization_config"},
    {"llama", "{'hidden_size': 'absent'}", "lacks hidden_size"},
    {"llama", "{'num_hidden_layers': '2'}", "num_hidden_layers is \"2\", but must be a whole number"},
    {"llama", "{'num_key_value_heads': 4}", "kv_heads = 4 does not divide heads = 6"},
    {"gpt2", "{'scale_attn_by_inverse_layer_idx': true}", "scale_attn_by_inverse_layer_idx is true"},
    {"bert", "{'position_embedding_type': 'relative_key'}", "position_embedding_type is \"relative_key\""},
    {"gpt2", "{'is_causal': false}", "is_causal is false"},
    {"bert", "{'is_decoder': true}", "is_decoder is true"},
};

TEST(what_is_not_supported_is_named) {
    assert_contains(open_error(copy_folder(REFUSALS[_i].family, "model", REFUSALS[_i].changes)),
                    REFUSALS[_i].expected);
}

TEST(a_text_must_fit_the_context_and_the_window) {
    assert_contains(run_folder_error("mistral", copy_folder("mistral", "model", "{'sliding_window': 10}")),
                    "11 positions are more than the 10 of the sliding window");
    assert_contains(
        generate_error(open_path(hub_file("mistral", "model"), ""), "max-new-tokens=9", HUB_PROMPT),
        "sliding_window");
    assert_contains(
        generate_error(open_path(hub_file("llama", "model"), ""), "max-new-tokens=13", HUB_PROMPT),
        "17 positions are more than the 16 of the context (max_position_embeddings)");
    assert_contains(generate_error(open_path(hub_file("gpt2", "model"), ""), "max-new-tokens=1",
                                   "1,2,3,4,5,6,7,8,9,1,2,3,4,5,6,7,8"),
                    "of the context (n_positions); a prompt of 17 ids");
}

TEST(broken_downloads_are_named) {
    const char *folder = copy_folder("llama", "model", "{}"),
               *shard = scratch_path("model/model-00002-of-00002.safetensors");
    ck_assert_int_eq(truncate(shard, 5000), 0);
    assert_contains(run_folder_error("llama", folder), "truncated");
    scratch_file("model/model-00002-of-00002.safetensors",
                 "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n");
    assert_contains(run_folder_error("llama", folder), "LFS");
    unlink(shard);
    assert_contains(run_folder_error("llama", folder),
                    "'model-00002-of-00002.safetensors', which is missing");

    folder = copy_folder("gpt2", "other", "{'n_layer': 3}");
    assert_contains(run_folder_error("gpt2", folder), "'transformer.h.2.ln_1.weight' is missing");
    ck_assert_int_eq(rename(scratch_path("other/model.safetensors"), scratch_path("other/pytorch_model.bin")),
                     0);
    assert_contains(run_folder_error("gpt2", folder), "only pickled weights (pytorch_model.bin)");
    assert_contains(open_error(scratch_path("other/config.json")), "give the folder");
    scratch_file("other/config.json", "{\"a\": ");
    assert_contains(open_error(folder), "config.json is not valid JSON");
    assert_contains(open_error(scratch_path(".")), "without config.json");
}

// transformers leaves the other form's index or file behind.
TEST(a_folder_may_have_been_saved_twice) {
    copy_folder("mistral", "model", "{}");
    shardc_model *model = open_path(copy_folder("llama", "model", "{}"), "");
    ck_assert_str_eq(tensor_set_origin(model_session_options(model->loaded, NULL).weights),
                     scratch_path("model/model.safetensors"));
}

TEST(a_saved_config_names_no_other_weights) {
    const HubModel *hub =
        hub_open(test_context, copy_folder("gpt2", "model", "{'transformers_weights': 'ema.safetensors'}"));
    ck_assert_ptr_null(strstr(hub->config_text.data, "ema.safetensors"));
}

static const struct {
    const char *generation, *config, *options, *ids; // NULL for no generation_config.json
} END_TOKENS[] = {
    {"{'eos_token_id': 2}", "{'eos_token_id': 38}", "", "14,38,38,2"},
    {"\xEF\xBB\xBF{\r\n'eos_token_id': [50256, 51, -1]}", "{}", "", "14,38,38,2,51"},
    {NULL, "{'eos_token_id': [2, 38]}", "", "14,38"},
    {NULL, "{'eos_token_id': null}", "", "14,38,38,2,51,2,0,25"},
    {"{}", "{'eos_token_id': 38}", "", "14,38,38,2,51,2,0,25"},
    {"{'eos_token_id': 38}", "{}", "eos=51", "14,38,38,2,51"},
    {"{'eos_token_id': 38}", "{}", "eos=none", "14,38,38,2,51,2,0,25"},
    {"damaged", "{}", "eos=2", "14,38,38,2"},
};

static const char *folder_with(const char *name, const char *generation, const char *config) {
    const char *folder = copy_folder("gpt2", name, config);
    const char *file = format_string(test_context, "%s/generation_config.json", name);
    unlink(scratch_path(file));
    if (generation)
        scratch_file(file, double_quoted(generation));
    return folder;
}

TEST(a_text_ends_where_the_folder_says) {
    const char *folder = folder_with("model", END_TOKENS[_i].generation, END_TOKENS[_i].config);
    const char *options = format_string(test_context, "max-new-tokens=8 %s", END_TOKENS[_i].options);
    ck_assert_str_eq(generate(generator_of(open_path(folder, ""), NULL), options, HUB_PROMPT).added,
                     END_TOKENS[_i].ids);
}

TEST(the_end_tokens_of_the_weights_come_first) {
    shardc_model *model = open_path(hub_file("gpt2", "model"), "");
    const char *tuned = copy_folder("gpt2", "tuned", "{}");
    scratch_file("tuned/generation_config.json", double_quoted("{'eos_token_id': 38}"));
    ck_assert_str_eq(generate(generator_of(model, open_tensors(tuned)), "max-new-tokens=8", HUB_PROMPT).added,
                     "14,38");
    shardc_tensors *file = open_tensors(scratch_path("tuned/model.safetensors"));
    ck_assert_str_eq(generate(generator_of(model, file), "max-new-tokens=8", HUB_PROMPT).added, "14,38");
    scratch_file("tuned/generation_config.json", double_quoted("{'eos_token_id': '38'}"));
    assert_contains(
        generate_error(open_path(tuned, ""), "max-new-tokens=8", HUB_PROMPT),
        "generation_config.json: eos_token_id must be a whole number, or a list of them; correct it");
}

static const char *drawn_by(shardc_generator *generator, const char *options) {
    options = format_string(test_context, "max-new-tokens=11 eos=none seed=1 %s", options);
    return generate(generator, options, HUB_PROMPT ";1;2;3").added;
}

// In the first six, `meaning` is what transformers makes of the files.
static const struct {
    const char *generation, *config, *options, *meaning;
} SAMPLED[] = {
    {"{}", "{}", "sample temperature=50", "temperature=50 top-k=50"},
    {"{'temperature': null, 'top_k': null, 'top_p': null}", "{}", "sample", "top-k=50"},
    {"{'do_sample': false, 'temperature': 0.6, 'top_p': 0.9}", "{}", "sample",
     "temperature=0.6 top-k=50 top-p=0.9"},
    {"{'top_k': 0, 'min_p': 0.2, 'repetition_penalty': 1.3}", "{'temperature': 3}", "sample",
     "min-p=0.2 repetition-penalty=1.3"},
    {NULL, "{'temperature': 3, 'top_k': 4, 'min_p': 0.5}", "sample", "temperature=3 top-k=4 min-p=0.5"},
    {"{'temperature': 0.6, 'top_k': 7}", "{}", "sample top-k=3", "temperature=0.6 top-k=3"},
    {"{'top_k': -1, 'repetition_penalty': 2}", "{}", "sample top-k=0 temperature=0", "repetition-penalty=2"},
    {"{'top_k': 5, 'typical_p': 1.0, 'num_beams': 1, 'min_length': 0, 'suppress_tokens': [], 'top_h': null, "
     "'token_healing': false, 'max_new_tokens': 2, 'other': 1}",
     "{}", "sample", "top-k=5"},
    {"{'do_sample': true, 'temperature': 9, 'repetition_penalty': 2, 'top_h': 0.5}", "{}", "", "top-k=1"},
};

TEST(sample_takes_the_settings_of_the_folder) {
    const char *folder = folder_with("model", SAMPLED[_i].generation, SAMPLED[_i].config);
    shardc_generator *generator = generator_of(open_path(folder, ""), NULL);
    ck_assert_str_eq(drawn_by(generator, SAMPLED[_i].options), drawn_by(generator, SAMPLED[_i].meaning));
}

static const char *const NOT_SAMPLED[][2] = {
    {"{'typical_p': 0.9}", "generation_config.json: typical_p is 0.9, which shardc cannot apply"},
    {"{'forced_eos_token_id': 0}", "forced_eos_token_id is 0, which"},
    {"{'suppress_tokens': [3]}", "suppress_tokens is [3], which"},
    {"{'top_p': 90}",
     "top_p is 90, but it takes a number above 0, and at most 1; correct it, or give --top-p"},
    {"{'temperature': '0.7'}", "temperature is \"0.7\", but it takes a number"},
    {"damaged", "in place of --sample"},
};

TEST(sample_refuses_what_it_cannot_apply) {
    shardc_model *model = open_path(folder_with("model", NOT_SAMPLED[_i][0], "{}"), "");
    assert_contains(generate_error(model, "max-new-tokens=1 eos=none sample", "1"), NOT_SAMPLED[_i][1]);
}

TEST(the_sampling_of_the_weights_comes_first) {
    shardc_model *model = open_path(folder_with("model", "{'top_k': 9, 'temperature': 4}", "{}"), "");
    shardc_generator *tuned = generator_of(model, open_tensors(folder_with("tuned", "{'top_k': 2}", "{}")));
    ck_assert_str_eq(drawn_by(tuned, "sample"), drawn_by(tuned, "top-k=2"));
    shardc_generator *plain = generator_of(model, open_tensors(folder_with("plain", "{}", "{}")));
    ck_assert_str_eq(drawn_by(plain, "sample"), drawn_by(plain, "top-k=9 temperature=4"));
    ck_assert_ptr_null(strstr(notices(), "transformers' defaults"));
    const char *source = scratch_file("alone.sg", source_of(scratch_path("model")));
    drawn_by(generator_of(open_path(source, ""), open_tensors(hub_file("gpt2", "model"))), "sample");
    ck_assert_ptr_null(strstr(notices(), "transformers' defaults"));
    ck_assert_int_eq(rename(scratch_path("plain/model.safetensors"), scratch_path("w.safetensors")), 0);
    drawn_by(generator_of(open_path(source, ""), open_tensors(scratch_path("w.safetensors"))), "sample");
    assert_contains(notices(), "transformers' defaults");
}

static const char *const CODES[][2] = {
    {"I8", "[2,4]"}, {"U8", "[2,4]"}, {"I32", "[1,2]"}, {"I64", "[1,1]"}, {"F8_E4M3", "[2,4]"}};

TEST(codes_are_not_weights) {
    const char *type = CODES[_i][0], *shape = CODES[_i][1];
    const char *header = double_quoted(
        format_string(test_context, "{'w':{'dtype':'%s','shape':%s,'data_offsets':[0,8]}}", type, shape));
    Text file = {.context = test_context};
    text_append(&file, &(uint64_t){strlen(header)}, sizeof(uint64_t));
    text_printf(&file, "%s12345678", header);
    file_write(test_context, scratch_path("codes"), (Bytes){file.bytes, file.length});
    shardc_model *model =
        open_text(format_string(test_context, "param w: f32%s\ny = w + 1\noutput y", shape), "");
    shardc_tensors *outputs = NULL;
    const char *message = message_of(try_run(model, open_tensors(scratch_path("codes")), NULL, &outputs));
    assert_contains(message, "tensor 'w' in ");
    assert_contains(message, type);
}

TEST(fewer_layers_are_saved_with_fewer_types) {
    shardc_model *model = open_path(hub_file("qwen2", "model"), "D=layers=1");
    Bytes text = hub_saved_config(test_context, model->loaded->hub, &model->loaded->settings.defines,
                                  model->loaded->logical->model);
    json_t *config = parse_json_object(test_context, text, "the config");
    ck_assert_int_eq(json_integer_value(json_object_get(config, "num_hidden_layers")), 1);
    ck_assert_uint_eq(json_array_size(json_object_get(config, "layer_types")), 1);
}

TEST(a_config_may_be_saved_on_windows) {
    const char *folder = copy_folder("gpt2", "my módel", "{}"),
               *path = path_in(test_context, folder, "config.json");
    Text text = {.context = test_context};
    text_add(&text, "\xEF\xBB\xBF");
    for (const char *at = file_read(test_context, path, 1 << 20).data; *at; at++)
        text_printf(&text, "%s%c", *at == '\n' ? "\r" : "", *at);
    scratch_file("my módel/config.json", text_string(&text));
    ck_assert_str_eq(source_of(folder), source_of(hub_file("gpt2", "model")));
}

TEST(a_name_is_looked_up_in_the_cache) {
    setenv("HF_HOME", scratch_path("home"), 1);
    unsetenv("HF_HUB_CACHE");
    unsetenv("HUGGINGFACE_HUB_CACHE");
    assert_contains(open_error("owner/tiny"), "to get it, run: hf download owner/tiny");
    copy_folder("bert", "home/hub/models--owner--tiny/snapshots/old", "{}");
    copy_folder("gpt2", "home/hub/models--owner--tiny/snapshots/new", "{}");
    assert_contains(open_error("owner/tiny"), "has no main branch");
    copy_folder("gpt2", "home/hub/models--owner--tiny/refs", "{}");
    scratch_file("home/hub/models--owner--tiny/refs/main", "new");
    ck_assert_str_eq(source_of("owner/tiny"), source_of(hub_file("gpt2", "model")));
    ck_assert_str_eq(source_of(scratch_path("home/hub/models--owner--tiny")), source_of("owner/tiny"));
    assert_contains(open_error("tiny"), "though it has owner/tiny");
    assert_contains(open_error("tiny.sg"), "No such file");
    unlink(scratch_path("home/hub/models--owner--tiny/snapshots/new/model.safetensors"));
    assert_contains(run_folder_error("gpt2", "owner/tiny"), "run: hf download owner/tiny");
}

// As the published BERT and GPT-2 have them.
TEST(old_names_are_found_and_known_extras_are_quiet) {
    TensorSet *set = make_tensors("bert.a.LayerNorm.gamma: f32[1] = 1; bert.a.LayerNorm.beta: f32[1] = 2; "
                                  "bert.a.dense.bias: f32[1] = 3;"
                                  "h.0.attn.bias: f32[1] = 0; h.0.attn.c_attn.bias: f32[1] = 0")
                         ->set;
    tensor_set_expect(set,
                      hub_unused_tensors(test_context, hub_open(test_context, hub_file("gpt2", "model"))));
    WantedTensor wanted[] = {
        {.name = "a.LayerNorm.weight"}, {.name = "a.LayerNorm.bias"}, {.name = "a.dense.bias"}};
    for (int i = 0; i < COUNT_OF(wanted); i++)
        wanted[i] = (WantedTensor){wanted[i].name, .extents = {1, {1}}, .needed = true};
    const StoredTensor **found = weights_match(test_context, set, wanted, COUNT_OF(wanted));
    ck_assert_str_eq(found[0]->name, "bert.a.LayerNorm.gamma");
    ck_assert_str_eq(found[1]->name, "bert.a.LayerNorm.beta");
    ck_assert_str_eq(notices(),
                     "skipping 1 tensor of memory that the model does not use: h.0.attn.c_attn.bias\n");
}

// At position 1, a head of (1, 1, 0, 0) turns into the cosines and the sines of its frequencies.
TEST(rope_and_gelu_have_the_known_values) {
    const char *folder = copy_folder("mistral", "model",
                                     _i ? "{'rope_parameters': 'absent', 'rope_theta': 500000}"
                                        : "{'rope_parameters': {'rope_theta': 500000.0}}");
    const char *source =
        format_string(test_context,
                      "%sinput head: f32[1, 2, 4]\nlayer turn = Rope(1)\nturned = turn(head)\n"
                      "gelus = concat([gelu(head), gelu_tanh(head)])\noutput turned, gelus",
                      source_of(folder));
    shardc_tensors *outputs =
        run_text(source, "fetch=turned,gelus random-weights", NULL, "head: f32[1, 2, 4] = 1 1 0 0");
    const float *turned = floats_of(outputs, "turned").values, *gelus = floats_of(outputs, "gelus").values;
    ck_assert_float_eq_tol(asinf(turned[6]), 1, 1e-6);
    ck_assert_float_eq_tol(asinf(turned[7]), 0.00141421, 1e-8);
    ck_assert_float_eq_tol(gelus[0], 0.841345, 1e-6);
    ck_assert_float_eq_tol(gelus[4], 0.841192, 1e-6);
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, layouts_of_one_config_give_one_source, 0, COUNT_OF(SAME_MODELS));
    tcase_add_loop_test(tests, the_model_type_decides_however_the_class_is_spelt, 0, COUNT_OF(SPELLINGS));
    tcase_add_loop_test(tests, keys_set_consts, 0, COUNT_OF(SETTINGS));
    tcase_add_test(tests, an_assumed_value_is_said);
    tcase_add_loop_test(tests, what_is_not_supported_is_named, 0, COUNT_OF(REFUSALS));
    tcase_add_test(tests, a_text_must_fit_the_context_and_the_window);
    tcase_add_test(tests, broken_downloads_are_named);
    tcase_add_test(tests, a_folder_may_have_been_saved_twice);
    tcase_add_test(tests, a_saved_config_names_no_other_weights);
    tcase_add_loop_test(tests, a_text_ends_where_the_folder_says, 0, COUNT_OF(END_TOKENS));
    tcase_add_test(tests, the_end_tokens_of_the_weights_come_first);
    tcase_add_loop_test(tests, sample_takes_the_settings_of_the_folder, 0, COUNT_OF(SAMPLED));
    tcase_add_loop_test(tests, sample_refuses_what_it_cannot_apply, 0, COUNT_OF(NOT_SAMPLED));
    tcase_add_test(tests, the_sampling_of_the_weights_comes_first);
    tcase_add_loop_test(tests, codes_are_not_weights, 0, COUNT_OF(CODES));
    tcase_add_test(tests, fewer_layers_are_saved_with_fewer_types);
    tcase_add_test(tests, a_config_may_be_saved_on_windows);
    tcase_add_test(tests, a_name_is_looked_up_in_the_cache);
    tcase_add_test(tests, old_names_are_found_and_known_extras_are_quiet);
    tcase_add_loop_test(tests, rope_and_gelu_have_the_known_values, 0, 2);
}
