// Batches that the caller brings, and weights that it takes away.
#include "tests/training/trainers.h"

#include <unistd.h>

static const char MODEL[] = "dim batch\n"
                            "dim seq\n"
                            "input ids: i64[batch, seq]\n"
                            "input targets: i64[batch, seq]\n"
                            "layer words = embedding(7, 4)\n"
                            "layer head = linear(4, 7)\n"
                            "loss = cross_entropy(head(dropout(words(ids), 0.25)), targets)\n"
                            "output loss\n"
                            "shard \"words\": vocab\n"
                            "shard \"head\": column\n";
static const char BOTH[] = "ids: i64[4, 2] = 0 1 2 3 4 5 6 0; targets: i64[4, 2] = 6 5 4 3 2 1 0 6";
static const char *const HALVES[] = {"ids: i64[2, 2] = 0 1 2 3; targets: i64[2, 2] = 6 5 4 3",
                                     "ids: i32[2, 2] = 4 5 6 0; targets: i64[2, 2] = 2 1 0 6"};
static const char *const MESHES[] = {"tp=1", "tp=2 dp=2 zero=3"};

static shardc_trainer *start_without_data(const char *options) {
    ck_assert_int_eq(chdir(scratch_path(".")), 0);
    return start(open_text(MODEL, TEXT("batch=2 %s", options)), NULL);
}

static double loss_on(shardc_trainer *trainer, const char *batch) {
    shardc_step_result result;
    must(shardc_trainer_step(trainer, make_tensors(batch), &result));
    return result.loss;
}

static const char *error_on(shardc_trainer *trainer, const char *batch) {
    return message_of(shardc_trainer_step(trainer, make_tensors(batch), &(shardc_step_result){0}));
}

TEST(given_batches_train_as_a_file_does) {
    const shardc_step_result *wanted =
        train_and_save(open_with_data(MODEL, BOTH, TEXT("batch=2 save=out %s", MESHES[_i])), NULL, 4);
    shardc_trainer *trainer = start_without_data(MESHES[_i]);
    for (int step = 0; step < 4; step++)
        ck_assert_double_eq(loss_on(trainer, HALVES[step % 2]), wanted[step].loss);
    shardc_tensors *weights = NULL;
    must(shardc_trainer_weights(trainer, &weights));
    stop(trainer);
    ck_assert_int_eq(shardc_tensors_count(weights), 3);
    assert_same_bits(weights, open_tensors("out/model.safetensors"));
    shardc_tensors_free(weights);
}

TEST(a_resume_waits_for_its_first_batch) {
    const shardc_step_result *wanted = take_steps(start(open_with_data(MODEL, BOTH, "batch=2"), NULL), 3);
    shardc_trainer *trainer = start_without_data("save=out");
    loss_on(trainer, HALVES[0]);
    must(shardc_trainer_save(trainer));
    trainer = start_without_data("resume=out");
    ck_assert_int_eq(shardc_trainer_info(trainer).steps, 1);
    ck_assert_double_eq(loss_on(trainer, HALVES[1]), wanted[1].loss);
    ck_assert_double_eq(loss_on(trainer, HALVES[0]), wanted[2].loss);
    assert_contains(error_on(start_without_data("resume=out optimizer=sgd"), HALVES[0]), "adamw");
}

TEST(samples_may_change_their_length) {
    const char *longer = "ids: i64[2, 5] = 3 1 4; targets: i64[2, 5] = 2 6";
    shardc_trainer *still = start_without_data("optimizer=sgd lr=0"),
                   *other = start_without_data("optimizer=sgd lr=0");
    loss_on(still, HALVES[0]);
    loss_on(other, longer);
    ck_assert_double_eq(loss_on(still, longer), loss_on(other, longer));
}

TEST(a_bad_batch_changes_nothing) {
    shardc_trainer *trainer = start_without_data("save=out");
    shardc_tensors *weights = NULL;
    assert_contains(message_of(shardc_trainer_weights(trainer, &weights)), "before its first batch");
    ck_assert_ptr_null(weights);
    assert_contains(message_of(shardc_trainer_save(trainer)), "before its first batch");
    assert_contains(step_error(trainer), "a step needs a batch");
    assert_contains(error_on(trainer, BOTH),
                    "ids is [4, 2], but its first axis counts samples, and --batch is 2");
    assert_contains(error_on(trainer, "ids: i64[2, 2] = 0"),
                    "targets: i64[batch, seq] is missing from the batch");
    assert_contains(error_on(trainer, "ids: i64[2, 2] = 0 0 7 0; targets: i64[2, 2] = 0"),
                    "row 1 of the batch");
    ck_assert_double_eq(loss_on(trainer, HALVES[0]), loss_on(start_without_data(""), HALVES[0]));
}

TEST(a_file_and_given_batches_exclude_each_other) {
    assert_contains(error_on(start(open_with_data(MODEL, BOTH, "batch=2"), NULL), HALVES[0]),
                    "reads its batches from data.safetensors");
    assert_contains(start_error(open_text(MODEL, "batch=2 shuffle"), NULL), "--shuffle needs --data");
    assert_contains(start_error(open_text(MODEL, "batch=2 decay=cosine"), NULL), "--steps");
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, given_batches_train_as_a_file_does, 0, COUNT_OF(MESHES));
    tcase_add_test(tests, a_resume_waits_for_its_first_batch);
    tcase_add_test(tests, samples_may_change_their_length);
    tcase_add_test(tests, a_bad_batch_changes_nothing);
    tcase_add_test(tests, a_file_and_given_batches_exclude_each_other);
}
