// Merged matmuls: how many are left, what they cost, and their results against the switch off.
#include "tests/training/trainers.h"

#include "api/internal.h"
#include "plan/forecast/forecast.h"

#include <math.h>

#define OFF "no-tuning=merge-matmuls"
#define STACK                                                                     \
    "input x: f32[batch, seq, 32]\nlayer h[layers] = Block()\ny = x\n"            \
    "for i in 0..layers { y = h[i](y) }\nloss = mean(y * x)\noutput y, loss\n"    \
    "shard \"h.*.q\": column\nshard \"h.*.k\": column\nshard \"h.*.v\": column\n" \
    "shard \"h.*.o\": row\nshard \"h.*.up\": column\nshard \"h.*.down\": row\n"

// With `biased`, it is like Qwen2.
#define DECODER                                                                                              \
    "const layers = 1\nconst biased = false\ndim batch, seq\nmodule Block(x) {\nlayer n1 = rms_norm(32)\n"   \
    "layer q = linear(32, 32, biased)\nlayer k = linear(32, 16, biased)\nlayer v = linear(32, 16, biased)\n" \
    "layer o = linear(32, 32, false)\nlayer n2 = rms_norm(32)\nlayer gate = linear(32, 68, false)\n"         \
    "layer up = linear(32, 68, false)\nlayer down = linear(68, 32, false)\na = n1(x)\n"                      \
    "x = x + o(attention(rope(q(a), 4), rope(k(a), 2), v(a), 4, kv_heads = 2, causal = true))\n"             \
    "m = n2(x)\nreturn x + down(silu(gate(m)) * up(m))\n}\n" STACK "shard \"h.*.gate\": column\n"

// From three ranks on, some share a KV head. They gather it, or else each computes all.
static const char LLAMA[] = DECODER;
static const char WHOLE_KV[] = DECODER "shard \"h.*.k\": replicate\nshard \"h.*.v\": replicate";

// The gradient of the residual stream is a term of the same sum as those of q, k and v.
static const char BERT[] =
    "const layers = 1\ndim batch, seq\nmodule Block(x) {\n"
    "layer q = linear(32, 32)\nlayer k = linear(32, 32)\nlayer v = linear(32, 32)\nlayer o = linear(32, 32)\n"
    "layer n1 = layer_norm(32)\nlayer up = linear(32, 48)\nlayer down = linear(48, 32)\n"
    "x = n1(x + o(attention(q(x), k(x), v(x), 4)))\nreturn x + down(gelu(up(x)))\n}\n" STACK;

#define DATA "x: f32[4, 3, 32] = 0.5 -1 2 0.25 -3 1.5 0.75 -0.125 1 -2 3"

static const Executable *compiled(const char *text, const char *options, Recipe recipe, Target target) {
    return model_compile(open_text(text, options)->loaded, recipe, target);
}

static int count_steps(const Executable *executable, const char *type) {
    int count = 0;
    VEC_EACH (step, &executable->steps) {
        for (int i = 0; i < step_part_count(step); i++) {
            Step part = step_part(step, i);
            count += starts_with(step_type(executable, &part), type);
        }
    }
    return count;
}

static const struct {
    const char *text, *options;
    Recipe recipe;
    int matmuls;
    bool may_copy; // what uneven pieces or columns are gathered into or scattered from
} LAYERS[] = {
    {LLAMA, "", {.trains = true}, .matmuls = 12},
    {LLAMA, "", {DTYPE_BF16, .trains = true, .accumulates = true}, .matmuls = 12},
    {LLAMA, "D=biased=true", {DTYPE_F16, .trains = true}, .matmuls = 12},
    {LLAMA, "tp=2 dp=2 zero=1 sequence-parallel", {DTYPE_BF16, .trains = true}, .matmuls = 12},
    {LLAMA, "dp=2 zero=2", {.trains = true, .accumulates = true}, .matmuls = 12},
    {LLAMA, "dp=2 zero=3", {DTYPE_BF16, .trains = true}, .matmuls = 12},
    {LLAMA, "dp=3 zero=3", {.trains = true}, 12, true},
    {LLAMA, "tp=3", {DTYPE_BF16, .trains = true}, 12, true},
    {LLAMA, "tp=4 D=biased=true", {DTYPE_BF16, .trains = true}, 12, true},
    {WHOLE_KV, "tp=4", {DTYPE_BF16, .trains = true}, .matmuls = 12},
    {WHOLE_KV, "tp=3", {.trains = true}, 12 + 3, true}, // beside uneven queries
    // All but the last of the forward pass run twice.
    {LLAMA, "", {DTYPE_BF16, .trains = true, .recomputes = true}, .matmuls = 12 + 3},
    {LLAMA, "", {DTYPE_BF16, .gradient = GRADIENT_OF_OUTPUT, .differentiated = "loss"}, .matmuls = 12},
    {LLAMA, "tp=2", {.precision = DTYPE_BF16}, .matmuls = 4},
    {BERT, "", {DTYPE_BF16, .trains = true}, .matmuls = 12},
    {BERT, "tp=3 dp=2", {.trains = true}, .matmuls = 12},
    {BERT, "", {.precision = DTYPE_F32}, .matmuls = 4},
};

