// What the command line does before it runs anything.
#include "tests/cli/spawn.h"

#include <string.h>

static const char *const COMMANDS[] = {"ops",  "compile", "run",        "verify", "train",
                                       "plan", "measure", "bench-comm", "doctor"};

static void write_model(const char *name) {
    scratch_file(name,
                 "const width = 6\ninput x: f32[2, 4]\nlayer fc = linear(4, width)\ny = fc(x)\noutput y\n"
                 "shard \"fc\": column\n");
}

TEST(each_command_has_help) {
    const char *help = EXPECT(0, format_string(test_context, "%s --help", COMMANDS[_i])).out;
    assert_contains(help, format_string(test_context, "usage: shardc %s", COMMANDS[_i]));
    ck_assert_str_eq(EXPECT(0, format_string(test_context, "help %s", COMMANDS[_i])).out, help);
    assert_contains(EXPECT(0, "--help").out, format_string(test_context, "\n  %s ", COMMANDS[_i]));
}

TEST(the_version_is_printed) {
    ck_assert_str_eq(EXPECT(0, "--version").out, "shardc " SHARDC_VERSION "\n");
}

static const struct {
    int status;
    const char *line, *message;
} MISTAKES[] = {
    {2, "", "usage: shardc COMMAND"},
    {2, "verfy m.sg", "did you mean 'verify'?"},
    {2, "ops", "needs a MODEL"},
    {2, "ops m.sg m.sg", "unexpected argument"},
    {2, "ops m.sg --thread 2", "did you mean '--threads'?"},
    {2, "ops m.sg --tp", "--tp needs a value"},
    {2, "ops m.sg --tp --json", "--tp needs a value"},
    {2, "ops m.sg --tp 0", "--tp takes a whole number from 1"},
    {2, "ops m.sg --tp 2x", "not '2x'"},
    {2, "ops m.sg --tp 2 --rank 2", "there is no rank 2"},
    {2, "ops m.sg --tp 1000 --dp 1000", "limit of 65536 ranks"},
    {2, "ops m.sg --json=1", "takes no value"},
    {2, "ops m.sg --stage last", "--stage takes"},
    {2, "ops m.sg --timeout nan", "positive number"},
    {2, "ops m.sg --device gpu", "cpu, cuda or auto"},
    {2, "ops m.sg -D width", "NAME=VALUE"},
    {2, "ops m.sg -o out", "ops does not take -o"},
    {2, "plan m.sg --for run,train", "a plan is for one of"},
    {2, "plan m.sg --batch 2", "--batch is for training, but this plan is for a run"},
    {2, "plan " PROJECT_FOLDER "/tests/cases/gpt2/model.sg --batch 2 --accumulate 3", "cannot be cut into 3"},
    {2, "compile m.sg", "needs -o FILE"},
    {2, "compile m.sg -output=out", "there is no option"},
    {2, "compile m.sg --emit pdf", "--emit takes"},
    {2, "compile m.sg --device cpu --arch z80 -o out", "'z80' is not an architecture"},
    {2, "compile m.sg -o ./m.sg", "would overwrite"},
    {2, "compile m.sg --plan bad.sg -o bad.sg", "would overwrite"},
    {2, "run m.sg -o -", "name a file"},
    {2, "run m.sg --input x.npy -o out", "NAME=FILE.npy"},
    {2, "ops m.sg --no-rewrite sum,fold", "takes all, or some of"},
    {2, "run m.sg --address tcp://node0:29500", "--address takes HOST or HOST:PORT"},
    {2, "run m.sg --address ~node0", "--address takes HOST or HOST:PORT"},
    {2, "bench-comm", "needs two or more ranks"},
    {2, "bench-comm --tp 2 --dtype bf16", "bench-comm does not take --dtype"},
    {2, "bench-comm --tp 2 --collectives all-gather,", "takes all, or some of all-reduce,"},
    {2, "bench-comm --tp 2 --max-bytes 1,024", "--max-bytes takes a size such as"},
    {2, "bench-comm --tp 2 --max-bytes 9999999999G", "--max-bytes takes a size such as"},
    {2, "bench-comm --tp 2 --min-bytes 2000G", "--min-bytes takes from 1 to 1099511627776"},
    {2, "bench-comm --tp 2 --min-bytes 1K --max-bytes 1KB", "is more than --max-bytes"},
    {2, "bench-comm --tp 2 --factor 1", "--factor takes from 2"},
    {2, "bench-comm --tp 2 --iterations 0", "--iterations takes a positive whole number"},
    {2, "bench-comm --tp 2 --machine cpu", "it needs -o FILE"},
    {2, "bench-comm --tp 2 --max-bytes 8 -o out", "takes two or more sizes"},
    {2, "bench-comm --tp 2 --machine m.sg -o m.sg", "would overwrite"},
    {2, "bench-comm --tp 2 --machine h100 --device cpu -o out", "'h100' is not for --device cpu"},
    {1, "bench-comm --tp 2 --device cpu --max-bytes 1024G -o out", "memory"},
    {1, "bench-comm --tp 2 -o none/out", "cannot write none/out"},
    {1, "ops none.sg", "cannot open none.sg"},
    {1, "ops .", "is a folder"},
    {1, "ops bad.sg", "bad.sg:1:5: error:"},
    {1, "ops m.sg --plan none.sg", "cannot open none.sg"},
    {1, "ops m.sg --fetch z", "no output 'z'"},
    {1, "compile bad.sg -o out", "bad.sg:1:5: error:"},
    {1, "run m.sg -o out", "the input x: f32[2, 4] is missing"},
    {1, "run m.sg --inputs m.sg -o out", "m.sg"},
    {1, "run m.sg --weights none -o out", "none"},
    {1, "run m.sg -o none/out", "cannot write none/out: No such file"},
    {1, "run m.sg -o none/", "cannot write none/"},
    {1, "run m.sg -o .", "cannot write .: Is a directory"},
};

