#include "runtime/comm/team.h"
#include "runtime/compile/compile.h"
#include "support/file.h"
#include "tests/harness.h"

#include <glob.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>
#include <utime.h>

static const char BINARY[] = "what the compiler made";
static atomic_int compilations;

static Bytes compile(Context *context, void *unused) {
    (void)context, (void)unused;
    compilations++;
    return (Bytes){BINARY, sizeof BINARY};
}

static bool had_to_compile(Context *context, const char *recipe, const char *source) {
    int before = compilations;
    Bytes binary = cache_get(context, recipe, source, compile, NULL);
    if (binary.length != sizeof BINARY || memcmp(binary.data, BINARY, sizeof BINARY) != 0)
        throw_error(context, "the cache gave another binary");
    return compilations > before;
}

static bool misses(void) {
    return had_to_compile(test_context, "recipe", "source");
}

static const char *use_new_cache(void) {
    setenv("XDG_CACHE_HOME", scratch_path("nëw cache/deep"), 1);
    return scratch_path("nëw cache/deep/shardc");
}

static const char *only_entry(const char *folder) {
    glob_t found;
    ck_assert_int_eq(glob(format_string(test_context, "%s/*", folder), GLOB_PERIOD, NULL, &found), 0);
    ck_assert_uint_eq(found.gl_pathc, 3); // with . and ..
    const char *path = format_string(test_context, "%s", found.gl_pathv[2]);
    globfree(&found);
    return path;
}

TEST(entries_are_keyed_by_recipe_and_source) {
    const char *folder = use_new_cache();
    ck_assert(misses() && !misses());
    ck_assert(had_to_compile(test_context, "another recipe", "source"));
    ck_assert(had_to_compile(test_context, "recipe", "another source"));
    ck_assert(!misses());
    ck_assert_str_eq(cache_describe(test_context), folder);
    ck_assert_str_eq(notices(), "");
}

TEST(a_damaged_entry_is_rebuilt) {
    const char *folder = use_new_cache();
    ck_assert(misses());
    const char *path = only_entry(folder);
    Bytes whole = file_read(test_context, path, 1000);
    for (size_t place = 0; place < whole.length; place += 5) {
        ck_assert_int_eq(truncate(path, (off_t)place), 0);
        ck_assert(misses() && !misses());
        char *changed = duplicate(test_context, whole.data, whole.length, 1);
        changed[place] ^= 1;
        file_write(test_context, path, (Bytes){changed, whole.length});
        ck_assert(misses() && !misses());
    }
}

TEST(an_unusable_cache_gets_a_notice) {
    setenv("XDG_CACHE_HOME", scratch_file("file", ""), 1);
    ck_assert(misses() && misses());
    assert_contains(notices(), "kernels are not cached: cannot create");
}

TEST(a_folder_that_others_can_write_is_not_trusted) {
    const char *folder = use_new_cache();
    ck_assert(misses());
    ck_assert_int_eq(chmod(folder, 0777), 0);
    ck_assert(misses());
    assert_contains(notices(), "only you can write to");
}

TEST(a_folder_that_others_can_read_is_closed) {
    const char *folder = use_new_cache();
    umask(0);
    struct stat status;
    for (int round = 0; round < 2; round++) {
        ck_assert(misses() == (round == 0));
        ck_assert(stat(folder, &status) == 0 && (status.st_mode & 0777) == 0700);
        ck_assert_int_eq(chmod(folder, 0755), 0);
    }
}

// Only root can give a file away, so the test changes what is said about its owner.
static uid_t other_owner_of_folder, other_owner_of_entry;
// NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names.
int __real_stat(const char *path, struct stat *status), __wrap_stat(const char *path, struct stat *status);
int __real_fstat(int descriptor, struct stat *status), __wrap_fstat(int descriptor, struct stat *status);

int __wrap_stat(const char *path, struct stat *status) {
    int result = __real_stat(path, status);
    if (result == 0)
        status->st_uid += other_owner_of_folder;
    return result;
}

int __wrap_fstat(int descriptor, struct stat *status) {
    int result = __real_fstat(descriptor, status);
    if (result == 0)
        status->st_uid += other_owner_of_entry;
    return result;
}
// NOLINTEND(bugprone-reserved-identifier)

