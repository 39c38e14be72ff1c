// The "optimizer" and "scheduler" objects.
#include "driver/config/config.h"

#include <sys/param.h>

enum { TYPE_ADAM, TYPE_ADAMW, TYPE_LAMB, TYPE_SGD };
enum { WARMUP_ONLY, WARMUP_DECAY, WARMUP_COSINE };

static const char *const OPTIMIZER_TYPES[] = {"Adam", "AdamW", "Lamb", "SGD", NULL};
static const char *const SCHEDULER_TYPES[] = {"WarmupLR", "WarmupDecayLR", "WarmupCosineLR", NULL};

// False if the object is absent or empty.
static bool read_type(JsonSection *section, const char *const *types, int *type) {
    if (section_choice(section, "type", types, type))
        return true;
    section_value(section, "params");
    section_finish(section);
    if (json_object_size(section->object) > 0)
        section_throw(section, "type", "it is required");
    return false;
}

static void read_moments(JsonSection *params, TrainSettings *training) {
    const json_t *betas = section_value(params, "betas");
    for (size_t i = 0; betas && i < 2; i++) {
        const json_t *beta = json_array_get(betas, i);
        training->betas[i] = json_number_value(beta);
        if (json_array_size(betas) != 2 || !json_is_number(beta) || training->betas[i] < 0 ||
            training->betas[i] >= 1)
            section_throw(params, "betas", "it takes two numbers from 0 to below 1, such as [0.9, 0.999]");
    }
    section_number(params, "eps", LEAST_EPSILON, 1, &training->epsilon);
    section_switch(params, "bias_correction", &training->corrects_bias);
    section_refuse(params, "amsgrad", "shardc does not support AMSGrad");
}

static void read_adam(JsonSection *params, TrainSettings *training, int type) {
    bool decouples = true, is_torch = false;
    section_switch(params, "adam_w_mode", &decouples);
    section_switch(params, "torch_adam", &is_torch);
    if (type == TYPE_ADAMW && !decouples)
        section_ignore(params, "adam_w_mode");
    training->optimizer = OPTIMIZER_ADAMW;
    training->couples_decay = type == TYPE_ADAM && !decouples;
    // torch.optim.AdamW has another default than DeepSpeed's own kernels.
    if (is_torch && !training->couples_decay && !json_object_get(params->object, "weight_decay"))
        training->weight_decay = 0.01;
    section_ignore(params, "fused foreach set_grad_none fp32_optimizer_states");
    read_moments(params, training);
}

static void read_lamb(JsonSection *params, TrainSettings *training) {
    training->optimizer = OPTIMIZER_LAMB;
    section_switch(params, "eps_inside_sqrt", &training->epsilon_inside_root);
    section_number(params, "max_coeff", 0, MAX_FACTOR, &training->most_ratio);
    section_number(params, "min_coeff", 0, training->most_ratio, &training->least_ratio);
    if (training->least_ratio > training->most_ratio)
        section_throw(params, "max_coeff", "it may not be below min_coeff, which is 0.01 by default");
    read_moments(params, training);
}

bool config_read_optimizer(JsonSection *top, TrainSettings *training) {
    JsonSection optimizer = section_enter(top, "optimizer");
    int type = 0;
    if (!read_type(&optimizer, OPTIMIZER_TYPES, &type))
        return false;
    JsonSection params = section_enter(&optimizer, "params");
    section_number(&params, "lr", 0, MAX_FACTOR, &training->rate.peak);
    section_number(&params, "weight_decay", 0, MAX_FACTOR, &training->weight_decay);
    section_refuse(&params, "max_grad_norm", "clipping is set by the top-level gradient_clipping");
    if (type == TYPE_SGD) {
        training->optimizer = OPTIMIZER_SGD;
        section_refuse(&params, "momentum dampening nesterov", "shardc's SGD is plain, without momentum");
    } else if (type == TYPE_LAMB) {
        read_lamb(&params, training);
    } else {
        read_adam(&params, training, type);
    }
    section_finish(&params);
    section_ignore(&optimizer, "legacy_fusion");
    section_finish(&optimizer);
    return true;
}

static void read_warmup(JsonSection *params, RateSchedule *rate) {
    static const char *const shapes[] = {"log", "linear", NULL};
    int shape = 0;
    section_choice(params, "warmup_type", shapes, &shape);
    rate->logarithmic = shape == 0;
    rate->lags = true;
    int64_t steps = 1000, start = -1;
    section_integer(params, "warmup_num_steps", 0, MAX_STEPS, &steps);
    rate->warmup_steps = section_is_auto(params, "warmup_num_steps") ? 0 : MAX(steps, 2);
    if (section_integer(params, "last_batch_iteration", -1, MAX_STEPS, &start) && start != -1)
        section_throw(params, "last_batch_iteration", "only -1 is supported; --resume continues a schedule");
}

// They replace the optimizer's own rate.
static void read_rates(JsonSection *top, JsonSection *params, RateSchedule *rate, int type) {
    double own_rate = rate->peak;
    if (type == WARMUP_DECAY && !section_is_auto(params, "warmup_max_lr"))
        rate->peak = 1e-3;
    section_number(params, "warmup_max_lr", 0, MAX_FACTOR, &rate->peak);
    section_number(params, "warmup_min_lr", 0, MAX_FACTOR, &rate->initial.absolute);
    if (type == WARMUP_DECAY)
        rate->final = rate->initial;
    JsonSection optimizer = section_enter(top, "optimizer"), own = section_enter(&optimizer, "params");
    if (own_rate != rate->peak)
        section_ignore(&own, "lr");
}

void config_read_scheduler(JsonSection *top, RateSchedule *rate) {
    static const DecayKind decays[] = {DECAY_NONE, DECAY_LINEAR, DECAY_COSINE};
    JsonSection scheduler = section_enter(top, "scheduler");
    int type = 0;
    if (!read_type(&scheduler, SCHEDULER_TYPES, &type))
        return;
    JsonSection params = section_enter(&scheduler, "params");
    rate->decay = decays[type];
    read_warmup(&params, rate);
    if (type != WARMUP_ONLY)
        section_integer(&params, "total_num_steps", 1, MAX_STEPS, &rate->last_step);
    if (type == WARMUP_COSINE) {
        rate->final.relative = 1e-4;
        section_number(&params, "warmup_min_ratio", 0, 1, &rate->initial.relative);
        section_number(&params, "cos_min_ratio", 0, 1, &rate->final.relative);
    } else {
        read_rates(top, &params, rate, type);
    }
    section_finish(&params);
    section_finish(&scheduler);
}

// transformers' Trainer wants both keys to have the same value, so a number in either is that of both.
const char *config_open_rate(const JsonSection *top) {
    static const char *const places[][2] = {{"scheduler", "warmup_max_lr"}, {"optimizer", "lr"}};
    const char *open = NULL;
    for (int i = 0; i < COUNT_OF(places); i++) {
        JsonSection object = section_inside(top, places[i][0]), params = section_inside(&object, "params");
        if (section_value(&params, places[i][1]))
            return NULL;
        if (section_is_auto(&params, places[i][1]))
            open = format_string(top->context, "%s%s", params.prefix, places[i][1]);
    }
    return open;
}
