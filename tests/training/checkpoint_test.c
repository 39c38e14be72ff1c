// What a checkpoint holds, and what may resume from it.
#include "tests/training/trainers.h"

#include "api/internal.h"
#include "runtime/train/trainer.h"
#include "support/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#define COURSE "lr=0.05 warmup=4 decay=cosine shuffle seed=3 weight-decay=0.1"

static const char *const OPTIMIZERS[] = {"optimizer=adamw", "optimizer=sgd", "optimizer=lamb dtype=f16"};

TEST(a_resume_repeats_every_bit) {
    const char *options = TEXT("tp=2 " COURSE " %s", OPTIMIZERS[_i]);
    const shardc_step_result *whole = train_and_save(open_small(TEXT("%s save=whole", options)), NULL, 6);
    train_and_save(open_small(TEXT("%s save=parts", options)), NULL, 3);
    const shardc_step_result *rest = train_and_save(open_small(TEXT("%s resume=parts save=parts", options)),
                                                    make_tensors("unrelated: f32[1] = 0"), 3);
    for (int i = 0; i < 3; i++) {
        ck_assert_int_eq(rest[i].step, 4 + i);
        ck_assert_double_eq(rest[i].loss, whole[3 + i].loss);
    }
    ck_assert_int_gt(saved_number("parts", "updates"), 1);
    assert_same_file("whole/model.safetensors", "parts/model.safetensors");
    assert_same_file(state_file_of("whole"), state_file_of("parts"));
    ck_assert_ptr_null(strstr(notices(), "another course"));
}

// Fused parts, a tie, a rank with no head, and tensors of several windows whose rows straddle them.
static const char WIDE[] =
    "input ids: i64[1, 2]\nlayer table = embedding(700, 402)\nlayer qkv = conv1d(402, 3 * 402)\n"
    "layer head = linear(402, 700, bias = false, tie = table)\n"
    "q, k, v = split(qkv(table(ids)), 3)\n"
    "loss = cross_entropy(head(attention(q, k, v, 2)), ids)\noutput loss\n"
    "shard \"table\": vocab\nshard \"qkv\": column\n";

TEST(another_mesh_saves_the_same_files) {
    train_and_save(open_with_data(WIDE, "ids: i64[1, 2] = 5 699", "tp=2 save=two"), NULL, 1);
    train_and_save(open_with_data(WIDE, "ids: i64[1, 2] = 5 699", "tp=3 resume=two save=three"), NULL, 0);
    assert_same_file("two/model.safetensors", "three/model.safetensors");
    assert_same_file(state_file_of("two"), state_file_of("three"));
    ck_assert_int_eq(shardc_tensors_count(open_tensors("two")), 3);
    ck_assert_str_eq(floats_of(open_tensors(state_file_of("two")), "qkv.weight.exp_avg_sq").shape,
                     "[402, 1206]");
}

TEST(master_weights_are_not_rounded_to_their_declared_type) {
    const char *text = "input x: f32[1, 1]\nparam w: bf16[1] = ones()\nloss = sum(x * w)\noutput loss\n";
    train_and_save(open_with_data(text, "x: f32[1, 1] = 1", "optimizer=sgd lr=0.001 save=out"), NULL, 1);
    train_and_save(open_with_data(text, "x: f32[1, 1] = 1", "optimizer=sgd lr=0.001 save=out resume=out"),
                   NULL, 1);
    assert_tensors(open_tensors("out"), make_tensors("w: f32[1] = 0.998"), "two small steps");
}

static const struct {
    const char *options, *message;
} OTHER_RUNS[] = {
    {"D=hidden=6", "out is a checkpoint of another model: 'up.weight' is [5, 4] there, and [6, 4] here"},
    {"D=drop=0.5", "another model: the const drop is 0.25 there, and 0.5 here"},
    {"optimizer=lamb", "out was saved with --optimizer adamw, not lamb"},
    {"resume=none", "cannot resume: none/model.safetensors: No such file"},
    {"resume=plain", "plain/model.safetensors was not saved by shardc train"},
};

TEST(a_checkpoint_of_another_run_is_refused) {
    train_and_save(open_small("tp=2 save=out"), NULL, 1);
    ck_assert_int_eq(mkdir("plain", 0777), 0);
    must(shardc_tensors_save(open_tensors("out"), "plain/model.safetensors"));
    assert_contains(start_error(open_small(TEXT("tp=2 resume=out %s", OTHER_RUNS[_i].options)), NULL),
                    OTHER_RUNS[_i].message);
}