TEST(what_another_user_owns_is_not_trusted) {
    use_new_cache();
    ck_assert(misses() && !misses());
    uid_t *owner = _i ? &other_owner_of_entry : &other_owner_of_folder;
    *owner = 1;
    ck_assert(misses());
    *owner = 0;
    ck_assert(!misses());
}

TEST(anything_else_in_the_place_of_an_entry_is_replaced) {
    const char *folder = use_new_cache();
    ck_assert(had_to_compile(test_context, "recipe", "another source"));
    const char *elsewhere = scratch_path("elsewhere"), *other = scratch_path("other");
    ck_assert_int_eq(rename(only_entry(folder), other), 0);
    ck_assert(misses());
    const char *path = only_entry(folder);
    ck_assert_int_eq(rename(path, elsewhere), 0);
    ck_assert_int_eq(_i == 0   ? symlink(elsewhere, path)
                     : _i == 1 ? mkfifo(path, 0600)
                     : _i == 2 ? mkdir(path, 0700)
                               : rename(other, path),
                     0);
    ck_assert(misses() && !misses());
    ck_assert_str_eq(notices(), "");
}

// A sparse one, last used that long ago.
static const char *plant(const char *folder, const char *name, off_t bytes, time_t age) {
    const char *path = path_in(test_context, folder, name);
    file_write(test_context, path, (Bytes){"", 0});
    ck_assert_int_eq(truncate(path, bytes), 0);
    ck_assert_int_eq(utime(path, &(struct utimbuf){time(NULL) - age, time(NULL) - age}), 0);
    return path;
}

TEST(the_entries_that_were_used_last_are_kept) {
    const char *folder = use_new_cache();
    ck_assert(misses());
    ck_assert_int_eq(utime(only_entry(folder), &(struct utimbuf){0, 0}), 0);
    const char *newer = plant(folder, "00000000000000000000000000000001", CACHE_BYTES / 2, 100);
    const char *older = plant(folder, "00000000000000000000000000000002", CACHE_BYTES / 2, 200);
    const char *abandoned = plant(folder, ".shardc-0123456789abcdef.tmp", 1, 300);
    const char *claim = plant(folder, "00000000000000000000000000000003.claim0", 1, 300);
    const char *foreign = plant(folder, "notes", CACHE_BYTES, 300);
    ck_assert(!misses());
    ck_assert(had_to_compile(test_context, "recipe", "another source"));
    ck_assert(!misses() && !had_to_compile(test_context, "recipe", "another source"));
    ck_assert(path_exists(newer) && path_exists(foreign) && !path_exists(older) && !path_exists(abandoned));
    ck_assert(!path_exists(claim));
}

TEST(the_home_folder_is_the_default) {
    unsetenv("XDG_CACHE_HOME");
    setenv("HOME", scratch_path("home"), 1);
    ck_assert(misses() && !misses());
    only_entry(scratch_path("home/.cache/shardc"));
    ck_assert_int_eq(chdir(scratch_path(".")), 0);
    setenv("XDG_CACHE_HOME", "relative", 1);
    ck_assert(!misses() && !path_exists("relative"));
    unsetenv("HOME");
    ck_assert(misses() && misses());
}

static void race(Member *member, void *unused) {
    (void)unused;
    team_barrier(member, "the race");
    had_to_compile(member->context, "recipe", "source");
}

TEST(of_those_that_miss_together_one_compiles) {
    const char *folder = use_new_cache();
    int before = compilations;
    team_run(team_create(test_context, 8, 100), race, NULL);
    ck_assert_int_eq(compilations, before + 1);
    only_entry(folder);
    ck_assert(!misses());
    ck_assert_str_eq(notices(), "");
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, entries_are_keyed_by_recipe_and_source);
    tcase_add_test(tests, a_damaged_entry_is_rebuilt);
    tcase_add_test(tests, an_unusable_cache_gets_a_notice);
    tcase_add_test(tests, a_folder_that_others_can_write_is_not_trusted);
    tcase_add_test(tests, a_folder_that_others_can_read_is_closed);
    tcase_add_loop_test(tests, what_another_user_owns_is_not_trusted, 0, 2);
    tcase_add_loop_test(tests, anything_else_in_the_place_of_an_entry_is_replaced, 0, 4);
    tcase_add_test(tests, the_entries_that_were_used_last_are_kept);
    tcase_add_test(tests, the_home_folder_is_the_default);
    tcase_add_test(tests, of_those_that_miss_together_one_compiles);
}
