// What changes from step to step: the learning rate, the optimizer's factors and the loss scale.
#include "runtime/train/settings.h"

#include <inttypes.h>
#include <math.h>
#include <sys/param.h>

#define IN_TRAINING(...) OPTION_IN(TrainSettings, __VA_ARGS__)
const Option TRAINING_OPTIONS[] = {TRAINING_ROWS(IN_TRAINING){0}};

TrainSettings train_defaults(void) {
    return (TrainSettings){
        .optimizer = OPTIMIZER_ADAMW,
        .rate = {.peak = 1e-3},
        .betas = {0.9, 0.999},
        .epsilon = 1e-8,
        .corrects_bias = true,
        .least_ratio = 0.01,
        .most_ratio = 10,
        .scaling = {.dynamic = true, .initial = 65536, .least = 1, .window = 1000, .hysteresis = 1},
    };
}

Recipe training_recipe(const TrainSettings *settings) {
    return (Recipe){
        .precision = settings->precision,
        .trains = true,
        .optimizer = settings->optimizer,
        .accumulates = settings->micro_batches > 1,
        .recomputes = settings->recomputes,
        .recomputed_blocks = settings->recomputed_blocks,
        .keeps_products = settings->keeps_products,
        .evaluates = settings->held_out.count > 0,
    };
}

Progress progress_start(const TrainSettings *settings) {
    return (Progress){.loss = NAN,
                      .loss_scale = settings->scaling.initial,
                      .last_overflow = -1,
                      .patience = settings->scaling.hysteresis};
}

static double between(Rate low, double peak, double fraction) {
    double base = low.absolute + low.relative * peak;
    return base + (peak - base) * fraction;
}

double learning_rate(const TrainSettings *settings, const Progress *progress) {
    const RateSchedule *rate = &settings->rate;
    bool lags = rate->lags && rate->warmup_steps > 0;
    double step = (double)(progress->updates - lags), warmup = (double)rate->warmup_steps;
    if (step < 0)
        return rate->initial.absolute;
    if (step < warmup)
        return between(rate->initial, rate->peak,
                       rate->logarithmic ? log(step + 1) / log(MAX(warmup, 2)) : step / warmup);
    double span = MAX((double)rate->last_step - warmup, 1);
    switch (rate->decay) {
    case DECAY_LINEAR:
        return between(rate->final, rate->peak, MAX((double)rate->last_step - step, 0) / span);
    case DECAY_COSINE:
        return between(rate->final, rate->peak, (1 + cos(M_PI * MIN((step + lags - warmup) / span, 1))) / 2);
    case DECAY_NONE:
        break;
    }
    return rate->peak;
}

static double bias_correction(const TrainSettings *settings, int64_t updates, int moment) {
    return settings->corrects_bias ? 1 - pow(settings->betas[moment], (double)updates + 1) : 1;
}

void fill_controls(const TrainSettings *settings, const Progress *progress, int64_t start,
                   float controls[CONTROL_COUNT]) {
    // Until then their gradients are 0, so without a decay nothing moves.
    int64_t updates = MAX(progress->updates - start, 0);
    double rate = learning_rate(settings, progress),
           decay = progress->updates < start ? 0 : settings->weight_decay;
    double first = bias_correction(settings, updates, 0), second = bias_correction(settings, updates, 1);
    double values[CONTROL_COUNT] = {
        [CONTROL_LOSS_SCALE] = progress->loss_scale,
        [CONTROL_CLIP] = settings->clip > 0 ? settings->clip : INFINITY,
        [CONTROL_BETA1] = settings->betas[0],
        [CONTROL_BETA1_REST] = 1 - settings->betas[0],
        [CONTROL_BETA2] = settings->betas[1],
        [CONTROL_BETA2_REST] = 1 - settings->betas[1],
        [CONTROL_OUTER_EPSILON] = settings->epsilon,
        [CONTROL_ROOT_SCALE] = 1,
        [CONTROL_LEAST_RATIO] = settings->least_ratio,
        [CONTROL_MOST_RATIO] = settings->most_ratio,
    };
    if (settings->optimizer == OPTIMIZER_SGD) {
        values[CONTROL_STEP_SIZE] = rate;
        values[CONTROL_COUPLED_DECAY] = decay;
    } else if (settings->optimizer == OPTIMIZER_ADAMW) {
        values[CONTROL_STEP_SIZE] = rate / first;
        values[CONTROL_ROOT_SCALE] = 1 / sqrt(second);
        values[CONTROL_COUPLED_DECAY] = settings->couples_decay ? decay : 0;
        values[CONTROL_DECAY] = settings->couples_decay ? 0 : rate * decay;
    } else {
        values[CONTROL_STEP_SIZE] = rate * sqrt(second) / first;
        values[CONTROL_DECAY] = decay;
        values[CONTROL_INNER_EPSILON] = settings->epsilon_inside_root ? settings->epsilon : 0;
        values[CONTROL_OUTER_EPSILON] = settings->epsilon_inside_root ? 0 : settings->epsilon;
    }
    for (int i = 0; i < CONTROL_COUNT; i++)
        controls[i] = (float)values[i];
}

static void lower_scale(Context *context, const TrainSettings *settings, Progress *progress) {
    const LossScaling *scaling = &settings->scaling;
    int64_t step = progress->steps + 1;
    if (settings->precision != DTYPE_F16)
        throw_error(context,
                    "the loss or the gradient is not finite at step %" PRId64
                    ", which changed no weight; a lower --lr, --warmup or --clip may help",
                    step);
    if (!scaling->dynamic) {
        bool continues = progress->steps > 0 && progress->last_overflow == progress->steps - 1;
        progress->patience = continues ? MIN(progress->patience, MAX_STATIC_OVERFLOWS) + 1 : 1;
        if (progress->patience >= MAX_STATIC_OVERFLOWS)
            throw_error(
                context,
                "f16 has overflowed %d times in a row at step %" PRId64
                " with the fixed loss scale %s; lower fp16.loss_scale, or set it to 0 for a dynamic one",
                MAX_STATIC_OVERFLOWS, step, format_number(context, progress->loss_scale));
    } else if (MIN(progress->patience, scaling->hysteresis) > 1) {
        progress->patience = MIN(progress->patience, scaling->hysteresis) - 1;
    } else if (progress->loss_scale > scaling->least) {
        progress->loss_scale = MAX(progress->loss_scale / 2, scaling->least);
    } else {
        throw_error(context,
                    "f16 overflows at step %" PRId64
                    " even with the least loss scale, %s; --dtype bf16 or a lower --lr may help",
                    step, format_number(context, progress->loss_scale));
    }
    progress->last_overflow = progress->steps;
}

static void raise_scale(const LossScaling *scaling, Progress *progress) {
    int64_t clean_steps = progress->steps - progress->last_overflow - 1;
    bool doubles = clean_steps > 0 && clean_steps % scaling->window == 0;
    if (doubles || scaling->consecutive_hysteresis)
        progress->patience = scaling->hysteresis;
    if (doubles && progress->loss_scale * 2 <= FLT_MAX)
        progress->loss_scale *= 2;
}

void progress_advance(Context *context, const TrainSettings *settings, Progress *progress, bool overflowed) {
    if (overflowed)
        lower_scale(context, settings, progress);
    else if (settings->scaling.dynamic)
        raise_scale(&settings->scaling, progress);
    progress->steps++;
    progress->updates += !overflowed;
    progress->samples += settings->batch;
}
