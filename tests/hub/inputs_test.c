// Masks, positions and labels, against what transformers computed in make_padded.py.
#include "tests/hub/folders.h"
#include "tests/training/trainers.h"

#define IDS "input_ids: i64[2, 4] = 3 9 4 7 8 2 6 1;"
// The positions are as transformers makes them for generation.
#define RIGHT_MASK "attention_mask: i64[2, 4] = 1 1 0 0;"
#define RIGHT_PADDED RIGHT_MASK "position_ids: i64[2, 4] = 0 1 1 1;"

static const struct {
    const char *family, *mesh;
} FAMILIES[] = {{"gpt2", "tp=2 sequence-parallel"},
                {"llama", "dp=2"},
                {"qwen2", "tp=1"},
                {"mistral", "tp=3"},
                {"bert_masked_lm", "tp=1"}};

static const char *padded(const char *name) {
    return TEXT(PROJECT_FOLDER "/tests/hub/padded/%s.safetensors", name);
}

static shardc_model *open_family(const char *family, const char *options) {
    return open_path(hub_file(family, "model"), options);
}

static void assert_follows(shardc_model *model, const shardc_tensors *weights, const char *family) {
    static const char *const batches[] = {"masked", "placed"};
    for (int i = 0; i < COUNT_OF(batches); i++)
        assert_tensors(run_model(model, weights, open_tensors(padded(batches[i]))),
                       open_tensors(padded(TEXT("%s-%s", batches[i], family))), batches[i]);
}

static const char *refusal(shardc_model *model, const char *inputs) {
    shardc_tensors *outputs = NULL;
    return message_of(try_run(model, NULL, make_tensors(inputs), &outputs));
}

TEST(padding_is_hidden_and_labels_are_followed) {
    const char *family = FAMILIES[_i].family;
    assert_follows(open_family(family, TEXT("%s grad=loss", FAMILIES[_i].mesh)), NULL, family);
}

TEST(an_unrolled_export_and_its_program_follow_them_too) {
    const char *folder = scratch_path("exported"), *program = scratch_path("gpt2.shardc");
    must(shardc_model_export(open_family("gpt2", "fetch=logits,loss"), NULL, folder, NULL));
    const char *source = path_in(test_context, folder, "model.sg");
    assert_contains(file_read(test_context, source, 1 << 20).data, "unrolled");
    must(shardc_model_save(open_path(source, ""), NULL, program));
    shardc_tensors *weights = open_tensors(folder), *outputs = NULL;
    assert_follows(open_path(program, ""), weights, "gpt2");
    ck_assert_int_eq(shardc_tensors_count(run_model(open_path(program, ""), weights, make_tensors(IDS))), 1);
    assert_contains(message_of(try_run(open_path(program, ""), weights,
                                       make_tensors(IDS "token_type_ids: i64[2, 4] = 0"), &outputs)),
                    "refuses token_type_ids");
}

TEST(ids_alone_give_logits) {
    shardc_model *model = open_family(_i ? "bert_masked_lm" : "qwen2", "");
    shardc_tensors *outputs = run_model(model, NULL, make_tensors(IDS));
    ck_assert_int_eq(shardc_tensors_count(outputs), 1);
    assert_same_bits(outputs,
                     run_model(model, NULL,
                               make_tensors(IDS "attention_mask: i64[2, 4] = 1; labels: i64[2, 4] = 5;"
                                                "position_ids: i64[2, 4] = 0 1 2 3;"
                                                "token_type_ids: i64[2, 4] = 0")));
}

TEST(padding_at_the_end_may_have_any_position) {
    shardc_model *model = open_family("qwen2", "");
    const char *labels = _i ? "labels: i64[2, 4] = 3 9 -100 -100" : "";
    assert_same_bits(run_model(model, NULL, make_tensors(TEXT(IDS RIGHT_PADDED "%s", labels))),
                     run_model(model, NULL, make_tensors(TEXT(IDS RIGHT_MASK "%s", labels))));
}

static const struct {
    const char *options, *inputs, *message;
} REFUSED[] = {
    {"fetch=logits,loss", IDS, "the input targets: i64[batch, seq] (or labels) is missing"},
    {"grad=loss", IDS, "the input targets: i64[batch, seq] (or labels) is missing"},
    {"", IDS "labels: i64[2, 4] = 1; targets: i64[2, 4] = 1", "has both targets and labels"},
    {"", IDS "labels: i64[2, 4] = 1 1 53 1", "labels[0, 2] is 53"},
    {"", IDS "labels: i64[2] = 1", "the input labels is [2]"},
    {"", IDS "targets: i64[2, 4] = -100 9 4 7 -100 -100 6 1", "name it labels"},
    {"", IDS "position_ids: i64[2, 4] = 0 1 2 3 0 1 0 1", "position_ids[1, 2] is 0 and not 2"},
    {"", IDS "position_ids: i64[2, 4] = 0 1 1 2; attention_mask: i64[2, 4] = 1 1 0 1", "restart or skip"},
    {"", IDS RIGHT_PADDED "labels: i64[2, 4] = 1", "position_ids[0, 2] is 1 and not 2"},
    {"", IDS "position_ids: i64[1, 4] = count", "the input position_ids is [1, 4]"},
    {"", IDS "attention_mask: f32[2, 1, 4, 4] = 0", "the input attention_mask is [2, 1, 4, 4]"},
    {"", IDS "inputs_embeds: f32[2, 4, 24] = 0", "refuses inputs_embeds"},
};

