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

TEST(results_and_gradients_match_the_cpu) {
    setenv("GPUSIM_ARCH", MODELS[_i].architecture, true);
    shardc_tensors *got = results_on("cuda", _i), *expected = results_on("cpu", _i);
    for (int i = 0; i < shardc_tensors_count(expected); i++) {
        const char *name = shardc_tensors_info(expected, i).name;
        Floats own = floats_of(got, name), wanted = floats_of(expected, name);
        double error = 0, size = 0;
        for (int64_t j = 0; j < wanted.count; j++) {
            error += pow((double)own.values[j] - wanted.values[j], 2);
            size += pow(wanted.values[j], 2);
        }
        ck_assert_msg(sqrt(error) <= MODELS[_i].tolerance * sqrt(size), "%s is off by %g of %g", name,
                      sqrt(error), sqrt(size));
    }
}

TEST(gpt2_copies_nothing_and_multiplies_aligned_rows) {
    shardc_model *model =
        open_path(PROJECT_FOLDER "/examples/gpt2.sg",
                  "device=cuda dtype=bf16 grad=loss fetch=loss D=layers=1 D=batch=2 D=seq=8");
    const char *source = NULL;
    must(shardc_model_emit(model, "cuda", &source));
    ck_assert_ptr_null(strstr(source, " copy_"));
    const Executable *executable = model_executable(model, TARGET_CUDA);
    Evaluation evaluation =
        evaluate_formulas(test_context, executable, preset_dims(test_context, executable), 0);
    static const int strides[] = {MATMUL_A_LEADING, MATMUL_B_LEADING, MATMUL_M, MATMUL_N, MATMUL_K};
    VEC_EACH (step, &executable->steps)
        for (int i = 0; step->kind == STEP_MATMUL && i < COUNT_OF(strides); i++)
            ck_assert_int_eq(formula_value(test_context, &evaluation, step->sizes.items[strides[i]]) % 8, 0);
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, results_and_gradients_match_the_cpu, 0, COUNT_OF(MODELS));
    tcase_add_test(tests, gpt2_copies_nothing_and_multiplies_aligned_rows);
}
