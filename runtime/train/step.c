// Takes a batch through the routines of a training program.
#include "runtime/train/trainer.h"

#include <inttypes.h>
#include <sys/param.h>

enum { LOSS, NORM, SCALARS };

typedef struct {
    Context *context;
    const Samples *samples;
    int64_t position;
    const char *occasion; // such as "step 7"
    RankFeed feed;
    bool is_fed;
    int64_t **computed_ids;
    const TensorSet *next_inputs; // NULL unless they are sent ahead
    Routine routine;
    const Port *ports[SCALARS]; // NULL for one that the routine does not give
    float (*scalars)[SCALARS];  // by rank in this process
} Batch;

Context *trainer_start_call(Trainer *trainer) {
    Context *call = context_renew(trainer->context, &trainer->call);
    if (trainer->updating)
        throw_error(call,
                    "step %" PRId64
                    " failed part of the way, so the weights are lost; resume from a checkpoint",
                    trainer->progress.steps + 1);
    return call;
}

static void report_batch(Trainer *trainer, const Batch *batch, IdFindings findings) {
    Context *context = batch->context;
    if (findings.error) {
        const char *place = dataset_locate(context, batch->samples->dataset,
                                           batch->position + (findings.sample < 0 ? 0 : findings.sample));
        throw_message(context, STATUS_FAILED,
                      format_string(context, "%s\nnote: that is in %s%s, at %s", findings.error,
                                    findings.sample < 0 ? "the batch that starts with " : "", place,
                                    batch->occasion));
    }
    if (findings.notice && !trainer->has_noted_ignored)
        notify(context, "at %s, %s; later batches like it get no note", batch->occasion, findings.notice);
    trainer->has_noted_ignored |= findings.notice != NULL;
}

static void read_batch(Trainer *trainer, const Samples *samples, int64_t position) {
    HostBatch *reading = &trainer->ahead;
    *reading = (HostBatch){reading->context, samples, .position = position};
    Context *context = context_renew(trainer->context, &reading->context);
    reading->stamp = dataset_stamp(samples->dataset, position);
    const Evaluation *evaluation = session_evaluation(trainer->session);
    const TensorSet *given = dataset_read(context, samples->dataset, position);
    const TensorSet *inputs = complete_inputs(context, evaluation, given);
    reading->findings = check_positions(context, evaluation->executable, inputs, given);
    if (!reading->findings.error)
        reading->findings = check_input_ids(context, evaluation, inputs);
    reading->inputs = inputs;
}

// Gives the inputs if they are fit to send. What is wrong with them is told when their turn comes.
static const TensorSet *read_ahead(Trainer *trainer, const Samples *samples, int64_t position) {
    TRY (trainer->context)
        read_batch(trainer, samples, position);
    return trainer->ahead.findings.error ? NULL : trainer->ahead.inputs;
}

// Makes that batch the current one, and gives whether it had been read ahead. If that failed, or the file has
// changed since, it is read again, so that the outcome is that of reading it only now.
static bool take_host_batch(Trainer *trainer, const Samples *samples, int64_t position) {
    const HostBatch *ahead = &trainer->ahead;
    context_destroy(trainer->current.context);
    trainer->current = (HostBatch){0};
    bool is_ready = ahead->inputs && ahead->samples == samples && ahead->position == position &&
                    ahead->stamp == dataset_stamp(samples->dataset, position);
    if (!is_ready)
        read_batch(trainer, samples, position);
    trainer->current = trainer->ahead;
    trainer->ahead = (HostBatch){0};
    return is_ready;
}

static void check_on_rank(Rank *rank, Member *member, void *argument) {
    const Batch *batch = argument;
    rank_feed(rank, &batch->feed);
    team_barrier(member, "the check of ids");
    rank_start(rank, ROUTINE_CHECK);
    computed_ids_expect(rank);
    rank_finish(rank);
    computed_ids_fetch(rank, batch->computed_ids);
}

static void check_on_devices(Trainer *trainer, Batch *batch, Samples *samples) {
    const Evaluation *evaluation = session_evaluation(trainer->session);
    batch->computed_ids = computed_ids_allocate(batch->context, evaluation);
    session_on_ranks(trainer->session, check_on_rank, batch);
    batch->is_fed = true;
    report_batch(trainer, batch, check_computed_ids(batch->context, evaluation, batch->computed_ids));
    samples->has_good_computed_ids = computed_ids_are_fixed(trainer->executable);
}

