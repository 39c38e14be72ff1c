// What only CUDA does to a model in 16 bits: tensor cores, padded rows, and values that are never stored.
#include "tests/models/run.h"

#include "api/internal.h"
#include "runtime/inputs.h"

#include <math.h>
#include <stdlib.h>

#define CASES PROJECT_FOLDER "/tests/cases/"

// Each has heads of 64 and a vocabulary that needs padding. The second has such a hidden size too. sm_75
// falls back to the plain attention kernels.
static const struct {
    const char *name, *options, *architecture;
    double tolerance; // as for the trials in trials.sh
} MODELS[] = {
    {"gpt2", "dtype=bf16 D=width=64 D=heads=1 D=drop=0.1 training", "sm_75", 5e-2},
    {"llama", "dtype=f16 D=width=128 D=heads=2 D=kv_heads=1 D=hidden=131 tp=2", "sm_90", 1e-2},
};

static shardc_tensors *results_on(const char *device, int index) {
    const char *folder = format_string(test_context, CASES "%s", MODELS[index].name);
    shardc_model *model = open_path(
        format_string(test_context, "%s/model.sg", folder),
        format_string(test_context, "device=%s grad=loss D=layers=1 %s", device, MODELS[index].options));
    const char *source = NULL;
    must(shardc_model_emit(model, "cuda", &source));
    assert_contains(source, "sc_tensor_attention_key_grad<64, ");
    return run_model(model, NULL, open_tensors(format_string(test_context, "%s/inputs.safetensors", folder)));
}

static void assert_near(shardc_tensors *got, shardc_tensors *expected, double tolerance) {
    for (int i = 0; i < shardc_tensors_count(expected); i++) {
        const char *name = shardc_tensors_info(expected, i).name;
        Floats own = floats_of(got, name), wanted = floats_of(expected, name);
        double error = 0, size = 0;
        for (int64_t j = 0; j < wanted.count; j++) {
            error += pow((double)own.values[j] - wanted.values[j], 2);
            size += pow(wanted.values[j], 2);
        }
        ck_assert_msg(sqrt(error) <= tolerance * sqrt(size), "%s is off by %g of %g", name, sqrt(error),
                      sqrt(size));
    }
}

TEST(results_and_gradients_match_the_cpu) {
    setenv("GPUSIM_ARCH", MODELS[_i].architecture, true);
    assert_near(results_on("cuda", _i), results_on("cpu", _i), MODELS[_i].tolerance);
}

// The rows of the logits are not aligned. One loss is split, one is smoothed, and one scales its own
// gradient.
TEST(losses_match_the_cpu_in_one_pass_and_in_two) {
    const char *text =
        "dim n\ninput x: f32[n, 4]\ninput t: i64[n]\nlayer a = linear(4, 263, bias = false)\n"
        "layer b = linear(4, 263, bias = false)\nshard \"a\": column\n"
        "first = cross_entropy(a(x), t)\nsecond = cross_entropy(b(x), t, label_smoothing = 0.1)\n"
        "third = cross_entropy(b(x * x), t)\nloss = first + 2 * second + third * third\noutput loss";
    const char *inputs = "x: f32[5, 4] = 30 -10 20 5 -40 15 60; t: i64[5] = 0 262 -100 131 7";
    const char *options = _i ? "device=cuda grad=loss no-tuning=all" : "device=cuda grad=loss tp=2";
    assert_tensors(run_text(text, options, NULL, inputs),
                   run_text(text, "device=cpu grad=loss no-tuning=all", NULL, inputs), options);
}

TEST(gpt2_copies_nothing_and_multiplies_aligned_rows) {
    shardc_model *model =
        open_path(PROJECT_FOLDER "/examples/gpt2.sg",
                  "device=cuda dtype=bf16 grad=loss fetch=loss D=layers=1 D=batch=2 D=seq=8");
    const char *source = NULL;
    must(shardc_model_emit(model, "cuda", &source));
    ck_assert_ptr_null(strstr(source, " copy_"));
    const Executable *executable = model_executable(model->loaded, TARGET_CUDA);
    Evaluation evaluation =
        evaluate_formulas(test_context, executable, preset_dims(test_context, executable), 0);
    static const int strides[] = {MATMUL_A_LEADING, MATMUL_B_LEADING, MATMUL_M, MATMUL_N, MATMUL_K};
    VEC_EACH (step, &executable->steps)
        for (int i = 0; step->kind == STEP_MATMUL && i < COUNT_OF(strides); i++)
            ck_assert_int_eq(formula_value(test_context, &evaluation, step->sizes.items[strides[i]]) % 8, 0);
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, results_and_gradients_match_the_cpu, 0, COUNT_OF(MODELS));
    tcase_add_loop_test(tests, losses_match_the_cpu_in_one_pass_and_in_two, 0, 2);
    tcase_add_test(tests, gpt2_copies_nothing_and_multiplies_aligned_rows);
}
