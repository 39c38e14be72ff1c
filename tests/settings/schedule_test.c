#include "tests/settings/helpers.h"

#include <math.h>

#define SCHEDULER(type, params)                               \
    "{'optimizer': {'type': 'Adam', 'params': {'lr': 0.5}}, " \
    "'scheduler': {'type': '" type "', 'params': {" params "}}}"

// From the schedulers of transformers, and of DeepSpeed 0.20.3.
static const struct {
    const char *options, *config;
    double rates[10];
} SCHEDULES[] = {
    {"lr=0.5 warmup=4", NULL, {0, 0.125, 0.25, 0.375, 0.5, 0.5, 0.5, 0.5, 0.5, 0.5}},
    {"lr=0.5 warmup=2 decay=linear decay-steps=7", NULL, {0, 0.25, 0.5, 0.4, 0.3, 0.2, 0.1, 0, 0, 0}},
    {"lr=0.5 warmup=3 decay=cosine",
     NULL,
     {0, 0.16666667, 0.33333333, 0.5, 0.47524222, 0.40587245, 0.30563023, 0.19436977, 0.09412755,
      0.024757783}},
    {"lr=0.5 decay=cosine decay-steps=9 min-lr=0.1",
     NULL,
     {0.5, 0.48793852, 0.45320889, 0.4, 0.33472964, 0.26527036, 0.2, 0.14679111, 0.11206148, 0.1}},
    {"",
     SCHEDULER("WarmupLR", "'warmup_min_lr': 0.1, 'warmup_num_steps': 4"),
     {0.1, 0.1, 0.3, 0.4169925, 0.5, 0.5, 0.5, 0.5, 0.5, 0.5}},
    {"",
     SCHEDULER("WarmupLR", "'warmup_max_lr': 0.2, 'warmup_num_steps': 1, 'warmup_type': 'linear'"),
     {0, 0, 0.1, 0.2, 0.2, 0.2, 0.2, 0.2, 0.2, 0.2}},
    {"",
     SCHEDULER("WarmupDecayLR", "'total_num_steps': 7, 'warmup_min_lr': 0.1, 'warmup_max_lr': 0.4, "
                                "'warmup_num_steps': 3, 'warmup_type': 'linear'"),
     {0.1, 0.1, 0.2, 0.3, 0.4, 0.325, 0.25, 0.175, 0.1, 0.1}},
    {"",
     SCHEDULER("WarmupDecayLR", "'total_num_steps': 7, 'warmup_num_steps': 3"),
     {0, 0, 0.00063092975, 0.001, 0.001, 0.00075, 0.0005, 0.00025, 0, 0}},
    {"",
     SCHEDULER("WarmupCosineLR",
               "'total_num_steps': 7, 'warmup_min_ratio': 0.2, 'warmup_num_steps': 3, 'cos_min_ratio': 0.1"),
     {0, 0.1, 0.3523719, 0.5, 0.43409903, 0.275, 0.11590097, 0.05, 0.05, 0.05}},
    {"warmup=2",
     SCHEDULER("WarmupCosineLR",
               "'total_num_steps': 'auto', 'warmup_num_steps': 'auto', 'warmup_type': 'linear'"),
     {0, 0, 0.25, 0.48097179, 0.42678402, 0.34568629, 0.250025, 0.15436371, 0.073265982, 0.019078214}},
};

static TrainSettings with_batch(const char *options, const char *config) {
    return training_from(format_string(test_context, "batch=3 %s", options), config);
}

TEST(rates_follow_their_schedule) {
    TrainSettings settings = with_batch(SCHEDULES[_i].options, SCHEDULES[_i].config);
    Progress progress = progress_start(&settings);
    for (int step = 0; step < COUNT_OF(SCHEDULES[_i].rates); step++) {
        double wanted = SCHEDULES[_i].rates[step];
        ck_assert_double_eq_tol(learning_rate(&settings, &progress), wanted, 1e-7 * wanted + 1e-15);
        progress_advance(test_context, &settings, &progress, false);
    }
}

