// Runs the program on a stretch of each of some sequences.
#include "runtime/generate/state.h"

#include "runtime/host_memory.h"

#include <sys/param.h>

static int64_t *add_input(const Generator *generator, TensorSet *inputs, const char *name, Extents extents) {
    int64_t *values = NEW_ARRAY(generator->call, int64_t, extents_elements(&extents));
    tensor_set_add_memory(inputs, name, DTYPE_I64, &extents, values);
    return values;
}

// No position that matters sees the padding, whose entries in the cache are written over before one could.
static const TensorSet *gather_inputs(const Generator *generator, const InputRow *rows, Pass pass) {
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
            *ids++ = position < known.count ? known.items[position] : row.padding;
    }
    return inputs;
}

void keep_logits(const Generator *generator, Sequence *sequence) {
    if (sequence->logits != sequence->own_logits)
        sequence->logits =
            memcpy(sequence->own_logits, sequence->logits, (size_t)generator->vocabulary * sizeof(float));
}

static void reserve_pass_logits(Generator *generator) {
    int64_t count = port_elements(generator->call, session_evaluation(generator_session(generator)),
                                  generator->executable->outputs.items);
    if (count <= generator->pass_logit_count)
        return;
    generator->pass_logits = host_allocate(generator->request, count * (int64_t)sizeof(float));
    generator->pass_logit_count = count;
}

static double cache_use(const Generator *generator, const InputRow *rows, Pass pass) {
    double positions = 0;
    for (int64_t i = 0; i < pass.rows; i++)
        positions += (double)(rows[i].start + pass.length);
    return positions / (double)(pass.rows * generator->cache.capacity);
}

void run_rows(Generator *generator, const InputRow *rows, Pass pass) {
    Context *call = context_renew(generator->context, &generator->call);
    run_bind_dims(generator->runner, gather_inputs(generator, rows, pass),
                  set_dims(generator, pass.rows, pass.length, generator->cache.capacity));
    if (pass.chooses)
        reserve_pass_logits(generator);
    if (is_cached(generator))
        trace_set_cache_use(session_trace(generator_session(generator)), cache_use(generator, rows, pass));
    void *outputs[] = {pass.chooses ? generator->pass_logits : NULL};
    run_execute(generator->runner, run_results_at(call, generator->runner, outputs));
    for (int64_t i = pass.rows - 1; i >= 0 && pass.chooses; i--)
        if (rows[i].sequence)
            rows[i].sequence->logits = generator->pass_logits + i * generator->vocabulary;
}

// A row that would pass the end starts earlier, and computes some positions again.
static void run_seats(Generator *generator, Pass pass) {
    Context *work = context_child(generator->request);
    InputRow *rows = NEW_ARRAY(work, InputRow, pass.rows);
    int64_t last_start = pass_reach(generator) - pass.length, computed = 0;
    for (int64_t i = 0; i < pass.rows; i++) {
        const Seat *seat = seat_in_row(generator, pass.rows, i);
        rows[i] =
            (InputRow){seat_is_running(seat) ? seat->sequence : NULL, MIN(seat->held.count, last_start), 0};
    }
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

void extend_from_cache(Generator *generator) {
    (generator->steps == 0 ? seats_assign : seats_close_up)(generator);
    for (Pass pass = {0}; !pass.chooses;) {
        pass = next_pass(generator);
        run_seats(generator, pass);
    }
}
