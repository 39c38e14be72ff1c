// Which models get a cache, what is refused, and compiled programs.
#include "tests/generate/texts.h"

#include "api/internal.h"
#include "runtime/formulas.h"

#define COUNTING PROJECT_FOLDER "/tests/program/models/counting.sg"

static const char *source_with(const char *shape, const char *body) {
    return format_string(test_context,
                         "dim batch, seq\ninput input_ids: i64%s\ninput other: f32[batch, seq, 4]\n"
                         "param table: f32[4, 4] = normal(1)\nx = table[input_ids]\n%s\noutput logits\n",
                         shape, body);
}

static const Executable *step_of(shardc_model *model) {
    return model_compile(model->loaded, settings_generation_recipe(&model->loaded->settings), TARGET_CPU);
}

static const struct {
    const char *body;
    Decoding decoding;
} VERDICTS[] = {
    {"logits = softmax(x) + sum(x, -1, true) + x * positions(x)", DECODING_CACHED},
    {"logits = transpose(exp(transpose(x, 0, 1)), 0, 1)", DECODING_CACHED},
    {"logits = reshape(matmul(reshape(x, [-1, 4]), table), [batch, seq, 4])", DECODING_CACHED},
    {"logits = reshape(tanh(reshape(x, [-1])), [batch, seq, 4])", DECODING_CACHED},
    {"logits = concat(split(x, 2))", DECODING_CACHED},
    {"logits = attention(x, table, table, 2)", DECODING_CACHED},
    {"h = transpose(reshape(x, [batch, seq, 2, 2]), 1, 2)\n"
     "logits = reshape(transpose(attention(rope(h, 1), h, h, 1, causal = true), 1, 2), [batch, seq, 4])",
     DECODING_CACHED},
    {"logits = x / seq", DECODING_CAUSAL},
    {"logits = x * batch", DECODING_CAUSAL},
    {"logits = x + split(table, [seq, 4 - seq], 0)[0]", DECODING_CAUSAL},
    {"logits = x - mean(x, 0)", DECODING_CAUSAL},
    {"logits = attention(x, table, table, 2, causal = true)", DECODING_CAUSAL},
    {"logits = attention(x, x, x, 2)", DECODING_MIXED},
    {"logits = x - max(x, 1, true)", DECODING_MIXED},
    {"logits = softmax(x, 1)", DECODING_MIXED},
    {"logits = matmul(matmul(x, transpose(x, 1, 2)), x)", DECODING_MIXED},
    {"a, b = split(x, [1, seq - 1], 1)\nlogits = concat([b, a], 1)", DECODING_MIXED},
    {"logits = reshape(transpose(x, 1, 2), [batch, seq, 4])", DECODING_MIXED},
    {"logits = reshape(transpose(x, 0, 1), [batch, seq, 4])", DECODING_MIXED},
    {"flat = reshape(x, [1, -1, 4])\nlogits = reshape(rope(flat, 2), [batch, seq, 4])", DECODING_MIXED},
};

TEST(only_what_treats_positions_apart_is_cached) {
    const Executable *step = step_of(open_text(source_with("[batch, seq]", VERDICTS[_i].body), ""));
    ck_assert_int_eq(step->decoding, VERDICTS[_i].decoding);
    ck_assert_int_eq(strstr(notices(), "recomputes the text") == NULL,
                     VERDICTS[_i].decoding == DECODING_CACHED);
}

static int64_t cache_bytes(const Executable *step, int rank) {
    Evaluation evaluation = evaluate_formulas(test_context, step, (int64_t[]){1, 1, 16}, rank);
    return plan_memory(test_context, &evaluation, true).arena_bytes[ARENA_CACHE];
}

// 6 query heads read 2 KV heads. On 3 ranks, only the middle one needs both.
TEST(a_rank_caches_only_the_heads_that_it_reads) {
    const char *path = PROJECT_FOLDER "/tests/hub/folders/llama/model";
    const int64_t one_head = (int64_t)sizeof(float[2][2][16][8]);
    ck_assert_int_eq(cache_bytes(step_of(open_path(path, "tp=1")), 0), 2 * one_head);
    ck_assert_int_eq(cache_bytes(step_of(open_path(path, "tp=2")), 1), one_head);
    for (int rank = 0; rank < 3; rank++)
        ck_assert_int_eq(cache_bytes(step_of(open_path(path, "tp=3")), rank), (1 + (rank == 1)) * one_head);
    ck_assert_int_eq(cache_bytes(step_of(open_path(path, "tp=7")), 6), 0);
}

TEST(a_prefill_works_out_one_row_of_logits) {
    const Executable *step = step_of(open_path(PROJECT_FOLDER "/tests/hub/folders/gpt2/model", "tp=2"));
    Evaluation evaluation = evaluate_formulas(test_context, step, (int64_t[]){3, 10, 16}, 0);
    Text rows = {.context = test_context};
    VEC_EACH (each, &step->steps) {
        ck_assert_int_ne(each->kind, STEP_ALLGATHER);
        if (each->kind == STEP_MATMUL)
            text_printf(&rows, "%d ", (int)evaluation.values[each->sizes.items[MATMUL_M]]);
    }
    ck_assert_str_eq(text_string(&rows), "30 30 30 30 30 3 3 3 3 ");
}