// Counted between two depths, since the first layer needs no gradient for its input.
TEST(a_layer_has_four_matmuls_in_each_form_and_copies_nothing) {
    const char *text = LAYERS[_i].text, *options = LAYERS[_i].options;
    for (Target target = 0; target < TARGET_COUNT; target++) {
        const Executable *one = compiled(text, options, LAYERS[_i].recipe, target);
        const Executable *two = compiled(text, TEXT("D=layers=2 %s", options), LAYERS[_i].recipe, target);
        ck_assert_int_eq(count_steps(two, "matmul") - count_steps(one, "matmul"), LAYERS[_i].matmuls);
        if (!LAYERS[_i].may_copy)
            ck_assert_int_le(
                count_steps(one, "copy"),
                count_steps(compiled(text, TEXT(OFF " %s", options), LAYERS[_i].recipe, target), "copy"));
    }
}

TEST(a_generated_token_takes_four_matmuls_a_layer) {
    shardc_model *model = open_path(PROJECT_FOLDER "/tests/cases/llama/model.sg", "tp=3");
    const Executable *program =
        model_compile(model->loaded, (Recipe){DTYPE_BF16, .generates = true}, TARGET_CUDA);
    ck_assert_int_eq(count_steps(program, "matmul"), 2 * 4 + 1);
}

TEST(biases_and_totals_stay_in_the_matmuls) {
    const Executable *program =
        compiled(BERT, "", (Recipe){DTYPE_BF16, .trains = true, .accumulates = true}, TARGET_CUDA);
    int biased = 0, totals = 0;
    VEC_EACH (step, &program->steps) {
        biased += step->kind == STEP_MATMUL && matmul_has_bias(step);
        totals += step->kind == STEP_MATMUL && step->sizes.count > MATMUL_KEEPS_TOTAL;
    }
    ck_assert_int_eq(biased, 1);
    ck_assert_int_eq(totals, 4);
}

static int64_t peak_bytes(const char *options) {
    const Executable *program = compiled(LLAMA, options, (Recipe){DTYPE_BF16, .trains = true}, TARGET_CUDA);
    return forecast_scenario(test_context, (Scenario){program, (int64_t[]){8, 128}, .batching = UNBATCHED})
        .peak_bytes;
}

// The values would otherwise keep the queries and keys from before rope alive.
TEST(a_layer_keeps_no_more_for_the_backward_pass) {
    ck_assert_int_le(peak_bytes("D=layers=8") - peak_bytes("D=layers=4"),
                     peak_bytes("D=layers=8 " OFF) - peak_bytes("D=layers=4 " OFF));
}

// Each within that share of its largest.
static void assert_near(shardc_tensors *got, shardc_tensors *expected, double share) {
    ck_assert_int_eq(shardc_tensors_count(got), shardc_tensors_count(expected));
    for (int i = 0; i < shardc_tensors_count(expected); i++) {
        const char *name = shardc_tensors_info(expected, i).name;
        Floats own = floats_of(got, name), wanted = floats_of(expected, name);
        double largest = 0;
        for (int64_t j = 0; j < wanted.count; j++)
            largest = fmax(largest, fabsf(wanted.values[j]));
        for (int64_t j = 0; j < wanted.count; j++)
            ck_assert_msg(fabsf(own.values[j] - wanted.values[j]) <= share * largest, "%s has %g for %g",
                          name, own.values[j], wanted.values[j]);
    }
}

static const struct {
    const char *text, *options;
    double share; // or 0 for the harness's own
} RUNS[] = {
    {LLAMA, "D=biased=true tp=3 isolate-buffers", 0},
    {LLAMA, "dp=2 zero=3 dtype=bf16", 4.0 / 256},
    {WHOLE_KV, "tp=4", 0},
    {BERT, "tp=3", 0},
};