TEST(a_cosine_stays_at_its_end) {
    TrainSettings settings = with_batch("decay=cosine decay-steps=4 min-lr=1e-4", NULL);
    ck_assert_double_eq_tol(learning_rate(&settings, &(Progress){.steps = 8, .updates = 8}), 1e-4, 1e-15);
}

// The formulas of ir/recipe.h, for one parameter of two elements.
static void update(Optimizer optimizer, const float *controls, const double gradient[2], double weights[2],
                   double moments[2][2]) {
    double divisor = fmax(1, (hypot(gradient[0], gradient[1]) + 1e-6) / controls[CONTROL_CLIP]), change[2];
    for (int i = 0; i < 2; i++) {
        double g = gradient[i] / divisor + controls[CONTROL_COUPLED_DECAY] * weights[i];
        moments[0][i] = controls[CONTROL_BETA1] * moments[0][i] + controls[CONTROL_BETA1_REST] * g;
        moments[1][i] = controls[CONTROL_BETA2] * moments[1][i] + controls[CONTROL_BETA2_REST] * g * g;
        double root = sqrt(moments[1][i] + controls[CONTROL_INNER_EPSILON]) * controls[CONTROL_ROOT_SCALE];
        change[i] = optimizer == OPTIMIZER_SGD ? g : moments[0][i] / (root + controls[CONTROL_OUTER_EPSILON]);
        change[i] += optimizer == OPTIMIZER_LAMB ? controls[CONTROL_DECAY] * weights[i] : 0;
    }
    double ratio = hypot(weights[0], weights[1]) / hypot(change[0], change[1]);
    ratio = fmin(fmax(ratio, controls[CONTROL_LEAST_RATIO]), controls[CONTROL_MOST_RATIO]);
    for (int i = 0; i < 2; i++)
        weights[i] -= controls[CONTROL_STEP_SIZE] * (optimizer == OPTIMIZER_LAMB ? ratio : 1) * change[i] +
                      (optimizer == OPTIMIZER_ADAMW ? controls[CONTROL_DECAY] * weights[i] : 0);
}

#define MOMENTS " betas=0.8,0.9 eps=0.01"

// From PyTorch's SGD, AdamW and Adam, and from DeepSpeed's formulas for LAMB.
static const struct {
    const char *options, *config;
    double weights[2];
} UPDATES[] = {
    {"optimizer=sgd", NULL, {0.91132799, -1.8764685}},
    {MOMENTS, NULL, {0.84264453, -2.0246358}},
    {MOMENTS, "{'optimizer': {'type': 'Adam'}}", {0.84264453, -2.0246358}},
    {MOMENTS, "{'optimizer': {'type': 'AdamW', 'params': {'adam_w_mode': false}}}", {0.84264453, -2.0246358}},
    {MOMENTS, "{'optimizer': {'type': 'Adam', 'params': {'adam_w_mode': false}}}", {0.82491633, -1.82846}},
    {"optimizer=lamb" MOMENTS, NULL, {0.52752456, -1.9226865}},
    {"",
     "{'optimizer': {'type': 'lamb', 'params': {'betas': [0.8, 0.9], 'eps': 0.01, 'eps_inside_sqrt': true, "
     "'bias_correction': false, 'max_coeff': 1.5}}}",
     {0.82389599, -1.925957}},
};

TEST(controls_give_each_optimizer_and_ignore_skipped_steps) {
    static const double gradients[][2] = {{0.5, 0.25}, {-3, 4}, {0.125, -0.5}};
    TrainSettings settings = with_batch(
        format_string(test_context, "lr=0.1 weight-decay=0.3 clip=1 dtype=f16 %s", UPDATES[_i].options),
        UPDATES[_i].config);
    Progress progress = progress_start(&settings);
    double weights[] = {1, -2}, moments[2][2] = {{0}};
    for (int step = 0; step < COUNT_OF(gradients); step++) {
        float controls[CONTROL_COUNT];
        fill_controls(&settings, &progress, 0, controls);
        ck_assert_float_eq(controls[CONTROL_LOSS_SCALE], (float)(65536 >> step));
        update(settings.optimizer, controls, gradients[step], weights, moments);
        progress_advance(test_context, &settings, &progress, false);
        progress_advance(test_context, &settings, &progress, true);
    }
    for (int i = 0; i < 2; i++)
        ck_assert_double_eq_tol(weights[i], UPDATES[_i].weights[i], 1e-6);
    ck_assert(progress.steps == 6 && progress.updates == 3 && progress.samples == 18);
}