TEST(a_missing_or_extra_tensor_is_named) {
    const char *one = "input x: f32[1, 1]\nparam a: f32[1]\nloss = sum(x * a)\noutput loss\n";
    const char *two = TEXT("param b: f32[1]\n%s", one), *data = "x: f32[1, 1] = 1";
    train_and_save(open_with_data(one, data, "save=one"), NULL, 1);
    train_and_save(open_with_data(two, data, "save=two"), NULL, 1);
    assert_contains(start_error(open_with_data(two, data, "resume=one"), NULL), "it has no tensor 'b'");
    assert_contains(start_error(open_with_data(one, data, "resume=two"), NULL),
                    "it has the tensor 'b', which this model lacks");
}

TEST(other_settings_are_named) {
    train_and_save(open_small("tp=2 save=out"), NULL, 1);
    start(open_small("tp=2 resume=out seed=9 batch=2 shuffle step=4"), NULL);
    assert_contains(notices(), "--step has no effect on training");
    assert_contains(notices(), "--seed was 0 when out was saved, and is now 9");
    assert_contains(notices(), "--batch was 3 when out was saved, and is now 2");
    assert_contains(notices(), "--shuffle was off when out was saved, and is now on");
}

// An empty `old` stands for the start of the last element.
static void change_file(const char *path, const char *old, const char *new) {
    Bytes bytes = file_read(test_context, path, 1 << 20);
    char *place =
        old[0] ? memmem(bytes.data, bytes.length, old, strlen(old)) : (char *)bytes.data + bytes.length - 4;
    ck_assert_msg(place, "%s is not in %s", old, path);
    for (size_t i = 0; new[i]; i++)
        place[i] = new[i];
    file_write(test_context, path, bytes);
}

static const struct {
    bool in_state;
    const char *old, *new, *message;
} DAMAGE[] = {
    {false, "version\":\"1", "version\":\"2",
     "is a checkpoint of version 2, and this shardc reads up to version 1"},
    {true, "version\":\"1", "version\":\"2", "is a checkpoint of version 2"},
    {false, "optimizer-1-", "optimizer-2-", "out/model.safetensors needs out/optimizer-2-"},
    {false, "optimizer-1-", "../imizer-1-", "has no valid shardc.state_file"},
    {true, "samples\\\":3", "samples\\\":4", "was changed after it was saved"},
    {true, "updates\\\":1", "updates\\\":7", "has a number out of range"},
    {false, "", "bad", "was changed after it was saved"},
    {true, "", "bad", "was changed after it was saved"},
};

TEST(a_damaged_or_newer_checkpoint_is_refused) {
    train_and_save(open_small("tp=2 save=out"), NULL, 1);
    change_file(DAMAGE[_i].in_state ? state_file_of("out") : "out/model.safetensors", DAMAGE[_i].old,
                DAMAGE[_i].new);
    assert_contains(start_error(open_small("tp=2 resume=out"), NULL), DAMAGE[_i].message);
}

// The fixture was saved after three steps of this run, and must stay as it is.
TEST(version_1_stays_readable) {
    const shardc_step_result *whole = train_and_save(open_small("tp=2 " COURSE " save=whole"), NULL, 6);
    ck_assert_int_eq(symlink(PROJECT_FOLDER "/tests/fixtures/checkpoint-v1", "old"), 0);
    const shardc_step_result *rest =
        train_and_save(open_small("tp=2 " COURSE " resume=old save=new"), NULL, 3);
    ck_assert_int_eq(rest[2].step, 6);
    assert_close(rest[2].loss, whole[5].loss, 1e-5);
    assert_tensors(open_tensors("new"), open_tensors("whole"), "the weights");
    assert_tensors(open_tensors(state_file_of("new")), open_tensors(state_file_of("whole")), "the moments");
}

static Trainer *start_inside(shardc_model *model) {
    TrainSettings settings = settings_training(test_context, &model->loaded->settings);
    const Executable *executable =
        model_compile(model->loaded, (Recipe){.trains = true}, model_target(model->loaded));
    return trainer_create(context_child(test_context), executable, &settings,
                          model->loaded->settings.session);
}

