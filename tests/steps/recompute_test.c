// Computing values again saves memory, and changes no bit.
#include "tests/training/trainers.h"

#include "api/internal.h"
#include "plan/forecast/forecast.h"

#define BLOCKS                                                                                              \
    "const drop = 0.0\ndim batch\ninput x: f32[batch, 3, 8]\n"                                              \
    "module Block(x) {\n  layer a = layer_norm(8)\n  layer qkv = linear(8, 24)\n  layer o = linear(8, 8)\n" \
    "  layer b = rms_norm(8)\n  layer gate = linear(8, 16, bias = false)\n"                                 \
    "  layer up = linear(8, 16, bias = false)\n  layer down = linear(16, 8, bias = false)\n"                \
    "  q, k, v = split(qkv(a(x)), 3)\n  x = x + o(attention(q, k, v, 2, causal = true))\n  n = b(x)\n"      \
    "  return x + dropout(down(silu(gate(n)) * up(n)), drop)\n}\n"                                          \
    "layer first = linear(8, 8)\nlayer h[3] = Block()\nlayer last = linear(8, 2)\ny = first(x)\n"           \
    "for i in 0..3 { y = h[i](y) }\ny = last(y)\nloss = mean(y * y)\noutput loss\n"                         \
    "shard \"h.*.qkv\": column\nshard \"h.*.gate\": column\nshard \"h.*.up\": column\n"                     \
    "shard \"h.*.o\": row\nshard \"h.*.down\": row\n"
#define DATA "x: f32[6, 3, 8] = 0.5 -1 2 0.25 -3 1.5 0.75 -0.125 1 -2 3"

static void train(const char *folder, const char *common, const char *own) {
    const char *options = TEXT("batch=5 steps=2 optimizer=sgd lr=0.5 save=%s %s %s", folder, common, own);
    train_and_save(open_with_data(BLOCKS, DATA, options), NULL, 2);
}

static const struct {
    const char *common, *again;
} PAIRS[] = {
    {"device=cpu dp=2 zero=3 accumulate=2", "recompute-selective"},
    {"device=cpu dtype=bf16 tp=2 sequence-parallel D=drop=0.25", "recompute-selective recompute-blocks=2"},
    {"device=cuda dtype=bf16", NULL},
};

TEST(computing_again_changes_no_bit) {
    train("kept", PAIRS[_i].common, "no-tuning=recompute-cheap");
    train("cheap", PAIRS[_i].common, "");
    assert_same_file("cheap/model.safetensors", "kept/model.safetensors");
    if (!PAIRS[_i].again)
        return;
    train("again", PAIRS[_i].common, PAIRS[_i].again);
    assert_same_file("again/model.safetensors", "kept/model.safetensors");
}

enum { BATCH = 16, LENGTH = 1024, TOKENS = BATCH * LENGTH };

// Of an SGD step on a GPU.
typedef struct {
    double launches, matmuls, read, written, peak;
} Figures;

static void count_step(const Evaluation *evaluation, const Step *step, const int64_t *sizes UNUSED,
                       void *total) {
    Figures *figures = total;
    figures->launches++;
    figures->matmuls += step->kind == STEP_MATMUL;
    VEC_EACH (address, &step->addresses)
        *(address->written ? &figures->written : &figures->read) +=
            (double)evaluation->values[address->bytes];
}

static Figures figures_of(shardc_model *model) {
    Recipe recipe;
    settings_training_recipe(&model->loaded->settings, &recipe);
    recipe.accumulates = recipe.evaluates = false;
    recipe.optimizer = OPTIMIZER_SGD;
    const Executable *executable = model_compile(model->loaded, recipe, TARGET_CUDA);
    const int64_t dims[] = {BATCH, LENGTH};
    Evaluation evaluation = evaluate_batched(test_context, executable, dims, 0, (Batching){BATCH, 1});
    Scenario scenario = {executable, dims, .batching = UNBATCHED};
    Figures figures = {.peak = (double)forecast_scenario(test_context, scenario).peak_bytes};
    VEC_EACH (segment, &executable->segments)
        if (segment->routine == ROUTINE_STEP)
            visit_steps(test_context, &evaluation, segment, count_step, &figures);
    return figures;
}

#define LLAMA "llama.sg", "D=width=512 D=hidden=2048 D=heads=8 D=kv_heads=2"

static Figures example(const char *file, const char *sizes, const char *options) {
    return figures_of(open_path(TEXT(PROJECT_FOLDER "/examples/%s", file),
                                TEXT("dtype=bf16 D=layers=4 %s %s", sizes, options)));
}

// For each token and layer, in units of the width. A norm's output has 2 bytes, a product 4 * 2, and a sum
// gives way to a term of half its 4 bytes. That sum is not written, and its two readers load 2 more each.
// With dropout the sums are kept.
static const struct {
    const char *file, *sizes;
    double width, saved, written;
} EXAMPLES[] = {{LLAMA, 512, 2 * 2 + 8 + 2, 2 * 2 + 8 - 4},
                {"gpt2.sg", "", 768, 2 * 2 + 2, 2 * 2 - 4},
                {"gpt2.sg", "D=drop=0.1", 768, 2 * 2, 2 * 2}};

TEST(cheap_recomputation_costs_only_its_writes) {
    Figures again = example(EXAMPLES[_i].file, EXAMPLES[_i].sizes, "");
    Figures kept = example(EXAMPLES[_i].file, EXAMPLES[_i].sizes, "no-tuning=recompute-cheap");
    double unit = 4 * TOKENS * EXAMPLES[_i].width;
    ck_assert_double_le(again.launches, kept.launches);
    ck_assert_double_le((again.read - kept.read) / unit, 4.01);
    ck_assert_double_le((again.written - kept.written) / unit, EXAMPLES[_i].written + 0.01);
    // The peak may come when the last layer's values have been written again.
    ck_assert_double_ge((kept.peak - again.peak) / unit, 0.75 * EXAMPLES[_i].saved);
}

TEST(each_recomputed_block_trades_matmuls_for_memory) {
    Figures last = example(LLAMA, ""), all = example(LLAMA, "recompute");
    double matmuls_of_block = (all.matmuls - last.matmuls) / 4;
    ck_assert_double_gt(matmuls_of_block, 0);
    for (int blocks = 1; blocks <= 4; blocks++) {
        Figures next = example(LLAMA, TEXT("recompute-blocks=%d", blocks));
        ck_assert_double_eq(next.matmuls, last.matmuls + matmuls_of_block);
        ck_assert_double_lt(next.peak, last.peak);
        last = next;
    }
    ck_assert_double_eq(last.peak, all.peak);
    ck_assert_double_eq(example(LLAMA, "recompute-blocks=9").peak, all.peak);
}

// GELU's result goes too, which has four times the width.
TEST(selective_recomputation_repeats_no_matmul) {
    Figures plain = example("gpt2.sg", "", "no-tuning=rounded-weights");
    Figures selective = example("gpt2.sg", "", "recompute-selective");
    ck_assert_double_eq(selective.matmuls, plain.matmuls);
    ck_assert_double_ge(plain.peak - selective.peak, 4.0 * TOKENS * 2 * 4 * 768);
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, computing_again_changes_no_bit, 0, COUNT_OF(PAIRS));
    tcase_add_loop_test(tests, cheap_recomputation_costs_only_its_writes, 0, COUNT_OF(EXAMPLES));
    tcase_add_test(tests, each_recomputed_block_trades_matmuls_for_memory);
    tcase_add_test(tests, selective_recomputation_repeats_no_matmul);
}