TEST(a_mistake_gets_its_status_and_leaves_nothing) {
    write_model("m.sg");
    scratch_file("bad.sg", "y = nothing\n");
    Printed printed = EXPECT(MISTAKES[_i].status, MISTAKES[_i].line);
    assert_contains(printed.err, MISTAKES[_i].message);
    ck_assert_str_eq(printed.out, "");
    ck_assert_str_eq(scratch_names(), "bad.sg m.sg");
}

TEST(ops_follows_its_options) {
    write_model("-mödel one.sg");
    scratch_file("plän two", "shard \"fc\": row\n");
    ck_assert_str_eq(EXPECT(0, "ops --tp=2 -- -mödel~one.sg").out,
                     "c_identity\nmatmul\nelementwise_add\nc_concat\n");
    ck_assert_str_eq(EXPECT(0, "ops ./-mödel~one.sg --tp 2 --plan plän~two").out,
                     "c_split\nmatmul\nc_allreduce_sum\nelementwise_add\n");
    assert_contains(EXPECT(0, "ops ./-mödel~one.sg --tp 2 -Dwidth=7 --rank 1 --json").out,
                    "\"fc.weight\": {\"shape\": [3, 4]}");
}

TEST(text_is_emitted_without_a_compiler) {
    write_model("m.sg");
    assert_contains(EXPECT(0, "compile m.sg --tp 2 --emit ir", "PATH=").out, "c_concat");
    assert_contains(EXPECT(0, "compile m.sg --emit cuda -o -", "PATH=").out, "__global__");
    ck_assert_str_eq(EXPECT(0, "compile m.sg --emit c -o k.c", "PATH=").out, "");
    ck_assert_str_eq(scratch_names(), "k.c m.sg");
    assert_contains(EXPECT(1, "ops m.sg", .out = "/dev/full").err, "cannot write the result");
}

TEST(doctor_says_how_to_get_what_is_missing) {
    const char *report = EXPECT(0, "doctor").out;
    assert_contains(report, "C compiler    found");
    assert_contains(report, "oneDNN        found");
    assert_contains(report, "kernel cache  found");
    assert_contains(EXPECT(0, "doctor", "CC=nothing").out,
                    "missing  the C compiler 'nothing' was not found; install");
    assert_contains(EXPECT(0, "doctor", "XDG_CACHE_HOME=/dev/null").out, "kernel cache  missing");
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, each_command_has_help, 0, COUNT_OF(COMMANDS));
    tcase_add_test(tests, the_version_is_printed);
    tcase_add_loop_test(tests, a_mistake_gets_its_status_and_leaves_nothing, 0, COUNT_OF(MISTAKES));
    tcase_add_test(tests, ops_follows_its_options);
    tcase_add_test(tests, text_is_emitted_without_a_compiler);
    tcase_add_test(tests, doctor_says_how_to_get_what_is_missing);
}
