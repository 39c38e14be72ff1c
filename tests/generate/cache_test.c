// What a generator saves: prefixes that the cache holds, ended texts, padding, and commands.
#include "tests/generate/texts.h"

#include "support/text.h"
#include "tests/gpusim/counts.h"

#include <stdlib.h>

#define UNEVEN_MESH "tp=3 dp=2 isolate-buffers"

static shardc_generator *cached_generator(const char *options) {
    return generator_of(open_text(CACHED, options), NULL);
}

static const char *start_of(const Ids *ids, int count) {
    Text text = {.context = test_context};
    for (int i = 0; i < count; i++)
        text_printf(&text, "%lld,", (long long)ids->items[i]);
    return text_string(&text);
}

static const char *whole(const Texts *texts, int index) {
    return start_of(&texts->whole[index], texts->whole[index].count);
}

static Texts generate_checked(shardc_generator *generator, const char *options, const char *prompts) {
    Texts texts = generate(generator, options, prompts);
    assert_as_runs(CACHED, &texts, 2e-5);
    return texts;
}

static void assert_positions(const shardc_generator *generator, int64_t reused, int64_t computed) {
    ck_assert_int_eq(shardc_generator_positions(generator).reused, reused);
    ck_assert_int_eq(shardc_generator_positions(generator).computed, computed);
}

#define JOIN(...) format_string(test_context, __VA_ARGS__)

TEST(a_text_is_continued_from_the_cache) {
    shardc_generator *generator = cached_generator("tp=1");
    Texts first = generate(generator, "max-new-tokens=3", "3,0,7,1,9");
    assert_positions(generator, 0, 7);
    Texts second = generate_checked(generator, "max-new-tokens=2", JOIN("%s4,4", whole(&first, 0)));
    assert_positions(generator, 7, 4);
    // A refused request leaves the cache alone.
    message_of(try_generate(generator, "max-new-tokens=2", "99", &first));
    generate_checked(generator, "max-new-tokens=1", JOIN("%s5", start_of(&second.whole[0], 9)));
    assert_positions(generator, 9, 1);
    generate_checked(generator, "max-new-tokens=1", "3,0,7");
    assert_positions(generator, 2, 1);
    generate_checked(generator, "max-new-tokens=1 no-reuse", "3,0,7,2");
    assert_positions(generator, 0, 4);
}

// With "no-reuse", the first cache has no room to spare.
TEST(the_cache_grows_and_its_rows_move_without_loss) {
    shardc_generator *generator = cached_generator(_i ? UNEVEN_MESH : "tp=1");
    Texts old = generate(generator, "max-new-tokens=2 no-reuse", "3,0,7,1,9;2,2,5;8,6,6,1");
    Texts grown = generate_checked(
        generator, "max-new-tokens=2",
        JOIN("%s1,1;%s;%s2,2,2,2;%s7", whole(&old, 1), whole(&old, 0), whole(&old, 2), whole(&old, 2)));
    assert_positions(generator, 4 + 6 + 5 + 5, 4 + 2 + 6 + 3);
    generate_checked(
        generator, "max-new-tokens=2",
        JOIN("%s3,3,3;%s;%s5;%s6,6", whole(&grown, 3), whole(&grown, 2), whole(&grown, 1), whole(&grown, 0)));
    ck_assert_int_eq(shardc_generator_positions(generator).reused, 8 + 11 + 8 + 8);
}

TEST(a_repeated_request_repeats_every_bit) {
    shardc_generator *generator = cached_generator("dtype=bf16");
    Texts start = generate(generator, "max-new-tokens=2", "3,0,7,1,9");
    const char *prompt = JOIN("%s4,4,2", whole(&start, 0));
    Texts first = generate(generator, "max-new-tokens=2", prompt);
    Texts again = generate(generator, "max-new-tokens=2", prompt);
    assert_positions(generator, 6, 5);
    for (int i = 0; i < 2; i++)
        ck_assert_mem_eq(first.logits[0].items[i], again.logits[0].items[i], 11 * sizeof(float));
    generate(generator, "max-new-tokens=2 seed=1", prompt);
    assert_positions(generator, 9, 2);
}

