// Each new id's logits are compared with those of a plain run of the text before it, on one CPU rank.
#include "tests/generate/texts.h"

#include "tests/gpusim/counts.h"

#include <stdlib.h>

#define SMALL(shape, body)                                                           \
    "dim batch, seq\ninput input_ids: i64" shape "\ninput unused: f32[batch, seq]\n" \
    "param table: f32[7, 7] = normal(1)\nx = table[input_ids]\n" body "\noutput logits\n"

static const char *const OTHERS[] = {
    SMALL("[batch, seq]", "logits = attention(x, x, x, 1) + mean(x, 0) / seq"),
    SMALL("[seq]", "logits = attention(x, x, x, 1, causal = true)"),
};

#define SAMPLED "max-new-tokens=6 temperature=3 top-k=9 top-p=0.99 seed=4"
#define PROMPTS "3,0,7,1,9;0;2,2"

TEST(the_cache_gives_what_a_run_does_on_every_mesh) {
    static const char *const meshes[] = {"tp=1", "tp=3 dp=2 isolate-buffers", "tp=7",
                                         "tp=2 dp=4 zero=3 sequence-parallel"};
    const char *sampled = NULL;
    for (int i = 0; i < (on_cuda() ? 2 : COUNT_OF(meshes)); i++) {
        Texts texts = generate(generator_of(open_text(CACHED, meshes[i]), NULL), SAMPLED, PROMPTS);
        ck_assert_int_eq(texts.logits[2].count, 6);
        assert_as_runs(CACHED, &texts, 2e-5);
        ck_assert_str_eq(texts.added, sampled ? sampled : texts.added);
        sampled = texts.added;
    }
    ck_assert_ptr_null(strstr(notices(), "recomputes"));
}

// One prompt ends in the first stretch of the prefill, and one in the second. The simulator is too slow for
// that.
TEST(a_generator_takes_one_request_after_another) {
    shardc_generator *generator = generator_of(open_text(CACHED, "tp=1"), NULL);
    const char *first = generate(generator, SAMPLED, PROMPTS).added;
    Texts texts = generate(generator, "max-new-tokens=3",
                           format_string(test_context, "%s;1,2", long_prompt(on_cuda() ? 140 : 530)));
    assert_as_runs(CACHED, &texts, 2e-5);
    assert_contains(message_of(try_generate(generator, "max-new-tokens=601", "1", &texts)),
                    "than the 600 of");
    ck_assert_str_eq(generate(generator, SAMPLED, PROMPTS).added, first);
    ck_assert_str_ne(generate(generator, SAMPLED " seed=5", PROMPTS).added, first);
}

TEST(a_text_that_ends_leaves_the_others_alone) {
    shardc_generator *generator = generator_of(open_text(CACHED, "tp=1"), NULL);
    Texts all = generate(generator, SAMPLED, PROMPTS);
    int64_t stop = all.whole[0].items[6];
    Texts stopped =
        generate(generator, format_string(test_context, SAMPLED " eos=%lld", (long long)stop), PROMPTS);
    for (int i = 0; i < all.count; i++) {
        int length = all.whole[i].count - all.logits[i].count;
        while (length < all.whole[i].count && all.whole[i].items[length++] != stop)
            continue;
        ck_assert_int_eq(stopped.whole[i].count, length);
        ck_assert_mem_eq(stopped.whole[i].items, all.whole[i].items, (size_t)length * sizeof stop);
    }
    ck_assert_int_lt(stopped.logits[0].count, stopped.logits[1].count);
}

// It asks for no logits.
static SimCounts count_steps(shardc_generator *generator, const char *options, int steps) {
    take_sim_counts();
    must(start_texts(generator, options, "1,2,3;4", &(Texts){0}));
    for (int step = 0; step < steps; step++)
        must(shardc_generator_next(generator, (int64_t[2]){0}, &(int){0}));
    return take_sim_counts();
}

static SimCounts count_generation(shardc_generator *generator, const char *options, int new_ids) {
    return count_steps(generator, format_string(test_context, "%s max-new-tokens=%d", options, new_ids),
                       new_ids + 1);
}

static void assert_same_logits(const Texts *got, const Texts *wanted) {
    ck_assert_str_eq(got->added, wanted->added);
    for (int text = 0; text < wanted->count; text++)
        for (int i = 0; i < wanted->logits[text].count; i++)
            ck_assert_mem_eq(got->logits[text].items[i], wanted->logits[text].items[i],
                             (size_t)wanted->vocabulary * sizeof(float));
}

