#include "support/context.h"
#include "tests/harness.h"

static int halved(int number) {
    if (number % 2)
        throw_error(test_context, "%d is odd", number);
    return number / 2;
}

static int halved_or_zero(int number) {
    TRY (test_context)
        return halved(number);
    return 0;
}

static void throw_after_both_ways_out(Context *context, void *unused) {
    (void)unused;
    int returned = halved_or_zero(6), caught = halved_or_zero(7);
    throw_error(context, "got %d and %d", returned, caught);
}

TEST(a_return_and_a_throw_both_clear_the_trap) {
    ck_assert_str_eq(thrown_by(throw_after_both_ways_out, NULL), "error: got 3 and 0");
}

static void throw_from_else(Context *context, void *unused) {
    (void)unused;
    TRY (context)
        halved(1);
    else
        throw_error(context, "no half: %s", context_reason(context));
}

TEST(else_throws_to_the_outer_trap) {
    ck_assert_str_eq(thrown_by(throw_from_else, NULL), "error: no half: 1 is odd");
}

static void count_release(void *count) {
    ++*(int *)count;
}

TEST(a_throw_ends_only_the_scopes_within_the_statement) {
    static int outer, inner;
    Context *around = context_scope(test_context);
    defer(around, count_release, &outer);
    TRY (around) {
        defer(context_scope(around), count_release, &inner);
        halved(1);
    }
    ck_assert_int_eq(inner, 1);
    ck_assert_int_eq(outer, 0);
    context_destroy(around);
}

static void ask(Context *context, void *reason) {
    TRY (context)
        throw_error(context, "%s", (const char *)reason);
    require_answer(context);
}

TEST(a_lack_of_memory_is_no_answer) {
    ask(test_context, "it is absent");
    ck_assert_str_eq(thrown_by(ask, "out of memory"), "error: out of memory");
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_return_and_a_throw_both_clear_the_trap);
    tcase_add_test(tests, else_throws_to_the_outer_trap);
    tcase_add_test(tests, a_throw_ends_only_the_scopes_within_the_statement);
    tcase_add_test(tests, a_lack_of_memory_is_no_answer);
}