#define ENDING "max-new-tokens=7 temperature=9 seed=3"
#define TWELVE "1;2;3;4;5;6;7;8;9;10;1;2"

// Under dp, a group whose texts have ended may run idle rows beside the other's. A GPU has steps in flight.
TEST(ended_texts_leave_the_batch_and_can_be_continued) {
    shardc_generator *generator = cached_generator(_i ? UNEVEN_MESH : "tp=1");
    Texts all = generate(generator, ENDING, TWELVE);
    Texts ended = generate_checked(generator, ENDING " eos=1,2,3,4", TWELVE);
    Text prompts = {.context = test_context};
    int64_t positions = 0, longest = 0;
    for (int i = 0; i < ended.count; i++) {
        int count = ended.logits[i].count;
        ck_assert_mem_eq(ended.whole[i].items, all.whole[i].items, (size_t)(count + 1) * sizeof(int64_t));
        text_printf(&prompts, "%s%s", i ? ";" : "", whole(&ended, i));
        positions += count;
        longest = count > longest ? count : longest;
    }
    int64_t saved = longest * ended.count - positions;
    ck_assert_int_ge(saved, 30);
    assert_positions(generator, 0, positions);
    ck_assert_int_le(shardc_generator_positions(generator).padding, _i || on_cuda() ? saved / 2 : 0);
    generate_checked(generator, "max-new-tokens=1", text_string(&prompts));
    assert_positions(generator, positions, ended.count);
}

TEST(short_prompts_do_not_wait_through_a_long_one) {
    shardc_generator *generator = cached_generator(_i ? "dp=2" : "tp=1");
    generate_checked(generator, "max-new-tokens=2", JOIN("1,2;3;%s;4,5,6;7,7", long_prompt(590)));
    assert_positions(generator, 0, 598 + 5);
    ck_assert_int_le(shardc_generator_positions(generator).padding, 64);
}

static const char *random_prompt(const Texts *earlier, unsigned *seed) {
    const Ids *source = earlier->count ? &earlier->whole[rand_r(seed) % earlier->count] : &(Ids){0};
    int kept = rand_r(seed) % 2 ? source->count : rand_r(seed) % (source->count + 1);
    Text text = {.context = test_context};
    text_add(&text, start_of(source, kept < 150 ? kept : 150));
    for (int count = !kept + rand_r(seed) % (rand_r(seed) % 4 ? 4 : 60); count > 0; count--)
        text_printf(&text, "%d,", rand_r(seed) % 11);
    return text_string(&text);
}

static const struct {
    const char *from, *to, *options;
    int most_texts;
} VARIANTS[] = {
    {"", "", "tp=1", MOST_TEXTS},
    {"", "", "tp=2 dp=3", MOST_TEXTS},
    {"dim batch, seq", "const batch = 5\ndim seq", "dp=2", 5},
    // The sequences are not the first axis of this cache, so its rows cannot move.
    {"logits =",
     "h = transpose(reshape(x, [batch, seq, 2, 6]), 0, 2)\nh = transpose(h, 1, 2)\n"
     "h = transpose(attention(h, h, h, 1, causal = true), 1, 2)\n"
     "x = x + reshape(transpose(h, 0, 2), [batch, seq, 12])\nlogits =",
     "tp=1", 2},
};

