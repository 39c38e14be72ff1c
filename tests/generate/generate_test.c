// Each new id's logits are compared with those of a plain run of the text before it, on one CPU rank.
#include "tests/generate/texts.h"

#include "tests/gpusim/counts.h"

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

static SimCounts count_generation(shardc_generator *generator, int new_ids, Texts *texts) {
    take_sim_counts();
    *texts = generate(generator, format_string(test_context, "max-new-tokens=%d", new_ids), "1,2,3;4");
    return take_sim_counts();
}

TEST(a_token_is_one_launch_and_one_wait) {
    shardc_generator *generator = generator_of(open_text(CACHED, ""), NULL);
    Texts tuned, plain;
    count_generation(generator, 3, &tuned);
    SimCounts fewer = count_generation(generator, 3, &tuned), more = count_generation(generator, 5, &tuned);
    ck_assert_int_eq(more.graph_launches - fewer.graph_launches, 2);
    ck_assert_int_eq(more.launches, fewer.launches);
    ck_assert_int_eq(more.waits - fewer.waits, 2);
    ck_assert_int_eq(more.pageable_copies, 0);

    SimCounts untuned =
        count_generation(generator_of(open_text(CACHED, "no-tuning=graph,prefetch"), NULL), 5, &plain);
    ck_assert(untuned.graph_launches == 0 && untuned.pageable_copies > 0);
    for (int text = 0; text < 2; text++)
        for (int i = 0; i < 5; i++)
            ck_assert_mem_eq(tuned.logits[text].items[i], plain.logits[text].items[i],
                             (size_t)plain.vocabulary * sizeof(float));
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
    if (on_cuda())
        tcase_add_test(tests, a_token_is_one_launch_and_one_wait);
    else
        tcase_add_test(tests, an_ended_text_keeps_its_last_logits);
    tcase_add_test(tests, the_cache_gives_what_a_run_does_on_every_mesh);
    tcase_add_test(tests, log_probabilities_come_from_the_cache);
    tcase_add_test(tests, a_generator_takes_one_request_after_another);
    tcase_add_test(tests, a_text_that_ends_leaves_the_others_alone);
    tcase_add_loop_test(tests, weights_and_the_cache_may_be_in_16_bits, 0, 1 + on_cuda());
    tcase_add_loop_test(tests, other_models_give_what_a_run_of_each_text_does, 0,
                        COUNT_OF(OTHERS) - on_cuda());
}
