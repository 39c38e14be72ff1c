#include "tests/harness.h"

#include "support/file.h"

#include <errno.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

Context *test_context;
static Text recorded_notices;
static char scratch_root[] = BUILD_FOLDER "/scratch-XXXXXX";
static char *scratch_folder;

typedef struct {
    void (*body)(int);
    int index;
} TestCall;

void record_notice(void *unused, const char *message) {
    (void)unused;
    text_printf(&recorded_notices, "%s\n", message);
}

const char *notices(void) {
    return text_string(&recorded_notices);
}

static void call_test(Context *context, void *argument) {
    const TestCall *call = argument;
    scratch_folder = format_string(context, "%s/XXXXXX", scratch_root);
    ck_assert_ptr_nonnull(mkdtemp(scratch_folder));
    call->body(call->index);
}

void run_test_body(void (*body)(int), int index) {
    test_context = context_create(record_notice, NULL);
    recorded_notices = (Text){.context = test_context};
    Status status = context_try(test_context, call_test, &(TestCall){body, index});
    ck_assert_msg(status == STATUS_OK, "%.3000s", context_message(test_context));
    context_destroy(test_context);
}

const char *thrown_by(void (*body)(Context *, void *), void *argument) {
    ck_assert_msg(context_try(test_context, body, argument) != STATUS_OK, "nothing was thrown");
    return format_string(test_context, "%s", context_message(test_context));
}

void assert_contains_at(const char *text, const char *part, const char *file, int line) {
    ck_assert_msg(strstr(text, part), "%s:%d: '%.500s' is not in '%.3000s'", file, line, part, text);
}

const char *double_quoted(const char *json) {
    char *copy = format_string(test_context, "%s", json);
    for (char *quote = copy; (quote = strchr(quote, '\''));)
        *quote = '"';
    return copy;
}

const char *scratch_path(const char *name) {
    return format_string(test_context, "%s/%s", scratch_folder, name);
}

const char *scratch_file(const char *name, const char *text) {
    const char *path = scratch_path(name);
    file_write(test_context, path, (Bytes){text, strlen(text)});
    return path;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

int main(void) {
    if (!mkdtemp(scratch_root)) {
        perror(scratch_root);
        return EXIT_FAILURE;
    }
    // Its trials would take each test on the simulator through further compilations.
    setenv("SHARDC_SELF_CHECK", "off", false);
    Suite *suite = suite_create(program_invocation_short_name);
    TCase *tests = tcase_create("all");
    tcase_set_timeout(tests, 300);
    add_tests(tests);
    suite_add_tcase(suite, tests);
    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    bool passed = srunner_ntests_run(runner) > 0 && srunner_ntests_failed(runner) == 0;
    srunner_free(runner);
    nftw(scratch_root, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
