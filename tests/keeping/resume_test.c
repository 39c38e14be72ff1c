// A run that must stop keeps its steps, and the run that resumes it goes on as it would have.
#include "tests/keeping/folders.h"

#include "support/file.h"

#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#define SCHEDULED                                                                                       \
    "{'optimizer': {'type': 'Adam', 'params': {'lr': %s, 'weight_decay': 0.1, 'adam_w_mode': false}}, " \
    "'gradient_clipping': 0.2,"                                                                         \
    " 'scheduler': {'type': 'WarmupCosineLR', 'params': {'warmup_num_steps': 2, 'total_num_steps': 8}}}"

static const struct {
    const char *first, *again;
} COURSES[] = {
    {"lr=0.02 clip=0.1 weight-decay=0.5 betas=0.5,0.7 eps=0.01", ""},
    {"lr=0.02 warmup=4 decay=cosine min-lr=0.001 shuffle seed=3", ""},
    {"optimizer=sgd lr=0.1 decay=linear decay-steps=9", "decay=linear"},
    {"config=ds.json", ""},
    {"config=ds.json", "config=zero.json"},
    {"config=ds.json lr=0.3 clip=0", "config=ds.json"},
    {"config=auto.json lr=0.02", "config=auto.json"},
    {"lr=0.02", "config=zero.json"},
    {"dtype=f16 lr=0.02", ""},
};

static void write_configs(void) {
    scratch_file("ds.json", double_quoted(TEXT(SCHEDULED, "0.05")));
    scratch_file("auto.json", double_quoted(TEXT(SCHEDULED, "'auto'")));
    scratch_file("usual.json", double_quoted(TEXT(SCHEDULED, "0.001")));
    scratch_file("zero.json", double_quoted("{'zero_optimization': {'stage': 1}}"));
    ck_assert_int_eq(chdir(scratch_path(".")), 0);
}

TEST(a_resume_keeps_the_course) {
    write_configs();
    train_and_save(open_small(TEXT("%s save=whole", COURSES[_i].first)), NULL, 6);
    train_and_save(open_small(TEXT("%s save=parts", COURSES[_i].first)), NULL, 2);
    for (int i = 0; i < 2; i++)
        train_and_save(open_small(TEXT("%s save=parts auto-resume", COURSES[_i].again)), NULL, 2);
    assert_same_bits(open_tensors("whole"), open_tensors("parts"));
}

static double next_rate(const char *options) {
    return take_steps(start(open_small(TEXT("resume=out %s", options)), NULL), 1)->learning_rate;
}

TEST(a_flag_or_an_edited_configuration_changes_it) {
    write_configs();
    train_and_save(open_small("config=ds.json save=out"), NULL, 3);
    double kept = next_rate("");
    assert_contains(notices(), "going on as out was trained, with --lr 0.05");
    assert_close(next_rate("lr=0.1"), 2 * kept, 1e-9);
    assert_close(next_rate("config=usual.json"), kept / 50, 1e-9);
    // A run without the configuration does not make it new to the one after.
    train_and_save(open_small("config=ds.json lr=0.1 resume=out save=out"), NULL, 0);
    train_and_save(open_small("resume=out save=out"), NULL, 0);
    assert_close(next_rate("config=ds.json"), 2 * kept, 1e-9);
}

TEST(more_steps_than_the_decay_had_are_not_taken_at_the_rate_0) {
    train_and_save(open_small("lr=0.6 decay=linear save=out"), NULL, 3);
    assert_close(next_rate("steps=4"), 0.3, 1e-9);
    assert_contains(start_error(open_small("resume=out steps=12"), NULL), "give --decay-steps 12");
    assert_close(next_rate("steps=12 decay-steps=12"), 0.45, 1e-9);
    assert_close(next_rate("steps=12 decay=linear"), 0.45, 1e-9);
    assert_close(next_rate("steps=12 decay=none"), 0.6, 1e-9);
}

static const char LOOKUP[] =
    "dim batch\ninput ids: i64[batch]\ninput gain: f32[batch]\nlayer table = embedding(4, 1)\n"
    "loss = sum(exp(sum(table(ids)) * gain))\noutput loss\n";