TEST(results_and_gradients_are_those_of_separate_matmuls) {
    const char *options = TEXT("grad=loss %s", RUNS[_i].options);
    shardc_tensors *got = run_text(RUNS[_i].text, options, NULL, DATA);
    shardc_tensors *expected = run_text(RUNS[_i].text, TEXT("%s " OFF, options), NULL, DATA);
    if (RUNS[_i].share)
        assert_near(got, expected, RUNS[_i].share);
    else
        assert_tensors(got, expected, options);
}

// LAMB's ratios show whether each weight is still a tensor of its own, also where they share a launch.
TEST(a_checkpoint_is_that_of_separate_matmuls) {
    for (int off = 0; off < 2; off++) {
        const char *options =
            TEXT("batch=4 accumulate=2 optimizer=lamb lr=0.01 steps=2 save=%d %s", off, off ? OFF : "");
        train_and_save(open_with_data(LLAMA, DATA, options), NULL, 2);
    }
    assert_tensors(open_tensors("0/model.safetensors"), open_tensors("1/model.safetensors"), "merged");
}

#define SMALL                                                                            \
    "input x: f32[2, 4]\nlayer a = linear(4, 3, false)\nlayer b = linear(4, 3, false)\n" \
    "layer c = linear(4, 3, false)\n"

static const struct {
    const char *text;
    int matmuls;
} ODD[] = {
    {SMALL "y = a(x) * b(x) + a(x * x) * b(x * x)\noutput y", 2},
    {SMALL "y = a(x) * b(x) + b(x * x) * c(x * x)\noutput y", 3}, // b cannot lie beside both
    {SMALL "y = a(x) * b(x)\nz = c(x)\noutput y, z", 2},
    {"input x: f32[2, 64]\nlayer a = linear(64, 8)\nlayer b = linear(64, 1)\ny = a(x) * b(x)\noutput y", 2},
    {SMALL "input ids: i64[2]\ny = cross_entropy(a(x), ids) + cross_entropy(b(x), ids)\noutput y", 2},
    {SMALL "layer d = conv1d(4, 3)\nlayer e = conv1d(4, 3)\ny = d(x) * e(x)\noutput y", 2},
    {SMALL "layer d = linear(4, 3, tie = a)\ny = a(x) * tanh(b(x)) * d(x * x) * c(x)\noutput y", 2},
};

TEST(layers_are_merged_only_where_their_weights_can_be_neighbours) {
    const Executable *program = compiled(ODD[_i].text, "", (Recipe){0}, TARGET_CPU);
    ck_assert_int_eq(count_steps(program, "matmul"), ODD[_i].matmuls);
    ck_assert_int_eq(count_steps(program, "copy"), 0);
}

// The weights and the gradients of merged layers are parts of buffers.
TEST(a_stored_program_keeps_its_tensors_apart) {
    const char *text = ODD[2].text, *path = scratch_path("model.shardc"), *x = "x: f32[2, 4] = count";
    const char *weights = "a.weight: f32[3, 4] = 1 2 -1; b.weight: f32[3, 4] = 0.5 -2 1 3 -1";
    must(shardc_model_save(open_text(text, "grad=y"), NULL, path));
    shardc_tensors *got =
        run_model(open_path(path, "grad=y fetch=y,grad.b.weight"), make_tensors(weights), make_tensors(x));
    assert_tensors(got, run_text(text, "grad=y fetch=y,grad.b.weight " OFF, weights, x), "from the program");
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, results_and_gradients_are_those_of_separate_matmuls, 0, COUNT_OF(RUNS));
    if (on_cuda()) {
        tcase_add_test(tests, a_checkpoint_is_that_of_separate_matmuls);
        return;
    }
    tcase_add_loop_test(tests, a_layer_has_four_matmuls_in_each_form_and_copies_nothing, 0, COUNT_OF(LAYERS));
    tcase_add_test(tests, a_generated_token_takes_four_matmuls_a_layer);
    tcase_add_test(tests, biases_and_totals_stay_in_the_matmuls);
    tcase_add_test(tests, a_layer_keeps_no_more_for_the_backward_pass);
    tcase_add_loop_test(tests, layers_are_merged_only_where_their_weights_can_be_neighbours, 0,
                        COUNT_OF(ODD));
    tcase_add_test(tests, a_stored_program_keeps_its_tensors_apart);
}
