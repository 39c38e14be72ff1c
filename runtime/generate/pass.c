// Runs the program on a stretch of each of some sequences.
#include "runtime/generate/state.h"

#include <sys/param.h>

static int64_t *add_input(const Generator *generator, TensorSet *inputs, const char *name, Extents extents) {
    int64_t *values = NEW_ARRAY(generator->call, int64_t, extents_elements(&extents));
    tensor_set_add_memory(inputs, name, DTYPE_I64, &extents, values);
    return values;
}

// No position that matters sees the padding, whose entries in the cache are written over before one could.
static const TensorSet *gather_inputs(const Generator *generator, const InputRow *rows, ForwardPass pass) {
    TensorSet *inputs = tensor_set_create(generator->call);
    Extents each = {1, {pass.rows}};
    int64_t *ids = add_input(generator, inputs, INPUT_IDS,
                             generator->input->rank == 2 ? (Extents){2, {pass.rows, pass.length}}
                                                         : (Extents){1, {pass.length}});
    int64_t *starts = add_input(generator, inputs, INPUT_STARTS, each);
    int64_t *chosen = add_input(generator, inputs, INPUT_CHOSEN, each);
    for (int64_t i = 0; i < pass.rows; i++) {
        InputRow row = rows[i];
        Ids known = row.sequence ? row.sequence->ids : (Ids){0};
        starts[i] = row.start;
        chosen[i] = pass.chooses && row.sequence ? known.count - 1 - row.start : 0;
        for (int64_t position = row.start; position < row.start + pass.length; position++)
            *ids++ = row.sequence && position < known.count ? known.items[position] : row.padding;
    }
    return inputs;
}

static double cache_use(const Generator *generator, const InputRow *rows, ForwardPass pass) {
    double positions = 0;
    for (int64_t i = 0; i < pass.rows; i++)
        positions += (double)(rows[i].start + pass.length);
    return positions / (double)(pass.rows * generator->cache.capacity);
}

// Of a sequence's copies, the first counts.
static void choose_ids(Generator *generator, const InputRow *rows, int64_t count, const TensorSet *inputs) {
    SampledRow *sampled = NEW_ARRAY(generator->call, SampledRow, count);
    int64_t *ids = NEW_ARRAY(generator->call, int64_t, count);
    for (int64_t i = 0; i < count; i++) {
        const Sequence *sequence = rows[i].sequence;
        if (sequence && (i == 0 || sequence != rows[i - 1].sequence))
            sampled[i] = (SampledRow){&sequence->ids, sequence->index, sequence->new_count};
    }
    sampler_choose(generator->sampler, sampled, inputs, ids);
    for (int64_t i = 0; i < count; i++)
        if (rows[i].sequence && sampled[i].ids)
            rows[i].sequence->chosen = ids[i];
    generator->decoded_rows = count;
}

void run_rows(Generator *generator, const InputRow *rows, ForwardPass pass) {
    Context *call = context_renew(generator->context, &generator->call);
    const TensorSet *inputs = gather_inputs(generator, rows, pass);
    run_bind_dims(generator->runner, inputs,
                  set_dims(generator, pass.rows, pass.length, generator->cache.capacity));
    if (is_cached(generator))
        trace_set_cache_use(session_trace(generator_session(generator)), cache_use(generator, rows, pass));
    run_execute(generator->runner, run_no_results(call, generator->runner));
    if (pass.chooses)
        choose_ids(generator, rows, pass.rows, inputs);
}

// Padding repeats an id of the request, since the model may refuse another, or give it values that are not
// finite. A row that would pass the end starts earlier, and computes some positions again.
static InputRow input_row(const Generator *generator, const Seat *seat, int64_t last_start) {
    Sequence *sequence = seat_is_running(seat) ? seat->sequence : NULL;
    const Ids *ids = &(sequence ? sequence : generator->sequences)->ids;
    return (InputRow){sequence, MIN(seat->held.count, last_start), ids->items[ids->count - 1]};
}

static void run_seats(Generator *generator, ForwardPass pass) {
    Context *work = context_child(generator->request);
    InputRow *rows = NEW_ARRAY(work, InputRow, pass.rows);
    int64_t last_start = pass_reach(generator) - pass.length, computed = 0;
    for (int64_t i = 0; i < pass.rows; i++)
        rows[i] = input_row(generator, seat_in_row(generator, pass.rows, i), last_start);
    run_rows(generator, rows, pass);
    for (int64_t i = 0; i < pass.rows; i++) {
        Seat *seat = seat_in_row(generator, pass.rows, i);
        if (!rows[i].sequence) {
            seat->held.count = (int)rows[i].start;
            continue;
        }
        computed -= seat->held.count;
        seat_advance(generator, seat,
                     MIN(rows[i].start + pass.length, seat->sequence->ids.count - !pass.chooses));
        computed += seat->held.count;
    }
    generator->counts.computed += computed;
    generator->counts.padding += pass.rows * pass.length - computed;
    context_destroy(work);
}

// The last pass again, with inputs that the devices have written themselves.
static void follow_seats(Generator *generator, bool may_run_ahead) {
    int64_t rows = generator->decoded_rows;
    int64_t *ids = NEW_ARRAY(context_renew(generator->context, &generator->call), int64_t, rows);
    sampler_follow(generator->sampler, may_run_ahead, ids);
    for (int64_t i = 0; i < rows; i++) {
        Seat *seat = seat_in_row(generator, rows, i);
        if (!seat_is_running(seat)) {
            generator->counts.padding++;
            continue;
        }
        seat_advance(generator, seat, seat->sequence->ids.count);
        seat->sequence->chosen = ids[i];
        generator->counts.computed++;
    }
}

// Steps that are queued when the batch could shrink are taken first.
void extend_from_cache(Generator *generator) {
    bool keeps_shape = sampler_can_follow(generator->sampler) && !seats_can_close_up(generator) &&
                       next_pass(generator).rows == generator->decoded_rows;
    if (keeps_shape || sampler_is_ahead(generator->sampler)) {
        follow_seats(generator, keeps_shape);
        return;
    }
    (generator->steps == 0 ? seats_assign : seats_close_up)(generator);
    for (ForwardPass pass = {0}; !pass.chooses;) {
        pass = next_pass(generator);
        run_seats(generator, pass);
    }
}
