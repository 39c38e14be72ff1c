// A model's folder is replaced wholly or not at all. The linker sends the calls that change files here first.
#include "tests/keeping/folders.h"

#include "support/file.h"
#include "tests/wrap.h"

#include <errno.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static int calls_left = -1;
static bool kills, lacks_exchange;

static bool fails(void) {
    if (calls_left < 0 || calls_left-- > 0)
        return false;
    if (kills)
        raise(SIGKILL);
    errno = ENOSPC;
    return true;
}

// NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names.
WRAP(ssize_t, write, (int descriptor, const void *bytes, size_t length), (descriptor, bytes, length))
WRAP(int, rename, (const char *from, const char *to), (from, to))
WRAP(int, link, (const char *from, const char *to), (from, to))
WRAP(int, mkdir, (const char *path, mode_t mode), (path, mode))
WRAP(int, remove, (const char *path), (path))
// NFS refuses the flag as it does an unknown one.
WRAP(int, renameat2, (int a, const char *from, int b, const char *to, unsigned flags),
     (a, from, b, to, lacks_exchange ? ~0U : flags))
// NOLINTEND(bugprone-reserved-identifier)

static const char MINE[] = "input x: f32[1, 2]\nlayer a = linear(2, 1)\nloss = sum(a(x))\noutput loss\n";

static void add_own_files(const char *folder) {
    ck_assert_int_eq(mkdir(TEXT("%s/runs", folder), 0700), 0);
    scratch_file(TEXT("%s/runs/notes.txt", folder), "notes");
    scratch_file(TEXT("%s/README.md", folder), "mine");
}

// Gives what the folder is to hold after MINE has replaced the Llama there.
static const char *prepare_replacement(shardc_model *model) {
    write_llama();
    must(shardc_model_export(model, NULL, "fresh", NULL));
    add_own_files("fresh");
    add_own_files("m");
    return listing_of("fresh", false);
}

TEST(a_kill_at_any_moment_leaves_the_old_folder_or_the_new) {
    shardc_model *model = open_text(MINE, "overwrite");
    const char *new = prepare_replacement(model), *old = listing_of("m", false);
    int with_old = 0, with_new = 0;
    for (int ending = SIGKILL; WIFSIGNALED(ending);) {
        pid_t child = fork();
        if (child == 0) {
            kills = true;
            calls_left = with_old + with_new;
            _exit(shardc_model_export(model, NULL, "m", NULL) != NULL);
        }
        ck_assert_int_eq(waitpid(child, &ending, 0), child);
        const char *now = listing_of("m", false);
        ck_assert_msg(strcmp(now, old) == 0 || strcmp(now, new) == 0, "a kill leaves %s", now);
        *(strcmp(now, old) == 0 ? &with_old : &with_new) += 1;
    }
    ck_assert(with_old > 8 && with_new > 1);
    ck_assert_str_eq(listing_of("m", true), new);
    ck_assert_str_eq(scratch_names(), "fresh ids.bin inputs m rows.json");
    ck_assert_int_eq(mode_of("m/runs"), 0700);
}

TEST(without_an_exchange_a_failure_puts_the_old_files_back) {
    shardc_model *model = open_text(MINE, "overwrite");
    const char *new = prepare_replacement(model), *old = listing_of("m", true);
    lacks_exchange = true;
    int failures = 0;
    for (int call = 0; strcmp(listing_of("m", false), new) != 0; call++) {
        ck_assert_str_eq(listing_of("m", true), old);
        // A call that fails on the way to an exchange only leads to the other way, so those are passed over.
        ck_assert_int_eq(chdir("m"), 0);
        calls_left = call;
        shardc_error *error = shardc_model_export(model, NULL, ".", NULL);
        calls_left = -1;
        ck_assert_int_eq(chdir(".."), 0);
        failures += error != NULL;
        shardc_error_free(error);
    }
    ck_assert_int_gt(failures, 10);
    must(shardc_model_export(open_path("fresh", "packed overwrite"), NULL, "m", NULL));
    lacks_exchange = false;
    assert_contains(text_of("m/model.sg"), "bits = 8");
    ck_assert_str_eq(text_of("m/runs/notes.txt"), "notes");
    ck_assert_str_eq(listing_of("m", true), listing_of("m", false));
}

TEST(an_export_keeps_a_written_model_and_a_tokenizer) {
    write_llama();
    static const char *const names[] = {"model.sg", "model.safetensors", "tokenizer.json",
                                        "pytorch_model.bin"};
    for (int i = 0; i < COUNT_OF(names); i++) {
        ck_assert_int_eq(mkdir(TEXT("mine%d", i), 0777), 0);
        scratch_file(TEXT("mine%d/%s", i, names[i]), "mine");
        const char *before = listing_of(".", true);
        assert_contains(EXPECT(2, TEXT("export m -o mine%d", i)).err,
                        TEXT("would overwrite mine%d/%s", i, names[i]));
        ck_assert_str_eq(listing_of(".", true), before);
    }
}

