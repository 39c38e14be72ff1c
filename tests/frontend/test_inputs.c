// What follows the '=' of an input.
#include "tests/frontend/helpers.h"

#define RULES                                                  \
    "input a: i64[batch, 4] = ones()\n"                        \
    "input b: i64[batch, 4] split(1) = consecutive(a)\n"       \
    "input c: i32[batch, 4] = shifted(\"labels\", last = 0)\n" \
    "input d: f32[] = zeros()\n"                               \
    "input e: i64[4] = positions()\n"                          \
    "input f: bf16[batch] = optional()\n"                      \
    "input g: f32[batch] = renamed(\"other\")\n"               \
    "input h = refused(\"it means nothing\")\n"

TEST(rules_are_printed_as_they_were_written) {
    assert_contains(print_source(test_context, elaborate(framed(RULES))), RULES);
}

TEST(the_words_stay_names) {
    Graph *graph =
        elaborate(framed("const optional = 2\nones = x\ninput refused: i64[optional] = optional()"));
    ck_assert_int_eq(find_input_rule(&graph->model->input_rules, "refused")->kind, RULE_OPTIONAL);
}

static const Example mistakes[] = {
    {"input a: i64[4] = one()", "2:19: error: unknown default 'one'; did you mean 'ones'?"},
    {"input a: i64[4] = 1", "the default must be one of zeros, ones, positions"},
    {"input a: i64[4] = ones(2)", "too many arguments"},
    {"input a = ones()", "an input has either a type"},
    {"input a: i64[4] = refused(\"no\")", "an input has either a type"},
    {"input a = refused(\"no\")\nx = a", "unknown name 'a'"},
    {"input x = refused(\"no\")", "'x' is already the name of an input, from line 1"},
    {"input a: f32[4] = positions()", "positions needs an input of integers with at least one axis"},
    {"input a: i64[] = shifted(\"b\")", "shifted needs an input of integers with at least one axis"},
    {"input a: i64[4] = shifted(x)", "a text in double quotes"},
    {"input a: i64[4] = renamed(\"x\")", "'x' is already the name of an input"},
    {"input a: i64[4] = renamed(\"b\")\ninput b: i64[4]", "'b' is already the name of an input, from line 2"},
    {"input a: i64[4] = consecutive(x)", "an earlier input of the same shape"},
    {"input a: i64[batch, 4] = consecutive(x + 1)", "an earlier input of the same shape"},
};

TEST(a_wrong_rule_is_refused) {
    assert_refused(mistakes[_i]);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, rules_are_printed_as_they_were_written);
    tcase_add_test(tests, the_words_stay_names);
    ADD_TABLE_TEST(tests, a_wrong_rule_is_refused, mistakes);
}
