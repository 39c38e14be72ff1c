// Commands that compile kernels and run them.
#include "support/file.h"
#include "tests/cli/spawn.h"
#include "tests/models/run.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define DATA " --input x=dätä=1~x.npy --weights wëights --device cpu"
#define RUN "run mödel~1.sg --tp 2" DATA
#define GIVEN "dätä=1 x.npy mödel 1.sg wëights"

static const char EXPECTED[] = "y: f32[1, 3] = 12 18 24";

static void write_materials(void) {
    scratch_file("mödel 1.sg", "dim batch\ninput x: f32[batch, 2]\nlayer fc = linear(2, 3)\ny = fc(x)\n"
                               "output y split(-1)\nshard \"fc\": column\n");
    ck_assert_int_eq(mkdir(scratch_path("wëights"), 0700), 0);
    must(shardc_tensors_save(make_tensors("fc.weight: f32[3, 2] = count; fc.bias: f32[3] = 10"),
                             scratch_path("wëights/model.safetensors")));
    Text npy = {.context = test_context};
    text_append(&npy, "\x93NUMPY\1\0\x76\0", 10);
    text_printf(&npy, "%-117s\n", "{'descr': '<f8', 'fortran_order': False, 'shape': (1, 2), }");
    text_append(&npy, (double[]){1, 2}, 2 * sizeof(double));
    file_write(test_context, scratch_path("dätä=1 x.npy"), (Bytes){npy.bytes, npy.length});
}

static void assert_file(const char *name, const char *expected) {
    assert_tensors(open_tensors(scratch_path(name)), make_tensors(expected), name);
}

TEST(run_writes_whole_tensors_and_pieces) {
    write_materials();
    Printed printed = EXPECT(0, RUN " --per-rank --threads 3 -o öut~1");
    ck_assert_str_eq(printed.out, "");
    assert_contains(printed.err, "cpu: 2 ranks on 3 threads");
    assert_file("öut 1", EXPECTED);
    assert_file("öut 1", "rank0.y: f32[1, 2] = 12 18; rank1.y: f32[1, 1] = 24");
    must(shardc_tensors_save(make_tensors("x: f32[2, 2] = 0 0 1 0"), scratch_path("in")));
    EXPECT(0, "run mödel~1.sg --tp 2 --inputs in --weights wëights --device cpu -o öut~1");
    assert_file("öut 1", "y: f32[2, 3] = 10 10 10 10 12 14");
}

TEST(a_failed_run_keeps_the_old_output) {
    write_materials();
    const char *old = scratch_file("out", "old");
    EXPECT(0, RUN " -o /dev/null");
    EXPECT(1, RUN " -D batch=2 -o out --overwrite");
    must(shardc_tensors_save(make_tensors("x: f32[100000, 2] = count"), scratch_path("large")));
    Printed cut_short = EXPECT(1, "run mödel~1.sg --tp 2 --inputs large --device cpu -o out --overwrite",
                               .resource = RLIMIT_FSIZE, .limit = 1 << 20);
    assert_contains(cut_short.err, "cannot write out: File too large");
    assert_contains(EXPECT(1, RUN " -o /dev/full").err, "cannot write /dev/full: No space left");
    assert_contains(EXPECT(1, format_string(test_context, RUN " -o %0300d", 0), "CC=nothing").err,
                    "too long");
    assert_contains(EXPECT(2, RUN " -o wëights/model.safetensors").err, "would overwrite");
    assert_contains(EXPECT(2, RUN " -o dätä=1~x.npy").err, "would overwrite");
    ck_assert_str_eq(file_read(test_context, old, 10).data, "old");
    ck_assert_str_eq(scratch_names(), "dätä=1 x.npy large mödel 1.sg out wëights");
}

TEST(missing_tools_are_named_with_the_remedy) {
    write_materials();
    assert_contains(EXPECT(1, RUN " -o out", "PATH=").err,
                    "'cc' was not found; install one (apt install gcc)");
    setenv("TMPDIR", scratch_path("."), 1);
    assert_contains(EXPECT(1, RUN " -o out", "CC=cc --no-such-flag").err, "--no-such-flag");
    ck_assert_str_eq(scratch_names(), GIVEN);
    const char *const libraries[] = {"libdnnl.so.3", "libdnnl.so.2", "libdnnl.so"};
    for (int i = 0; i < COUNT_OF(libraries); i++)
        scratch_file(libraries[i], "");
    assert_contains(EXPECT(1, RUN " -o out --no-tuning own-matmul", "LD_LIBRARY_PATH=.").err,
                    "apt install libdnnl-dev");
}

