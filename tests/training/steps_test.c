// What training steps compute, and what stops them.
#include "tests/training/trainers.h"

#include <math.h>
#include <unistd.h>

enum { CASE_STEPS = 6 };

static const struct {
    const char *name, *options;
    int run;
    bool on_cuda_too; // the simulator takes seconds to compile each
} CURVES[] = {
    {"gpt2", "tp=1", 0, false},
    {"gpt2", "tp=2 accumulate=4 recompute", 1, true},
    {"llama", "tp=3 accumulate=3", 0, true},
};

TEST(the_curve_is_that_of_pytorch) {
    const char *folder = TEXT(PROJECT_FOLDER "/tests/cases/%s", CURVES[_i].name);
    json_t *facts = own_json(test_context, json_load_file(TEXT("%s/training.json", folder), 0, NULL));
    const json_t *run = json_array_get(json_object_get(facts, "runs"), (size_t)CURVES[_i].run);
    ck_assert_int_eq(chdir(folder), 0);
    shardc_model *model =
        open_path("model.sg", TEXT("data=data.safetensors steps=6 %s %s",
                                   json_string_value(json_object_get(run, "options")), CURVES[_i].options));
    const shardc_step_result *steps =
        take_steps(start(model, open_tensors("weights.safetensors")), CASE_STEPS);
    for (size_t i = 0; i < CASE_STEPS; i++) {
        ck_assert_int_eq(steps[i].step, i + 1);
        assert_close(steps[i].loss, json_real_value(json_array_get(json_object_get(run, "loss"), i)), 1e-4);
        assert_close(steps[i].grad_norm,
                     json_real_value(json_array_get(json_object_get(run, "grad_norm"), i)), 5e-4);
    }
}

static const char *const SAME_COURSE[] = {"accumulate=2", "accumulate=5", "recompute",
                                          "accumulate=3 isolate-buffers"};

TEST(saving_memory_changes_only_rounding) {
    const char *common = "tp=2 batch=5 optimizer=sgd lr=0.3";
    const shardc_step_result *plain = train_and_save(open_small(TEXT("%s save=plain", common)), NULL, 6);
    const shardc_step_result *other =
        train_and_save(open_small(TEXT("%s save=other %s", common, SAME_COURSE[_i])), NULL, 6);
    for (int i = 0; i < 6; i++) {
        assert_close(other[i].loss, plain[i].loss, 1e-5);
        assert_close(other[i].grad_norm, plain[i].grad_norm, 1e-5);
    }
    assert_tensors(open_tensors("other"), open_tensors("plain"), SAME_COURSE[_i]);
}

TEST(each_step_has_masks_of_its_own) {
    const shardc_step_result *steps = take_steps(start(open_small("tp=2 batch=7 lr=0"), NULL), 2);
    ck_assert_double_ne(steps[0].loss, steps[1].loss);
    shardc_model *run = open_small("tp=2 training step=1");
    assert_close(floats_of(run_model(run, NULL, open_tensors("data.safetensors")), "loss").values[0],
                 steps[1].loss, 1e-6);
}

// One scale for two heads, of which each rank has one.
TEST(a_replicated_parameter_gets_the_gradient_of_all_ranks) {
    const char *text =
        "input x: f32[1, 2] split(-1)\nparam g: f32[1] = ones()\nloss = sum(x * g)\noutput loss\n";
    const shardc_step_result *steps = train_and_save(
        open_with_data(text, "x: f32[1, 2] = 2 3", "tp=2 optimizer=sgd lr=0.1 save=out"), NULL, 1);
    ck_assert_double_eq(steps[0].grad_norm, 5);
    assert_tensors(open_tensors("out"), make_tensors("g: f32[1] = 0.5"), "the scale");
}