TEST(any_series_of_requests_gives_what_runs_do) {
    const char *place = strstr(CACHED, VARIANTS[_i].from);
    const char *source =
        JOIN("%.*s%s%s", (int)(place - CACHED), CACHED, VARIANTS[_i].to, place + strlen(VARIANTS[_i].from));
    shardc_generator *generator = generator_of(open_text(source, VARIANTS[_i].options), NULL);
    Texts texts = {0}, last = {0};
    unsigned seed = (unsigned)_i;
    int64_t reused = 0;
    for (int request = 0; request < 10; request++) {
        Text prompts = {.context = test_context};
        for (int i = 0, count = 1 + rand_r(&seed) % VARIANTS[_i].most_texts; i < count; i++)
            text_printf(&prompts, "%s%s", i ? ";" : "", random_prompt(&texts, &seed));
        texts = generate(generator, JOIN("max-new-tokens=4 temperature=9 eos=1,2,3 seed=%d", request),
                         text_string(&prompts));
        reused += shardc_generator_positions(generator).reused;
        // The last id depends on all that the cache holds of its text.
        for (int i = 0; i < texts.count; i++, last.count++) {
            last.whole[i] = texts.whole[i];
            last.logits[i].items = &texts.logits[i].items[texts.logits[i].count - 1];
            last.logits[i].count = 1;
        }
        last.vocabulary = texts.vocabulary;
        assert_as_runs(strstr(source, "const batch") ? CACHED : source, &last, 4e-5);
        last.count = 0;
    }
    ck_assert_int_gt(reused, 0);
    ck_assert_ptr_null(strstr(notices(), "recomputes"));
}

// It does not say how its cache lies, so each text keeps its row.
TEST(a_program_of_release_0_1_continues_its_texts) {
    const char *folder = PROJECT_FOLDER "/tests/fixtures/programs";
    shardc_model *model = open_path(JOIN("%s/v6/f16-%s.shardc", folder, on_cuda() ? "cuda" : "cpu"), "");
    shardc_generator *generator = generator_of(model, open_tensors(JOIN("%s/weights.safetensors", folder)));
    Texts all = generate(generator, "max-new-tokens=8", "1,2,3;7");
    Texts start = generate(generator, JOIN("max-new-tokens=4 eos=%d", (int)all.whole[0].items[3]), "1,2,3;7");
    int length = start.whole[1].count;
    ck_assert_int_gt(length, 2);
    Texts more = generate(generator, "max-new-tokens=4", JOIN("%s;%s", whole(&start, 0), whole(&start, 1)));
    assert_positions(generator, 3 + length - 1, 8);
    ck_assert_str_eq(whole(&more, 0), start_of(&all.whole[0], 8));
    ck_assert_str_eq(whole(&more, 1), start_of(&all.whole[1], length + 4));
    Texts alone = generate(generator, "max-new-tokens=2", whole(&start, 1));
    ck_assert_str_eq(whole(&alone, 0), start_of(&all.whole[1], length + 2));
}

// Padding would make this model look past its table.
TEST(padding_computes_no_id_that_a_text_would_not) {
    const char *source =
        "dim batch, seq\ninput input_ids: i64[batch, seq]\nparam table: f32[7, 7] = normal(1)\n"
        "logits = table[input_ids] + table[positions(input_ids) + 2]\noutput logits\n";
    Texts texts = generate(generator_of(open_text(source, ""), NULL), "max-new-tokens=2", "1,2,3,4;5");
    assert_as_runs(source, &texts, 1e-6);
}

// One model gives the id 0 values that would spoil its neighbours, and the other refuses it.
TEST(padding_has_only_ids_of_the_request) {
    const char *source =
        JOIN("dim batch, seq\ninput input_ids: i64[batch, seq]\nparam table: f32[4, 4] = normal(1)\n"
             "x = %s\nlogits = attention(x, x, x, 1, causal = true)\noutput logits\n",
             _i ? "table[input_ids - 1]" : "table[input_ids] / reshape(input_ids, [batch, seq, 1])");
    shardc_generator *generator = generator_of(open_text(source, _i ? "D=batch=3" : ""), NULL);
    Texts texts = generate(generator, "max-new-tokens=1", "1,2,3;2");
    assert_as_runs(source, &texts, 1e-5);
    ck_assert_int_gt(shardc_generator_positions(generator).padding, 0);
}

