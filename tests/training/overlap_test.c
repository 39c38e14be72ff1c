// Graphs and prefetching spare a GPU launches and waits, and change neither bits nor errors.
#include "tests/training/trainers.h"

#include "tests/gpusim/counts.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static const char WORDS[] = "dim batch, seq\ninput ids: i64[batch, seq]\ninput targets: i64[batch, seq]\n"
                            "layer table = embedding(5, 4)\nlayer places = embedding(4, 4)\n"
                            "layer head = linear(4, 5)\n"
                            "x = dropout(table(ids) + places(positions(ids)), 0.25)\n"
                            "loss = cross_entropy(head(x), targets)\noutput loss\nshard \"head\": column\n";
#define TARGETS "; targets: i64[7, 3] = 1 0 4 2 3 3 0 1"
#define GOOD_DATA "ids: i64[7, 3] = 0 1 2 3 4" TARGETS

static const char *const SWITCHES[] = {"no-tuning=graph,prefetch", "no-tuning=graph", "no-tuning=prefetch",
                                       ""};

static shardc_model *open_words(const char *data, const char *options) {
    write_tensors("short.safetensors", "ids: i64[6, 2] = 4 2 1 0 3; targets: i64[6, 2] = 0 1 2 3 4 4 1");
    return open_with_data(WORDS, data,
                          TEXT("batch=2 accumulate=2 lr=0.1 %s %s",
                               strstr(options, "eval-data") ? "" : "eval-data=data.safetensors", options));
}

static SimCounts count_third_step(const char *options) {
    shardc_trainer *trainer = start(open_words(GOOD_DATA, options), NULL);
    take_steps(trainer, 2);
    take_sim_counts();
    take_steps(trainer, 1);
    SimCounts counts = take_sim_counts();
    stop(trainer);
    return counts;
}

TEST(a_step_is_one_launch_and_one_wait) {
    SimCounts tuned = count_third_step("");
    ck_assert_int_eq(tuned.graph_launches, 1);
    ck_assert_int_eq(tuned.launches, 0);
    ck_assert_int_eq(tuned.waits, 1);
    ck_assert_int_eq(tuned.pageable_copies, 0);
    ck_assert_int_ge(tuned.bytes_beside, 2 * sizeof(int64_t[2][3]));

    SimCounts launched = count_third_step("no-tuning=graph");
    ck_assert(launched.graph_launches == 0 && launched.launches > 10 && launched.waits == 1);
    SimCounts waiting = count_third_step("no-tuning=prefetch");
    ck_assert(waiting.graph_launches == 1 && waiting.waits > 5 && waiting.bytes_beside == 0);
    // Ranks that are threads take no graph.
    SimCounts threads = count_third_step("tp=2 no-rewrite=overlap");
    ck_assert(threads.graph_launches == 0 && threads.waits == 2 && threads.pageable_copies == 0);
}

TEST(a_held_out_batch_is_too) {
    shardc_trainer *trainer = start(open_words(GOOD_DATA, ""), NULL);
    must(shardc_trainer_evaluate(trainer, &(double){0}));
    take_sim_counts();
    must(shardc_trainer_evaluate(trainer, &(double){0}));
    SimCounts counts = take_sim_counts();
    ck_assert(counts.graph_launches == 3 && counts.launches == 0 && counts.waits == 3);
}

TEST(steps_and_evaluations_of_another_length_keep_their_graphs) {
    shardc_trainer *trainer = start(open_words(GOOD_DATA, "eval-data=short.safetensors"), NULL);
    SimCounts counts = {0};
    for (int round = 0; round < 3; round++) {
        take_steps(trainer, 1);
        must(shardc_trainer_evaluate(trainer, &(double){0}));
        counts = take_sim_counts();
    }
    ck_assert(counts.graph_launches > 1 && counts.launches == 0);
}