TEST(a_compiled_program_needs_no_compiler_cache_or_source) {
    write_materials();
    EXPECT(0, "compile mödel~1.sg --tp 2 --device cpu -o prögram");
    ck_assert_int_eq(unlink(scratch_path("mödel 1.sg")), 0);
    setenv("XDG_CACHE_HOME", "/dev/null", 1);
    EXPECT(0, "run prögram -o out" DATA, "PATH=");
    assert_file("out", EXPECTED);
    EXPECT(2, "run prögram --tp 3 -o out" DATA);
    assert_contains(EXPECT(2, "verify prögram").err, "give its source");
    assert_contains(EXPECT(0, "ops prögram").out, "matmul\n");
    ck_assert_int_eq(truncate(scratch_path("prögram"), 1000), 0);
    assert_contains(EXPECT(1, "run prögram -o out" DATA).err, "prögram is damaged");
}

TEST(cuda_programs_compile_without_a_gpu) {
    write_materials();
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    assert_contains(EXPECT(2, "compile mödel~1.sg --device cuda -o p").err, "--arch sm_90");
    assert_contains(EXPECT(0, "compile mödel~1.sg --tp 2 --device cuda --arch sm_90 -o p").err,
                    "cuda (sm_90)");
    assert_contains(EXPECT(0, "compile p --arch sm_80 -o q").err, "cuda (sm_80)");
    assert_contains(EXPECT(0, "compile q --emit cuda").out, "__global__");
    assert_contains(EXPECT(2, "run q -o out" DATA).err, "compiled for the cuda device");
    EXPECT(1, "run q --input x=dätä=1~x.npy -o out");
}

TEST(verify_passes_a_sound_model) {
    write_materials();
    assert_contains(EXPECT(0, "verify mödel~1.sg --tp 2 --device cpu").out, "  ok\n");
    const char *table = EXPECT(0, "verify mödel~1.sg --tp 2" DATA).out;
    assert_contains(table, "\ny                0.00e+00   7.22e-04  ok\n");
    assert_contains(table, "\ngrad.fc.weight  ");
}

TEST(verify_fails_a_result_that_is_only_rounding) {
    scratch_file("m.sg", "input x: f32[32, 1000] split(-1)\naverage = mean(x, axis = -1, keepdim = true)\n"
                         "noise = sum(x - average, axis = -1) * 1000\noutput average, noise\n");
    Printed printed = EXPECT(1, "verify m.sg --tp 3 --device cpu");
    assert_contains(printed.out, "ok\nnoise");
    assert_contains(printed.out, "DIFFERS\n");
    assert_contains(printed.err, "1 of 3 results differ");
}

TEST(export_prints_the_sizes) {
    scratch_file("m.sg", "input x: f32[1, 64]\nlayer a = conv1d(64, 32)\ny = a(x)\noutput y\n");
    ck_assert_str_eq(
        EXPECT(0, "export m.sg --packed -o klein~é/inner").out,
        "before: 2080 parameters in 8320 bytes\nafter: 2080 parameters in 2432 bytes (0.292x)\n");
    assert_contains(EXPECT(0, "verify klein~é/inner --tp 2 --device cpu").out, "grad.a.bias");
    assert_contains(EXPECT(2, "export m.sg").err, "export needs -o DIR");
    assert_contains(EXPECT(2, "export m.sg -o m.sg").err, "would overwrite");
    assert_contains(EXPECT(2, "run m.sg --packed -o out").err, "run does not take --packed");
}

static void write_large_model(void) {
    scratch_file("m.sg",
                 "const rows = 1\ninput x: f32[rows, 1024]\nparam w: f32[rows, 1024]\ny = x * w\noutput y\n");
}

TEST(what_does_not_fit_is_refused_before_drawing_or_compiling) {
    write_large_model();
    const char *message = EXPECT(1, "verify m.sg -D rows=1073741824 --device cpu", "CC=nothing").err;
    assert_contains(message, "does not fit in memory: it needs 35184372089344 bytes (32.0 TiB)");
}

TEST(limits_of_the_process_count) {
    write_large_model();
    const char *message = EXPECT(1, "verify m.sg -D rows=32768 --device cpu", "CC=nothing",
                                 .resource = _i ? RLIMIT_AS : RLIMIT_DATA, .limit = 400 << 20)
                              .err;
    assert_contains(message, "it needs 1073742336 bytes");
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, run_writes_whole_tensors_and_pieces);
    tcase_add_test(tests, a_failed_run_keeps_the_old_output);
    tcase_add_test(tests, missing_tools_are_named_with_the_remedy);
    tcase_add_test(tests, a_compiled_program_needs_no_compiler_cache_or_source);
    tcase_add_test(tests, verify_passes_a_sound_model);
    tcase_add_test(tests, export_prints_the_sizes);
    tcase_add_test(tests, verify_fails_a_result_that_is_only_rounding);
    tcase_add_test(tests, what_does_not_fit_is_refused_before_drawing_or_compiling);
    if (WITH_CUDA)
        tcase_add_test(tests, cuda_programs_compile_without_a_gpu);
    // A sanitizer maps terabytes when it starts.
    if (!SANITIZED)
        tcase_add_loop_test(tests, limits_of_the_process_count, 0, 2);
}
