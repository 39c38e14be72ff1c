// A generator's requests, and the end of each sequence.
#include "runtime/generate/state.h"

#include <inttypes.h>

Generator *generator_create(Context *context, const Executable *executable, SessionOptions options) {
    options.per_rank = false;
    Generator *generator = NEW(context, Generator);
    *generator = (Generator){context, .executable = executable, runner_create(context, executable, options),
                             .input = find_port(&executable->inputs, INPUT_IDS)};
    const Port *logits = executable->outputs.items;
    generator->vocabulary = executable->formulas.items[logits->sizes[logits->rank - 1]].number;
    generator->sampler =
        sampler_create(context, executable, generator_session(generator), generator->vocabulary);
    generator->groups = cache_groups(executable);
    generator->moves_rows = cache_has_rows(executable);
    return generator;
}

Session *generator_session(const Generator *generator) {
    return runner_session(generator->runner);
}

void generator_end(Generator *generator) {
    for (int i = 0; i < generator->cache.rows; i++)
        generator->cache.seats[i].sequence = NULL;
    generator->count = generator->running = 0;
    generator->steps = 0;
    generator->counts = (PositionCounts){0};
}

void generator_start(Generator *generator, const GenerateSettings *settings, const Ids *prompts, int count) {
    generator_end(generator);
    context_renew(generator->context, &generator->request);
    generator->count = count;
    request_take(generator, settings, prompts);
    sampler_start(generator->sampler, &generator->settings, count);
    generator->running = settings->most_new_ids > 0 ? count : 0;
}

static int64_t accept_id(const Generator *generator, Sequence *sequence) {
    if (sequence->chosen == NO_ID)
        throw_error(generator->call, "the logits for new token %" PRId64 " of %s are not finite%s",
                    sequence->new_count + 1, prompt_name(generator, sequence->index),
                    generator->executable->recipe.precision == DTYPE_F16 ? "; --dtype bf16 has a wider range"
                                                                         : "");
    sequence->ended = sequence_ends(&generator->settings, sequence->new_count++, sequence->chosen);
    if (!sequence->ended)
        VEC_PUSH(generator->request, &sequence->ids, sequence->chosen);
    return sequence->chosen;
}

// A request that has ended, or has been replaced, may have left steps that ran ahead in vain.
static void extend(Generator *generator, int64_t *ids) {
    if (generator->steps == 0 || !generator->running)
        sampler_drop(generator->sampler);
    if (!generator->running)
        return;
    if (generator->steps == 0)
        request_agree(generator);
    (is_cached(generator) ? extend_from_cache : recompute_each)(generator);
    for (Sequence *each = generator->sequences; each < generator->sequences + generator->count; each++) {
        if (each->ended)
            continue;
        ids[each->index] = accept_id(generator, each);
        generator->running -= each->ended;
    }
    generator->steps++;
}

int generator_step(Generator *generator, int64_t *ids) {
    int extended = generator->running;
    for (int i = 0; i < generator->count; i++)
        ids[i] = NO_ID;
    TRY (generator->context) {
        extend(generator, ids);
    } else {
        generator->running = 0;
        seats_forget(generator);
        throw_message(generator->context, trap.status, context_message(generator->context));
    }
    return extended;
}

PositionCounts generator_counts(const Generator *generator) {
    return generator->counts;
}

const float *generator_logits(const Generator *generator, int index, int64_t *count) {
    *count = generator->vocabulary;
    return generator->steps > 0 ? sampler_logits(generator->sampler, index) : NULL;
}
