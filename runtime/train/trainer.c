// Starts training, from weights or from a checkpoint, and saves it.
#include "runtime/train/trainer.h"

#include "runtime/inputs.h"
#include "runtime/run.h"
#include "support/file.h"

#include <inttypes.h>
#include <sys/param.h>
#include <unistd.h>

static Samples open_samples(const Trainer *trainer, const Names *paths, bool shuffles) {
    Context *context = trainer->context, *call = trainer->call;
    const Executable *executable = trainer->executable;
    const TrainSettings *settings = &trainer->settings;
    DataReading reading = {executable, settings->batch, settings->token_type, settings->tokenizer};
    const Dataset *dataset = dataset_open(context, paths, &reading, shuffles, trainer->seed);
    const int64_t *dims = check_inputs(call, executable, dataset_read(call, dataset, 0));
    return (Samples){dataset, duplicate(context, dims, (size_t)executable->dims.count, sizeof *dims), false};
}

static void open_held_out(Trainer *trainer) {
    const TrainSettings *settings = &trainer->settings;
    trainer->held_out = open_samples(trainer, &settings->held_out, false);
    int64_t samples = dataset_samples(trainer->held_out.dataset), whole = MAX(samples / settings->batch, 1);
    trainer->held_out_batches = settings->evaluated_batches ? MIN(settings->evaluated_batches, whole) : whole;
    int64_t used = trainer->held_out_batches * settings->batch;
    notify(trainer->call, "held out: %s; %s", dataset_describe(trainer->call, trainer->held_out.dataset),
           used == samples ? "all are evaluated"
           : used < samples
               ? format_string(trainer->call, "the first %" PRId64 " are evaluated, in whole batches", used)
               : "they are repeated to fill one batch");
}

// What decides the data and the masks of the steps to come, and where the learning rate's decay ends.
static json_t *settings_to_repeat(const Trainer *trainer) {
    Context *call = trainer->call;
    const TrainSettings *settings = &trainer->settings;
    uint64_t fingerprint = trainer->executable->compression.fingerprint;
    const char *last_step = settings->rate.decay == DECAY_NONE
                                ? "unused"
                                : format_string(call, "%" PRId64, settings->rate.last_step);
    const Dataset *dataset = trainer->training.dataset;
    const char *data =
        dataset ? format_string(call, "%" PRId64 " samples", dataset_samples(dataset)) : "none";
    json_t *config = fingerprint ? own_json(call, json_string(compression_setting(call, fingerprint))) : NULL;
    return own_json(call, json_pack("{s:O*, s:s, s:s, s:s, s:s, s:s, s:s}", "config", config, "seed",
                                    format_string(call, "%" PRIu64, trainer->seed), "batch",
                                    format_string(call, "%" PRId64, settings->batch), "shuffle",
                                    settings->shuffles ? "on" : "off", "dtype",
                                    dtype_name(settings->precision), "decay-steps", last_step, "data", data));
}

static void take_progress(Trainer *trainer, const Checkpoint *checkpoint) {
    const char *name = NULL;
    json_t *now = settings_to_repeat(trainer), *value = NULL;
    json_object_foreach(now, name, value) {
        const char *saved = json_string_value(json_object_get(checkpoint->settings, name));
        if (saved && strcmp(saved, json_string_value(value)) != 0)
            notify(trainer->call,
                   "--%s was %.200s when %s was saved, and is now %s, so the run takes another course", name,
                   saved, checkpoint->folder, json_string_value(value));
    }
    Progress fresh = trainer->progress;
    trainer->progress = checkpoint->progress;
    bool same_type =
        json_equal(json_object_get(now, "dtype"), json_object_get(checkpoint->settings, "dtype"));
    if (!same_type)
        trainer->progress.patience = fresh.patience;
    if (!same_type || !trainer->settings.scaling.dynamic)
        trainer->progress.loss_scale = fresh.loss_scale;
}

static Batching batching_of(const Trainer *trainer) {
    const TrainSettings *settings = &trainer->settings;
    return (Batching){settings->batch,
                      trainer->executable->recipe.accumulates ? (int)settings->micro_batches : 1};
}

static void require_checkpoint_fit(const Trainer *trainer, const int64_t *dims) {
    Evaluation evaluation =
        evaluate_batched(trainer->call, trainer->executable, dims, 0, batching_of(trainer));
    checkpoint_require_fit(trainer->call, &trainer->checkpoint, &evaluation);
}

static void resume(Trainer *trainer, SessionOptions *options) {
    Checkpoint checkpoint = checkpoint_open(trainer->loading, trainer->settings.resume, options->job);
    trainer->checkpoint = checkpoint;
    // Now, so that the notes below are never about a checkpoint that is then refused.
    if (trainer->training.dims)
        require_checkpoint_fit(trainer, trainer->training.dims);
    notify(trainer->call, "resuming from %s after step %" PRId64 "%s", checkpoint.folder,
           checkpoint.progress.steps, options->weights ? "; its weights take the place of --weights" : "");
    take_progress(trainer, &checkpoint);
    options->weights = checkpoint.weights;
    options->moments = checkpoint.moments;
}

