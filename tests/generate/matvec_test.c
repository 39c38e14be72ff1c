// The fused matrix-vector kernels of CUDA, on the simulator. Logits are compared with those of plain runs on
// one CPU rank.
#include "tests/generate/texts.h"

#include "runtime/parameters.h"
#include "tests/gpusim/counts.h"

// What no known model has around its products. In turn: conv1d layers in parts, an epilogue that would read
// what the prologue stores, neighbours as pairs, three columns for one result, a softmax as a prologue,
// packed weights whose runs cross rows, and a product that two kernels read.
static const char ODD[] =
    "dim batch, seq\ninput input_ids: i64[batch, seq]\n"
    "param table: f32[11, 20] = normal(1)\n"
    "layer first = layer_norm(20)\nlayer qkv = conv1d(20, 48)\nlayer mix = conv1d(16, 20)\n"
    "layer second = rms_norm(20)\nlayer square = linear(20, 20)\nlayer twins = linear(20, 30)\n"
    "layer three = linear(15, 39)\nlayer fine = linear(13, 22, bits = 8, groups = 2)\n"
    "layer gate = linear(22, 7, bits = 4)\nlayer up = linear(22, 7, bits = 4)\nlayer head = linear(7, 11)\n"
    "x = table[input_ids]\n"
    "q, k, v = split(10 * qkv(first(x)), 3)\n"
    "x = x + 10 * mix(attention(rope(q, 4), rope(k, 4), v, 4, causal = true))\n"
    "h = second(x)\nx = x + 10 * square(h) * h\n"
    "even, odd = split(reshape(twins(x), [batch, seq, 15, 2]), 2)\n"
    "a, b, c = split(three(reshape(100 * tanh(even) * odd, [batch, seq, 15])), 3)\n"
    "x = fine(200 * softmax(100 * a * b + 10 * c))\n"
    "y = head(500 * silu(gate(x)) * up(x))\n"
    "logits = y + mean(y * y, axis = -1, keepdim = true)\noutput logits\n"
    "shard \"qkv\": column(parts = 3)\nshard \"mix\": row\n";

// Five ranks leave one without any head.
TEST(any_model_gets_matvecs_and_keeps_its_logits) {
    static const char *const prompts[] = {"3,1", "1;2;3;4;5;6;7;8", "1,2;3;4,5"};
    shardc_generator *generator = generator_of(open_text(ODD, _i ? "device=cuda tp=5" : "device=cuda"), NULL);
    for (int i = _i ? 2 : 0; i < COUNT_OF(prompts); i++) {
        Texts texts = generate(generator, "max-new-tokens=3", prompts[i]);
        assert_as_runs(ODD, &texts, 5e-5);
    }
}

static int64_t launches_for(shardc_generator *generator, int new_ids) {
    take_sim_counts();
    generate(generator, format_string(test_context, "max-new-tokens=%d", new_ids), "1;2;3;4;5;6;7;8");
    return take_sim_counts().launches;
}

// Without a graph, each launch is counted. So many layers outweigh the launches that a token has once.
TEST(a_llama_layer_takes_five_launches) {
    enum { LAYERS = 10 };
    shardc_model *model =
        open_path(PROJECT_FOLDER "/examples/llama.sg",
                  "device=cuda dtype=bf16 no-tuning=graph D=layers=10 D=vocab=11 D=width=16 D=hidden=24 "
                  "D=heads=2 D=kv_heads=1");
    shardc_generator *generator = generator_of(model, NULL);
    launches_for(generator, 1);
    int64_t fewer = launches_for(generator, 2), more = launches_for(generator, 3);
    ck_assert_int_eq((more - fewer) / LAYERS, 5);
}

// Loading threads cut a piece anywhere, and a column layer in parts has several ranges.
TEST(any_span_of_a_transposed_weight_is_read_by_columns) {
    enum { ROWS = 19, COLUMNS = 5, COUNT = ROWS * COLUMNS };
    Port port = {.rank = 2, .initializer = {INIT_NORMAL, .deviation = 1}, .is_transposed = true};
    ParameterSource source = {&port, .extents = {2, {ROWS + 2, 9}}};
    Selection selection = {2, {{1, (Range[]){{2, ROWS}}}, {3, (Range[]){{1, 2}, {4, 0}, {6, 3}}}}};
    float by_rows[COUNT];
    parameter_read(test_context, &source, &selection, 0, COUNT, by_rows);
    for (int first = 0; first < COUNT; first += 3) {
        for (int count = 1; first + count <= COUNT; count += 9) {
            float *span = NEW_ARRAY(test_context, float, count);
            parameter_read_for_device(test_context, &source, &selection, first, count, span);
            for (int i = first; i < first + count; i++)
                ck_assert_float_eq(span[i - first], by_rows[i % ROWS * COLUMNS + i / ROWS]);
        }
    }
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, any_model_gets_matvecs_and_keeps_its_logits, 0, 2);
    tcase_add_test(tests, a_llama_layer_takes_five_launches);
    tcase_add_test(tests, any_span_of_a_transposed_weight_is_read_by_columns);
}