static const struct {
    const char *shape, *body, *options, *prompts, *message;
} MISTAKES[] = {
    {"[batch, seq]", "logits = x", "", "1", "generate needs --max-new-tokens"},
    {"[batch, seq]", "logits = x", "max-new-tokens=1", "1;", "a prompt has from 1 to"},
    {"[batch, seq]", "logits = x", "max-new-tokens=1", "1;2,4",
     "prompt 2 has the id 4, but the model's ids are from 0 to 3"},
    {"[batch, seq]", "logits = x", "max-new-tokens=1 eos=1,9", "1", "--eos has the id 9"},
    {"[batch, seq]", "logits = x + other", "max-new-tokens=1", "1", "also needs the input other"},
    {"[batch, seq]", "logits = sum(x, 1)", "max-new-tokens=1", "1", "logits is f32[batch, 4], but"},
    {"[batch, seq, 1]", "logits = x", "max-new-tokens=1", "1", "integers of shape [batch, seq] or [seq]"},
    {"[1, seq]", "logits = x", "max-new-tokens=1", "1;2", "room for a batch of 1, but there are 2 prompts"},
    {"[batch, 3]", "logits = x", "max-new-tokens=3", "1,2", "takes 4 positions, but the context is 3"},
    {"[batch, 3]", "logits = softmax(x, 1)", "max-new-tokens=1", "1", "padding a shorter text changes"},
    {"[batch, seq]", "logits = x + table[positions(input_ids)]", "max-new-tokens=2", "1,2,3,0",
     "5 positions are more than the 4 of the context"},
    {"[batch, seq]", "logits = table[limit_positions(input_ids, 2, \"my reason\")]", "max-new-tokens=0",
     "1,2,3", "test.sg:6:16: error: 3 positions are more than the 2 of my reason; a prompt of 3 ids"},
    {"[batch, seq]", "logits = x + table[positions(input_ids) + 2]", "max-new-tokens=3", "1", "is 4, but"},
    {"[batch, seq]", "logits = log(x - 99)", "max-new-tokens=1", "1",
     "new token 1 of the prompt are not finite"},
};

TEST(mistakes_are_named) {
    shardc_model *model = open_text(source_with(MISTAKES[_i].shape, MISTAKES[_i].body), "");
    assert_contains(generate_error(model, MISTAKES[_i].options, MISTAKES[_i].prompts), MISTAKES[_i].message);
}

TEST(a_model_needs_the_two_names) {
    assert_contains(generate_error(open_text("input x: i64[1, 2]\nlogits = x\noutput logits", ""), "", "1"),
                    "the input 'input_ids'");
    assert_contains(generate_error(open_text("input input_ids: i64[1, 2]\noutput input_ids", ""), "", "1"),
                    "the output 'logits'");
}

// Position i adds 10 to the logit of id 3 - i. The second attention is causal by a mask that is written out.
TEST(a_fixed_length_is_padded) {
    const char *mixed = _i ? "matmul(softmax(matmul(x, transpose(x, 1, 2)) + mask), x)"
                           : "attention(x, x, x, 1, causal = true)";
    const char *body = format_string(
        test_context, "param places: f32[4, 4]\nparam mask: f32[4, 4]\nlogits = %s + places", mixed);
    shardc_tensors *weights =
        make_tensors("table: f32[4, 4] = 1 0 0; places: f32[4, 4] = 0 0 0 10 0 0 10 0 0 10 0 0 10 0 0 0;"
                     "mask: f32[4, 4] = 0 -1e9 -1e9 -1e9 0 0 -1e9 -1e9 0 0 0 -1e9 0 0 0 0");
    shardc_generator *generator = generator_of(open_text(source_with("[2, 4]", body), ""), weights);
    ck_assert_str_eq(generate(generator, "max-new-tokens=3", "0;0,0;1").added, "3,2,1;2,1,0;3,2,1");
}

static void assert_counts_on(const char *path) {
    shardc_tensors *weights =
        make_tensors("words.weight: f32[3, 3] = 9 0 0 0; head.weight: f32[3, 3] = 0 0 1 1 0 0 0 1 0");
    shardc_model *model = open_path(path, "");
    ck_assert_str_eq(generate(generator_of(model, weights), "max-new-tokens=4", "0;2,1").added,
                     "1,2,0,1;2,0,1,2");
    assert_contains(generate_error(model, "max-new-tokens=9", "0"),
                    "9 positions are more than the 8 of the context");
}

TEST(a_program_generates) {
    must(shardc_model_save(open_path(COUNTING, "tp=2 for=generate"), NULL, scratch_path("program")));
    assert_counts_on(scratch_path("program"));
    shardc_tensors *outputs = NULL;
    assert_contains(message_of(try_run(open_path(scratch_path("program"), ""), NULL, NULL, &outputs)),
                    "holds only '--for generate'");
    assert_contains(
        generate_error(open_path(PROJECT_FOLDER "/tests/fixtures/program-v6.shardc", ""), "", "1"),
        "compile its source with --for generate");
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, only_what_treats_positions_apart_is_cached, 0, COUNT_OF(VERDICTS));
    tcase_add_test(tests, a_rank_caches_only_the_heads_that_it_reads);
    tcase_add_test(tests, a_prefill_works_out_one_row_of_logits);
    tcase_add_loop_test(tests, mistakes_are_named, 0, COUNT_OF(MISTAKES));
    tcase_add_test(tests, a_model_needs_the_two_names);
    tcase_add_loop_test(tests, a_fixed_length_is_padded, 0, 2);
    tcase_add_test(tests, a_program_generates);
}
