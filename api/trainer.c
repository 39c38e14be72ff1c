#include "api/internal.h"

#include "runtime/train/trainer.h"

#include <inttypes.h>

struct shardc_trainer {
    Trainer *trainer;
};

typedef struct {
    shardc_model *model;
    const shardc_tensors *weights;
    TrainSettings settings;
    const Executable *executable;
    SessionOptions options;
    shardc_trainer *handle;
} Creation;

typedef struct {
    Trainer *trainer;
    TensorSet *tensors;
    void *result;
} Call;

static void compile(Context *context, void *argument) {
    Creation *creation = argument;
    creation->settings = settings_training(context, &creation->model->settings);
    creation->executable =
        model_compile(creation->model, training_recipe(&creation->settings), model_target(creation->model));
    const Settings *settings = &creation->model->settings;
    creation->options = settings->session;
    // A checkpoint brings its own weights.
    if (creation->settings.resume)
        creation->options.weights = creation->weights ? creation->weights->set : NULL;
    else
        creation->options.weights = model_session_options(creation->model, creation->weights).weights;
    creation->options.seed = (uint64_t)creation->settings.seed;
}

static void create(Context *context, void *argument) {
    Creation *creation = argument;
    const shardc_model *model = creation->model;
    TrainSettings *settings = &creation->settings;
    const TensorSet *weights = creation->options.weights;
    if (settings->save) {
        settings->destination = model_destination(context, model, weights, settings->resume);
        destination_take_config(context, &settings->destination, model, true);
    }
    settings->tokenizer = model_tokenizer(context, model, weights, settings->resume);
    shardc_trainer created = {
        trainer_create(context, creation->executable, &creation->settings, creation->options)};
    creation->handle = duplicate(context, &created, 1, sizeof created);
}

shardc_error *shardc_trainer_create(shardc_model *model, const shardc_tensors *weights,
                                    shardc_trainer **trainer) {
    Creation creation = {model, .weights = weights};
    shardc_error *error = attempt_together(model->settings.session.job, model->context, compile, &creation);
    if (!error)
        error = attempt_new_together(model, create, &creation);
    *trainer = creation.handle;
    return error;
}

shardc_training_info shardc_trainer_info(const shardc_trainer *trainer) {
    const Trainer *state = trainer->trainer;
    const Dataset *dataset = state->training.dataset;
    int64_t batch = state->settings.batch;
    return (shardc_training_info){state->progress.steps, state->settings.steps, batch,
                                  dataset ? batch * dataset_tokens_per_sample(dataset) : 0};
}

static bool is_due(const Trainer *trainer, int64_t period) {
    int64_t step = trainer->progress.steps;
    return step == trainer->settings.steps || (period && step % period == 0);
}

static void step(Context *context, void *argument) {
    (void)context;
    const Call *call = argument;
    Trainer *trainer = call->trainer;
    double start = monotonic_seconds();
    StepResult result = trainer_step(trainer, call->tensors);
    *(shardc_step_result *)call->result = (shardc_step_result){
        .step = trainer->progress.steps,
        .loss = result.loss,
        .grad_norm = result.norm,
        .learning_rate = result.learning_rate,
        .loss_scale = result.loss_scale,
        .seconds = monotonic_seconds() - start,
        .skipped = result.skipped,
        .evaluation_due =
            trainer->settings.held_out.count && is_due(trainer, trainer->settings.evaluate_every),
        .save_due = trainer->settings.save && is_due(trainer, trainer->settings.save_every),
    };
}

static void evaluate(Context *context, void *argument) {
    (void)context;
    const Call *call = argument;
    *(double *)call->result = trainer_evaluate(call->trainer);
}

static void save(Context *context, void *argument) {
    (void)context;
    trainer_save(((const Call *)argument)->trainer);
}

static void add_weights(Context *context, void *argument) {
    Call *call = argument;
    call->result = (void *)trainer_add_weights(context, call->trainer, call->tensors);
}

static void fetch_weights(Context *context, void *argument) {
    (void)context;
    const Call *call = argument;
    trainer_fetch_weights(call->trainer, (void **)call->result);
}

// A failed save removes its temporary files now, and not at the next call.
static shardc_error *call_trainer(void (*body)(Context *, void *), Call call) {
    Trainer *trainer = call.trainer;
    shardc_error *error = attempt_together(session_job(trainer->session), trainer->context, body, &call);
    context_destroy(trainer->call);
    trainer->call = NULL;
    return error;
}

typedef struct {
    Trainer *trainer;
    const shardc_error *cause;
    const char *folder;
} Rescue;

static void rescue(Context *context, void *argument) {
    (void)context;
    Rescue *saving = argument;
    saving->folder = trainer_rescue(saving->trainer);
}

static void rescue_and_tell(Context *context, void *argument) {
    Rescue saving = *(Rescue *)((Call *)argument)->result;
    Trainer *trainer = saving.trainer;
    bool is_saved = context_try(context, rescue, &saving) == STATUS_OK;
    throw_message(context, STATUS_FAILED,
                  format_string(trainer->call, "%s\nnote: step %" PRId64 " %s%s",
                                shardc_error_message(saving.cause), trainer->progress.steps,
                                is_saved ? "is saved in " : "could not be saved: ",
                                is_saved ? saving.folder : context_reason(context)));
}

// A trainer that reads its own data would meet the same batch again, so its run is over.
static bool needs_rescue(const Trainer *trainer, const shardc_error *error) {
    return shardc_error_status(error) == SHARDC_FAILED && trainer->settings.save &&
           trainer->training.dataset && trainer->progress.steps > trainer->kept_steps && !trainer->updating &&
           !job_has_failed(session_job(trainer->session));
}

double shardc_trainer_last_loss(const shardc_trainer *trainer) {
    return trainer->trainer->progress.loss;
}

shardc_error *shardc_trainer_step(shardc_trainer *trainer, const shardc_tensors *batch,
                                  shardc_step_result *result) {
    shardc_error *cause = call_trainer(step, (Call){trainer->trainer, batch ? batch->set : NULL, result});
    if (!cause || !needs_rescue(trainer->trainer, cause))
        return cause;
    shardc_error *error = call_trainer(
        rescue_and_tell, (Call){trainer->trainer, .result = &(Rescue){trainer->trainer, cause, NULL}});
    shardc_error_free(cause);
    return error;
}

shardc_error *shardc_trainer_weights(shardc_trainer *trainer, shardc_tensors **weights) {
    shardc_error *error = shardc_tensors_create(weights);
    if (error)
        return error;
    Call call = {trainer->trainer, (*weights)->set, NULL};
    error = attempt_together(session_job(call.trainer->session), (*weights)->context, add_weights, &call);
    if (!error)
        error = call_trainer(fetch_weights, call);
    if (error) {
        shardc_tensors_free(*weights);
        *weights = NULL;
    }
    return error;
}

shardc_error *shardc_trainer_evaluate(shardc_trainer *trainer, double *loss) {
    return call_trainer(evaluate, (Call){trainer->trainer, .result = loss});
}

shardc_error *shardc_trainer_save(shardc_trainer *trainer) {
    return call_trainer(save, (Call){.trainer = trainer->trainer});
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
