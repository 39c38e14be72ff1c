// Each family against what transformers computed.
#include "tests/generate/texts.h"
#include "tests/hub/folders.h"

#include "support/json.h"

#include <math.h>
#include <unistd.h>

static const struct {
    const char *family, *mesh;
} FAMILIES[] = {{"gpt2", "tp=2"},    {"llama", "tp=4"}, {"qwen2", "tp=1"},
                {"mistral", "tp=7"}, {"bert", "tp=4"},  {"bert_masked_lm", "tp=2"}};

enum { DECODERS = 4, VOCABULARY = 53 };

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

static void train_a_step(const char *folder, const char *options) {
    shardc_trainer *trainer = NULL;
    must(shardc_trainer_create(open_path(folder, options), NULL, &trainer));
    must(shardc_trainer_step(trainer, NULL, &(shardc_step_result){0}));
    must(shardc_trainer_save(trainer));
    shardc_trainer_free(trainer);
}

// Its padding id is among the inputs, and its weights are in bf16.
TEST(a_trained_folder_is_a_model_again) {
    const char *folder = copy_folder("qwen2", "given", "{}"), *saved = scratch_path("saved");
    scratch_file("given/tokenizer.json", "{}");
    scratch_file("given/pytorch_model.bin", "stale");
    const char *options = format_string(
        test_context, "optimizer=sgd lr=0.5 batch=2 steps=1 D=context=40 D=seq=11 data=%s save=%s",
        hub_file("qwen2", "inputs.safetensors"), saved);
    train_a_step(folder, options);

    assert_tensors(run_folder("qwen2", saved, "tp=1"),
                   open_tensors(hub_file("qwen2", "after_sgd.safetensors")), "the loss after a step");
    ck_assert(path_exists(scratch_path("saved/tokenizer.json")) &&
              path_exists(scratch_path("saved/generation_config.json")));
    ck_assert(!path_exists(scratch_path("saved/pytorch_model.bin")));
    json_t *config = own_json(test_context, json_load_file(scratch_path("saved/config.json"), 0, NULL));
    ck_assert_str_eq(json_string_value(json_object_get(config, "dtype")), "float32");
    ck_assert_int_eq(json_integer_value(json_object_get(config, "max_position_embeddings")), 40);
}

static const struct {
    const char *family, *embedding, *head;
} HEADS[] = {{"gpt2", "transformer.wte.weight", "_orig_mod.lm_head.weight"},
             {"qwen2", "model.embed_tokens.weight", "lm_head.weight"},
             {"bert_masked_lm", "bert.embeddings.word_embeddings.weight", "cls.predictions.decoder.weight"}};

// A copy of a tied model, with a head that is the embedding but for `change` in its last element.
static const char *with_stored_head(int row, const char *name, float change) {
    const char *folder = copy_folder(HEADS[row].family, name, "{}");
    shardc_tensors *weights = open_tensors(hub_file(HEADS[row].family, "model"));
    Floats head = floats_of(weights, HEADS[row].embedding);
    head.values[head.count - 1] += change;
    const int64_t sizes[] = {VOCABULARY, head.count / VOCABULARY};
    must(shardc_tensors_add_memory(weights, HEADS[row].head, SHARDC_F32, 2, sizes, head.values));
    unlink(path_in(test_context, folder, "model.safetensors"));
    must(shardc_tensors_save(weights, path_in(test_context, folder, "model.safetensors")));
    return folder;
}

static bool is_tied(const char *folder) {
    const char *source = NULL;
    must(shardc_model_emit(open_path(folder, ""), "source", &source));
    return strstr(source, "const tied = true");
}

TEST(a_head_that_differs_is_kept) {
    const char *family = HEADS[_i].family, *merged = with_stored_head(_i, "merged", 1);
    ck_assert(is_tied(with_stored_head(_i, "copied", 0)));
    Floats got = floats_of(run_folder(family, merged, "tp=2"), "logits"),
           tied = floats_of(open_tensors(hub_file(family, "expected.safetensors")), "logits");
    for (int64_t i = 0; i < VOCABULARY; i++)
        ck_assert((fabsf(got.values[i] - tied.values[i]) > 1e-3) == (i == VOCABULARY - 1));
    shardc_tensors *outputs = NULL;
    assert_contains(message_of(try_run(open_path(hub_file(family, "model"), ""), open_tensors(merged),
                                       open_tensors(hub_file(family, "inputs.safetensors")), &outputs)),
                    "-D tied=false");

    const char *saved = scratch_path("saved");
    const char *options = format_string(test_context, "optimizer=sgd batch=2 data=%s save=%s",
                                        hub_file(family, "inputs.safetensors"), saved);
    train_a_step(merged, format_string(test_context, "%s steps=1", options));
    train_a_step(merged, format_string(test_context, "%s steps=2 resume=%s", options, saved));
    must(shardc_model_export(open_path(merged, ""), NULL, scratch_path("export"), NULL));
    static const char *const configs[] = {"saved/config.json", "export/config.json"};
    for (int i = 0; i < COUNT_OF(configs); i++)
        assert_contains(file_read(test_context, scratch_path(configs[i]), 1 << 20).data,
                        "\"tie_word_embeddings\": false");
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, a_folder_runs, 0, COUNT_OF(FAMILIES));
    tcase_add_loop_test(tests, a_decoder_generates, 0, DECODERS);
    tcase_add_test(tests, a_trained_folder_is_a_model_again);
    tcase_add_loop_test(tests, a_head_that_differs_is_kept, 0, COUNT_OF(HEADS));
}
