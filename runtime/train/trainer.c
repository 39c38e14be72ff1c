// Starts training, from weights or from a checkpoint, and saves it.
#include "runtime/train/trainer.h"

#include "runtime/inputs.h"
#include "runtime/train/checkpoint.h"
#include "support/file.h"

#include <inttypes.h>
#include <sys/param.h>
#include <unistd.h>

static Samples open_samples(const Trainer *trainer, const char *path, bool shuffles) {
    Context *context = trainer->context, *call = trainer->call;
    const Executable *executable = trainer->executable;
    const Dataset *dataset =
        dataset_open(context, path, executable, trainer->settings.batch, shuffles, trainer->seed);
    const int64_t *dims = check_inputs(call, executable, dataset_read(call, dataset, 0));
    return (Samples){dataset, duplicate(context, dims, (size_t)executable->dims.count, sizeof *dims), false};
}

static void open_held_out(Trainer *trainer) {
    const TrainSettings *settings = &trainer->settings;
    trainer->held_out = open_samples(trainer, settings->held_out, false);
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
    return own_json(call, json_pack("{s:s*, s:s, s:s, s:s, s:s, s:s, s:s}", "config",
                                    fingerprint ? compression_setting(call, fingerprint) : NULL, "seed",
                                    format_string(call, "%" PRIu64, trainer->seed), "batch",
                                    format_string(call, "%" PRId64, settings->batch), "shuffle",
                                    settings->shuffles ? "on" : "off", "dtype",
                                    dtype_name(settings->precision), "decay-steps", last_step, "data",
                                    format_string(call, "%" PRId64 " samples",
                                                  dataset_samples(trainer->training.dataset))));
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

// Gives the name of its state file.
static const char *resume(Trainer *trainer, SessionOptions *options) {
    Context *call = trainer->call;
    Checkpoint checkpoint = checkpoint_open(call, trainer->settings.resume, options->job);
    Evaluation evaluation =
        evaluate_batched(call, trainer->executable, trainer->training.dims, 0, options->batching);
    checkpoint_require_fit(call, &checkpoint, &evaluation);
    notify(call, "resuming from %s after step %" PRId64 "%s", checkpoint.folder, checkpoint.progress.steps,
           options->weights ? "; its weights take the place of --weights" : "");
    take_progress(trainer, &checkpoint);
    options->weights = checkpoint.weights;
    options->moments = checkpoint.moments;
    return checkpoint.state_file;
}

static void claim_folder(const Trainer *trainer, const TensorSet *weights) {
    Context *call = trainer->call;
    const TrainSettings *settings = &trainer->settings;
    checkpoint_folder_claim(trainer->context, settings->save, &settings->companions);
    const char *path = path_in(call, settings->save, CHECKPOINT_WEIGHTS);
    if (access(path, F_OK) != 0 ||
        (settings->resume && file_is_same(path, path_in(call, settings->resume, CHECKPOINT_WEIGHTS))))
        return;
    bool is_read = file_is_same(path, settings->data) || file_is_same(path, settings->held_out);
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
    options.batching =
        (Batching){settings->batch, executable->recipe.accumulates ? (int)settings->micro_batches : 1};
    trainer->training = open_samples(trainer, settings->data, settings->shuffles);
    notify(context, "%s", dataset_describe(trainer->call, trainer->training.dataset));
    if (options.step)
        notify(context, "--step has no effect on training, which counts its own steps; --resume goes on from "
                        "a later one");
    if (settings->held_out)
        open_held_out(trainer);
    if (settings->save && job_rank(options.job) == 0)
        claim_folder(trainer, options.weights);
    trainer_agree(trainer, options.job, settings->resume ? resume(trainer, &options) : NULL);
    trainer->session = session_create(context, executable, options);
    session_bind(trainer->session, trainer->training.dims);
    // Its samples may be of another length, and a misfit should not wait for the first evaluation.
    if (settings->held_out)
        session_bind(trainer->session, trainer->held_out.dims);
    if (settings->save)
        trainer->non_finite_at_start = count_non_finite(trainer->call, trainer->session);
    context_renew(context, &trainer->call);
    return trainer;
}

void trainer_save(Trainer *trainer) {
    Context *call = trainer_start_call(trainer);
    if (!trainer->settings.save)
        throw_usage(call, "saving needs --save DIR");
    checkpoint_save(call, trainer->session, &trainer->settings, &trainer->progress,
                    settings_to_repeat(trainer), trainer->non_finite_at_start);
}