TEST(a_resume_names_a_file_that_differs) {
    train_and_save(open_with_data(LOOKUP, "ids: i64[3] = 1 2 3; gain: f32[3] = 1", "save=out"), NULL, 1);
    start(open_with_data(LOOKUP, "ids: i64[3] = 1 2 3; gain: f32[3] = 1", "resume=out"), NULL);
    ck_assert_ptr_null(strstr(notices(), "differs"));
    write_tensors("other", "ids: i64[3] = 1 2 0; gain: f32[3] = 1");
    start(open_text(LOOKUP, "data=other batch=1 steps=6 resume=out"), NULL);
    assert_contains(notices(), "other is not the data.safetensors that it read");
    start(open_text(LOOKUP, "data=data.safetensors data=other batch=1 steps=6 resume=out"), NULL);
    assert_contains(notices(), "other is new");
}

static const struct {
    const char *data, *folder;
} STOPS[] = {
    {"ids: i64[4] = 1 2 3 4; gain: f32[4] = 1", "out"},
    {"ids: i64[4] = 1; gain: f32[4] = 1 1 1 nan", "out"},
    {"ids: i64[4] = 1; gain: f32[4] = 1 1 1 1000", "out/diverged-3"},
};

TEST(a_run_that_must_stop_saves_its_steps) {
    shardc_trainer *trainer = start(open_with_data(LOOKUP, STOPS[_i].data, "save=out"),
                                    make_tensors("table.weight: f32[4, 1] = 1"));
    take_steps(trainer, 1);
    must(shardc_trainer_save(trainer));
    take_steps(trainer, 2);
    assert_contains(step_error(trainer), TEXT("note: step 3 is saved in %s", STOPS[_i].folder));
    ck_assert_int_eq(saved_number(STOPS[_i].folder, "steps"), 3);
    ck_assert_int_eq(saved_number("out", "steps"), strcmp(STOPS[_i].folder, "out") == 0 ? 3 : 1);
}

TEST(room_is_found_before_the_first_step) {
    scratch_file("wide.sg", "input input_ids: i64[1, 1]\nlayer table = embedding(256, 1024)\nloss = "
                            "sum(table(input_ids))\noutput loss\n");
    scratch_file("text", "some text");
    Printed printed = EXPECT(1, "train wide.sg --data text --batch 1 --steps 2 --save out --log log" ON_CPU,
                             .resource = RLIMIT_FSIZE, .limit = 2 << 20);
    assert_contains(printed.err, "out has no room for a checkpoint of 3.0");
    ck_assert_str_eq(scratch_names(), "text wide.sg");
}

// Files without a name show only among the process's descriptors.
static int64_t bytes_held_in(const char *folder) {
    int64_t bytes = 0;
    Names descriptors = folder_list(test_context, "/proc/self/fd");
    VEC_EACH (name, &descriptors) {
        char target[PATH_MAX] = {0};
        struct stat status;
        const char *path = TEXT("/proc/self/fd/%s", *name);
        if (readlink(path, target, sizeof target - 1) > 0 && strstr(target, TEXT("/%s/.shardc-", folder)) &&
            stat(path, &status) == 0)
            bytes += status.st_blocks * S_BLKSIZE;
    }
    return bytes;
}

TEST(room_is_held_until_the_last_save) {
    const char *text = "input x: f32[1, 1]\nparam w: f32[1024, 256]\nloss = sum(x * w)\noutput loss\n";
    shardc_trainer *trainer =
        start(open_with_data(text, "x: f32[1, 1] = 1", "optimizer=sgd save=out save-every=2"), NULL);
    static const int64_t checkpoints[] = {2, 1, 1};
    for (int i = 0; i < COUNT_OF(checkpoints); i++) {
        ck_assert_int_eq(bytes_held_in("out") >> 20, checkpoints[i]);
        take_steps(trainer, 2);
        must(shardc_trainer_save(trainer));
    }
    ck_assert_int_eq(bytes_held_in("out"), 0);
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, a_resume_keeps_the_course, 0, COUNT_OF(COURSES));
    tcase_add_test(tests, a_flag_or_an_edited_configuration_changes_it);
    tcase_add_test(tests, more_steps_than_the_decay_had_are_not_taken_at_the_rate_0);
    tcase_add_test(tests, a_resume_names_a_file_that_differs);
    tcase_add_loop_test(tests, a_run_that_must_stop_saves_its_steps, 0, COUNT_OF(STOPS));
    tcase_add_test(tests, room_is_found_before_the_first_step);
    tcase_add_test(tests, room_is_held_until_the_last_save);
}
