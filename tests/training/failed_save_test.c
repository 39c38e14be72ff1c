// The folder of a checkpoint, at every moment of a save. The linker sends the calls that change files here
// first.
#include "tests/training/trainers.h"

#include "runtime/train/checkpoint.h"
#include "support/file.h"
#include "tests/wrap.h"

#include <dirent.h>
#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

// Gives whether the call is to fail.
static bool (*before_call)(void);
static int calls, failing_call;

static bool fails(void) {
    bool (*hook)(void) = before_call;
    before_call = NULL;
    bool failure = hook && hook();
    calls += hook != NULL;
    before_call = hook;
    errno = failure ? ENOSPC : errno;
    return failure;
}

// NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names.
WRAP(ssize_t, write, (int descriptor, const void *bytes, size_t length), (descriptor, bytes, length))
WRAP(int, fsync, (int descriptor), (descriptor))
WRAP(int, rename, (const char *from, const char *to), (from, to))
WRAP(int, unlink, (const char *path), (path))
// NOLINTEND(bugprone-reserved-identifier)

static Names names_in(const char *folder) {
    Names names = {0};
    DIR *listing = opendir(folder);
    for (const struct dirent *entry; listing && (entry = readdir(listing));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            VEC_PUSH(test_context, &names, TEXT("%s", entry->d_name));
    if (listing)
        closedir(listing);
    return names;
}

// A kill before this call would leave the folder as it is now.
static bool copy_folder(void) {
    mkdir(TEXT("killed%d", calls), 0777);
    Names names = names_in("out");
    VEC_EACH (name, &names)
        file_write(test_context, TEXT("killed%d/%s", calls, *name),
                   file_read(test_context, TEXT("out/%s", *name), 1 << 20));
    return false;
}

static bool fill_disk(void) {
    return calls == failing_call;
}

static shardc_error *save_with(shardc_trainer *trainer, bool (*hook)(void)) {
    calls = 0;
    before_call = hook;
    shardc_error *error = shardc_trainer_save(trainer);
    before_call = NULL;
    return error;
}

// Opening it checks its hash.
static int64_t steps_in(const char *folder) {
    return checkpoint_open(test_context, folder, NULL, 1).progress.steps;
}

// The second time, the old checkpoint is of another run at the same step.
TEST(a_kill_at_any_moment_leaves_a_whole_checkpoint) {
    train_and_save(open_small("tp=2 save=out seed=1"), NULL, 1 + _i);
    const char *old = state_file_of("out") + strlen("out");
    shardc_trainer *trainer = start(open_small("tp=2 save=out overwrite"), NULL);
    take_steps(trainer, 2);
    must(save_with(trainer, copy_folder));
    int moments = calls, with_old = 0;
    for (int i = 0; i < moments; i++) {
        const char *folder = TEXT("killed%d", i);
        bool is_old = ends_with(state_file_of(folder), old);
        ck_assert_int_eq(steps_in(folder), is_old ? 1 + _i : 2);
        with_old += is_old;
    }
    ck_assert(with_old > 10 && with_old < moments);
    // Just before the last rename, the most is left over.
    const char *folder = TEXT("killed%d", with_old - 1);
    ck_assert_int_eq(names_in(folder).count, 4);
    train_and_save(open_small(TEXT("tp=2 seed=1 resume=%s save=%s", folder, folder)), NULL, 2);
    ck_assert_int_eq(names_in(folder).count, 2);
}

TEST(a_full_disk_at_any_moment_leaves_a_whole_checkpoint) {
    shardc_trainer *trainer = start(open_small("tp=2 save=out"), NULL);
    take_steps(trainer, 1);
    must(shardc_trainer_save(trainer));
    take_steps(trainer, 1);
    for (failing_call = 0; steps_in("out") == 1; failing_call++) {
        shardc_error *error = save_with(trainer, fill_disk);
        if (!error)
            break;
        assert_contains(message_of(error), "No space left on device");
        ck_assert_int_eq(steps_in("out"), 1);
        ck_assert_int_eq(names_in("out").count, 2);
    }
    ck_assert_int_gt(failing_call, 10);
    ck_assert_int_eq(steps_in("out"), 2);
}

TEST(only_its_own_leftovers_are_removed) {
    static const char *const others[] = {"optimizer.safetensors", "optimizer-3-best.safetensors", "notes.tmp",
                                         "optimizer-3-0123456789abcdef.safetensors.copy"};
    ck_assert_int_eq(mkdir(scratch_path("out"), 0777), 0);
    for (int i = 0; i < COUNT_OF(others); i++)
        scratch_file(TEXT("out/%s", others[i]), "");
    scratch_file("out/optimizer-3-0123456789abcdef.safetensors", "");
    scratch_file("out/.shardc-0123456789abcdef.tmp", "");
    NewFile *being_written = new_file_open(test_context, scratch_path("out/result"));
    train_and_save(open_small("tp=2 save=out"), NULL, 1);
    new_file_commit(being_written);
    for (int i = 0; i < COUNT_OF(others); i++)
        ck_assert_int_eq(access(TEXT("out/%s", others[i]), F_OK), 0);
    ck_assert_int_eq(names_in("out").count, COUNT_OF(others) + 3);
}

TEST(a_folder_that_cannot_take_a_checkpoint_is_refused_at_the_start) {
    shardc_trainer *first = start(open_small("tp=2 save=new/out"), NULL);
    assert_contains(start_error(open_small("tp=2 save=new/out/"), NULL), "another run is saving there");
    stop(first);
    ck_assert_int_ne(access("new", F_OK), 0);
    assert_contains(start_error(open_small("tp=2 save=data.safetensors"), NULL), "Not a directory");
    train_and_save(open_small("tp=2 save=out"), NULL, 1);
    assert_contains(start_error(open_small("tp=2 save=out"), open_tensors("out")),
                    "would overwrite out/model.safetensors");
    ck_assert_int_eq(symlink("out/model.safetensors", "model.safetensors"), 0);
    assert_contains(start_error(open_small("tp=2 save=."), NULL), "is a link");
    ck_assert_int_eq(mkdir("sharded", 0777), 0);
    scratch_file("sharded/model.safetensors.index.json", "{}");
    assert_contains(start_error(open_small("tp=2 save=sharded"), NULL),
                    "would overwrite sharded/model.safetensors.index.json");
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, a_kill_at_any_moment_leaves_a_whole_checkpoint, 0, 2);
    tcase_add_test(tests, a_full_disk_at_any_moment_leaves_a_whole_checkpoint);
    tcase_add_test(tests, only_its_own_leftovers_are_removed);
    tcase_add_test(tests, a_folder_that_cannot_take_a_checkpoint_is_refused_at_the_start);
}
