// The options of training. They are checked when they are set, and applied later, over a configuration.
#include "api/options.h"

#include "runtime/train/checkpoint.h"
#include "runtime/train/config.h"
#include "support/number.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/param.h>
#include <unistd.h>

static double non_negative(const Assignment *assignment) {
    double value = 0;
    if (!parse_number(assignment->value, &value) || value < 0 || value > MAX_FACTOR)
        throw_expected(assignment, "a number from 0 to 1e18");
    return value;
}

static const char *path_of(const Assignment *assignment) {
    if (!assignment->value[0])
        throw_expected(assignment, "a path");
    return format_string(assignment->context, "%s", assignment->value);
}

#define SETTER(name, field, value)                   \
    static void name(const Assignment *assignment) { \
        assignment->training->field = (value);       \
    }

SETTER(set_data, data, path_of(assignment))
SETTER(set_batch, batch, integer_in(assignment, 1, MAX_BATCH))
SETTER(set_steps, steps, integer_in(assignment, 1, MAX_STEPS))
SETTER(set_accumulate, micro_batches, integer_in(assignment, 1, MAX_MICRO_BATCHES))
SETTER(set_rate, rate.peak, non_negative(assignment))
SETTER(set_warmup, rate.warmup_steps, integer_in(assignment, 0, MAX_STEPS))
SETTER(set_decay_steps, rate.last_step, integer_in(assignment, 1, MAX_STEPS))
SETTER(set_final_rate, rate.final, ((Rate){.absolute = non_negative(assignment)}))
SETTER(set_weight_decay, weight_decay, non_negative(assignment))
SETTER(set_clip, clip, non_negative(assignment))
SETTER(set_held_out, held_out, path_of(assignment))
SETTER(set_evaluate_every, evaluate_every, integer_in(assignment, 1, MAX_STEPS))
SETTER(set_evaluated_batches, evaluated_batches, integer_in(assignment, 1, MAX_STEPS))
SETTER(set_save, save, path_of(assignment))
SETTER(set_save_every, save_every, integer_in(assignment, 1, MAX_STEPS))
SETTER(set_resume, resume, path_of(assignment))
SETTER(set_auto_resume, resumes_saved, true)
SETTER(set_shuffle, shuffles, true)
SETTER(set_recompute, recomputes, true)

static void set_optimizer(const Assignment *assignment) {
    for (Optimizer optimizer = 0; optimizer < OPTIMIZER_COUNT; optimizer++) {
        if (strcmp(assignment->value, optimizer_name(optimizer)) == 0) {
            assignment->training->optimizer = optimizer;
            assignment->training->couples_decay = false;
            return;
        }
    }
    throw_expected(assignment, "sgd, adamw or lamb");
}

static void set_decay(const Assignment *assignment) {
    static const char *const names[] = {"none", "linear", "cosine"};
    for (int kind = 0; kind < COUNT_OF(names); kind++) {
        if (strcmp(assignment->value, names[kind]) == 0) {
            assignment->training->rate.decay = (DecayKind)kind;
            return;
        }
    }
    throw_expected(assignment, "none, linear or cosine");
}

static void set_betas(const Assignment *assignment) {
    char *second = format_string(assignment->context, "%s", assignment->value);
    const char *first = strsep(&second, ",");
    for (int i = 0; i < 2; i++) {
        double *beta = &assignment->training->betas[i];
        if (!second || !parse_number(i ? second : first, beta) || *beta < 0 || *beta >= 1)
            throw_expected(assignment, "two numbers from 0 to below 1, such as 0.9,0.999");
    }
}

static void set_epsilon(const Assignment *assignment) {
    double *epsilon = &assignment->training->epsilon;
    if (!parse_number(assignment->value, epsilon) || *epsilon < LEAST_EPSILON || *epsilon > 1)
        throw_expected(assignment, "a number from 1e-30 to 1");
}

const Option TRAINING_OPTIONS[] = {
    {"data", set_data, false},
    {"batch", set_batch, false},
    {"steps", set_steps, false},
    {"accumulate", set_accumulate, false},
    {"optimizer", set_optimizer, false},
    {"lr", set_rate, false},
    {"warmup", set_warmup, false},
    {"decay", set_decay, false},
    {"decay-steps", set_decay_steps, false},
    {"min-lr", set_final_rate, false},
    {"betas", set_betas, false},
    {"eps", set_epsilon, false},
    {"weight-decay", set_weight_decay, false},
    {"clip", set_clip, false},
    {"eval-data", set_held_out, false},
    {"eval-every", set_evaluate_every, false},
    {"eval-batches", set_evaluated_batches, false},
    {"save", set_save, false},
    {"save-every", set_save_every, false},
    {"resume", set_resume, false},
    {"auto-resume", set_auto_resume, true},
    {"shuffle", set_shuffle, true},
    {"recompute", set_recompute, true},
    {0},
};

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
    if (training.precision != DTYPE_F16)
        training.scaling = (LossScaling){.initial = 1, .least = 1};
    return training;
}

static void require_flags(Context *context, const Settings *settings, const TrainSettings *training) {
    bool decays = training->rate.decay != DECAY_NONE, has_moments = training->optimizer != OPTIMIZER_SGD;
    if (!training->batch)
        throw_usage(context, "train needs --batch N");
    // A caller that brings the batches also decides when to stop.
    if (!training->steps && (training->data || (decays && !training->rate.last_step)))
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
        {"shuffle", training->data != NULL, "--data FILE"},
        {"eval-every", training->held_out != NULL, "--eval-data FILE"},
        {"eval-batches", training->held_out != NULL, "--eval-data FILE"},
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
