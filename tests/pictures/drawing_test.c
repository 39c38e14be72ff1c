// Escaping, and the ticks of axes.
#include "tests/harness.h"

#include "support/chart.h"
#include "support/text.h"

#define BAD "\xEF\xBF\xBD"

static const char *const ESCAPES[][2] = {
    {"<a href='x'>\"&\\", "&#60;a href=&#39;x&#39;&#62;&#34;&#38;&#92;"},
    {"\xC3\xA9\xE4\xB8\xAD\xF0\x9F\x98\x80\t\n", "\xC3\xA9\xE4\xB8\xAD\xF0\x9F\x98\x80\t\n"},
    {"\x01\x80\xFF", BAD BAD BAD},
    {"\xC3<", BAD "&#60;"},
    {"\xE4\xB8", BAD BAD},                 // cut short
    {"\xC0\xBC", BAD BAD},                 // a long spelling of <
    {"\xED\xA0\x80", BAD BAD BAD},         // a surrogate
    {"\xEF\xBF\xBE", BAD BAD BAD},         // U+FFFE
    {"\xF4\x90\x80\x80", BAD BAD BAD BAD}, // past U+10FFFF
};

TEST(any_bytes_become_text) {
    ck_assert_str_eq(markup_escaped(test_context, ESCAPES[_i][0]), ESCAPES[_i][1]);
}

TEST(what_fills_a_template_is_not_filled_again) {
    const MarkupField fields[] = {{"a", "{{ab}}"}, {"ab", "2"}, {0}};
    ck_assert_str_eq(markup_filled(test_context, "{{a}} { {{ab}}{{a}}.", fields), "{{ab}} { 2{{ab}}.");
}

static const char *ticks_of(Scale scale) {
    Text text = {.context = test_context};
    for (int64_t tick = scale.first; tick <= scale.last; tick++)
        text_printf(&text, "%s%s", text.length ? " " : "",
                    format_number(test_context, scale_tick(test_context, &scale, tick)));
    return text_string(&text);
}

TEST(ticks_are_round_and_cover_the_values) {
    ck_assert_str_eq(ticks_of(scale_linear(0.13, 0.68, 0)), "0.1 0.2 0.3 0.4 0.5 0.6 0.7");
    ck_assert_str_eq(ticks_of(scale_linear(-7, 13, 0)), "-10 -5 0 5 10 15");
    ck_assert_str_eq(ticks_of(scale_linear(1, 3, 1)), "1 2 3");
    ck_assert_str_eq(ticks_of(scale_linear(1, 1000000, 1)), "0 200000 400000 600000 800000 1000000");
    ck_assert_str_eq(ticks_of(scale_linear(1, 1, 1)), "0 1 2");
    ck_assert_str_eq(ticks_of(scale_linear(4.87, 4.87, 0)), "4.85 4.9");
    ck_assert_str_eq(ticks_of(scale_linear(0, 0, 0)), "0 1");
    ck_assert_str_eq(ticks_of(scale_linear(2, 2 + 1e-15, 0)), "2 2.000005");
    ck_assert_str_eq(ticks_of(scale_linear(-3e38, 3e38, 0)), "-3e+38 -2e+38 -1e+38 0 1e+38 2e+38 3e+38");
    Scale powers = scale_logarithmic(0.002, 30);
    ck_assert_str_eq(ticks_of(powers), "0.001 0.01 0.1 1 10 100");
    ck_assert_double_eq_tol(scale_fraction(&powers, 1), 0.6, 1e-12);
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, any_bytes_become_text, 0, COUNT_OF(ESCAPES));
    tcase_add_test(tests, what_fills_a_template_is_not_filled_again);
    tcase_add_test(tests, ticks_are_round_and_cover_the_values);
}
