// The options of training. They are checked when they are set, and applied later, over a configuration.
#include "driver/options/options.h"

#include "runtime/train/tokens.h"
#include "support/number.h"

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

SETTER(set_batch, batch, integer_in(assignment, 1, MAX_BATCH))
SETTER(set_steps, steps, integer_in(assignment, 1, MAX_STEPS))
SETTER(set_accumulate, micro_batches, integer_in(assignment, 1, MAX_MICRO_BATCHES))
SETTER(set_rate, rate.peak, non_negative(assignment))
SETTER(set_warmup, rate.warmup_steps, integer_in(assignment, 0, MAX_STEPS))
SETTER(set_decay_steps, rate.last_step, integer_in(assignment, 1, MAX_STEPS))
SETTER(set_final_rate, rate.final, ((Rate){.absolute = non_negative(assignment)}))
SETTER(set_weight_decay, weight_decay, non_negative(assignment))
SETTER(set_clip, clip, non_negative(assignment))
SETTER(set_evaluate_every, evaluate_every, integer_in(assignment, 1, MAX_STEPS))
SETTER(set_evaluated_batches, evaluated_batches, integer_in(assignment, 1, MAX_STEPS))
SETTER(set_save, save, path_of(assignment))
SETTER(set_save_every, save_every, integer_in(assignment, 1, MAX_STEPS))
SETTER(set_resume, resume, path_of(assignment))
SETTER(set_auto_resume, resumes_saved, true)
SETTER(set_shuffle, shuffles, true)
SETTER(set_recompute, recomputes, true)

static void add_data(const Assignment *assignment) {
    VEC_PUSH(assignment->context, &assignment->training->data, path_of(assignment));
}

static void add_held_out(const Assignment *assignment) {
    VEC_PUSH(assignment->context, &assignment->training->held_out, path_of(assignment));
}

static void set_token_type(const Assignment *assignment) {
    ElementType type = token_type_named(assignment->value);
    if (type == ELEMENT_OTHER)
        throw_expected(assignment, TOKEN_TYPE_NAMES);
    assignment->training->token_type = element_facts[type].name;
}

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
    {"data", add_data, false},
    {"token-type", set_token_type, false},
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
    {"eval-data", add_held_out, false},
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
