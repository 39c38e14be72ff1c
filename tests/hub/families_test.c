// Each family against what transformers computed.
#include "tests/generate/texts.h"
#include "tests/hub/folders.h"

#include "support/json.h"

static const struct {
    const char *family, *mesh;
} FAMILIES[] = {{"gpt2", "tp=2"},    {"llama", "tp=4"}, {"qwen2", "tp=1"},
                {"mistral", "tp=7"}, {"bert", "tp=4"},  {"bert_masked_lm", "tp=2"}};

enum { DECODERS = 4 };

static shardc_tensors *run_folder(const char *family, const char *folder, const char *options) {
    return run_model(open_path(folder, options), NULL, open_tensors(hub_file(family, "inputs.safetensors")));
}

TEST(a_folder_runs) {
    const char *family = FAMILIES[_i].family;
    assert_tensors(run_folder(family, hub_file(family, "model"), FAMILIES[_i].mesh),
                   open_tensors(hub_file(family, "expected.safetensors")), family);
    ck_assert_msg(!strstr(notices(), "skipping") && !strstr(notices(), "lacks"), "%s", notices());
}

TEST(a_decoder_generates) {
    const char *family = FAMILIES[_i].family;
    Texts texts = generate(generator_of(open_path(hub_file(family, "model"), FAMILIES[_i].mesh), NULL),
                           "max-new-tokens=8", HUB_PROMPT);
    ck_assert_str_eq(format_string(test_context, "%s\n", texts.added), continuation_of(family));
}

// Its padding id is among the inputs, and its weights are in bf16.
TEST(a_trained_folder_is_a_model_again) {
    const char *folder = copy_folder("qwen2", "given", "{}"), *saved = scratch_path("saved");
    scratch_file("given/tokenizer.json", "{}");
    scratch_file("given/pytorch_model.bin", "stale");
    shardc_trainer *trainer = NULL;
    const char *options = format_string(
        test_context, "optimizer=sgd lr=0.5 batch=2 steps=1 D=context=40 D=seq=11 data=%s save=%s",
        hub_file("qwen2", "inputs.safetensors"), saved);
    must(shardc_trainer_create(open_path(folder, options), NULL, &trainer));
    must(shardc_trainer_step(trainer, NULL, &(shardc_step_result){0}));
    must(shardc_trainer_save(trainer));
    shardc_trainer_free(trainer);

    assert_tensors(run_folder("qwen2", saved, "tp=1"),
                   open_tensors(hub_file("qwen2", "after_sgd.safetensors")), "the loss after a step");
    ck_assert(path_exists(scratch_path("saved/tokenizer.json")) &&
              path_exists(scratch_path("saved/generation_config.json")));
    ck_assert(!path_exists(scratch_path("saved/pytorch_model.bin")));
    json_t *config = own_json(test_context, json_load_file(scratch_path("saved/config.json"), 0, NULL));
    ck_assert_str_eq(json_string_value(json_object_get(config, "dtype")), "float32");
    ck_assert_int_eq(json_integer_value(json_object_get(config, "max_position_embeddings")), 40);
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, a_folder_runs, 0, COUNT_OF(FAMILIES));
    tcase_add_loop_test(tests, a_decoder_generates, 0, DECODERS);
    tcase_add_test(tests, a_trained_folder_is_a_model_again);
}
