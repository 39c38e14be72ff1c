#include "runtime/generate/generator.h"

#include "runtime/host_memory.h"
#include "runtime/inputs.h"
#include "runtime/random.h"

#include <inttypes.h>
#include <sys/param.h>

// A prefill takes at most this many positions at once, which bounds its memory.
enum { PREFILL_POSITIONS = 512 };

// Of the largest logit: what rounding could move one by.
static const float ROUNDING = 1e-5F;

typedef struct {
    Ids ids;             // the prompt, then the new ones
    const float *logits; // its own, or while it is being decoded its row of the step's
    float *own_logits;
    bool ended;
} Sequence;

// A stretch of a sequence, as one row of the input.
typedef struct {
    Sequence *sequence;
    int64_t start;
    int64_t padding; // the id for positions past its end
} InputRow;

struct Generator {
    Context *context;
    Context *request, *call; // each lasts until the next
    const Executable *executable;
    Runner *runner;
    const Port *input;
    int64_t vocabulary;

    GenerateSettings settings;
    Sequence *sequences;
    int count, running;
    int64_t steps;
    int64_t *dims;
    int64_t rows, fixed_length; // of the input; the length is 0 if it is free
    int64_t longest_prompt;
    float *step_logits; // a row for each of the input's
    int64_t step_logit_count;
};

static bool is_cached(const Generator *generator) {
    return generator->executable->decoding == DECODING_CACHED;
}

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

// Of an axis of the input, if that is a dim. The batch of an input without one is axis -1.
static void set_size(const Generator *generator, int axis, int64_t size) {
    const Formula *formula = axis < 0 ? NULL : size_formula(generator, generator->input, axis);
    if (formula && formula->kind == FORMULA_DIM)
        generator->dims[formula->number] = size;
}

static const char *prompt_name(const Generator *generator, int index) {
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
        require_ids(generator, &prompts[i], prompt_name(generator, i));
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
    set_size(generator, axis, MAX(fixed, positions));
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
    set_size(generator, axis, generator->rows);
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
    session_forget_cache(generator_session(generator));
    generator->running = settings->most_new_ids > 0 ? count : 0;
}

static int64_t *add_input(const Generator *generator, TensorSet *inputs, const char *name, Extents extents) {
    int64_t *values = NEW_ARRAY(generator->call, int64_t, extents_elements(&extents));
    tensor_set_add_memory(inputs, name, DTYPE_I64, &extents, values);
    return values;
}

// The rows past `count` repeat the last. No position that matters sees them or the padding, whose entries in
// the cache are written over before one could.
static const TensorSet *gather_inputs(const Generator *generator, const InputRow *rows, int count,
                                      int64_t length) {
    TensorSet *inputs = tensor_set_create(generator->call);
    Extents each = {1, {generator->rows}};
    int64_t *ids = add_input(generator, inputs, INPUT_IDS,
                             generator->input->rank == 2 ? (Extents){2, {generator->rows, length}}
                                                         : (Extents){1, {length}});
    int64_t *starts = add_input(generator, inputs, INPUT_STARTS, each);
    int64_t *chosen = add_input(generator, inputs, INPUT_CHOSEN, each);
    for (int64_t i = 0; i < generator->rows; i++) {
        InputRow row = rows[MIN(i, count - 1)];
        const Ids *known = &row.sequence->ids;
        starts[i] = row.start;
        chosen[i] = known->count - 1 - row.start;
        for (int64_t position = 0; position < length; position++)
            *ids++ = row.start + position < known->count ? known->items[row.start + position] : row.padding;
    }
    return inputs;
}

static void keep_logits(const Generator *generator, Sequence *sequence) {
    if (sequence->logits != sequence->own_logits)
        sequence->logits =
            memcpy(sequence->own_logits, sequence->logits, (size_t)generator->vocabulary * sizeof(float));
}

static void reserve_step_logits(Generator *generator) {
    int64_t count = port_elements(generator->call, session_evaluation(generator_session(generator)),
                                  generator->executable->outputs.items);
    if (count <= generator->step_logit_count)
        return;
    generator->step_logits = host_allocate(generator->request, count * (int64_t)sizeof(float));
    generator->step_logit_count = count;
}

// The last dim is the cache's length.
static double cache_use(const Generator *generator, const InputRow *rows, int count, int64_t length) {
    double positions = 0;
    for (int64_t i = 0; i < generator->rows; i++)
        positions += (double)(rows[MIN(i, count - 1)].start + length);
    return positions / (double)(generator->rows * generator->dims[generator->executable->dims.count - 1]);
}

