// The main function of every Check program, and what their tests share.
#pragma once

#include "support/text.h"

#include <check.h>

// Each program defines this.
void add_tests(TCase *tests);

// Fresh for each test. A throw that the test does not catch fails it, with the message.
extern Context *test_context;

// Like START_TEST, for a body that may throw. `_i` is the index in a loop test.
#define TEST(name)                      \
    static void name##_body(int _i);    \
    START_TEST(name) {                  \
        run_test_body(name##_body, _i); \
    }                                   \
    END_TEST                            \
    static void name##_body(int _i __attribute__((unused)))

void run_test_body(void (*body)(int), int index);

// The message that `body` throws. The test fails if it returns.
const char *thrown_by(void (*body)(Context *, void *), void *argument);
// The notices of test_context so far, a line each.
const char *notices(void);
void record_notice(void *unused, const char *message);

#define assert_contains(text, part) assert_contains_at(text, part, __FILE__, __LINE__)
void assert_contains_at(const char *text, const char *part, const char *file, int line);

// JSON is easier to read in C with ' for ".
const char *double_quoted(const char *json);

// A path in a folder that is empty when the test starts.
const char *scratch_path(const char *name);
const char *scratch_file(const char *name, const char *text);
