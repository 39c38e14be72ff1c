#include "program/executable.h"
#include "support/file.h"
#include "tests/models/run.h"

#include <stdlib.h>

#define SOURCE PROJECT_FOLDER "/tests/program/models/tied.sg"

#define EMBEDDING ": f32[5, 4] = 0.5 -1 0.25 0.75 -0.5 1 -0.25;"
#define OTHER_WEIGHTS "qkv.weight: f32[12, 4] = 1 -0.5 0.25 -1 0.75; mix.weight: f32[4, 4] = 0.5 -0.25 1"
#define IDS "ids: i64[1, 3] = 4 0 2;"
// From PyTorch, in double precision.
#define ENERGY "energy: f32[1, 3] = 5.018066 2.280927 10.57565;"
static const char EXPECTED[] =
    ENERGY "loss: f32[] = 2.30588; logits: f32[1, 3, 5] = "
           "-0.8710938 1.007812 2.242188 -0.1015625 -0.1523438 1.318964 -0.4887999 0.1211745 "
           "0.4531232 -0.0853093 -0.3053451 -0.8870089 3.847936 0.9696016 -3.016789";

static const char INPUTS[] = IDS "targets: i64[1, 3] = 1 -100 3";

static shardc_tensors *run_program(const char *path, const char *options, const char *inputs) {
    return run_model(open_path(path, options), make_tensors("embed.weight" EMBEDDING OTHER_WEIGHTS),
                     make_tensors(inputs));
}

static const char *save_program(const char *path, const char *options) {
    const char *saved = scratch_path("saved.shardc");
    must(shardc_model_save(open_path(path, options), NULL, saved));
    return saved;
}

static const char *run_refusal(const char *path, const char *options, const char *inputs) {
    shardc_tensors *outputs = NULL;
    return message_of(try_run(open_path(path, options), NULL, make_tensors(inputs), &outputs));
}

TEST(a_program_keeps_aliases_and_sites) {
    const char *program = save_program(SOURCE, "tp=2");
    assert_tensors(run_model(open_path(program, "fetch=energy"),
                             make_tensors("head.weight" EMBEDDING OTHER_WEIGHTS), make_tensors(IDS)),
                   make_tensors(ENERGY), "the tied weight's other name");
    assert_contains(run_refusal(program, "", IDS "targets: i64[1, 3] = 5"),
                    "tied.sg:17:8: error: targets[0, 0] is 5");
}

TEST(a_program_is_the_same_as_its_source) {
    const char *program = save_program(SOURCE, "tp=2 D=batch=7");
    setenv("CC", "no-such-compiler", 1);
    shardc_tensors *outputs = run_program(program, "tp=2 D=width=4 dtype=f32", INPUTS);
    unsetenv("CC");
    assert_tensors(outputs, make_tensors(EXPECTED), "a new program");
    assert_same_bits(outputs, run_program(SOURCE, "tp=2", INPUTS));
    const char *from_program = NULL, *from_source = NULL;
    must(shardc_model_json(open_path(program, "rank=1"), "shard", &from_program));
    must(shardc_model_json(open_path(SOURCE, "tp=2 rank=1"), "shard", &from_source));
    ck_assert_str_eq(from_program, from_source);
}

TEST(fetching_less_needs_fewer_steps_and_inputs) {
    const char *program = save_program(SOURCE, "tp=2");
    shardc_tensors *outputs = run_program(program, "fetch=energy isolate-buffers", IDS);
    ck_assert_int_eq(shardc_tensors_count(outputs), 1);
    assert_tensors(outputs, make_tensors(ENERGY), "fetch");
    ck_assert_uint_lt(strlen(ops_of(open_path(program, "fetch=energy"), "final", "")),
                      strlen(ops_of(open_path(program, ""), "final", "")));
    assert_contains(run_refusal(program, "", IDS), "the input targets");
    assert_contains(run_refusal(program, "fetch=energy", "ids: i64[1, 1] = 5"), "ids[0, 0] is 5");
    assert_contains(run_refusal(program, "D=seq=2", INPUTS), "seq = 2");
    assert_tensors(run_program(save_program(program, "fetch=energy"), "", IDS), make_tensors(ENERGY),
                   "saved again");
}

TEST(fetching_less_takes_a_merged_collective_apart) {
    const char *source =
        scratch_file("two.sg", "input a: f32[4]\ninput b: f32[4]\nx = sum(a)\ny = sum(b)\noutput x, y");
    const char *program = save_program(source, "dp=2");
    ck_assert_str_eq(ops_of(open_path(program, ""), "final", "c_"), "c_allreduce_sum");
    assert_tensors(run_model(open_path(program, "fetch=y"), NULL, make_tensors("b: f32[4] = count")),
                   make_tensors("y: f32[] = 6"), "the second transfer");
}

static const char *kept_in(const char *program, const char *kind) {
    const char *text = NULL;
    must(shardc_model_emit(open_path(program, ""), kind, &text));
    return text;
}

