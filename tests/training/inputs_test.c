// Optional inputs and targets that are not shifted, in models that are written by hand.
#include "tests/generate/texts.h"
#include "tests/training/trainers.h"

#define SOURCE PROJECT_FOLDER "/tests/fixtures/program-v7.sg"
#define VERSION_7 PROJECT_FOLDER "/tests/fixtures/program-v7.shardc"
#define RELEASED PROJECT_FOLDER "/tests/compatibility/0.1"
#define WEIGHTS \
    "embed.weight: f32[5, 4] = 0.5 -1 0.25 0.75 -0.5 1 -0.25; head.weight: f32[5, 4] = 1 -0.5 0.25"
#define IDS "input_ids: i64[2, 4] = 1 2 3 4 0 0 2 1;"
#define PADDED IDS "mask: i64[2, 4] = 1 1 1 0 0 1 1 1; labels: i64[2, 4] = 1 2 3 -100 -100 0 2 1;"

// From PyTorch, in double precision.
static const double PADDED_LOSS = 2.735158;

static shardc_model *open_samples(const char *path, const char *samples, const char *options) {
    write_tensors("data.safetensors", samples);
    return open_path(path, TEXT("data=data.safetensors batch=2 steps=2 optimizer=sgd %s", options));
}

static double first_loss(shardc_model *model) {
    shardc_trainer *trainer = start(model, make_tensors(WEIGHTS));
    double loss = take_steps(trainer, 1)->loss;
    stop(trainer);
    return loss;
}

TEST(a_program_of_version_7_keeps_its_rules) {
    shardc_tensors *weights = make_tensors(WEIGHTS);
    shardc_model *program = open_path(VERSION_7, "");
    assert_close(floats_of(run_model(program, weights, make_tensors(PADDED)), "loss").values[0], PADDED_LOSS,
                 1e-5);
    ck_assert_int_eq(shardc_tensors_count(run_model(program, weights, make_tensors(IDS))), 1);
    assert_close(first_loss(open_samples(VERSION_7, PADDED, "")), PADDED_LOSS, 1e-5);
    assert_contains(start_error(open_samples(VERSION_7, PADDED "kinds: i64[2] = 0", ""), weights),
                    "refuses kinds, which is in data.safetensors: there is only one kind");
    assert_contains(
        start_error(open_samples(VERSION_7, IDS "targets: i64[2, 4] = 1 2 3 4 0 0 2 1", ""), weights),
        "targets in data.safetensors equals input_ids");
}

TEST(a_stream_trains_as_its_labels_do) {
    const char *options =
        TEXT("data=%s token-type=u8 D=seq=3 batch=1 steps=1 optimizer=sgd", scratch_file("ids", "\1\2\3\4"));
    assert_close(
        first_loss(open_path(SOURCE, options)),
        first_loss(open_samples(SOURCE, "input_ids: i64[2, 4] = 1 2 3 4; labels: i64[2, 4] = 1 2 3 4", "")),
        1e-6);
}

TEST(padding_without_a_target_may_have_any_position) {
    assert_close(first_loss(open_samples(SOURCE, PADDED "places: i64[2, 4] = 0 1 2 0 1 0 1 2", "")),
                 PADDED_LOSS, 1e-5);
}

TEST(a_restart_is_found_in_its_row) {
    shardc_trainer *trainer = start(
        open_samples(SOURCE, PADDED "places: i64[2, 4] = 0 1 2 3 0 0 1 0", "batch=1"), make_tensors(WEIGHTS));
    take_steps(trainer, 1);
    const char *error = step_error(trainer);
    assert_contains(error, "places[0, 3] is 0 and not 2");
    assert_contains(error, "row 1 of data.safetensors");
}

static const char *continuation(const char *shape, const char *places, const char *kinds) {
    const char *text =
        TEXT("dim batch, seq\ninput places: i64[%s] = positions()\ninput kinds: i64[batch, seq] = ones()\n"
             "input input_ids: i64[batch, seq]\nlayer embed = embedding(9, 4)\nlayer head = linear(4, 9)\n"
             "x = 50 * (embed(input_ids) + embed(%s) + embed(%s))\n"
             "logits = head(x + attention(x, x, x, 1, causal = true))\noutput logits\n",
             shape, places, kinds);
    return generate(generator_of(open_text(text, ""), NULL), "max-new-tokens=6", "1,2").added;
}

// A default may come before the ids, and have another shape.
TEST(generation_assumes_the_defaults) {
    const char *shape = _i ? "seq" : "batch, seq";
    ck_assert_str_eq(continuation(shape, "places", "kinds"),
                     continuation(shape, "positions(input_ids)", "0 * input_ids + 1"));
}

#define PLAIN(attended)                                                                    \
    "dim batch\ninput input_ids: i64[batch, 4]\ninput answers: i64[batch, 4]\n"            \
    "layer embed = embedding(5, 4)\nlayer head = linear(4, 5)\nx = embed(input_ids)\n"     \
    "loss = cross_entropy(reshape(head(" attended "), [-1, 5]), reshape(answers, [-1]))\n" \
    "output loss\n"