TEST(weights_of_any_name_count_beside_a_source) {
    write_llama();
    ck_assert_int_eq(mkdir("mine", 0777), 0);
    scratch_file("mine/model.sg", MINE);
    write_tensors("mine/best.safetensors", "a.weight: f32[1, 2] = 1; a.bias: f32[1] = 0");
    assert_contains(EXPECT(2, "train m --steps 1 --save mine" TRAIN_ON_IDS).err,
                    "would overwrite mine/best.safetensors");
    EXPECT(0, "export m -o mine --overwrite");
    EXPECT(0, "export m -o fresh");
    ck_assert_str_eq(listing_of("mine", true), listing_of("fresh", true));
}

TEST(a_run_saves_over_no_model_that_has_come_since_its_start) {
    shardc_trainer *trainer = start(open_small("save=out"), NULL);
    take_steps(trainer, 1);
    ck_assert(mkdir("elsewhere", 0777) == 0 && rmdir("out") == 0 && chdir("elsewhere") == 0);
    must(shardc_trainer_save(trainer));
    ck_assert(chdir("..") == 0 && saved_number("out", "steps") == 1 && rename("out", "moved") == 0);
    train_and_save(open_small("save=out"), NULL, 5);
    for (int step = 2; step <= 3; step++) {
        take_steps(trainer, 1);
        must(shardc_trainer_save(trainer));
        ck_assert(saved_number("out", "steps") == 5 && saved_number("out/from-step-2", "steps") == step);
    }
    assert_contains(notices(), "this run saves in out/from-step-2");
}

TEST(a_checkpoint_leaves_no_file_of_the_model_that_it_overwrites) {
    write_llama();
    add_own_files("m");
    shardc_trainer *trainer = start(open_with_data(MINE, "x: f32[1, 2] = 1", "save=m overwrite"), NULL);
    for (int i = 0; i < 2; i++) {
        take_steps(trainer, 1);
        must(shardc_trainer_save(trainer));
        ck_assert_int_eq(folder_list_all(test_context, "m").count, 4);
        ck_assert(saved_number("m", "steps") == i + 1 && path_exists("m/runs/notes.txt"));
        assert_contains(start_error(open_small("save=m overwrite"), NULL), "another run is saving there");
    }
}

TEST(what_is_saved_from_an_export_has_its_source_and_tokenizer) {
    write_llama();
    unlink("m/generation_config.json");
    EXPECT(0, "export m --config rows.json --step 9 -o small");
    EXPECT(0, "train small --steps 1 --save tuned" TRAIN_ON_IDS);
    EXPECT(0, "train small/model.sg --weights small --steps 1 --save named" TRAIN_ON_IDS);
    EXPECT(0, "train small/model.sg --resume named --steps 2 --save resumed" TRAIN_ON_IDS);
    EXPECT(0, "export tuned --packed -o packed");
    static const char *const folders[] = {"small", "tuned", "named", "resumed", "packed"};
    for (int i = 0; i < COUNT_OF(folders); i++) {
        EXPECT(0, TEXT("run %s" RUN_ON_IDS, folders[i]));
        ck_assert_str_eq(text_of(TEXT("%s/tokenizer.json", folders[i])), "{}");
        assert_contains(text_of(TEXT("%s/generation_config.json", folders[i])), "\"eos_token_id\": 2");
    }
}

// The sanitizers reserve more addresses than any such limit allows.
TEST(an_export_holds_one_matrix_at_a_time) {
    scratch_file("deep.sg", "const n = 1024\ninput x: f32[1, n]\nlayer a[24] = linear(n, n)\ny = x\nfor i in "
                            "0..24 { y = a[i](y) }\noutput y\n");
    const rlim_t limit = 88 << 20;
    assert_contains(EXPECT(0, "export deep.sg -o out", .resource = RLIMIT_DATA, .limit = limit).out,
                    "in 100761600 bytes");
    assert_contains(
        EXPECT(1, "export deep.sg -D n=8192 -o large", .resource = RLIMIT_DATA, .limit = limit).err,
        "256.0 MiB");
    ck_assert_str_eq(scratch_names(), "deep.sg out");
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_kill_at_any_moment_leaves_the_old_folder_or_the_new);
    tcase_add_test(tests, without_an_exchange_a_failure_puts_the_old_files_back);
    tcase_add_test(tests, an_export_keeps_a_written_model_and_a_tokenizer);
    tcase_add_test(tests, a_checkpoint_leaves_no_file_of_the_model_that_it_overwrites);
    tcase_add_test(tests, what_is_saved_from_an_export_has_its_source_and_tokenizer);
    tcase_add_test(tests, weights_of_any_name_count_beside_a_source);
    tcase_add_test(tests, a_run_saves_over_no_model_that_has_come_since_its_start);
    if (!SANITIZED)
        tcase_add_test(tests, an_export_holds_one_matrix_at_a_time);
}
