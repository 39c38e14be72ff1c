#include "runtime/comm/team.h"
#include "runtime/compile/cache.h"
#include "support/file.h"
#include "tests/harness.h"

#include <glob.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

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

TEST(the_home_folder_is_the_default) {
    unsetenv("XDG_CACHE_HOME");
    setenv("HOME", scratch_path("home"), 1);
    ck_assert(misses() && !misses());
    only_entry(scratch_path("home/.cache/shardc"));
    unsetenv("HOME");
    ck_assert(misses() && misses());
}

static void race(Member *member, void *unused) {
    (void)unused;
    team_barrier(member, "the race");
    had_to_compile(member->context, "recipe", "source");
}

TEST(racing_writers_leave_one_whole_entry) {
    const char *folder = use_new_cache();
    team_run(team_create(test_context, 8, 100), race, NULL);
    only_entry(folder);
    ck_assert(!misses());
    ck_assert_str_eq(notices(), "");
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, entries_are_keyed_by_recipe_and_source);
    tcase_add_test(tests, a_damaged_entry_is_rebuilt);
    tcase_add_test(tests, an_unusable_cache_gets_a_notice);
    tcase_add_test(tests, a_folder_that_others_can_write_is_not_trusted);
    tcase_add_test(tests, the_home_folder_is_the_default);
    tcase_add_test(tests, racing_writers_leave_one_whole_entry);
}
