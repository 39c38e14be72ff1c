// Checks a request against the model, before anything is loaded.
#include "runtime/generate/state.h"

#include "runtime/inputs.h"

#include <inttypes.h>
#include <sys/param.h>
#include <xxhash.h>

static const Formula *axis_formula(const Generator *generator, int axis) {
    return &generator->executable->formulas.items[generator->input->sizes[axis]];
}

// What the source or -D gives an axis of the input, or a negative number. Without a batch, that is axis -1.
static int64_t fixed_size(const Generator *generator, int axis) {
    if (axis < 0)
        return 1;
    const Formula *formula = axis_formula(generator, axis);
    return formula->kind == FORMULA_DIM ? generator->executable->dims.items[formula->number].preset
                                        : formula->number;
}

static void set_size(const Generator *generator, int axis, int64_t size) {
    const Formula *formula = axis < 0 ? NULL : axis_formula(generator, axis);
    if (formula && formula->kind == FORMULA_DIM)
        generator->dims[formula->number] = size;
}

// The last dim is the cache's length.
const int64_t *set_dims(const Generator *generator, int64_t rows, int64_t length, int64_t capacity) {
    set_size(generator, generator->input->rank - 2, rows);
    set_size(generator, generator->input->rank - 1, length);
    if (is_cached(generator))
        generator->dims[generator->executable->dims.count - 1] = capacity;
    return generator->dims;
}

bool model_allows(const Generator *generator, int64_t rows, int64_t positions) {
    Context *work = context_child(generator->request);
    volatile bool allows = true;
    TRY (work) {
        evaluate_formulas(work, generator->executable, set_dims(generator, rows, positions, positions), 0);
    } else {
        require_answer(work);
        allows = false;
    }
    context_destroy(work);
    return allows;
}

const char *prompt_name(const Generator *generator, int index) {
    return generator->count == 1 ? "the prompt" : format_string(generator->request, "prompt %d", index + 1);
}

static void require_ids(const Generator *generator, const Ids *ids, const char *owner) {
    VEC_EACH (id, ids)
        if (*id < 0 || *id >= generator->vocabulary)
            throw_error(generator->request,
                        "%s has the id %" PRId64 ", but the model's ids are from 0 to %" PRId64, owner, *id,
                        generator->vocabulary - 1);
}

// Gives the length of the longest.
static int64_t take_prompts(Generator *generator, const Ids *prompts) {
    Context *request = generator->request;
    int64_t longest = 0;
    generator->sequences = NEW_ARRAY(request, Sequence, generator->count);
    for (int i = 0; i < generator->count; i++) {
        require_ids(generator, &prompts[i], prompt_name(generator, i));
        generator->sequences[i] = (Sequence){copy_ids(request, &prompts[i]), .index = i};
        longest = MAX(longest, prompts[i].count);
    }
    return longest;
}

// A model that refuses some batches, as a loss over pairs does, keeps the request's.
static void fit_rows(Generator *generator) {
    int64_t fixed = fixed_size(generator, generator->input->rank - 2);
    int64_t needed = is_cached(generator) ? generator->count : 1;
    if (fixed >= 0 && fixed < needed)
        throw_error(generator->request,
                    INPUT_IDS " has room for a batch of %" PRId64
                              ", but there are %d prompts; make the batch a "
                              "dim, without -D, or take them in turn with --no-cache",
                    fixed, generator->count);
    generator->rows = MAX(fixed, needed);
    generator->has_shrinking_batch = is_cached(generator) && generator->moves_rows && fixed < 0 &&
                                     model_allows(generator, 1, 1) && model_allows(generator, 2, 1);
}

// The last new id is never fed back, so it takes no position.
static void fit_length(Generator *generator, int64_t longest_prompt) {
    Context *request = generator->request;
    int64_t positions = generator->positions = longest_prompt + MAX(generator->settings.most_new_ids - 1, 0);
    const char *need = format_string(
        request, "a prompt of %" PRId64 " ids with --max-new-tokens %" PRId64 " takes %" PRId64 " positions",
        longest_prompt, generator->settings.most_new_ids, positions);
    int64_t fixed = is_cached(generator) ? -1 : fixed_size(generator, generator->input->rank - 1);
    if (fixed >= 0 && positions > fixed)
        throw_error(request, "%s, but the context is %" PRId64 ", the length of " INPUT_IDS, need, fixed);
    generator->fixed_length = MAX(fixed, 0);
    const int64_t *dims = set_dims(generator, generator->rows, MAX(fixed, positions), positions);
    TRY (request)
        evaluate_formulas(request, generator->executable, dims, 0);
    else
        throw_message(request, trap.status, format_string(request, "%s; %s", context_message(request), need));
}

void request_take(Generator *generator, const GenerateSettings *settings, const Ids *prompts) {
    generator->settings = *settings;
    generator->settings.stops = copy_ids(generator->request, &settings->stops);
    generator->dims = preset_dims(generator->request, generator->executable);
    int64_t longest_prompt = take_prompts(generator, prompts);
    if (settings->has_own_stops)
        require_ids(generator, &settings->stops, "--eos");
    fit_rows(generator);
    fit_length(generator, longest_prompt);
}

void request_agree(const Generator *generator) {
    Job *job = session_job(generator_session(generator));
    if (!job)
        return;
    uint64_t hash = 0;
    for (const Sequence *each = generator->sequences; each < generator->sequences + generator->count; each++)
        hash = XXH3_64bits_withSeed(each->ids.items, (size_t)each->ids.count * sizeof(int64_t), hash);
    Text facts = {.context = generator->request};
    add_fact(&facts, "the prompts", "%d with the hash %016" PRIx64, generator->count, hash);
    add_fact(&facts, "--max-new-tokens", "%" PRId64, generator->settings.most_new_ids);
    add_fact(&facts, "--no-reuse", "%s", generator->settings.forbids_reuse ? "set" : "not set");
    const Sampling *sampling = &generator->settings.sampling;
    const Ids *stops = &generator->settings.stops;
    add_fact(&facts, "the end tokens", "%s", numbers_text(generator->request, stops->items, stops->count));
    add_fact(&facts, "--seed", "%" PRIu64, generator->settings.seed);
    add_fact(&facts, "--repetition-penalty", "%.17g", sampling->repetition_penalty);
    add_fact(&facts, "--temperature", "%.17g", sampling->temperature);
    add_fact(&facts, "--top-k", "%" PRId64, sampling->top_k);
    add_fact(&facts, "--top-p", "%.17g", sampling->top_p);
    add_fact(&facts, "--min-p", "%.17g", sampling->min_p);
    job_agree(generator->request, job, &facts, "the start of generation");
}