// The output that generation leaves out needs an even batch, or at most 9 positions.
TEST(passes_keep_to_the_sizes_that_the_model_allows) {
    const char *source =
        JOIN("dim batch, seq\ninput input_ids: i64[batch, seq]\nparam table: f32[9, 9] = normal(1)\n"
             "x = table[input_ids]\nlogits = attention(x, x, x, 1, causal = true)\nother = %s\noutput "
             "logits, other\n",
             _i ? "split(table, [seq, 9 - seq])[0]" : "reshape(x, [batch / 2, 2, seq, 9])");
    shardc_generator *generator = generator_of(open_text(source, ""), NULL);
    Texts all = generate(generator, "max-new-tokens=4 no-reuse", "1,2,3;4");
    Texts ended = generate(generator, JOIN("max-new-tokens=5 eos=%d", (int)all.whole[0].items[3]), "1,2,3;4");
    ck_assert(ended.logits[0].count == 1 && ended.logits[1].count == 5);
    ck_assert_str_eq(start_of(&ended.whole[1], 5), whole(&all, 1));
}

// Only the two kernels that choose each of the first two ids are launched outside a graph.
TEST(another_request_prepares_and_records_nothing) {
    shardc_generator *generator = cached_generator("tp=1");
    generate(generator, "max-new-tokens=5", "1,2,3");
    generate(generator, "max-new-tokens=5", "4,5,6");
    take_sim_counts();
    generate(generator, "max-new-tokens=5", "7,8,9");
    SimCounts known = take_sim_counts();
    Texts texts = generate(generator, "max-new-tokens=5", "9,8,7,6,5,4,3,2,1");
    SimCounts other = take_sim_counts();
    ck_assert_int_eq(known.launches, 2 * 2);
    ck_assert(other.launches == known.launches && other.graph_launches == known.graph_launches);
    ck_assert_int_ge(other.graph_launches, 5);
    assert_as_runs(CACHED, &texts, 2e-5);
}

// A position takes 64 KiB of work memory here, so the whole prompt does not fit in one pass.
TEST(a_prefill_takes_smaller_passes_if_memory_is_short) {
    const char *source =
        "dim batch, seq\ninput input_ids: i64[batch, seq]\nparam table: f32[4, 4] = normal(1)\n"
        "param up: f32[4, 16384] = normal(1)\nparam down: f32[16384, 4] = normal(0.01)\n"
        "x = matmul(matmul(table[input_ids], up), down)\n"
        "logits = attention(x, x, x, 1, causal = true)\noutput logits\n";
    setenv("GPUSIM_MEMORY", "37748736", true);
    Text prompt = {.context = test_context};
    for (int i = 0; i < 100; i++)
        text_printf(&prompt, "%d,", i * i % 3);
    shardc_generator *generator = generator_of(open_text(source, ""), NULL);
    Texts texts = generate(generator, "max-new-tokens=2", text_string(&prompt));
    assert_as_runs(source, &texts, 1e-4);
    assert_contains(message_of(try_generate(generator, "max-new-tokens=9999999", "1", &texts)),
                    "does not fit on GPU 0");
    ck_assert_int_eq(generate(generator, "max-new-tokens=2", "1,2").logits[0].count, 2);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_text_is_continued_from_the_cache);
    tcase_add_loop_test(tests, the_cache_grows_and_its_rows_move_without_loss, 0, 2);
    tcase_add_loop_test(tests, ended_texts_leave_the_batch_and_can_be_continued, 0, on_cuda() ? 1 : 2);
    tcase_add_test(tests, padding_computes_no_id_that_a_text_would_not);
    tcase_add_loop_test(tests, padding_has_only_ids_of_the_request, 0, on_cuda() ? 1 : 2);
    tcase_add_test(tests, a_program_of_release_0_1_continues_its_texts);
    if (on_cuda()) {
        tcase_add_test(tests, another_request_prepares_and_records_nothing);
        tcase_add_test(tests, a_prefill_takes_smaller_passes_if_memory_is_short);
        return;
    }
    tcase_add_loop_test(tests, passes_keep_to_the_sizes_that_the_model_allows, 0, 2);
    tcase_add_test(tests, a_repeated_request_repeats_every_bit);
    tcase_add_loop_test(tests, short_prompts_do_not_wait_through_a_long_one, 0, 2);
    tcase_add_loop_test(tests, any_series_of_requests_gives_what_runs_do, 0, COUNT_OF(VARIANTS));
}
