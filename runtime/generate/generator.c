// A generator's requests, and the choice of each id.
#include "runtime/generate/state.h"

#include "runtime/random.h"

#include <inttypes.h>

Generator *generator_create(Context *context, const Executable *executable, SessionOptions options) {
    options.per_rank = false;
    Generator *generator = NEW(context, Generator);
    *generator = (Generator){context, .executable = executable, runner_create(context, executable, options),
                             find_port(&executable->inputs, INPUT_IDS)};
    const Port *logits = executable->outputs.items;
    generator->vocabulary = executable->formulas.items[logits->sizes[logits->rank - 1]].number;
    generator->groups = cache_groups(executable);
    generator->moves_rows = cache_has_rows(executable);
    generator->has_shrinking_batch =
        generator->moves_rows && fixed_size(generator, generator->input->rank - 2) < 0;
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
    generator->pass_logit_count = 0;
    request_take(generator, settings, prompts);
    generator->running = settings->most_new_ids > 0 ? count : 0;
}

static void accept_id(const Generator *generator, Sequence *sequence, int64_t id) {
    sequence->ended = ++sequence->new_count == generator->settings.most_new_ids;
    VEC_EACH (stop, &generator->settings.stops)
        sequence->ended |= id == *stop;
    if (sequence->ended)
        keep_logits(generator, sequence);
    else
        VEC_PUSH(generator->request, &sequence->ids, id);
}

static int64_t choose_id(const Generator *generator, const Sequence *sequence) {
    const GenerateSettings *settings = &generator->settings;
    uint64_t key =
        settings->sampling.temperature == 0
            ? 0
            : random_key(settings->seed, format_string(generator->call, "token %" PRId64 " of text %d",
                                                       sequence->new_count, sequence->index));
    int64_t id = sample_id(generator->call, &settings->sampling, sequence->logits, generator->vocabulary,
                           &sequence->ids, key);
    if (id == NO_ID)
        throw_error(generator->call, "the logits for new token %" PRId64 " of %s are not finite%s",
                    sequence->new_count + 1, prompt_name(generator, sequence->index),
                    generator->executable->recipe.precision == DTYPE_F16 ? "; --dtype bf16 has a wider range"
                                                                         : "");
    return id;
}

int generator_step(Generator *generator, int64_t *ids) {
    int extended = generator->running, running = 0;
    for (int i = 0; i < generator->count; i++)
        ids[i] = NO_ID;
    if (!extended)
        return 0;
    generator->running = 0; // if this throws
    if (generator->steps == 0)
        request_agree(generator);
    TRY (generator->context) {
        (is_cached(generator) ? extend_from_cache : recompute_each)(generator);
    } else {
        seats_forget(generator);
        throw_message(generator->context, trap.status, context_message(generator->context));
    }
    for (Sequence *each = generator->sequences; each < generator->sequences + generator->count; each++) {
        if (!each->ended)
            accept_id(generator, each, ids[each->index] = choose_id(generator, each));
        running += !each->ended;
    }
    generator->steps++;
    generator->running = running;
    return extended;
}

PositionCounts generator_counts(const Generator *generator) {
    return generator->counts;
}

const float *generator_logits(const Generator *generator, int index, int64_t *count) {
    *count = generator->vocabulary;
    return generator->steps > 0 && index >= 0 && index < generator->count ? generator->sequences[index].logits
                                                                          : NULL;
}
