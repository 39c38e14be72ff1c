// The settings that decide each update, which a checkpoint keeps under the key "course".
#include "runtime/train/checkpoint.h"

typedef enum { KIND_NUMBER, KIND_COUNT, KIND_SWITCH, KIND_CHOICE } Kind;

// The sections of a configuration that can state a setting.
enum { OPTIMIZER = 1, SCHEDULER = 2, CLIPPING = 4, FP16 = 8 };
static const char *const SECTIONS[] = {"optimizer", "scheduler", "gradient_clipping", "fp16"};

typedef struct {
    const char *name;
    size_t offset;
    Kind kind;
    unsigned sections;
    double least, most;
    bool is_flag; // with a number as its value
} Field;

#define AT(member) offsetof(TrainSettings, member)

// What a configuration can state. An option that only a flag gives says CHECKPOINT_KEEPS in its row instead.
static const Field FIELDS[] = {
    {"optimizer", AT(optimizer), KIND_CHOICE, OPTIMIZER, 0, OPTIMIZER_COUNT - 1, false},
    {"lr", AT(rate.peak), KIND_NUMBER, OPTIMIZER | SCHEDULER, 0, MAX_FACTOR, true},
    {"warmup", AT(rate.warmup_steps), KIND_COUNT, SCHEDULER, 0, MAX_STEPS, true},
    {"decay", AT(rate.decay), KIND_CHOICE, SCHEDULER, 0, DECAY_COSINE, false},
    {"decay-steps", AT(rate.last_step), KIND_COUNT, SCHEDULER, 0, MAX_STEPS, true},
    {"decay-follows-steps", AT(rate.follows_steps), KIND_SWITCH, 0, 0, 1, false},
    {"first-lr", AT(rate.initial.absolute), KIND_NUMBER, SCHEDULER, 0, MAX_FACTOR, false},
    {"first-lr-ratio", AT(rate.initial.relative), KIND_NUMBER, SCHEDULER, 0, MAX_FACTOR, false},
    {"min-lr", AT(rate.final.absolute), KIND_NUMBER, SCHEDULER, 0, MAX_FACTOR, true},
    {"min-lr-ratio", AT(rate.final.relative), KIND_NUMBER, SCHEDULER, 0, MAX_FACTOR, false},
    {"log-warmup", AT(rate.logarithmic), KIND_SWITCH, SCHEDULER, 0, 1, false},
    {"lags", AT(rate.lags), KIND_SWITCH, SCHEDULER, 0, 1, false},
    {"beta1", AT(betas[0]), KIND_NUMBER, OPTIMIZER, 0, 1, false},
    {"beta2", AT(betas[1]), KIND_NUMBER, OPTIMIZER, 0, 1, false},
    {"eps", AT(epsilon), KIND_NUMBER, OPTIMIZER, LEAST_EPSILON, MAX_FACTOR, true},
    {"weight-decay", AT(weight_decay), KIND_NUMBER, OPTIMIZER, 0, MAX_FACTOR, true},
    {"clip", AT(clip), KIND_NUMBER, CLIPPING, 0, MAX_FACTOR, true},
    {"corrects-bias", AT(corrects_bias), KIND_SWITCH, OPTIMIZER, 0, 1, false},
    {"couples-decay", AT(couples_decay), KIND_SWITCH, OPTIMIZER, 0, 1, false},
    {"eps-inside-root", AT(epsilon_inside_root), KIND_SWITCH, OPTIMIZER, 0, 1, false},
    {"least-ratio", AT(least_ratio), KIND_NUMBER, OPTIMIZER, 0, MAX_FACTOR, false},
    {"most-ratio", AT(most_ratio), KIND_NUMBER, OPTIMIZER, 0, MAX_FACTOR, false},
    {"dynamic-scale", AT(scaling.dynamic), KIND_SWITCH, FP16, 0, 1, false},
    {"first-scale", AT(scaling.initial), KIND_NUMBER, FP16, LEAST_LOSS_SCALE, FLT_MAX, false},
    {"least-scale", AT(scaling.least), KIND_NUMBER, FP16, LEAST_LOSS_SCALE, FLT_MAX, false},
    {"scale-window", AT(scaling.window), KIND_COUNT, FP16, 1, MAX_FACTOR, false},
    {"hysteresis", AT(scaling.hysteresis), KIND_COUNT, FP16, 0, MAX_FACTOR, false},
    {"consecutive-hysteresis", AT(scaling.consecutive_hysteresis), KIND_SWITCH, FP16, 0, 1, false},
};