// Runs `length` positions of each row, and keeps the logits of the sequences that end among them.
static void run_rows(Generator *generator, const InputRow *rows, int count, int64_t length) {
    Context *call = context_renew(generator->context, &generator->call);
    const TensorSet *inputs = gather_inputs(generator, rows, count, length);
    set_size(generator, generator->input->rank - 1, length);
    run_bind_dims(generator->runner, inputs, generator->dims);
    reserve_step_logits(generator);
    if (is_cached(generator))
        trace_set_cache_use(session_trace(generator_session(generator)),
                            cache_use(generator, rows, count, length));
    void *outputs[] = {generator->step_logits};
    run_execute(generator->runner, run_results_at(call, generator->runner, outputs));
    // A decoding step is the only run before the ids are chosen, so its logits need no copy.
    bool decodes = is_cached(generator) && generator->steps > 0;
    const float *logits = generator->step_logits;
    for (const InputRow *row = rows; row < rows + count; row++, logits += generator->vocabulary) {
        int64_t last = row->sequence->ids.count - 1 - row->start;
        if (last < 0 || last >= length || row->sequence->ended)
            continue;
        row->sequence->logits = logits;
        if (!decodes)
            keep_logits(generator, row->sequence);
    }
}

static void extend_from_cache(Generator *generator) {
    Context *work = context_child(generator->request);
    InputRow *rows = NEW_ARRAY(work, InputRow, generator->count);
    int64_t positions = generator->steps == 0 ? generator->longest_prompt : 1;
    for (int64_t done = 0; done < positions; done += PREFILL_POSITIONS) {
        for (int i = 0; i < generator->count; i++) {
            Sequence *sequence = &generator->sequences[i];
            rows[i] = (InputRow){sequence, generator->steps == 0 ? done : sequence->ids.count - 1, 0};
        }
        run_rows(generator, rows, generator->count, MIN(positions - done, PREFILL_POSITIONS));
    }
    context_destroy(work);
}

// The compiler cannot tell that a mask which is written out is causal, but other padding shows if it is not.
static void require_harmless_padding(Generator *generator, Sequence *sequence) {
    Context *work = context_child(generator->request);
    const float *first = duplicate(work, sequence->logits, (size_t)generator->vocabulary, sizeof(float));
    run_rows(generator, &(InputRow){sequence, 0, MIN(1, generator->vocabulary - 1)}, 1,
             generator->fixed_length);
    float largest = 0, moved = 0;
    for (int64_t id = 0; id < generator->vocabulary; id++) {
        largest = isfinite(first[id]) ? fmaxf(largest, fabsf(first[id])) : largest;
        moved = fmaxf(moved, fabsf(first[id] - sequence->logits[id]));
    }
    context_destroy(work);
    if (moved > ROUNDING * largest)
        throw_error(generator->call,
                    INPUT_IDS " always has %" PRId64
                              " positions, and padding a shorter text changes its logits; "
                              "make its length a dim, without -D",
                    generator->fixed_length);
}

// One at a time, since neither padding nor a neighbour in the batch may be harmless.
static void recompute_each(Generator *generator) {
    for (Sequence *each = generator->sequences; each < generator->sequences + generator->count; each++) {
        if (each->ended)
            continue;
        run_rows(generator, &(InputRow){each, 0, 0}, 1, MAX(generator->fixed_length, each->ids.count));
        if (each->ids.count < generator->fixed_length && generator->executable->decoding == DECODING_MIXED)
            require_harmless_padding(generator, each);
    }
}

static int64_t choose_id(const Generator *generator, int index) {
    const GenerateSettings *settings = &generator->settings;
    Sequence *sequence = &generator->sequences[index];
    uint64_t key =
        settings->sampling.temperature == 0
            ? 0
            : random_key(settings->seed, format_string(generator->call, "token %" PRId64 " of text %d",
                                                       generator->steps, index));
    int64_t id = sample_id(generator->call, &settings->sampling, sequence->logits, generator->vocabulary,
                           &sequence->ids, key);
    if (id == NO_ID)
        throw_error(generator->call, "the logits for new token %" PRId64 " of %s are not finite%s",
                    generator->steps + 1, prompt_name(generator, index),
                    generator->executable->recipe.precision == DTYPE_F16 ? "; --dtype bf16 has a wider range"
                                                                         : "");
    sequence->ended = generator->steps + 1 == settings->most_new_ids;
    VEC_EACH (stop, &settings->stops)
        sequence->ended |= id == *stop;
    if (sequence->ended)
        keep_logits(generator, sequence);
    else
        VEC_PUSH(generator->request, &sequence->ids, id);
    return id;
}

int generator_step(Generator *generator, int64_t *ids) {
    int extended = generator->running, running = 0;
    for (int i = 0; i < generator->count; i++)
        ids[i] = NO_ID;
    if (!extended)
        return 0;
    generator->running = 0; // if this throws
    (is_cached(generator) ? extend_from_cache : recompute_each)(generator);
    for (int i = 0; i < generator->count; i++) {
        if (!generator->sequences[i].ended)
            ids[i] = choose_id(generator, i);
        running += !generator->sequences[i].ended;
    }
    generator->steps++;
    generator->running = running;
    return extended;
}

const float *generator_logits(const Generator *generator, int index, int64_t *count) {
    *count = generator->vocabulary;
    return generator->steps > 0 && index >= 0 && index < generator->count ? generator->sequences[index].logits
                                                                          : NULL;
}
