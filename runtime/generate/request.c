// Makes a generator, and checks that a request fits its model.
#include "runtime/generate/state.h"

#include "runtime/host_memory.h"
#include "runtime/inputs.h"
#include "support/trap.h"

#include <inttypes.h>
#include <sys/param.h>

static const Formula *size_formula(const Generator *generator, const Port *port, int axis) {
    return &generator->executable->formulas.items[port->sizes[axis]];
}

Generator *generator_create(Context *context, const Executable *executable, SessionOptions options) {
    options.per_rank = false;
    Generator *generator = NEW(context, Generator);
    *generator = (Generator){context, .executable = executable, runner_create(context, executable, options),
                             find_port(&executable->inputs, INPUT_IDS)};
    const Port *logits = executable->outputs.items;
    generator->vocabulary = size_formula(generator, logits, logits->rank - 1)->number;
    return generator;
}

Session *generator_session(const Generator *generator) {
    return runner_session(generator->runner);
}

// What the source or -D gives an axis of the input, or a negative number.
static int64_t fixed_size(const Generator *generator, int axis) {
    if (axis < 0)
        return 1;
    const Formula *formula = size_formula(generator, generator->input, axis);
    return formula->kind == FORMULA_DIM ? generator->executable->dims.items[formula->number].preset
                                        : formula->number;
}

void generator_set_size(const Generator *generator, int axis, int64_t size) {
    const Formula *formula = axis < 0 ? NULL : size_formula(generator, generator->input, axis);
    if (formula && formula->kind == FORMULA_DIM)
        generator->dims[formula->number] = size;
}

const char *generator_prompt_name(const Generator *generator, int index) {
    return generator->count == 1 ? "the prompt" : format_string(generator->request, "prompt %d", index + 1);
}

static void require_ids(const Generator *generator, const Ids *ids, const char *owner) {
    VEC_EACH (id, ids)
        if (*id < 0 || *id >= generator->vocabulary)
            throw_error(generator->request,
                        "%s has the id %" PRId64 ", but the model's ids are from 0 to %" PRId64, owner, *id,
                        generator->vocabulary - 1);
}

static Ids copy_ids(Context *context, const Ids *ids) {
    return (Ids){duplicate(context, ids->items, (size_t)ids->count, sizeof(int64_t)), ids->count, ids->count};
}

static void take_prompts(Generator *generator, const Ids *prompts) {
    Context *request = generator->request;
    int64_t row_bytes = generator->vocabulary * (int64_t)sizeof(float);
    host_require_room(request, generator->count * row_bytes);
    generator->sequences = NEW_ARRAY(request, Sequence, generator->count);
    generator->longest_prompt = 0;
    for (int i = 0; i < generator->count; i++) {
        require_ids(generator, &prompts[i], generator_prompt_name(generator, i));
        generator->sequences[i] =
            (Sequence){copy_ids(request, &prompts[i]), .own_logits = host_allocate(request, row_bytes)};
        generator->longest_prompt = MAX(generator->longest_prompt, prompts[i].count);
    }
}

// The last new id is never fed back, so it takes no position.
static void fit_length(Generator *generator) {
    Context *request = generator->request;
    const Executable *executable = generator->executable;
    int axis = generator->input->rank - 1;
    int64_t positions = generator->longest_prompt + MAX(generator->settings.most_new_ids - 1, 0);
    const char *need = format_string(
        request, "a prompt of %" PRId64 " ids with --max-new-tokens %" PRId64 " takes %" PRId64 " positions",
        generator->longest_prompt, generator->settings.most_new_ids, positions);
    int64_t fixed = is_cached(generator) ? -1 : fixed_size(generator, axis);
    if (fixed >= 0 && positions > fixed)
        throw_error(request, "%s, but the context is %" PRId64 ", the length of " INPUT_IDS, need, fixed);
    generator->fixed_length = MAX(fixed, 0);
    generator_set_size(generator, axis, MAX(fixed, positions));
    if (is_cached(generator))
        generator->dims[executable->dims.count - 1] = positions;
    TRY (request)
        evaluate_formulas(request, executable, generator->dims, 0);
    else
        throw_message(request, trap.status, format_string(request, "%s; %s", context_message(request), need));
}

static void fit_rows(Generator *generator) {
    int axis = generator->input->rank - 2;
    int64_t fixed = fixed_size(generator, axis), needed = is_cached(generator) ? generator->count : 1;
    if (fixed >= 0 && fixed < needed)
        throw_error(generator->request,
                    INPUT_IDS " has room for a batch of %" PRId64
                              ", but there are %d prompts; make the batch a "
                              "dim, without -D, or take them in turn with --no-cache",
                    fixed, generator->count);
    generator->rows = MAX(fixed, needed);
    generator_set_size(generator, axis, generator->rows);
}

void generator_end(Generator *generator) {
    generator->count = generator->running = 0;
    generator->steps = 0;
}

void generator_start(Generator *generator, const GenerateSettings *settings, const Ids *prompts, int count) {
    Context *request = context_renew(generator->context, &generator->request);
    generator_end(generator);
    generator->count = count;
    generator->settings = *settings;
    generator->settings.stops = copy_ids(request, &settings->stops);
    generator->dims = preset_dims(request, generator->executable);
    take_prompts(generator, prompts);
    if (settings->has_own_stops)
        require_ids(generator, &settings->stops, "--eos");
    fit_rows(generator);
    fit_length(generator);
    generator->step_logit_count = 0;
    session_forget_cache(runner_session(generator->runner));
    generator->running = settings->most_new_ids > 0 ? count : 0;
}