TEST(the_norm_counts_each_element_once) {
    const char *text =
        "input x: f32[1, 1]\ninput c: f32[1, 2]\nlayer fc = linear(1, 2, bias = false)\nparam g: f32[1]\n"
        "loss = sum(fc(x) * c) + sum(12 * g * x)\noutput loss\nshard \"fc\": column\n";
    shardc_model *model = open_with_data(text, "x: f32[2, 1] = 1 0; c: f32[2, 2] = 3 4",
                                         "tp=2 optimizer=sgd lr=1 clip=6.5 save=out");
    const shardc_step_result *steps =
        train_and_save(model, make_tensors("fc.weight: f32[2, 1] = 0; g: f32[1] = 0"), 2);
    assert_close(steps[0].grad_norm, 13, 1e-6);
    ck_assert_double_eq(steps[1].grad_norm, 0);
    assert_tensors(open_tensors("out"), make_tensors("fc.weight: f32[2, 1] = -1.5 -2; g: f32[1] = -6"),
                   "clipped");
}

static const char LOOKUP[] = "dim batch, seq\ninput ids: i64[batch, seq]\ninput targets: i64[batch, seq]\n"
                             "layer table = embedding(5, 3)\nlayer head = linear(3, 5, bias = false)\n"
                             "loss = cross_entropy(head(table(ids)), targets)\noutput loss\n"
                             "shard \"table\": vocab\nshard \"head\": column\n";
// The ids that reach the table are worked out by the program.
static const char DOUBLED[] = "dim batch\ninput ids: i64[batch, 1]\nlayer table = embedding(5, 3)\n"
                              "loss = sum(table(ids + ids))\noutput loss\nshard \"table\": vocab\n";

static const struct {
    const char *text, *data, *message;
} BAD_IDS[] = {
    {LOOKUP, "ids: i64[4, 1] = 0 1 2 5; targets: i64[4, 1] = 1", "ids[1, 0] is 5, but"},
    {LOOKUP, "ids: i64[4, 1] = 0 1 2 -1; targets: i64[4, 1] = 1", "ids[1, 0] is -1, but"},
    {LOOKUP, "ids: i64[4, 1] = 0 1 2 4294967297; targets: i64[4, 1] = 1", "ids[1, 0] is 4294967297, but"},
    {LOOKUP, "ids: i64[4, 1] = 0; targets: i64[4, 1] = 1 1 1 5", "targets[1, 0] is 5, but"},
    {DOUBLED, "ids: i64[4, 1] = 0 1 2 3", "[1, 0] is 6, but"},
};

TEST(a_bad_id_names_its_row_and_changes_nothing) {
    const char *text = BAD_IDS[_i].text, *data = BAD_IDS[_i].data;
    train_and_save(open_with_data(text, data, "tp=2 batch=2 accumulate=2 save=before"), NULL, 1);
    shardc_trainer *trainer = start(open_with_data(text, data, "tp=2 batch=2 accumulate=2 save=after"), NULL);
    take_steps(trainer, 1);
    const char *message = step_error(trainer);
    assert_contains(message, BAD_IDS[_i].message);
    assert_contains(message, "row 3 of data.safetensors, at step 2");
    must(shardc_trainer_save(trainer));
    assert_same_file("before/model.safetensors", "after/model.safetensors");
    assert_same_file(state_file_of("before"), state_file_of("after"));
}

TEST(a_batch_of_ignored_targets_has_no_loss_and_a_notice) {
    shardc_model *model = open_with_data(
        LOOKUP, "ids: i64[4, 1] = 0 1; targets: i64[4, 1] = 1 -100 -100 -100", "tp=2 batch=2 accumulate=2");
    shardc_trainer *trainer = start(model, NULL);
    assert_close(take_steps(trainer, 1)->loss, log(5), 1e-2);
    ck_assert_ptr_null(strstr(notices(), "ignored"));
    const shardc_step_result *step = take_steps(trainer, 1);
    ck_assert_double_eq(step->loss, 0);
    ck_assert_double_eq(step->grad_norm, 0);
    assert_contains(notices(), "at step 2, all of targets is ignored");
}