static void disturb_bias(Rank *rank, Member *member, void *unused) {
    (void)unused;
    VEC_EACH (port, &rank->executable->parameters)
        if (member->index == 1 && strcmp(port->name, "down.bias") == 0)
            rank->kind->upload(rank->device, rank->pointers[port->buffer], &(float){1e-9F}, sizeof(float));
}

static void save_inside(Context *context, void *trainer) {
    (void)context;
    trainer_save(trainer);
}

TEST(replicas_that_differ_are_not_saved) {
    Trainer *trainer = start_inside(open_small("tp=2 save=out"));
    session_on_ranks(trainer->session, disturb_bias, NULL);
    assert_contains(thrown_by(save_inside, trainer), "ranks 0 and 1 hold different values of down.bias");
    ck_assert_int_ne(access("out/model.safetensors", F_OK), 0);
    context_destroy(trainer->context);
}

TEST(weights_that_overflow_are_not_saved) {
    const char *text = "input x: f32[1, 1]\nparam w: f32[1, 1]\nloss = sum(x * w)\noutput loss\n";
    shardc_trainer *trainer =
        start(open_with_data(text, "x: f32[1, 1] = 0", "lr=1e15 weight-decay=1e15 save=out"), NULL);
    take_steps(trainer, 1);
    must(shardc_trainer_save(trainer));
    take_steps(trainer, 1);
    assert_contains(message_of(shardc_trainer_save(trainer)),
                    "w is not finite after step 2, so nothing is saved");
    ck_assert_int_eq(saved_number("out", "steps"), 1);
}

TEST(a_position_past_4_gib_is_resumed) {
    const int64_t far = (INT64_C(1) << 32) + 7;
    const char *text = "input input_ids: i64[1, 1]\nlayer table = embedding(256, 1)\nloss = "
                       "sum(table(input_ids))\noutput loss\n";
    int descriptor = open(scratch_file("long.txt", TEXT("%*s", 1 << 17, "")), O_WRONLY);
    ck_assert(pwrite(descriptor, "*+", 2, far) == 2 && close(descriptor) == 0);
    ck_assert_int_eq(chdir(scratch_path(".")), 0);
    shardc_model *model = open_text(text, "data=long.txt batch=1 steps=2000 save=out");
    model->loaded->settings.session.weights = make_tensors("table.weight: f32[256, 1] = count")->set;
    Trainer *trainer = start_inside(model);
    trainer->progress.steps = 1000;
    trainer->progress.samples = far;
    trainer_save(trainer);
    context_destroy(trainer->context);
    ck_assert_double_eq(
        take_steps(start(open_text(text, "data=long.txt batch=1 steps=2000 resume=out"), NULL), 1)->loss,
        '*');
}

TEST(a_window_may_lie_past_2_to_the_32_elements) {
    Extents whole = {2, {1 << 20, 1 << 15}};
    Selection piece = selection_whole(test_context, &whole);
    piece.axes[1].ranges = (Range[]){{8, 8192}, {20000, 8192}};
    piece.axes[1].count = 2;
    int64_t row = 1000000;
    ck_assert_int_eq(selection_count_before(&piece, &whole, (row << 15) + 20005), row * 16384 + 8192 + 5);
    ck_assert_int_eq(selection_count_before(&piece, &whole, (row << 15) + 9000), row * 16384 + 8192);
    ck_assert_int_eq(selection_count_before(&piece, &whole, INT64_C(1) << 35), INT64_C(1) << 34);
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, a_resume_repeats_every_bit, 0, COUNT_OF(OPTIMIZERS));
    tcase_add_test(tests, another_mesh_saves_the_same_files);
    tcase_add_test(tests, master_weights_are_not_rounded_to_their_declared_type);
    tcase_add_loop_test(tests, a_checkpoint_of_another_run_is_refused, 0, COUNT_OF(OTHER_RUNS));
    tcase_add_test(tests, a_missing_or_extra_tensor_is_named);
    tcase_add_test(tests, other_settings_are_named);
    tcase_add_loop_test(tests, a_damaged_or_newer_checkpoint_is_refused, 0, COUNT_OF(DAMAGE));
    tcase_add_test(tests, version_1_stays_readable);
    tcase_add_test(tests, replicas_that_differ_are_not_saved);
    tcase_add_test(tests, weights_that_overflow_are_not_saved);
    tcase_add_test(tests, a_position_past_4_gib_is_resumed);
    tcase_add_test(tests, a_window_may_lie_past_2_to_the_32_elements);
}