TEST(a_program_gives_back_what_it_was_compiled_from) {
    const char *
        plan = scratch_file("private.sg", "shard \"mix\": column\n"),
       *config = scratch_file(
           "private.json",
           double_quoted(
               "{'bf16': {'enabled': true}, 'wandb': {'team': 'private'}, 'zero_optimization': {'stage': 1}, "
               "'optimizer': {'type': 'Lamb'}, 'compression_training': {'weight_quantization': "
               "{'shared_parameters': {'enabled': true}, "
               "'different_groups': {'all': {'params': {'start_bits': 8, 'target_bits': 8}, 'modules': "
               "['mix']}}}}}"));
    const char *flags = "tp=2 D=width=8 recompute for=train";
    const char *program =
        save_program(SOURCE, format_string(test_context, "%s plan=%s config=%s", flags, plan, config));
    Bytes file = file_read(test_context, program, MAX_PROGRAM_BYTES);
    ck_assert_ptr_null(memmem(file.data, file.length, "private", strlen("private")));
    program = save_program(program, "");
    ck_assert_str_eq(kept_in(program, "source"), file_read(test_context, SOURCE, 1 << 20).data);
    ck_assert_str_eq(kept_in(program, "plan"), "shard \"mix\": column\n");
    assert_contains(kept_in(program, "options"),
                    "--tp 2\n-D width=8\n--recompute\n--for train\n--plan plan.sg\n--dtype bf16\n--zero "
                    "1\n--optimizer lamb\n--config config.json\n");

    uint64_t hash = program_hash(test_context, program_decode(test_context, "p", file).items[0]);
    flags = format_string(test_context, "%s dtype=bf16 zero=1 optimizer=lamb plan=%s config=%s", flags, plan,
                          scratch_file("config.json", kept_in(program, "config")));
    file = file_read(test_context, save_program(scratch_file("again.sg", kept_in(program, "source")), flags),
                     MAX_PROGRAM_BYTES);
    ck_assert_uint_eq(program_hash(test_context, program_decode(test_context, "p", file).items[0]), hash);
}

TEST(a_program_keeps_the_name_of_a_machine_but_not_the_path_of_one) {
    assert_contains(kept_in(save_program(SOURCE, "machine=a100"), "options"), "--machine a100\n");
    const char *program = save_program(SOURCE, "machine=" PROJECT_FOLDER "/plan/machines/a100.json");
    ck_assert_ptr_null(strstr(kept_in(program, "options"), "machine"));
}

TEST(a_program_of_version_6_says_that_it_has_no_source) {
    const char *text = NULL;
    assert_contains(message_of(shardc_model_emit(
                        open_path(PROJECT_FOLDER "/tests/fixtures/program-v6.shardc", ""), "source", &text)),
                    "keeps no source");
}

TEST(compiling_twice_gives_the_same_bytes) {
    Bytes first = file_read(test_context, save_program(SOURCE, "tp=2"), MAX_PROGRAM_BYTES),
          second = file_read(test_context, save_program(SOURCE, "tp=2"), MAX_PROGRAM_BYTES);
    ck_assert(first.length == second.length && memcmp(first.data, second.data, first.length) == 0);
}

static const struct {
    const char *options, *message;
} CONTRADICTIONS[] = {
    {"tp=1", "compiled for --tp 2, not 1"},
    {"dp=2", "compiled for --dp 1, not 2"},
    {"D=width=8", "compiled with width = 4"},
    {"D=widht=4", "did you mean 'width'?"},
    {"D=seq=-1", "takes a whole number"},
    {"plan=other.sg", "already sharded"},
    {"device=cuda", "compiled for the cpu device"},
    {"rank=2", "there is no rank 2"},
    {"sequence-parallel", "compiled without --sequence-parallel"},
    {"no-rewrite=sum", "--no-rewrite cannot apply"},
};

TEST(a_contradicting_option_is_bad_usage) {
    shardc_model *model = NULL;
    shardc_error *error =
        shardc_model_open(save_program(SOURCE, "tp=2"), make_options(CONTRADICTIONS[_i].options), &model);
    ck_assert(error && !model);
    ck_assert_int_eq(shardc_error_status(error), SHARDC_BAD_USAGE);
    assert_contains(message_of(error), CONTRADICTIONS[_i].message);
}

TEST(kernels_for_another_cpu_are_compiled_again) {
    Executables program = program_decode(
        test_context, "p", file_read(test_context, save_program(SOURCE, "tp=2"), MAX_PROGRAM_BYTES));
    program.items[0]->binary = (Binary){"abacus", {"beads", 5}};
    const char *path = scratch_path("foreign.shardc");
    file_write(test_context, path, program_encode(test_context, &program));
    assert_tensors(run_program(path, "", INPUTS), make_tensors(EXPECTED), "another CPU");
    assert_contains(notices(), "compiled for abacus, which this CPU cannot run");
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_program_is_the_same_as_its_source);
    tcase_add_test(tests, fetching_less_takes_a_merged_collective_apart);
    tcase_add_test(tests, fetching_less_needs_fewer_steps_and_inputs);
    if (on_cuda())
        return;
    tcase_add_test(tests, a_program_keeps_aliases_and_sites);
    tcase_add_loop_test(tests, a_contradicting_option_is_bad_usage, 0, COUNT_OF(CONTRADICTIONS));
    tcase_add_test(tests, a_program_gives_back_what_it_was_compiled_from);
    tcase_add_test(tests, a_program_keeps_the_name_of_a_machine_but_not_the_path_of_one);
    tcase_add_test(tests, a_program_of_version_6_says_that_it_has_no_source);
    tcase_add_test(tests, compiling_twice_gives_the_same_bytes);
    tcase_add_test(tests, kernels_for_another_cpu_are_compiled_again);
}