// Reads the batch, and checks all its ids.
static Batch load_batch(Trainer *trainer, Context *context, Samples *samples, int64_t position,
                        const char *occasion) {
    trainer_bind(trainer, samples->dims);
    bool was_read_ahead = take_host_batch(trainer, samples, position);
    RankFeed feed = {trainer->current.inputs, was_read_ahead,
                     .random = {[RANDOM_SEED] = (int64_t)trainer->seed,
                                [RANDOM_STEP] = trainer->progress.steps,
                                [RANDOM_UPDATES] = trainer->progress.inherited + trainer->progress.updates}};
    for (int clock = 0; clock < CLOCKS; clock++)
        fill_controls(
            &trainer->settings, &trainer->progress,
            clock ? MAX(trainer->executable->compression.starts[clock - 1] - trainer->progress.inherited, 0)
                  : 0,
            feed.controls[clock]);
    Batch batch = {
        context,
        samples,
        position,
        occasion,
        feed,
        .scalars = allocate(context, (size_t)mesh_ranks(trainer->executable->mesh), sizeof *batch.scalars)};
    agree_on_inputs(context, session_job(trainer->session), trainer->executable, feed.inputs, samples->dims,
                    occasion);
    report_batch(trainer, &batch, trainer->current.findings);
    if (executable_checks_computed_ids(trainer->executable) && !samples->has_good_computed_ids)
        check_on_devices(trainer, &batch, samples);
    return batch;
}

static void start_on_rank(Rank *rank, Member *member UNUSED, void *argument) {
    const Batch *batch = argument;
    if (!batch->is_fed)
        rank_feed(rank, &batch->feed);
    rank_start(rank, batch->routine);
    for (int i = 0; i < SCALARS; i++)
        if (batch->ports[i])
            rank_expect(rank, batch->ports[i]);
}

static void finish_on_rank(Rank *rank, Member *member, void *argument) {
    const Batch *batch = argument;
    if (batch->next_inputs)
        rank_send_ahead(rank, batch->next_inputs);
    rank_finish(rank);
    for (int i = 0; i < SCALARS; i++)
        if (batch->ports[i])
            rank_fetch_piece(rank, batch->ports[i], &batch->scalars[member->index][i]);
}

static void execute_on_rank(Rank *rank, Member *member, void *argument) {
    start_on_rank(rank, member, argument);
    finish_on_rank(rank, member, argument);
}

static void execute_on_ranks(Trainer *trainer, Batch *batch, bool is_last) {
    Session *session = trainer->session;
    if (is_last || !rank_prefetches(session_rank(session, job_rank(session_job(session))))) {
        session_on_ranks(session, execute_on_rank, batch);
        return;
    }
    session_on_ranks(session, start_on_rank, batch);
    batch->next_inputs = read_ahead(trainer, batch->samples, batch->position + trainer->settings.batch);
    session_on_ranks(session, finish_on_rank, batch);
}

static const Port *output_named(const Trainer *trainer, const char *name) {
    const Port *port = find_port(&trainer->executable->outputs, name);
    if (!port)
        throw_error(trainer->call, "the training program is damaged: it has no output %s", name);
    return port;
}

static void agree_on_scalars(Job *job, const Batch *batch) {
    Text facts = {.context = batch->context};
    for (int i = 0; i < SCALARS; i++)
        if (batch->ports[i])
            add_fact(&facts,
                     format_string(batch->context, "the %s, by a fault of shardc or of the hardware",
                                   batch->ports[i]->name),
                     "%.9g", isfinite(batch->scalars[0][i]) ? batch->scalars[0][i] + 0.0 : NAN);
    job_agree(batch->context, job, &facts, format_string(batch->context, "the end of %s", batch->occasion));
}

