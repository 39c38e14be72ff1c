// Spellings that must agree, and text that is no program.
#include "tests/frontend/helpers.h"

#include <stdlib.h>

static const char plain[] = "input x: f32[2, 4]\n"
                            "layer h[2] = linear(4, 4)\n"
                            "for i in 0..2 {\n"
                            "  x = h[i](x) * 0.5\n"
                            "}\n"
                            "output x\n";

static const char *const respellings[] = {
    "\xEF\xBB\xBF# é 模型\r\ninput x: f32[2, 4]\r\nlayer h[2] = linear(4, 4)\r\n"
    "for i in 0..2 {\r\n\tx = h[i](x) * 0.5\r\n}\r\noutput x",
    "input x: f32[2, 4] # caf\xE9\rlayer h[2] = linear(4, 4)\rfor i in 0..2 { x = h[i](x) * 5e-1 }\routput x "
    "# end",
    "\n\ninput x:f32[\n2, # rows\n4,\n]\nlayer h[2,]=linear(\n4,\nout_features\n=4,\n)\n"
    "for i in 0 .. 2{x=(h[i,](x,)\n*.5)}output x,\n",
    "input x: f32[2, 4]\nconst output = 2\nconst dim.étage = 4\nlayer h[output] = linear(dim.étage, 4)\n"
    "for in in 0..output { a, layer = [0, 0.5]\n x = h[in](x) * layer }\noutput x\n",
};

TEST(spelling_does_not_change_the_graph) {
    ck_assert_str_eq(printed(elaborate(respellings[_i])), printed(elaborate(plain)));
}

static const Example mistakes[] = {
    {"y = x + * x", "model.sg:2:9: error: expected a value, found '*'"},
    {"y = x +\nx", "2:8: error: expected a value, found the end of the line"},
    {"y = x x", "2:7: error: expected the end of the line, found 'x'"},
    {"y = exp(x x)", "expected ',' or ')', found 'x'"},
    {"y = exp(x",
     "3:1: error: expected ',' or ')', found 'output'; the '(' at line 2, column 8 is still open"},
    {"for i in 0..2 {", "found the end of the file; the '{' at line 2, column 15 is still open"},
    {"}", "expected a statement, found '}'"},
    {"y = x[0, 1]", "expected ']', found '1'"},
    {"y = (x, x)", "expected ')', found 'x'"},
    {"output = x", "'output' is a keyword at the start of a statement"},
    {"layr a = linear(4, 4)", "did you mean 'layer'?"},
    {"input y: f32[2] splat(0)", "expected 'split(axis)' or the end of the line, found 'splat'"},
    {"y = softmax(axis = 0, x)", "a positional argument cannot follow a named one"},
    {"y = \"open", "2:5: error: this text has no closing"},
    {"y = \"caf\xE9\"", "this text is not UTF-8"},
    {"y = \xE9", "the byte 0xE9 is not UTF-8"},
    {"y = \"é模\" \x1B", "2:10: error: unexpected control character U+001B"},
    {"y =\xC2\xA0x", "(U+00A0), a non-breaking space"},
    {"y = “tanh”", "(U+201C), a curly quote"},
    {"y = 'tanh'", "write texts in double quotes"},
    {"a = 1\r\nb = 2\rc = $", "model.sg:4:5: error: unexpected character '$'"},
    {"y = 9223372036854775808", "does not fit in 64 bits"},
    {"for i in 0..0 { layer a = linear(4, 4) }", "2:17: error: a 'layer' cannot be inside 'for'"},
    {"for i in 0..2 { param a: f32[4] }", "a 'param' cannot be inside 'for'"},
    {"for i in 0..2 { input a: f32[4] }", "an 'input' must be at the top level"},
    {"for i in 0..2 { output i }", "an 'output' must be at the top level"},
    {"module A(x) { module B(x) { return x } }", "a 'module' must be at the top level"},
    {"module A(x) { dim n }", "a 'dim' must be at the top level"},
    {"module A(x) { for i in 0..2 { return x } }", "'return' cannot be inside 'for'"},
    {"return x", "'return' must be inside a module"},
    {"module A(x)(x) { return x }", "already has a setting or input 'x'"},
};

TEST(mistakes_are_located) {
    assert_refused(mistakes[_i]);
}

static const struct {
    Bytes bytes;
    const char *expected;
} foreign_files[] = {
    {{"\xFF\xFEx\0", 4}, "is in UTF-16"},
    {{"\xFE\xFF\0x", 4}, "is in UTF-16"},
    {{"x\0=\0", 4}, "is not a UTF-8 text"},
};

static void create_source(Context *context, void *bytes) {
    source_create(context, "model.sg", *(Bytes *)bytes);
}

TEST(other_files_are_named_as_such) {
    Bytes bytes = foreign_files[_i].bytes;
    assert_contains(thrown_by(create_source, &bytes), foreign_files[_i].expected);
}

TEST(an_empty_file_has_no_output) {
    assert_contains(thrown_by(run_job, &(Job){.text = ""}), "model.sg:1:1: error: the model has no output");
}

// Swaps stretches of a real model for other stretches of it.
TEST(damaged_models_are_accepted_or_located) {
    const char *text = strstr(case_text("gpt2"), "const vocab");
    int length = (int)strlen(text), refused = 0;
    unsigned seed = 1;
    for (int trial = 0; trial < 1500; trial++) {
        Context *context = context_child(test_context);
        int cut = rand_r(&seed) % (length - 4), removed = rand_r(&seed) % 4;
        int from = rand_r(&seed) % length, added = rand_r(&seed) % 6;
        Job job = {.text = format_string(context, "%.*s%.*s%s", cut, text, added, text + from,
                                         text + cut + removed)};
        if (context_try(context, run_job, &job) != STATUS_OK) {
            refused++;
            ck_assert_msg(strncmp(context_message(context), "model.sg:", 9) == 0, "%s",
                          context_message(context));
        }
        context_destroy(context);
    }
    ck_assert_int_gt(refused, 500);
}

void add_tests(TCase *tests) {
    ADD_TABLE_TEST(tests, spelling_does_not_change_the_graph, respellings);
    ADD_TABLE_TEST(tests, mistakes_are_located, mistakes);
    ADD_TABLE_TEST(tests, other_files_are_named_as_such, foreign_files);
    tcase_add_test(tests, an_empty_file_has_no_output);
    tcase_add_test(tests, damaged_models_are_accepted_or_located);
}
