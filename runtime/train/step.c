// Takes a batch through the routines of a training program.
#include "runtime/train/trainer.h"

#include "runtime/guards.h"
#include "runtime/handshake.h"

#include <inttypes.h>
#include <math.h>

enum { LOSS, NORM, SCALARS };

typedef struct {
    Context *context;
    const Samples *samples;
    int64_t position;
    const char *occasion; // such as "step 7"
    RankFeed feed;
    int64_t **computed_ids;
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

static void feed_rank(Rank *rank, Member *member, void *argument) {
    const Batch *batch = argument;
    rank_feed(rank, &batch->feed);
    if (!batch->computed_ids)
        return;
    team_barrier(member, "the check of ids");
    rank_execute(rank, ROUTINE_CHECK);
    computed_ids_fetch(rank, batch->computed_ids);
}

// Puts the batch on the devices, and checks all its ids.
static Batch load_batch(Trainer *trainer, Context *context, const Samples *samples, int64_t position,
                        const char *occasion) {
    session_bind(trainer->session, samples->dims);
    const Evaluation *evaluation = session_evaluation(trainer->session);
    RankFeed feed = {dataset_read(context, samples->dataset, position),
                     .random = {[RANDOM_SEED] = (int64_t)trainer->seed,
                                [RANDOM_STEP] = trainer->progress.steps,
                                [RANDOM_UPDATES] = trainer->progress.updates}};
    for (int clock = 0; clock < CLOCKS; clock++)
        fill_controls(&trainer->settings, &trainer->progress,
                      clock ? trainer->executable->compression.starts[clock - 1] : 0, feed.controls[clock]);
    Batch batch = {
        context,
        samples,
        position,
        occasion,
        feed,
        .computed_ids = computed_ids_allocate(context, evaluation),
        .scalars = allocate(context, (size_t)executable_ranks(trainer->executable), sizeof *batch.scalars)};
    agree_on_inputs(context, session_job(trainer->session), trainer->executable, feed.inputs, samples->dims,
                    occasion);
    report_batch(trainer, &batch, check_input_ids(context, evaluation, feed.inputs));
    session_on_ranks(trainer->session, feed_rank, &batch);
    report_batch(trainer, &batch, check_computed_ids(context, evaluation, batch.computed_ids));
    return batch;
}

static void execute_rank(Rank *rank, Member *member, void *argument) {
    const Batch *batch = argument;
    rank_execute(rank, batch->routine);
    for (int i = 0; i < SCALARS; i++)
        if (batch->ports[i])
            rank_fetch_piece(rank, batch->ports[i], &batch->scalars[member->index][i]);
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
static const float *execute(Trainer *trainer, Batch *batch, Routine routine) {
    batch->routine = routine;
    batch->ports[LOSS] = output_named(trainer, routine == ROUTINE_STEP ? OUTPUT_LOSS : OUTPUT_HELD_OUT_LOSS);
    batch->ports[NORM] = routine == ROUTINE_STEP ? output_named(trainer, OUTPUT_NORM) : NULL;
    trainer->updating = routine == ROUTINE_STEP;
    session_on_ranks(trainer->session, execute_rank, batch);
    const float *first = batch->scalars[0];
    Job *job = session_job(trainer->session);
    if (job)
        agree_on_scalars(job, batch);
    for (int rank = 1; !job && rank < executable_ranks(trainer->executable); rank++)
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

StepResult trainer_step(Trainer *trainer) {
    Context *call = trainer_start_call(trainer);
    Progress *progress = &trainer->progress;
    Batch batch = load_batch(trainer, call, &trainer->training, progress->samples,
                             format_string(call, "step %" PRId64, progress->steps + 1));
    const float *scalars = execute(trainer, &batch, ROUTINE_STEP);
    // The loss scale acts only after the loss, so a smaller one would not help.
    if (!isfinite(scalars[LOSS]))
        throw_error(call,
                    "the loss is not finite (%s) at %s, which changed no weight; its batch starts with %s",
                    isnan(scalars[LOSS]) ? "NaN" : "infinite", batch.occasion,
                    dataset_locate(call, trainer->training.dataset, batch.position));
    StepResult result = {scalars[LOSS], scalars[NORM], learning_rate(&trainer->settings, progress),
                         progress->loss_scale, !isfinite(scalars[NORM])};
    progress_advance(call, &trainer->settings, progress, result.skipped);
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
        sum += execute(trainer, &batch, ROUTINE_EVALUATE)[LOSS];
    }
    return sum / (double)trainer->held_out_batches;
}