TEST(a_token_is_one_launch_and_one_wait) {
    const char *options = _i ? SAMPLED " repetition-penalty=1.5" : "";
    shardc_generator *generator = generator_of(open_text(CACHED, ""), NULL);
    count_generation(generator, options, 5);
    count_generation(generator, options, 5);
    SimCounts fewer = count_generation(generator, options, 3), more = count_generation(generator, options, 5);
    ck_assert_int_eq(more.graph_launches - fewer.graph_launches, 2);
    ck_assert_int_eq(more.launches, fewer.launches);
    ck_assert_int_eq(more.waits - fewer.waits, 2);
    ck_assert_int_eq(more.pageable_copies, 0);
    ck_assert_int_eq(more.bytes_to_host, 0);

    shardc_generator *plain =
        generator_of(open_text(CACHED, "no-tuning=graph,prefetch,device-sampling,run-ahead"), NULL);
    SimCounts untuned = count_generation(plain, options, 5);
    ck_assert(untuned.graph_launches == 0 && untuned.pageable_copies > 0 && untuned.bytes_to_host > 0);
    options = format_string(test_context, "%s max-new-tokens=5", options);
    Texts tuned = generate(generator, options, "1,2,3;4"), wanted = generate(plain, options, "1,2,3;4");
    assert_same_logits(&tuned, &wanted);
}

// The simulator checks each such launch for accesses that come before its wait.
TEST(kernels_start_early_where_the_gpu_can) {
    setenv("GPUSIM_ARCH", _i ? "sm_80" : "sm_90", true);
    SimCounts counts = count_generation(generator_of(open_text(CACHED, ""), NULL), "", 3);
    ck_assert_int_eq(counts.dependent_launches > 0, !_i);
}

// Nothing delays the first id.
TEST(steps_are_queued_before_their_ids_are_known) {
    shardc_generator *generator = generator_of(open_text(CACHED, ""), NULL);
    count_steps(generator, SAMPLED, 6);
    Texts wanted = generate(generator, SAMPLED, "1,2,3;4");
    ck_assert_int_eq(count_steps(generator, SAMPLED, 1).graph_launches, 1);
    ck_assert_int_eq(count_steps(generator, SAMPLED, 3).graph_launches, 3 + 2);
    Texts after_dropping = generate(generator, SAMPLED, "1,2,3;4");
    assert_same_logits(&after_dropping, &wanted);
}

// The others go on to the end of the cache, beside a text that stopped with steps already queued.
TEST(a_text_that_stopped_can_be_continued) {
    const char *mesh = _i ? "tp=3 dp=2 isolate-buffers" : "tp=1";
    shardc_generator *generator = generator_of(open_text(CACHED, mesh), NULL);
    Texts all = generate(generator, SAMPLED, PROMPTS);
    int last = 2;
    for (const int64_t *ids = all.whole[1].items + 1; ids[last] == ids[0] || ids[last] == ids[1];)
        ck_assert_int_lt(++last, 5);
    const char *stop = format_string(test_context, SAMPLED " eos=%d", (int)all.whole[1].items[1 + last]);
    Texts stopped = generate(generator, stop, PROMPTS);
    ck_assert_int_le(stopped.logits[1].count, last + 1);
    assert_as_runs(CACHED, &stopped, 2e-5);
    for (int i = 0; i < stopped.count; i++)
        ck_assert_mem_eq(shardc_generator_logits(generator, i, &stopped.vocabulary),
                         stopped.logits[i].items[stopped.logits[i].count - 1], 11 * sizeof(float));
    Text prompt = {.context = test_context};
    VEC_EACH (id, &stopped.whole[1])
        text_printf(&prompt, "%d,", (int)*id);
    Texts continued = generate(generator, "max-new-tokens=2", text_string(&prompt));
    ck_assert_int_eq(shardc_generator_positions(generator).reused, stopped.whole[1].count - 1);
    assert_as_runs(CACHED, &continued, 2e-5);
}

// Each leaves collectives running when the other's turn comes.
TEST(two_generators_can_take_turns) {
    shardc_model *model = open_text(CACHED, "tp=3 dp=2 isolate-buffers");
    shardc_generator *generators[] = {generator_of(model, NULL), generator_of(model, NULL)};
    Texts texts[2];
    for (int i = 0; i < 2; i++)
        must(start_texts(generators[i], SAMPLED, "2,5", &texts[i]));
    for (int step = 0; step < 3; step++)
        for (int i = 0; i < 2; i++)
            must(shardc_generator_next(generators[i], (int64_t[1]){0}, &(int){0}));
    for (int i = 0; i < 2; i++)
        must(extend_texts(generators[i], &texts[i], &(int){0}));
    assert_same_logits(&texts[0], &texts[1]);
}

