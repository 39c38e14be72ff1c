// Runs the step on the sequences, and chooses their next ids.
#include "runtime/generate/state.h"

#include "runtime/host_memory.h"
#include "runtime/random.h"

#include <inttypes.h>
#include <math.h>
#include <sys/param.h>

// A prefill takes at most this many positions at once, which bounds its memory.
enum { PREFILL_POSITIONS = 512 };

// Of the largest logit: what rounding could move one by.
static const float ROUNDING = 1e-5F;

// A stretch of a sequence, as one row of the input.
typedef struct {
    Sequence *sequence;
    int64_t start;
    int64_t padding; // the id for positions past its end
} InputRow;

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
    generator_set_size(generator, generator->input->rank - 1, length);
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
    int64_t id =
        sample_id(generator->call, &settings->sampling, sequence->logits, generator->vocabulary, key);
    if (id == NO_ID)
        throw_error(generator->call, "the logits for new token %" PRId64 " of %s are not finite%s",
                    generator->steps + 1, generator_prompt_name(generator, index),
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