// Each rank decides by itself whether to update, from its own loss and norm.
static const float *execute(Trainer *trainer, Batch *batch, Routine routine, bool is_last) {
    batch->routine = routine;
    batch->ports[LOSS] = output_named(trainer, routine == ROUTINE_STEP ? OUTPUT_LOSS : OUTPUT_HELD_OUT_LOSS);
    batch->ports[NORM] = routine == ROUTINE_STEP ? output_named(trainer, OUTPUT_NORM) : NULL;
    trainer->updating = routine == ROUTINE_STEP;
    execute_on_ranks(trainer, batch, is_last);
    const float *first = batch->scalars[0];
    Job *job = session_job(trainer->session);
    if (job)
        agree_on_scalars(job, batch);
    for (int rank = 1; !job && rank < mesh_ranks(trainer->executable->mesh); rank++)
        for (int i = 0; i < SCALARS; i++)
            if (batch->scalars[rank][i] != first[i] &&
                (isfinite(batch->scalars[rank][i]) || isfinite(first[i])))
                throw_error(
                    batch->context,
                    "ranks 0 and %d disagree on the %s at %s; this is a fault of shardc or of the hardware",
                    rank, batch->ports[i]->name, batch->occasion);
    trainer->updating = false;
    return first;
}

static Samples *samples_of_step(Trainer *trainer, const TensorSet *given) {
    Context *call = trainer->call;
    if (given && trainer->training.dataset)
        throw_usage(call, "this trainer reads its batches from %s, so a step takes none",
                    trainer->settings.data.items[0]);
    if (trainer->training.dataset)
        return &trainer->training;
    if (!given)
        throw_usage(call, "a step needs a batch, or the trainer needs --data FILE");
    Samples samples = {dataset_of_batch(call, given, trainer->executable, trainer->settings.batch),
                       check_inputs(call, trainer->executable, given), false};
    return duplicate(call, &samples, 1, sizeof samples);
}

static bool is_finite(Context *context, const TensorSet *batch) {
    for (int i = 0; i < tensor_set_count(batch); i++) {
        const StoredTensor *tensor = tensor_set_at(batch, i);
        const float *values = (const float *)tensor->storage->memory;
        int64_t count = tensor_is_float(context, tensor) ? extents_elements(&tensor->extents) : 0;
        for (int64_t j = 0; j < count; j++)
            if (!isfinite(values[j]))
                return false;
    }
    return true;
}

StepResult trainer_step(Trainer *trainer, const TensorSet *given) {
    Context *call = trainer_start_call(trainer);
    Progress *progress = &trainer->progress;
    trainer->has_diverged = false;
    Samples *samples = samples_of_step(trainer, given);
    Batch batch = load_batch(trainer, call, samples, given ? 0 : progress->samples,
                             format_string(call, "step %" PRId64, progress->steps + 1));
    const float *scalars =
        execute(trainer, &batch, ROUTINE_STEP, given || progress->steps + 1 == trainer->settings.steps);
    trainer->has_diverged =
        !(isfinite(scalars[LOSS]) && isfinite(scalars[NORM])) && is_finite(call, batch.feed.inputs);
    // The loss scale acts only after the loss, so a smaller one would not help.
    if (!isfinite(scalars[LOSS]))
        throw_error(call,
                    "the loss is not finite (%s) at %s, which changed no weight; its batch starts with %s",
                    isnan(scalars[LOSS]) ? "NaN" : "infinite", batch.occasion,
                    dataset_locate(call, samples->dataset, batch.position));
    StepResult result = {scalars[LOSS], scalars[NORM], learning_rate(&trainer->settings, progress),
                         progress->loss_scale, !isfinite(scalars[NORM])};
    progress_advance(call, &trainer->settings, progress, result.skipped);
    progress->loss = result.loss;
    return result;
}

double trainer_evaluate(Trainer *trainer) {
    Context *call = trainer_start_call(trainer), *work = NULL;
    if (!trainer->held_out.dataset)
        throw_usage(call, "evaluating needs --eval-data FILE");
    const char *occasion = format_string(call, "the evaluation after step %" PRId64, trainer->progress.steps);
    double sum = 0;
    for (int64_t i = 0; i < trainer->held_out_batches; i++) {
        Batch batch = load_batch(trainer, context_renew(call, &work), &trainer->held_out,
                                 i * trainer->settings.batch, occasion);
        sum += execute(trainer, &batch, ROUTINE_EVALUATE, i + 1 == trainer->held_out_batches)[LOSS];
    }
    return sum / (double)trainer->held_out_batches;
}