// Top-p takes the likeliest id, 64 candidates and their sums from each rank, and greedy only the first.
TEST(ranks_exchange_only_candidates) {
    const char *source =
        "dim batch, seq\ninput input_ids: i64[batch, seq]\nparam table: f32[9001, 1] = normal(1)\n"
        "layer head = linear(1, 9001)\nlogits = head(table[input_ids])\noutput logits\n"
        "shard \"head\": column\n";
    shardc_generator *generator = generator_of(open_text(source, "tp=2"), NULL);
    count_generation(generator, "", 1);
    const int64_t draws = 2 * 2 * 3;
    SimCounts greedy = count_generation(generator, "", 3),
              top_p = count_generation(generator, "top-p=0.9", 3);
    ck_assert_int_eq(greedy.collective_bytes, draws * 8);
    ck_assert_int_eq(top_p.collective_bytes, draws * (8 + 64 * 16 + 65 * 16));
    ck_assert_int_eq(greedy.bytes_to_host + top_p.bytes_to_host, 0);
}

TEST(an_ended_text_keeps_its_last_logits) {
    shardc_generator *generator = generator_of(open_text(CACHED, ""), NULL);
    Texts texts = {0};
    // Some id ends the first text while it is being decoded, and before the second.
    for (int stop = 0; stop < 11 * 8; stop++) {
        const char *options = format_string(test_context, "max-new-tokens=6 temperature=9 seed=%d eos=%d",
                                            stop / 11, stop % 11);
        texts = generate(generator, options, "1,2,3;4");
        if (texts.logits[0].count > 1 && texts.logits[0].count < texts.logits[1].count)
            break;
    }
    ck_assert(texts.logits[0].count > 1 && texts.logits[0].count < texts.logits[1].count);
    ck_assert_mem_eq(shardc_generator_logits(generator, 0, &texts.vocabulary),
                     texts.logits[0].items[texts.logits[0].count - 1], 11 * sizeof(float));
}

TEST(weights_and_the_cache_may_be_in_16_bits) {
    Texts texts = generate(generator_of(open_text(CACHED, _i ? "tp=2 dtype=f16" : "dtype=bf16"), NULL),
                           SAMPLED, PROMPTS);
    assert_as_runs(CACHED, &texts, _i ? 2e-2 : 1.5e-1);
}

TEST(log_probabilities_come_from_the_cache) {
    const char *source = SMALL("[batch, seq]", "logits = log_softmax(attention(x, x, x, 1, causal = true))");
    Texts texts = generate(generator_of(open_text(source, "tp=2"), NULL), "max-new-tokens=4", "3,0,6;2");
    assert_as_runs(source, &texts, 2e-5);
    ck_assert_ptr_null(strstr(notices(), "recomputes"));
}

TEST(other_models_give_what_a_run_of_each_text_does) {
    Texts texts = generate(generator_of(open_text(OTHERS[_i], "dp=2"), NULL), "max-new-tokens=4",
                           _i ? "1,5" : "1,5,2;3");
    assert_as_runs(OTHERS[_i], &texts, 1e-5);
}

void add_tests(TCase *tests) {
    if (on_cuda()) {
        tcase_add_loop_test(tests, a_token_is_one_launch_and_one_wait, 0, 2);
        tcase_add_loop_test(tests, kernels_start_early_where_the_gpu_can, 0, 2);
        tcase_add_test(tests, steps_are_queued_before_their_ids_are_known);
        tcase_add_test(tests, two_generators_can_take_turns);
        tcase_add_test(tests, ranks_exchange_only_candidates);
    } else {
        tcase_add_test(tests, an_ended_text_keeps_its_last_logits);
    }
    tcase_add_loop_test(tests, a_text_that_stopped_can_be_continued, 0, 2);
    tcase_add_test(tests, the_cache_gives_what_a_run_does_on_every_mesh);
    tcase_add_test(tests, log_probabilities_come_from_the_cache);
    tcase_add_test(tests, a_generator_takes_one_request_after_another);
    tcase_add_test(tests, a_text_that_ends_leaves_the_others_alone);
    tcase_add_loop_test(tests, weights_and_the_cache_may_be_in_16_bits, 0, 1 + on_cuda());
    tcase_add_loop_test(tests, other_models_give_what_a_run_of_each_text_does, 0,
                        COUNT_OF(OTHERS) - on_cuda());
}
