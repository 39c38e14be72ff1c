#include "tests/generate/texts.h"

#include "support/text.h"

#include <math.h>

// All that the cache must handle: learned positions, scaled rope, shared KV heads, a mask, values of another
// size, flattened positions and a tied head. The gains make attention matter.
const char CACHED[] =
    "dim batch, seq\n"
    "input input_ids: i32[batch, seq]\n"
    "layer words = embedding(11, 12)\n"
    "layer places = embedding(600, 12)\n"
    "layer qkv = linear(12, 24 + 8 + 10)\n"
    "layer mix = linear(30, 12)\n"
    "layer norm = rms_norm(12)\n"
    "layer head = linear(12, 11, tie = words)\n"
    "x = norm(words(input_ids) + places(positions(input_ids)))\n"
    "for i in 0..2 {\n"
    "  q, k, v = split(20 * qkv(x), [24, 8, 10])\n"
    "  seen = attention(rope(q, 6, 50, 2), rope(k, 2, 50, 2), v, 6, 2, causal = true, mask = input_ids)\n"
    "  x = norm(x + reshape(10 * mix(reshape(seen, [batch * seq, 30])), [batch, seq, 12]))\n"
    "}\n"
    "logits = 10 * head(x)\n"
    "output logits\n"
    "shard \"words\": vocab\nshard \"qkv\": column\nshard \"mix\": row\n";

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

shardc_error *start_texts(shardc_generator *generator, const char *options, const char *prompts,
                          Texts *texts) {
    shardc_prompt given[MOST_TEXTS];
    *texts = (Texts){0};
    char *rest = format_string(test_context, "%s", prompts);
    for (const char *prompt; (prompt = strsep(&rest, ";")); texts->count++) {
        Ids *ids = &texts->whole[texts->count];
        ck_assert_ptr_null(parse_id_list(test_context, prompt, ids));
        given[texts->count] = (shardc_prompt){ids->items, ids->count};
    }
    texts->added = added_text(texts);
    return shardc_generator_start(generator, make_options(options), given, texts->count);
}

shardc_error *extend_texts(shardc_generator *generator, Texts *texts, int *extended) {
    int64_t ids[MOST_TEXTS];
    shardc_error *error = shardc_generator_next(generator, ids, extended);
    for (int i = 0; i < texts->count && !error; i++) {
        if (ids[i] < 0)
            continue;
        const float *logits = shardc_generator_logits(generator, i, &texts->vocabulary);
        VEC_PUSH(test_context, &texts->whole[i], ids[i]);
        VEC_PUSH(test_context, &texts->logits[i],
                 duplicate(test_context, logits, (size_t)texts->vocabulary, sizeof *logits));
    }
    texts->added = added_text(texts);
    return error;
}

shardc_error *try_generate(shardc_generator *generator, const char *options, const char *prompts,
                           Texts *texts) {
    shardc_error *error = start_texts(generator, options, prompts, texts);
    for (int extended = 1; extended && !error;)
        error = extend_texts(generator, texts, &extended);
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

static const float *last_row(shardc_session *session, const Ids *ids, int64_t length, int rank,
                             int64_t vocabulary) {
    shardc_tensors *inputs = make_tensors(""), *outputs = NULL;
    int64_t sizes[] = {1, length};
    must(shardc_tensors_add_memory(inputs, "input_ids", SHARDC_I64, rank, sizes + 2 - rank, ids->items));
    must(shardc_session_run(session, inputs, &outputs));
    const float *row = floats_of(outputs, "logits").values + (length - 1) * vocabulary;
    shardc_tensors_free(outputs);
    return row;
}

void assert_as_runs(const char *source, const Texts *texts, double tolerance) {
    shardc_session *session = NULL;
    must(shardc_session_create(open_text(source, "device=cpu"), NULL, &session));
    for (int i = 0; i < texts->count; i++) {
        int length = texts->whole[i].count - texts->logits[i].count;
        VEC_EACH (logits, &texts->logits[i]) {
            const float *wanted = last_row(session, &texts->whole[i], length++,
                                           strstr(source, "i64[seq]") ? 1 : 2, texts->vocabulary);
            for (int id = 0; id < texts->vocabulary; id++)
                ck_assert_msg(fabsf((*logits)[id] - wanted[id]) <= tolerance,
                              "text %d, position %d, id %d: %g, not %g", i, length - 2, id, (*logits)[id],
                              wanted[id]);
        }
    }
    shardc_session_free(session);
}

const char *long_prompt(int length) {
    Text text = {.context = test_context};
    for (int i = 0; i < length; i++)
        text_printf(&text, "%d,", i * i / 7 % 11);
    return text_string(&text);
}