// With evaluations, saves and a resume between the steps.
static const char *course_of(const char *options, const char *folder) {
    Text course = {.context = test_context};
    shardc_trainer *trainer =
        start(open_words(GOOD_DATA, TEXT("%s steps=12 save=%s overwrite", options, folder)), NULL);
    for (int step = 1; step <= 12; step++) {
        const shardc_step_result *result = take_steps(trainer, 1);
        double held_out = 0;
        if (step % 4 == 0)
            must(shardc_trainer_evaluate(trainer, &held_out));
        if (step % 3 == 0)
            must(shardc_trainer_save(trainer));
        text_printf(&course, "%a %a %a%s\n", result->loss, result->grad_norm, held_out,
                    result->skipped ? " skipped" : "");
        if (step == 9) {
            stop(trainer);
            trainer = start(
                open_words(GOOD_DATA, TEXT("%s steps=12 save=%s resume=%s", options, folder, folder)), NULL);
        }
    }
    stop(trainer);
    return text_string(&course);
}

static const char *const COURSES[] = {"shuffle", "eval-data=short.safetensors", "tp=2", "config=f16.json"};

TEST(no_switch_changes_a_bit) {
    scratch_file("f16.json",
                 "{\"fp16\": {\"enabled\": true, \"initial_scale_power\": 22, \"hysteresis\": 1}}");
    const char *plain = course_of(TEXT("%s %s", COURSES[_i], SWITCHES[0]), "plain");
    if (strstr(COURSES[_i], "f16"))
        ck_assert_msg(strstr(plain, "skipped") && !ends_with(plain, "skipped\n"), "%s", plain);
    for (int i = 1; i < COUNT_OF(SWITCHES); i++) {
        ck_assert_str_eq(course_of(TEXT("%s %s", COURSES[_i], SWITCHES[i]), "tuned"), plain);
        assert_same_file("tuned/model.safetensors", "plain/model.safetensors");
    }
}

static const char *error_at_third_step(const char *options, int fault) {
    // The bad id is in row 4. One is out of range, and the other cannot even be read as an id.
    const char *data = fault == 0   ? "ids: i64[7, 3] = 0 0 0 1 1 1 2 2 2 3 3 3 4 5 4 0 0 0 1 1 1" TARGETS
                       : fault == 1 ? "ids: f32[7, 3] = 0 0 0 1 1 1 2 2 2 3 3 3 4 0.5 4 0 0 0 1 1 1" TARGETS
                                    : GOOD_DATA;
    shardc_trainer *trainer = start(open_words(data, options), NULL);
    take_steps(trainer, 2);
    if (fault == 2)
        ck_assert_int_eq(truncate("data.safetensors", 16), 0);
    const char *message = step_error(trainer);
    ck_assert_str_eq(step_error(trainer), message);
    ck_assert_int_eq(shardc_trainer_info(trainer).steps, 2);
    stop(trainer);
    return message;
}

TEST(a_fault_of_the_next_batch_waits_for_its_step) {
    const char *message = error_at_third_step("", _i);
    assert_contains(message, "data.safetensors");
    ck_assert_str_eq(message, error_at_third_step("no-tuning=prefetch", _i));
}

// The fourth step is a replay, and the fifth batch is on its way by then.
TEST(a_loss_that_is_not_finite_changes_no_weight) {
    const char *text = "dim batch\ninput x: f32[batch]\nparam w: f32[1] = ones()\n"
                       "loss = sum(w * w / x)\noutput loss\n";
    shardc_trainer *trainer = start(open_with_data(text, "x: f32[5] = 1 2 3 0 4", "save=out"), NULL);
    take_steps(trainer, 3);
    must(shardc_trainer_save(trainer));
    ck_assert_int_eq(rename("out/model.safetensors", "before"), 0);
    for (int attempt = 0; attempt < 2; attempt++)
        assert_contains(step_error(trainer),
                        "at step 4, which changed no weight; its batch starts with row 3");
    must(shardc_trainer_save(trainer));
    assert_same_file("out/model.safetensors", "before");
}