TEST(what_cannot_be_followed_is_refused) {
    assert_contains(refusal(open_family("qwen2", REFUSED[_i].options), REFUSED[_i].inputs),
                    REFUSED[_i].message);
}

TEST(verifying_needs_no_targets) {
    const shardc_comparison *rows = NULL;
    int count = 0;
    must(shardc_model_verify(open_family("qwen2", "tp=2"), NULL, _i ? make_tensors(IDS) : NULL, &rows,
                             &count));
    bool has_loss = false;
    for (int i = 0; i < count; i++) {
        ck_assert_double_le(rows[i].error, rows[i].tolerance);
        has_loss |= strcmp(rows[i].name, "loss") == 0;
    }
    ck_assert_str_eq(rows[0].name, "logits");
    ck_assert(has_loss == !_i);
}

TEST(samples_train_as_in_transformers) {
    double wanted = floats_of(open_tensors(padded("placed-qwen2")), "loss").values[0], held_out = 0;
    const char *options =
        TEXT("tp=2 dp=2 accumulate=2 batch=5 steps=2 optimizer=sgd lr=0.5 eval-data=%s", padded("masked"));
    shardc_trainer *trainer =
        start(open_family("qwen2", TEXT("%s data=%s", options, padded("placed"))), NULL);
    must(shardc_trainer_evaluate(trainer, &held_out));
    assert_close(held_out, wanted, 1e-5);
    const shardc_step_result *steps = take_steps(trainer, 2);
    assert_close(steps[0].loss, wanted, 1e-5);
    stop(trainer);

    trainer = start(open_family("qwen2", options), NULL);
    for (int i = 0; i < 2; i++) {
        shardc_step_result step;
        must(shardc_trainer_step(trainer, open_tensors(padded("masked")), &step));
        ck_assert_double_eq(step.loss, steps[i].loss);
    }
}

TEST(a_stream_does_not_train_a_masked_model) {
    const char *options =
        TEXT("data=%s token-type=u8 D=seq=4 batch=1 steps=1", scratch_file("ids", "\1\2\3\4\5\6"));
    assert_contains(start_error(open_family("bert_masked_lm", options), NULL), "not the next ids");
}

// As make_op_lists.py writes them.
static void print_ops(Text *text, shardc_model *model) {
    const shardc_op *ops = NULL;
    int count = 0;
    must(shardc_model_ops(model, "shard", &ops, &count));
    for (int i = 0; i < count; i++) {
        if (i == 0 || strcmp(ops[i].layer, ops[i - 1].layer) != 0)
            text_printf(text, "\n%s:", ops[i].layer);
        text_printf(text, " %s", ops[i].type);
        if (ops[i].mesh_axis)
            text_printf(text, "/%s", ops[i].mesh_axis);
    }
    text_add(text, "\n");
}

TEST(op_lists_are_those_of_release_0_1) {
    const char *family = _i < COUNT_OF(FAMILIES) ? FAMILIES[_i].family : "bert";
    const char *lists =
        file_read(test_context, TEXT(PROJECT_FOLDER "/tests/hub/op_lists/%s.txt", family), 1 << 20).data;
    Text listed = {.context = test_context};
    for (const char *at = lists; (at = strchr(at, '#')); at++) {
        const char *heading = TEXT("%.*s", (int)strcspn(at, "\n"), at);
        text_add(&listed, heading);
        print_ops(&listed, open_family(family, heading + strlen("# ")));
    }
    ck_assert_str_eq(text_string(&listed), lists);
}

TEST(a_mask_has_no_gradient) {
    shardc_model *model = open_family("qwen2", "grad=logits");
    shardc_tensors *outputs = run_model(model, NULL, make_tensors(IDS "attention_mask: f32[2, 4] = 0 1"));
    for (int i = 0; i < shardc_tensors_count(outputs); i++)
        ck_assert_str_ne(shardc_tensors_info(outputs, i).name, "grad.attention_mask");
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, padding_is_hidden_and_labels_are_followed, 0, COUNT_OF(FAMILIES));
    tcase_add_test(tests, samples_train_as_in_transformers);
    if (on_cuda())
        return;
    tcase_add_test(tests, an_unrolled_export_and_its_program_follow_them_too);
    tcase_add_loop_test(tests, op_lists_are_those_of_release_0_1, 0, COUNT_OF(FAMILIES) + 1);
    tcase_add_test(tests, a_mask_has_no_gradient);
    tcase_add_loop_test(tests, ids_alone_give_logits, 0, 2);
    tcase_add_loop_test(tests, padding_at_the_end_may_have_any_position, 0, 2);
    tcase_add_loop_test(tests, what_cannot_be_followed_is_refused, 0, COUNT_OF(REFUSED));
    tcase_add_loop_test(tests, verifying_needs_no_targets, 0, 2);
    tcase_add_test(tests, a_stream_does_not_train_a_masked_model);
}