TEST(a_rerun_repeats_every_bit) {
    const char *data = "ids: i64[2, 512] = 3; targets: i64[2, 512] = 0 1 2 3 4 4 2";
    train_and_save(open_with_data(LOOKUP, data, "tp=2 batch=2 accumulate=2 threads=4 save=first"), NULL, 3);
    train_and_save(open_with_data(LOOKUP, data, "tp=2 batch=2 accumulate=2 threads=4 save=second"), NULL, 3);
    assert_same_file("first/model.safetensors", "second/model.safetensors");
    assert_same_file(state_file_of("first"), state_file_of("second"));
}

// Where m is 0 the gradient is not finite, though the loss is. The second rank has the second element.
static const char ROOT[] = "input m: f32[1, 2]\nlayer fc = linear(1, 2, bias = false)\ninput x: f32[1, 1]\n"
                           "loss = sum(sqrt(fc(x) * m))\noutput loss\nshard \"fc\": column\n";
#define ROOT_WEIGHTS make_tensors("fc.weight: f32[2, 1] = 1")

static shardc_model *open_root(const char *m, const char *options) {
    scratch_file("f16.json",
                 "{\"fp16\": {\"enabled\": true, \"initial_scale_power\": 2, \"hysteresis\": 1}}");
    return open_with_data(ROOT, TEXT("x: f32[3, 1] = 1; m: f32[3, 2] = %s", m), TEXT("tp=2 %s", options));
}

TEST(an_overflow_on_one_rank_makes_all_skip) {
    const char *m = "1 1  1 0  1 1";
    train_and_save(open_root(m, "config=f16.json save=before"), ROOT_WEIGHTS, 1);
    const shardc_step_result *steps =
        train_and_save(open_root(m, "config=f16.json save=after"), ROOT_WEIGHTS, 2);
    ck_assert(!steps[0].skipped && steps[1].skipped);
    ck_assert_double_eq(steps[1].loss_scale, 4);
    assert_same_bits(open_tensors("before"), open_tensors("after"));
    assert_same_bits(open_tensors(state_file_of("before")), open_tensors(state_file_of("after")));
    ck_assert_int_eq(saved_number("after", "steps"), 2);
    ck_assert_int_eq(saved_number("after", "updates"), 1);
    const shardc_step_result *next = take_steps(start(open_root(m, "config=f16.json resume=after"), NULL), 1);
    ck_assert(!next->skipped);
    ck_assert_double_eq(next->loss_scale, 2);
    assert_close(next->grad_norm, sqrt(0.5), 2e-3);
}

TEST(an_overflow_that_persists_is_an_error) {
    shardc_trainer *trainer = start(open_root("1 0", "config=f16.json"), ROOT_WEIGHTS);
    take_steps(trainer, 2);
    assert_contains(step_error(trainer), "overflows at step 3 even with the least loss scale");
}

static const struct {
    const char *m, *options, *message;
} NOT_FINITE[] = {
    {"1 1  1 -1", "",
     "the loss is not finite (NaN) at step 2, which changed no weight; its batch starts with row 1"},
    {"1 1  inf 1", "config=f16.json", "the loss is not finite (infinite) at step 2"},
    {"1 1  1 0", "", "not finite at step 2"},
};

TEST(what_is_not_finite_stops_the_run_and_changes_nothing) {
    const char *m = NOT_FINITE[_i].m, *options = NOT_FINITE[_i].options;
    train_and_save(open_root(m, TEXT("%s save=before", options)), ROOT_WEIGHTS, 1);
    shardc_trainer *trainer = start(open_root(m, TEXT("%s save=after", options)), ROOT_WEIGHTS);
    take_steps(trainer, 1);
    assert_contains(step_error(trainer), NOT_FINITE[_i].message);
    must(shardc_trainer_save(trainer));
    assert_same_file("before/model.safetensors", "after/model.safetensors");
}

static double evaluate(shardc_trainer *trainer) {
    double loss = NAN;
    must(shardc_trainer_evaluate(trainer, &loss));
    return loss;
}

static double loss_of_run(shardc_model *model, const char *weights, const char *inputs) {
    return floats_of(run_model(model, open_tensors(weights), make_tensors(inputs)), "loss").values[0];
}