// Its batches are larger than a chunk of a transfer, and in the second case than the spare memory.
TEST(a_large_batch_arrives_whole) {
    if (_i)
        setenv("GPUSIM_MEMORY", "67108864", true);
    const char *text = "dim batch\ninput x: f32[batch, 270001]\nparam w: f32[1] = ones()\n"
                       "loss = max(x * w)\noutput loss\n";
    shardc_trainer *trainer =
        start(open_with_data(text, "x: f32[3, 270001] = count", "optimizer=sgd lr=0"), NULL);
    const shardc_step_result *steps = take_steps(trainer, 3);
    for (int i = 0; i < 3; i++)
        ck_assert_double_eq(steps[i].loss, (i + 1) * 270001 - 1);
    SimCounts counts = take_sim_counts();
    ck_assert(_i ? counts.bytes_beside == 0 : counts.bytes_beside > 3 << 20);
}

// Ids that are computed from the data are checked at every step, unlike positions.
TEST(computed_ids_are_checked_in_every_batch) {
    const char *text = "dim batch\ninput ids: i64[batch]\nlayer table = embedding(5, 2)\n"
                       "loss = sum(table(ids + 1))\noutput loss\n";
    shardc_trainer *trainer = start(open_with_data(text, "ids: i64[5] = count", ""), NULL);
    take_steps(trainer, 4);
    assert_contains(step_error(trainer), "row 4 of data.safetensors, at step 5");
}

enum { RIVAL_STEPS = 8 };

typedef struct {
    shardc_trainer *trainer;
    pthread_t thread;
    shardc_step_result last;
} Rival;

static void *train_rival(void *argument) {
    Rival *rival = argument;
    shardc_error *error = NULL;
    for (int i = 0; i < RIVAL_STEPS && !error; i++)
        error = shardc_trainer_step(rival->trainer, NULL, &rival->last);
    return error;
}

// The simulator refuses collectives of two models that may run at once on a GPU.
TEST(models_on_other_threads_change_no_bit) {
    static const char *const layouts[] = {"tp=2", "tp=2", ""};
    Rival rivals[COUNT_OF(layouts)];
    double alone[COUNT_OF(layouts)];
    for (int i = 0; i < COUNT_OF(layouts); i++) {
        shardc_model *model = open_words(GOOD_DATA, TEXT("steps=%d %s", RIVAL_STEPS, layouts[i]));
        alone[i] = take_steps(start(model, NULL), RIVAL_STEPS)[RIVAL_STEPS - 1].loss;
        rivals[i].trainer = start(model, NULL);
    }
    for (int i = 0; i < COUNT_OF(layouts); i++)
        ck_assert_int_eq(pthread_create(&rivals[i].thread, NULL, train_rival, &rivals[i]), 0);
    for (int i = 0; i < COUNT_OF(layouts); i++) {
        void *error = NULL;
        ck_assert_int_eq(pthread_join(rivals[i].thread, &error), 0);
        must(error);
        ck_assert_double_eq(rivals[i].last.loss, alone[i]);
    }
}

void add_tests(TCase *tests) {
    if (on_cuda())
        tcase_add_test(tests, models_on_other_threads_change_no_bit);
    tcase_add_test(tests, computed_ids_are_checked_in_every_batch);
    tcase_add_test(tests, a_loss_that_is_not_finite_changes_no_weight);
    if (!on_cuda())
        return;
    tcase_add_test(tests, a_step_is_one_launch_and_one_wait);
    tcase_add_test(tests, a_held_out_batch_is_too);
    tcase_add_test(tests, steps_and_evaluations_of_another_length_keep_their_graphs);
    tcase_add_loop_test(tests, no_switch_changes_a_bit, 0, COUNT_OF(COURSES));
    tcase_add_loop_test(tests, a_fault_of_the_next_batch_waits_for_its_step, 0, 3);
    tcase_add_loop_test(tests, a_large_batch_arrives_whole, 0, 2);
}