#define FP16(keys) "{'fp16': {'enabled': true, 'initial_scale_power': 3, 'loss_scale_window': 2" keys "}}"

// A step is 'x' if it overflows. The scales are those after each step.
static const struct {
    const char *config, *steps, *scales;
} SCALINGS[] = {
    {FP16(", 'hysteresis': 1"), ".....x...", " 8 8 16 16 32 16 16 16 32"},
    {FP16(""), "x.xx...xx", " 8 8 4 2 2 2 4 4 2"},
    {FP16(", 'consecutive_hysteresis': true"), "x.x.xx", " 8 8 8 8 8 4"},
    {FP16(", 'hysteresis': 1, 'min_loss_scale': 3"), "xx.", " 4 3 3"},
    {FP16(", 'loss_scale': 128"), "xx....", " 128 128 128 128 128 128"},
};

TEST(the_loss_scale_follows_overflows) {
    TrainSettings settings = with_batch("", SCALINGS[_i].config);
    Progress progress = progress_start(&settings);
    Text scales = {.context = test_context};
    for (const char *step = SCALINGS[_i].steps; *step; step++) {
        progress_advance(test_context, &settings, &progress, *step == 'x');
        text_printf(&scales, " %g", progress.loss_scale);
    }
    ck_assert_str_eq(text_string(&scales), SCALINGS[_i].scales);
}

TEST(a_count_of_overflows_from_other_settings_does_no_harm) {
    TrainSettings fixed = with_batch("", FP16(", 'loss_scale': 8")), dynamic = with_batch("", FP16(""));
    Progress progress = {.steps = 5, .loss_scale = 8, .last_overflow = 4, .patience = 1};
    for (int step = 0; step < 50; step++)
        progress_advance(test_context, step < 48 ? &fixed : &dynamic, &progress, true);
    ck_assert_double_eq(progress.loss_scale, 4);
}

static void overflow_from_step_3(Context *context, void *settings) {
    Progress progress = progress_start(settings);
    for (int step = 0; step < 1000; step++)
        progress_advance(context, settings, &progress, step >= 2);
}

static const struct {
    const char *options, *config, *message;
} ENDINGS[] = {
    {"", NULL, "not finite at step 3,"},
    {"dtype=bf16", FP16(""), "not finite at step 3,"},
    {"dtype=f16", NULL, "overflows at step 19 even with the least loss scale, 1;"},
    {"", FP16(", 'min_loss_scale': 0"), "overflows at step 31 even with"},
    {"", FP16(", 'loss_scale': 64"), "100 times in a row at step 102 with the fixed loss scale 64"},
};

TEST(overflow_without_a_remedy_is_an_error) {
    TrainSettings settings = with_batch(ENDINGS[_i].options, ENDINGS[_i].config);
    assert_contains(thrown_by(overflow_from_step_3, &settings), ENDINGS[_i].message);
}

void add_tests(TCase *tests) {
    ADD_ROW_TESTS(tests, rates_follow_their_schedule, SCHEDULES);
    tcase_add_test(tests, a_cosine_stays_at_its_end);
    ADD_ROW_TESTS(tests, controls_give_each_optimizer_and_ignore_skipped_steps, UPDATES);
    ADD_ROW_TESTS(tests, the_loss_scale_follows_overflows, SCALINGS);
    tcase_add_test(tests, a_count_of_overflows_from_other_settings_does_no_harm);
    ADD_ROW_TESTS(tests, overflow_without_a_remedy_is_an_error, ENDINGS);
}