_Static_assert(sizeof(Optimizer) == sizeof(unsigned) && sizeof(DecayKind) == sizeof(unsigned),
               "for KIND_CHOICE");

static double get(const TrainSettings *settings, const Field *field) {
    const void *at = (const char *)settings + field->offset;
    return field->kind == KIND_NUMBER   ? *(const double *)at
           : field->kind == KIND_COUNT  ? (double)*(const int64_t *)at
           : field->kind == KIND_SWITCH ? *(const bool *)at
                                        : (double)*(const unsigned *)at;
}

static void put(TrainSettings *settings, const Field *field, double value) {
    void *at = (char *)settings + field->offset;
    if (field->kind == KIND_NUMBER)
        *(double *)at = value;
    else if (field->kind == KIND_COUNT)
        *(int64_t *)at = (int64_t)value;
    else if (field->kind == KIND_SWITCH)
        *(bool *)at = value != 0;
    else
        *(unsigned *)at = (unsigned)value;
}

// Each is a pair: the value in force, and the one before any flag.
json_t *course_record(Context *context, const TrainSettings *settings) {
    json_t *course = own_json(context, json_object());
    for (const Field *field = FIELDS; field < FIELDS + COUNT_OF(FIELDS); field++)
        if (field->sections != FP16 || settings->precision == DTYPE_F16)
            add_member(context, course, field->name,
                       json_pack("[f, f]", get(settings, field), get(settings->configured, field)));
    return course;
}

static unsigned sections_in(const json_t *config) {
    unsigned sections = 0;
    for (int i = 0; i < COUNT_OF(SECTIONS); i++) {
        const json_t *section = json_object_get(config, SECTIONS[i]);
        sections |= (unsigned)(json_is_object(section) || json_is_number(section)) << i;
    }
    return sections;
}

static _Noreturn void throw_invalid(Context *context, const char *name) {
    throw_error(context, "the checkpoint to resume is damaged: its state has no valid %s", name);
}

void course_resume(Context *context, const Checkpoint *checkpoint, const json_t *config,
                   TrainSettings *configured, TrainSettings *settings) {
    unsigned sections = sections_in(config);
    for (const Field *field = FIELDS; field < FIELDS + COUNT_OF(FIELDS); field++) {
        json_t *pair = json_object_get(checkpoint->course, field->name);
        double saved = 0, stated = 0;
        if (!pair)
            continue;
        if (json_unpack(pair, "[FF]", &saved, &stated) != 0 || fmin(saved, stated) < field->least ||
            fmax(saved, stated) > field->most)
            throw_invalid(context, field->name);
        if (!(sections & field->sections) || get(settings, field) == stated) {
            put(settings, field, saved);
            put(configured, field, stated);
        }
    }
    const char *seed = member_string(checkpoint->settings, "seed");
    const char *precision = member_string(checkpoint->settings, "dtype");
    for (DType dtype = 0; precision && dtype < DTYPE_COUNT; dtype++)
        if (DTYPE_INFO[dtype].is_precision && strcmp(precision, dtype_name(dtype)) == 0)
            settings->precision = dtype;
    for (const Option *option = TRAINING_OPTIONS; option->flag; option++) {
        const char *saved = member_string(checkpoint->settings, option_name(option->flag));
        if (option->program != CHECKPOINT_KEEPS || !saved ||
            strcmp(saved, option_text(context, option, settings)) == 0)
            continue;
        if (!option_parse(context, option, option->value || strcmp(saved, "on") != 0 ? saved : NULL,
                          settings))
            throw_invalid(context, option_name(option->flag));
    }
    if (seed && !parse_integer(seed, &settings->seed))
        throw_invalid(context, "seed");
}

const char *course_differences(Context *context, const TrainSettings *settings, const TrainSettings *other) {
    Text list = {.context = context};
    for (const Field *field = FIELDS; field < FIELDS + COUNT_OF(FIELDS); field++)
        if (field->is_flag && get(settings, field) != get(other, field) &&
            (field->offset != AT(rate.last_step) || settings->rate.decay != DECAY_NONE))
            text_printf(&list, "%s--%s %s", list.length ? ", " : "", field->name,
                        format_number(context, get(settings, field)));
    return text_string(&list);
}
