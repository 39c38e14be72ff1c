// What training does: the flags, applied over a configuration.
#include "api/options.h"

#include "runtime/train/checkpoint.h"
#include "runtime/train/config.h"
#include "support/number.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/param.h>
#include <unistd.h>

bool settings_give(const Settings *settings, const char *name) {
    VEC_EACH (flag, &settings->training_flags)
        if (strcmp(flag->name, name) == 0)
            return true;
    return false;
}

static Config config_of(Context *context, const Settings *settings) {
    return settings->config_path ? config_parse(context, settings->config_path, settings->config_text)
                                 : (Config){.training = train_defaults()};
}

void settings_report_ignored(Context *context, const Settings *settings) {
    Config config = config_of(context, settings);
    Text list = {.context = context};
    VEC_EACH (key, &config.ignored)
        text_printf(&list, "%s%s", list.length ? ", " : "", *key);
    if (list.length)
        notify(context, "%s: ignoring what cannot change the result: %s", config.path, text_string(&list));
    VEC_EACH (warning, &config.warnings)
        notify(context, "%s: %s", config.path, *warning);
}

CompressionConfig settings_compression(Context *context, const Settings *settings) {
    return config_of(context, settings).compression;
}

static TrainSettings apply_flags(Context *context, const Settings *settings, const Config *config) {
    TrainSettings training = config->training;
    VEC_EACH (flag, &settings->training_flags)
        find_option(TRAINING_OPTIONS, flag->name)
            ->set(&(Assignment){context, NULL, &training, flag->name, flag->value});
    training.recomputes |= settings->chosen.recomputes;
    if (settings->chosen.micro_batches)
        training.micro_batches = settings->chosen.micro_batches;
    training.precision = settings->recipe.precision;
    training.overwrites = settings->overwrites;
    if (training.precision != DTYPE_F16)
        training.scaling = (LossScaling){.initial = 1, .least = 1};
    return training;
}

static void require_flags(Context *context, const Settings *settings, const TrainSettings *training) {
    bool decays = training->rate.decay != DECAY_NONE, has_moments = training->optimizer != OPTIMIZER_SGD;
    if (!training->batch)
        throw_usage(context, "train needs --batch N");
    // A caller that brings the batches also decides when to stop.
    if (!training->steps && (training->data.count || (decays && !training->rate.last_step)))
        throw_usage(context, "train needs --steps N");
    const struct {
        const char *flag;
        bool has_effect;
        const char *needed;
    } dependents[] = {
        {"decay-steps", decays, "--decay linear or --decay cosine"},
        {"min-lr", decays, "--decay linear or --decay cosine"},
        {"betas", has_moments, "--optimizer adamw or --optimizer lamb"},
        {"eps", has_moments, "--optimizer adamw or --optimizer lamb"},
        {"shuffle", training->data.count > 0, "--data FILE"},
        {"token-type", training->data.count + training->held_out.count > 0, "--data FILE"},
        {"eval-every", training->held_out.count > 0, "--eval-data FILE"},
        {"eval-batches", training->held_out.count > 0, "--eval-data FILE"},
        {"save-every", training->save != NULL, "--save DIR"},
        {"auto-resume", training->save != NULL, "--save DIR"},
    };
    for (int i = 0; i < COUNT_OF(dependents); i++)
        if (settings_give(settings, dependents[i].flag) && !dependents[i].has_effect)
            throw_usage(context, "--%s needs %s", dependents[i].flag, dependents[i].needed);
}

TrainSettings settings_training(Context *context, const Settings *settings) {
    Config config = config_of(context, settings);
    TrainSettings training = apply_flags(context, settings, &config);
    config_settle_batch(context, &config, MAX(settings->mesh[MESH_DP], 1), &training);
    require_flags(context, settings, &training);
    if (!settings_give(settings, "lr"))
        config_require_rate(context, &config);
    if (training.micro_batches > training.batch)
        throw_usage(context, "a batch of %" PRId64 " cannot be cut into %" PRId64 " micro-batches",
                    training.batch, training.micro_batches);
    if (training.rate.final.absolute > training.rate.peak && settings_give(settings, "min-lr"))
        throw_usage(context, "--min-lr %s is above the learning rate, %s",
                    format_number(context, training.rate.final.absolute),
                    format_number(context, training.rate.peak));
    if (!training.rate.last_step)
        training.rate.last_step = training.steps;
    // Only a folder that surely has none may start afresh, and replace what it holds.
    if (training.resumes_saved &&
        (access(path_in(context, training.save, CHECKPOINT_WEIGHTS), F_OK) == 0 || errno != ENOENT))
        training.resume = training.save;
    return training;
}

TrainSettings settings_planned_training(Context *context, const Settings *settings) {
    Config config = config_of(context, settings);
    TrainSettings training = apply_flags(context, settings, &config);
    // Only training itself minds if the batch of a configuration does not suit the mesh.
    training.batch = training.batch ? training.batch : config.batch;
    config_settle_batch(context, &config, MAX(settings->mesh[MESH_DP], 1), &training);
    return training;
}

bool settings_fix_micro_batches(Context *context, const Settings *settings) {
    Config config = config_of(context, settings);
    return config.micro_batch || config.micro_batches || settings_give(settings, "accumulate");
}

static void settle_batch(Context *context, void *argument) {
    const Settings *settings = argument;
    Config config = config_of(context, settings);
    TrainSettings training = apply_flags(context, settings, &config);
    config_settle_batch(context, &config, MAX(settings->mesh[MESH_DP], 1), &training);
}

bool settings_batch_suits_mesh(Context *context, const Settings *settings) {
    return context_probe(context, settle_batch, (Settings *)settings);
}

bool settings_training_recipe(Context *context, const Settings *settings, Recipe *recipe) {
    Config config = config_of(context, settings);
    TrainSettings training = apply_flags(context, settings, &config);
    *recipe = training_recipe(&training);
    recipe->accumulates = recipe->evaluates = true;
    return config.has_optimizer || settings_give(settings, "optimizer");
}
