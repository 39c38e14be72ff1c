// Each .sg file here is a small model, followed by comments that say what single passes make of it:
//     #: OPTIONS   prints the IR with these options, of which one is after=PASS
//     #+ TEXT      a line of it, below the last one that was found, contains TEXT
//     #- TEXT      no line does
#include "tests/models/run.h"

#include "support/file.h"

#include <glob.h>
#include <unistd.h>

#define TEXT(...) format_string(test_context, __VA_ARGS__)
#define FOLDER PROJECT_FOLDER "/tests/passes"
#define MLP PROJECT_FOLDER "/examples/mlp.sg"

static glob_t cases;

static char *read_case(int index) {
    Bytes bytes = file_read(test_context, cases.gl_pathv[index], 1 << 16);
    return format_string(test_context, "%.*s", (int)bytes.length, (const char *)bytes.data);
}

static const char *ir_of(shardc_model *model) {
    const char *text = NULL;
    must(shardc_model_emit(model, "ir", &text));
    return text;
}

static const char *refusal_of(const char *options, const char *kind) {
    const char *text = NULL;
    return message_of(shardc_model_emit(open_path(MLP, options), kind, &text));
}

TEST(a_pass_gives_the_expected_lines) {
    ck_assert_int_eq(chdir(FOLDER), 0);
    const char *path = cases.gl_pathv[_i], *ir = "", *unread = ir, *options = "";
    int expectations = 0;
    for (char *rest = read_case(_i), *line; (line = strsep(&rest, "\n"));) {
        if (starts_with(line, "#: ")) {
            options = line + 3;
            unread = ir = ir_of(open_path(path, options));
        } else if (starts_with(line, "#+ ")) {
            const char *found = strstr(unread, line + 3);
            ck_assert_msg(found, "%s, %s: no '%s' in\n%.3000s", path, options, line + 3, unread);
            unread = strchrnul(found, '\n');
            expectations++;
        } else if (starts_with(line, "#- ")) {
            ck_assert_msg(*ir && !strstr(ir, line + 3), "%s, %s: '%s' in\n%.3000s", path, options, line + 3,
                          ir);
        }
    }
    ck_assert_int_gt(expectations, 0);
}

TEST(every_pass_has_a_case) {
    Text all = {.context = test_context};
    for (int i = 0; i < (int)cases.gl_pathc; i++)
        text_add(&all, read_case(i));
    const char *lead = "--after takes ", *message = refusal_of("after=none", "ir");
    assert_contains(message, lead);
    for (char *names = TEXT("%s", strstr(message, lead) + strlen(lead)), *name;
         (name = strsep(&names, ", "));)
        ck_assert_msg(!*name || strstr(text_string(&all), TEXT("after=%s\n", name)), "%s has no case", name);
}

TEST(without_a_pass_the_ir_is_the_sharded_graph) {
    ck_assert_str_eq(ir_of(open_path(MLP, "tp=2")), ir_of(open_path(MLP, "tp=2 after=compress")));
}

TEST(printing_changes_no_program) {
    shardc_model *model = open_path(MLP, "tp=2 dp=2 after=decompose");
    const char *first = TEXT("%s", ir_of(model));
    ck_assert_ptr_null(strstr(first + 1, "mesh "));
    ck_assert_str_eq(ir_of(model), first);
    ck_assert_str_eq(ops_of(model, "final", ""), ops_of(open_path(MLP, "tp=2 dp=2"), "final", ""));
}

TEST(a_wrong_request_is_refused) {
    assert_contains(refusal_of("after=shard", "c"), "--after needs --emit ir");
    assert_contains(
        message_of(shardc_model_save(open_path(MLP, "after=shard"), NULL, scratch_path("mlp.shardc"))),
        "--after needs --emit ir");
    assert_contains(refusal_of("after=Shard", "ir"), "there is no pass 'Shard'");
    assert_contains(refusal_of("after=kv-cache", "ir"), "needs --for generate");
    assert_contains(refusal_of("after=cse for=run,train", "ir"), "one purpose");
    assert_contains(refusal_of("after=cse recompute", "ir"), "--recompute needs --for train");
    assert_contains(refusal_of("after=cse for=train", "ir"), "the output 'loss'");
}

void add_tests(TCase *tests) {
    glob(FOLDER "/*.sg", 0, NULL, &cases);
    tcase_add_loop_test(tests, a_pass_gives_the_expected_lines, 0, (int)cases.gl_pathc);
    tcase_add_test(tests, every_pass_has_a_case);
    tcase_add_test(tests, without_a_pass_the_ir_is_the_sharded_graph);
    tcase_add_test(tests, printing_changes_no_program);
    tcase_add_test(tests, a_wrong_request_is_refused);
}
