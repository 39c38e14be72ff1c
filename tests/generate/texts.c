#include "tests/generate/texts.h"

#include "support/text.h"

static void release_generator(void *generator) {
    shardc_generator_free(generator);
}

shardc_generator *generator_of(shardc_model *model, const shardc_tensors *weights) {
    shardc_generator *generator = NULL;
    must(shardc_generator_create(model, weights, &generator));
    defer(test_context, release_generator, generator);
    return generator;
}

static const char *added_text(const Texts *texts) {
    Text text = {.context = test_context};
    for (int i = 0; i < texts->count; i++) {
        int first = texts->whole[i].count - texts->logits[i].count;
        text_add(&text, i ? ";" : "");
        for (int j = first; j < texts->whole[i].count; j++)
            text_printf(&text, "%s%lld", j > first ? "," : "", (long long)texts->whole[i].items[j]);
    }
    return text_string(&text);
}

shardc_error *try_generate(shardc_generator *generator, const char *options, const char *prompts,
                           Texts *texts) {
    shardc_prompt given[MOST_TEXTS];
    *texts = (Texts){0};
    char *rest = format_string(test_context, "%s", prompts);
    for (const char *prompt; (prompt = strsep(&rest, ";")); texts->count++) {
        Ids *ids = &texts->whole[texts->count];
        ck_assert_ptr_null(parse_id_list(test_context, prompt, ids));
        given[texts->count] = (shardc_prompt){ids->items, ids->count};
    }
    shardc_error *error = shardc_generator_start(generator, make_options(options), given, texts->count);
    for (int extended = 1; extended && !error;) {
        int64_t ids[MOST_TEXTS];
        error = shardc_generator_next(generator, ids, &extended);
        for (int i = 0; i < texts->count && !error; i++) {
            if (ids[i] < 0)
                continue;
            const float *logits = shardc_generator_logits(generator, i, &texts->vocabulary);
            VEC_PUSH(test_context, &texts->whole[i], ids[i]);
            VEC_PUSH(test_context, &texts->logits[i],
                     duplicate(test_context, logits, (size_t)texts->vocabulary, sizeof *logits));
        }
    }
    texts->added = added_text(texts);
    return error;
}

Texts generate(shardc_generator *generator, const char *options, const char *prompts) {
    Texts texts;
    must(try_generate(generator, options, prompts, &texts));
    return texts;
}

const char *generate_error(shardc_model *model, const char *options, const char *prompts) {
    shardc_generator *generator = NULL;
    shardc_error *error = shardc_generator_create(model, NULL, &generator);
    defer(test_context, release_generator, generator);
    return message_of(error ? error : try_generate(generator, options, prompts, &(Texts){0}));
}