#define CAUSAL PLAIN("attention(x, x, x, 1, causal = true)")
#define ANSWERED IDS "answers: i64[2, 4] = 1;"
#define COPIED IDS "answers: i64[2, 4] = -100 2 3 4 -100 -100 2 1"

TEST(a_causal_model_does_not_learn_to_copy) {
    assert_contains(start_error(open_with_data(CAUSAL, COPIED, ""), NULL),
                    "move answers one place to the left");
    shardc_trainer *trainer = start(open_text(CAUSAL, "batch=2 steps=1"), NULL);
    assert_contains(message_of(shardc_trainer_step(trainer, make_tensors(COPIED), &(shardc_step_result){0})),
                    "equals input_ids wherever it is not -100");
}

TEST(a_model_without_a_mask_does_not_drop_one) {
    assert_contains(
        start_error(open_with_data(CAUSAL, ANSWERED "attention_mask: i64[2, 4] = 1 1 1 0 0 1 1 1", ""), NULL),
        "attention_mask[1, 1] in data.safetensors shows a token after padding");
    assert_contains(run_error(CAUSAL, "", NULL, ANSWERED "position_ids: i64[2, 4] = 0 1"),
                    "position_ids[0, 2] in memory is not");
    assert_same_bits(run_text(CAUSAL, "", NULL,
                              ANSWERED
                              "attention_mask: i64[2, 4] = 1 1 1 0; position_ids: i64[2, 4] = 0 1 2 0"),
                     run_text(CAUSAL, "", NULL, ANSWERED));
}

static const struct {
    const char *samples, *message;
} OLD_REFUSALS[] = {
    {IDS "targets: i64[2, 4] = 1 2 3 4 0 0 2 1", "equals input_ids"},
    {IDS "targets: i64[2, 4] = 1; attention_mask: i64[2, 4] = 0 1 1 1", "shows a token after padding"},
    {IDS "targets: i64[2, 4] = 1; position_ids: i64[2, 4] = 0 1", "is not the token's place"},
};

TEST(a_causal_program_of_version_6_gets_the_same_checks) {
    const char *samples = OLD_REFUSALS[_i].samples, *message = OLD_REFUSALS[_i].message;
    shardc_tensors *weights = open_tensors(RELEASED "/checkpoint"), *outputs = NULL;
    shardc_model *program = open_path(RELEASED "/program.shardc", "");
    assert_contains(message_of(try_run(program, weights, make_tensors(samples), &outputs)), message);
    assert_contains(
        start_error(open_samples(RELEASED "/program.shardc", samples, "optimizer=adamw"), weights), message);
}

TEST(another_program_of_version_6_gets_none) {
    const char *samples =
        "input_ids: i64[2, 2] = 1 2 3 4; targets: i64[2, 2] = 1 2 3 4; attention_mask: i64[2, 2] = 0 1";
    shardc_model *program = open_samples(PROJECT_FOLDER "/tests/fixtures/program-v6.shardc", samples, "");
    ck_assert_double_gt(take_steps(start(program, NULL), 1)->loss, 0);
}

static const struct {
    const char *text, *samples;
} INNOCENT[] = {
    {PLAIN("attention(x, x, x, 1)"), COPIED},
    {PLAIN("x"), COPIED},
    // It shifts the ids itself.
    {PLAIN("attention(concat([0 * split(x, [1, 3], 1)[0], split(x, [3, 1], 1)[0]], 1), x, x, 1, causal = "
           "true)"),
     COPIED},
    {CAUSAL, "input_ids: i64[2, 4] = 3 3 3 3 1 1 1 1; answers: i64[2, 4] = 3 3 3 3 1 1 1 -100"},
    // Only the first sample looks copied.
    {CAUSAL, IDS "answers: i64[2, 4] = 1 2 3 4 0 2 1 -100"},
};

TEST(other_equal_targets_train) {
    shardc_trainer *trainer = start(open_with_data(INNOCENT[_i].text, INNOCENT[_i].samples, ""), NULL);
    ck_assert_double_gt(take_steps(trainer, 1)->loss, 0);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_program_of_version_7_keeps_its_rules);
    tcase_add_test(tests, a_stream_trains_as_its_labels_do);
    tcase_add_test(tests, padding_without_a_target_may_have_any_position);
    tcase_add_test(tests, a_restart_is_found_in_its_row);
    tcase_add_loop_test(tests, generation_assumes_the_defaults, 0, 2);
    tcase_add_test(tests, a_causal_model_does_not_learn_to_copy);
    tcase_add_test(tests, a_model_without_a_mask_does_not_drop_one);
    tcase_add_loop_test(tests, a_causal_program_of_version_6_gets_the_same_checks, 0, COUNT_OF(OLD_REFUSALS));
    tcase_add_test(tests, another_program_of_version_6_gets_none);
    tcase_add_loop_test(tests, other_equal_targets_train, 0, COUNT_OF(INNOCENT));
}
