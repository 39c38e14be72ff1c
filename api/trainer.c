#include "api/internal.h"

#include "plan/utilization.h"

#include <sys/param.h>

struct shardc_trainer {
    Trainer *trainer;
    double peak_flops;
    shardc_throughput throughput;
};

shardc_error *shardc_trainer_create(shardc_model *model, const shardc_tensors *weights,
                                    shardc_trainer **trainer) {
    const Settings *settings = &model->loaded->settings;
    Call call = {.job = settings->session.job};
    SessionSetup setup = {0};
    *trainer = NULL;
    ATTEMPT (&call, model->loaded->context)
        setup = prepare_training(model->loaded, set_of(weights));
    ATTEMPT_NEW (&call, settings->on_notice, settings->user) {
        shardc_trainer created = {start_training(call.context, model->loaded, &setup),
                                  .throughput = {NAN, NAN, NAN, 0}};
        created.peak_flops = peak_flops_here(call.context, setup.executable, settings->machine, call.job,
                                             setup.options.threads);
        *trainer = duplicate(call.context, &created, 1, sizeof created);
    }
    return call.error;
}

shardc_training_info shardc_trainer_info(const shardc_trainer *trainer) {
    const Trainer *state = trainer->trainer;
    const Dataset *dataset = state->training.dataset;
    int64_t batch = state->settings.batch;
    return (shardc_training_info){state->progress.steps, state->settings.steps, batch,
                                  dataset ? batch * dataset_tokens_per_sample(dataset) : 0};
}

double shardc_trainer_last_loss(const shardc_trainer *trainer) {
    return trainer->trainer->progress.loss;
}

// Gives the call's error. A failed save removes its temporary files here, and not at the next call.
static shardc_error *finish(Trainer *trainer, const Call *call) {
    context_destroy(trainer->call);
    trainer->call = NULL;
    return call->error;
}

static shardc_error *take_step(Trainer *trainer, const TensorSet *batch, shardc_step_result *result) {
    Call call = {.job = session_job(trainer->session)};
    ATTEMPT (&call, trainer->context) {
        double start = monotonic_seconds();
        StepResult step = trainer_step(trainer, batch);
        *result = (shardc_step_result){
            .step = trainer->progress.steps,
            .loss = step.loss,
            .grad_norm = step.norm,
            .learning_rate = step.learning_rate,
            .loss_scale = step.loss_scale,
            .seconds = monotonic_seconds() - start,
            .skipped = step.skipped,
            .evaluation_due = is_evaluation_due(trainer),
            .save_due = is_save_due(trainer),
        };
    }
    return finish(trainer, &call);
}

static shardc_throughput measure_step(const shardc_trainer *trainer, double seconds) {
    const Session *session = trainer->trainer->session;
    Throughput rates = throughput_of(session_evaluation(session), seconds, trainer->peak_flops);
    int64_t most = 0;
    for (int rank = job_rank(session_job(session)); session_rank(session, rank); rank++)
        most = MAX(most, usage_of(session, rank).allocated_bytes);
    return (shardc_throughput){rates.tokens_per_second, rates.flops_per_second, rates.mfu, most};
}

shardc_throughput shardc_trainer_throughput(const shardc_trainer *trainer) {
    return trainer->throughput;
}

shardc_error *shardc_trainer_step(shardc_trainer *trainer, const shardc_tensors *batch,
                                  shardc_step_result *result) {
    shardc_error *cause = take_step(trainer->trainer, set_of(batch), result);
    if (!cause)
        trainer->throughput = measure_step(trainer, result->seconds);
    if (!cause || shardc_error_status(cause) != SHARDC_FAILED || !needs_rescue(trainer->trainer))
        return cause;
    Call call = {.job = session_job(trainer->trainer->session)};
    ATTEMPT (&call, trainer->trainer->context)
        rescue_and_throw(trainer->trainer, shardc_error_message(cause));
    shardc_error_free(cause);
    return finish(trainer->trainer, &call);
}

shardc_error *shardc_trainer_weights(shardc_trainer *trainer, shardc_tensors **weights) {
    Call call = {session_job(trainer->trainer->session), .error = shardc_tensors_create(weights)};
    if (call.error)
        return call.error;
    void **volatile wholes = NULL;
    ATTEMPT (&call, (*weights)->context)
        wholes = trainer_add_weights(call.context, trainer->trainer, (*weights)->set);
    ATTEMPT (&call, trainer->trainer->context)
        trainer_fetch_weights(trainer->trainer, wholes);
    if (finish(trainer->trainer, &call)) {
        shardc_tensors_free(*weights);
        *weights = NULL;
    }
    return call.error;
}

shardc_error *shardc_trainer_evaluate(shardc_trainer *trainer, double *loss) {
    Call call = {.job = session_job(trainer->trainer->session)};
    ATTEMPT (&call, trainer->trainer->context)
        *loss = trainer_evaluate(trainer->trainer);
    return finish(trainer->trainer, &call);
}

shardc_error *shardc_trainer_save(shardc_trainer *trainer) {
    Call call = {.job = session_job(trainer->trainer->session)};
    ATTEMPT (&call, trainer->trainer->context)
        trainer_save(trainer->trainer);
    return finish(trainer->trainer, &call);
}

shardc_usage shardc_trainer_usage(const shardc_trainer *trainer, int rank) {
    return usage_of(trainer->trainer->session, rank);
}

shardc_error *shardc_trainer_save_trace(shardc_trainer *trainer, const char **table) {
    return save_trace_of(trainer->trainer->context, trainer->trainer->session, table);
}

void shardc_trainer_free(shardc_trainer *trainer) {
    if (trainer)
        context_destroy(trainer->trainer->context);
}