bool trainer_reads(const Trainer *trainer, const char *path) {
    const Dataset *const datasets[] = {trainer->training.dataset, trainer->held_out.dataset};
    for (int i = 0; i < COUNT_OF(datasets); i++)
        for (int j = 0; datasets[i] && j < dataset_files(datasets[i])->count; j++)
            if (file_is_same(path, dataset_files(datasets[i])->items[j].absolute))
                return true;
    return false;
}

static void claim_folder(const Trainer *trainer, const TensorSet *weights) {
    Context *call = trainer->call;
    const TrainSettings *settings = &trainer->settings;
    checkpoint_folder_claim(trainer->context, settings->save, &settings->companions);
    const char *path = path_in(call, settings->save, CHECKPOINT_WEIGHTS);
    if (access(path, F_OK) != 0 ||
        (settings->resume && file_is_same(path, path_in(call, settings->resume, CHECKPOINT_WEIGHTS))))
        return;
    bool is_read = trainer_reads(trainer, path);
    for (int i = 0; weights && i < tensor_set_count(weights); i++)
        is_read |= file_is_same(path, tensor_set_at(weights, i)->origin);
    if (is_read)
        throw_usage(call,
                    "--save would overwrite %s, which this run reads; name another folder, or go on from a "
                    "checkpoint with --resume",
                    path);
    notify(call, "the first save will replace %s; --resume goes on from a checkpoint", path);
}

Trainer *trainer_create(Context *context, const Executable *executable, const TrainSettings *settings,
                        SessionOptions options) {
    Trainer *trainer = NEW(context, Trainer);
    *trainer = (Trainer){context,   context_child(context), executable,
                         *settings, options.seed,           .progress = progress_start(settings)};
    trainer->loading = context_child(context);
    options.batching = batching_of(trainer);
    if (settings->data.count) {
        trainer->training = open_samples(trainer, &settings->data, settings->shuffles);
        notify(context, "%s", dataset_describe(trainer->call, trainer->training.dataset));
    }
    if (options.step)
        notify(context, "--step has no effect on training, which counts its own steps; --resume goes on from "
                        "a later one");
    if (settings->held_out.count)
        open_held_out(trainer);
    if (settings->save && job_rank(options.job) == 0)
        claim_folder(trainer, options.weights);
    if (settings->resume)
        resume(trainer, &options);
    trainer_agree(trainer, options.job, trainer->checkpoint.state_file);
    trainer->session = session_create(context, executable, options);
    if (settings->data.count)
        trainer_bind(trainer, trainer->training.dims);
    // Its samples may be of another length, and a misfit should not wait for the first evaluation.
    if (settings->held_out.count)
        trainer_bind(trainer, trainer->held_out.dims);
    context_renew(context, &trainer->call);
    return trainer;
}

void trainer_bind(Trainer *trainer, const int64_t *dims) {
    if (trainer->checkpoint.weights && !trainer->training.dims)
        require_checkpoint_fit(trainer, dims);
    session_bind(trainer->session, dims);
    if (!trainer->loading)
        return;
    if (trainer->settings.save)
        trainer->non_finite_at_start = count_non_finite(trainer->call, trainer->session);
    context_destroy(trainer->loading);
    trainer->loading = NULL;
    trainer->checkpoint = (Checkpoint){0};
}

static void require_loaded(Context *context, const Trainer *trainer) {
    if (trainer->loading)
        throw_usage(context, "the trainer has no weights before its first batch, which gives the dims");
}

void **trainer_add_weights(Context *context, const Trainer *trainer, TensorSet *set) {
    require_loaded(context, trainer);
    const Evaluation *own = session_evaluation(trainer->session);
    const Ports *parameters = &trainer->executable->parameters;
    void **wholes = NEW_ARRAY(context, void *, parameters->count);
    for (int i = 0; i < parameters->count && own->rank == 0; i++) {
        const Port *port = &parameters->items[i];
        wholes[i] = add_result(context, set, port->name, dtype_computed(port->declared),
                               port_extents(context, own, port));
    }
    return wholes;
}

static void fetch_parameters(Rank *rank, Member *member, void *wholes) {
    (void)member;
    const Ports *parameters = &rank->executable->parameters;
    for (int i = 0; i < parameters->count; i++)
        rank_fetch_into_whole(rank, &parameters->items[i], ((void **)wholes)[i]);
}

void trainer_fetch_weights(Trainer *trainer, void **wholes) {
    trainer_start_call(trainer);
    session_on_ranks(trainer->session, fetch_parameters, (void *)wholes);
}

void trainer_save(Trainer *trainer) {
    Context *call = trainer_start_call(trainer);
    if (!trainer->settings.save)
        throw_usage(call, "saving needs --save DIR");
    require_loaded(call, trainer);
    checkpoint_save(call, trainer->session, &trainer->settings, &trainer->progress,
                    settings_to_repeat(trainer), trainer->non_finite_at_start);
}