TEST(evaluation_has_no_dropout_and_leaves_training_alone) {
    write_tensors("held.safetensors", "x: f32[7, 4] = 2 1 -1; y: f32[7, 2] = 0 1 3");
    const char *options = "tp=2 lr=0.1 accumulate=2 eval-data=held.safetensors eval-every=2";
    train_and_save(open_small(TEXT("%s save=plain", options)), NULL, 4);
    shardc_trainer *trainer = start(open_small(TEXT("%s save=out", options)), NULL);
    assert_contains(notices(), "the first 6 are evaluated");
    for (int i = 0; i < 2; i++) {
        const shardc_step_result *steps = take_steps(trainer, 2);
        ck_assert(!steps[0].evaluation_due && steps[1].evaluation_due);
        must(shardc_trainer_save(trainer));
        assert_close(evaluate(trainer),
                     loss_of_run(open_small("tp=2"), "out", "x: f32[6, 4] = 2 1 -1; y: f32[6, 2] = 0 1 3"),
                     1e-5);
    }
    assert_same_file("plain/model.safetensors", "out/model.safetensors");
}

TEST(held_out_samples_may_be_of_another_length) {
    const char *held_out = "ids: i64[2, 5] = 0 3 1; targets: i64[2, 5] = 4 2",
               *data = "ids: i64[2, 3] = 1 2; targets: i64[2, 3] = 0 1 3";
    write_tensors("held.safetensors", held_out);
    train_and_save(open_with_data(LOOKUP, data, "tp=2 batch=2 accumulate=2 lr=0.1 save=plain"), NULL, 2);
    shardc_trainer *trainer = start(
        open_with_data(LOOKUP, data, "tp=2 batch=2 accumulate=2 lr=0.1 save=out eval-data=held.safetensors"),
        NULL);
    take_steps(trainer, 1);
    evaluate(trainer);
    take_steps(trainer, 1);
    assert_close(evaluate(trainer), loss_of_run(open_text(LOOKUP, "tp=2"), "plain", held_out), 1e-5);
}

TEST(held_out_data_may_not_reshape_a_parameter) {
    write_tensors("held.safetensors", "x: f32[1, 3] = 1");
    const char *text = "dim n\ninput x: f32[1, n]\nparam w: f32[n]\nloss = sum(x * w)\noutput loss\n";
    assert_contains(start_error(open_with_data(text, "x: f32[1, 2] = 1", "eval-data=held.safetensors"), NULL),
                    "with n = 3, the parameter w would have another shape");
}

void add_tests(TCase *tests) {
    for (int i = 0; i < COUNT_OF(CURVES); i++)
        if (!on_cuda() || CURVES[i].on_cuda_too)
            tcase_add_loop_test(tests, the_curve_is_that_of_pytorch, i, i + 1);
    tcase_add_loop_test(tests, saving_memory_changes_only_rounding, 0, COUNT_OF(SAME_COURSE));
    tcase_add_test(tests, each_step_has_masks_of_its_own);
    tcase_add_test(tests, a_replicated_parameter_gets_the_gradient_of_all_ranks);
    tcase_add_test(tests, the_norm_counts_each_element_once);
    tcase_add_loop_test(tests, a_bad_id_names_its_row_and_changes_nothing, 0, COUNT_OF(BAD_IDS));
    tcase_add_test(tests, a_batch_of_ignored_targets_has_no_loss_and_a_notice);
    tcase_add_test(tests, a_rerun_repeats_every_bit);
    tcase_add_test(tests, an_overflow_on_one_rank_makes_all_skip);
    tcase_add_test(tests, an_overflow_that_persists_is_an_error);
    tcase_add_loop_test(tests, what_is_not_finite_stops_the_run_and_changes_nothing, 0, COUNT_OF(NOT_FINITE));
    tcase_add_test(tests, evaluation_has_no_dropout_and_leaves_training_alone);
    tcase_add_test(tests, held_out_samples_may_be_of_another_length);
    tcase_add_test(tests, held_out_data_may_not_reshape_a_parameter);
}
