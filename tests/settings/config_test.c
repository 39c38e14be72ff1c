#include "tests/settings/helpers.h"

#define BATCH "'train_batch_size': "
#define MICRO "'train_micro_batch_size_per_gpu': "
#define STEPS "'gradient_accumulation_steps': "
#define ADAM(params) "{'optimizer': {'type': 'Adam', 'params': {" params "}}}"

TEST(defaults_are_adamw_without_decay_or_clipping) {
    TrainSettings settings = training_from("batch=4", NULL);
    ck_assert(settings.optimizer == OPTIMIZER_ADAMW && settings.precision == DTYPE_F32);
    ck_assert(settings.betas[0] == 0.9 && settings.betas[1] == 0.999 && settings.epsilon == 1e-8);
    ck_assert(settings.weight_decay == 0 && settings.clip == 0 && settings.micro_batches == 1);
    ck_assert(!settings.scaling.dynamic && settings.scaling.initial == 1);
    ck_assert_double_eq(learning_rate(&settings, &(Progress){.updates = 7}), 1e-3);
}

TEST(flags_override_the_configuration) {
    static const char config[] =
        "{" BATCH "8, 'gradient_clipping': 2, 'bf16': {'enabled': true}, 'optimizer': "
        "{'type': 'Lamb', 'params': {'lr': 0.25, 'weight_decay': 0.5, 'eps': 1e-6}}}";
    TrainSettings own = training_from("", config);
    ck_assert(own.optimizer == OPTIMIZER_LAMB && own.rate.peak == 0.25 && own.weight_decay == 0.5);
    ck_assert(own.batch == 8 && own.clip == 2 && own.precision == DTYPE_BF16);
    TrainSettings mixed = training_from("optimizer=adamw lr=9 lr=2 clip=0 dtype=f32 batch=3", config);
    ck_assert(mixed.optimizer == OPTIMIZER_ADAMW && mixed.rate.peak == 2 && mixed.weight_decay == 0.5);
    ck_assert(mixed.batch == 3 && mixed.clip == 0 && mixed.precision == DTYPE_F32 && mixed.epsilon == 1e-6);
    ck_assert_str_eq(notices(), "");
}

TEST(auto_leaves_a_value_to_the_flags) {
    TrainSettings settings = training_from(
        "batch=6 accumulate=2 lr=0.5 dtype=f16",
        "{" BATCH "'auto', " MICRO "'auto', " STEPS "'auto', 'gradient_clipping': 'auto', "
        "'fp16': {'enabled': 'auto', 'initial_scale_power': 5}, 'bf16': {'enabled': 'auto'}, "
        "'optimizer': {'type': 'AdamW', 'params': {'lr': 'auto', 'betas': 'auto', 'eps': 'auto'}}, "
        "'scheduler': {'type': 'WarmupDecayLR', 'params': {'warmup_min_lr': 'auto', 'warmup_max_lr': 'auto', "
        "'warmup_num_steps': 'auto', 'total_num_steps': 'auto'}}}");
    ck_assert(settings.batch == 6 && settings.micro_batches == 2 && settings.scaling.initial == 32);
    ck_assert_double_eq(learning_rate(&settings, &(Progress){0}), 0.5);
    ck_assert_double_eq(learning_rate(&settings, &(Progress){.updates = 5}), 0.25);
}

static const struct {
    const char *options, *config;
    double clip;
} CLIPS[] = {
    {"batch=1", "{}", 1},
    {"batch=1", "{'gradient_clipping': 'auto'}", 1},
    {"batch=1", "{'gradient_clipping': 0}", 0},
    {"batch=1 clip=0", "{'gradient_clipping': 'auto'}", 0},
};

TEST(a_configuration_clips_at_one_unless_told_otherwise) {
    ck_assert_double_eq(training_from(CLIPS[_i].options, CLIPS[_i].config).clip, CLIPS[_i].clip);
}

#define RATES(lr, scheduler, params)                                                                    \
    "{'optimizer': {'type': 'Adam', 'params': {'lr': " lr "}}, 'scheduler': {'type': '" scheduler "', " \
    "'params': {" params "}}}"

static const struct {
    const char *config, *open; // NULL if the rate is 0.25
} AUTO_RATES[] = {
    {ADAM("'lr': 'auto'"), "optimizer.params.lr"},
    {RATES("'auto'", "WarmupLR", "'warmup_max_lr': 'auto'"), "optimizer.params.lr"},
    {RATES("'auto'", "WarmupDecayLR", ""), "optimizer.params.lr"},
    {RATES("'auto'", "WarmupCosineLR", ""), "optimizer.params.lr"},
    {"{'scheduler': {'type': 'WarmupLR', 'params': {'warmup_max_lr': 'auto'}}}",
     "scheduler.params.warmup_max_lr"},
    {RATES("'auto'", "WarmupLR", "'warmup_max_lr': 0.25"), NULL},
    {RATES("0.25", "WarmupDecayLR", "'warmup_max_lr': 'auto'"), NULL},
};

TEST(an_auto_rate_needs_the_flag) {
    const char *config = AUTO_RATES[_i].config, *open = AUTO_RATES[_i].open;
    ck_assert_double_eq(training_from(open ? "batch=1 lr=0.25" : "batch=1", config).rate.peak, 0.25);
    if (open)
        assert_contains(training_error("batch=1", config),
                        format_string(test_context, "%s is \"auto\", so train needs --lr", open));
    Recipe recipe;
    const Settings *settings = &make_options(config_option(config))->settings;
    settings_training_recipe(settings, &recipe);
    ck_assert(recipe.trains && settings_planned_training(test_context, settings).micro_batches == 1);
}

TEST(zero_keys_need_no_prefix) {
    training_from("batch=1", "{'zero_optimization': {'stage': 3, 'max_live_parameters': 0, "
                             "'stage3_max_reuse_distance': 1e9, 'allgather_sequential': true}}");
    assert_contains(notices(), "result: zero_optimization.max_live_parameters, zero_optimization."
                               "stage3_max_reuse_distance, zero_optimization.allgather_sequential\n");
}

static const struct {
    const char *options, *config;
    int64_t batch, micro_batches;
} BATCHES[] = {
    {"", "{" BATCH "12}", 12, 1},
    {"dp=2", "{" BATCH "12, " MICRO "2}", 12, 3},
    {"", "{" BATCH "1.2e1, " STEPS "4}", 12, 4},
    {"dp=2", "{" MICRO "3, " STEPS "4}", 24, 4},
    {"tp=2", "{" BATCH "12, " MICRO "3, " STEPS "4}", 12, 4},
    {"", "{" MICRO "3}", 3, 1},
    {"batch=7", "{" BATCH "96, " MICRO "3, " STEPS "4}", 7, 3},
    {"batch=7", "{" STEPS "2}", 7, 2},
    {"accumulate=5", "{" MICRO "3, " STEPS "4}", 15, 5},
    {"accumulate=5", "{" BATCH "12, " MICRO "3}", 12, 5},
};

TEST(batch_sizes_complete_each_other) {
    TrainSettings settings = training_from(BATCHES[_i].options, BATCHES[_i].config);
    ck_assert_int_eq(settings.batch, BATCHES[_i].batch);
    ck_assert_int_eq(settings.micro_batches, BATCHES[_i].micro_batches);
}

TEST(a_file_may_be_saved_as_people_save_it) {
    TrainSettings settings = training_from("", "\xEF\xBB\xBF{ // the batch, }\r\n" BATCH
                                               "8, # more\r\n'_url': 'http://a/*\\',]', /* 'amp':\r\n1 */ "
                                               "'scheduler': null, 'optimizer': {'type': 'adam', 'params': "
                                               "{'betas': [0.5, 0.75,],},}, // end\r\n}\r\n");
    ck_assert(settings.batch == 8 && settings.betas[1] == 0.75);
    assert_contains(notices(), "result: _url\n");
}

TEST(keys_without_effect_are_named) {
    training_from("batch=1", "{'steps_per_print': 5, 'amp': {'enabled': false, 'opt_level': 'O1'}, "
                             "'zero_optimization': {'stage': 3, 'reduce_bucket_size': 'auto'}, "
                             "'optimizer': {'type': 'Adam', 'params': {'lr': 0.1, 'amsgrad': false}}, "
                             "'scheduler': {'type': 'WarmupLR', 'params': {'warmup_max_lr': 0.2}}}");
    assert_contains(notices(), "ds.json: ignoring what cannot change the result: optimizer.params.amsgrad, "
                               "optimizer.params.lr, "
                               "zero_optimization.reduce_bucket_size, amp, steps_per_print\n");
}

TEST(the_configuration_sets_the_precision_of_a_run) {
    const char *option = config_option("{'bf16': {'enabled': true}, 'wandb': {}}");
    const Settings *settings = &open_text("input x: f32[2]\noutput x", option)->loaded->settings;
    ck_assert(settings_state(settings, OPTION_DTYPE) && settings->recipe.precision == DTYPE_BF16);
    assert_contains(notices(), "wandb");
    settings = &make_options(format_string(test_context, "%s dtype=f32", option))->settings;
    ck_assert_int_eq(settings->recipe.precision, DTYPE_F32);
}

static const struct {
    const char *config, *message;
} BAD_CONFIGS[] = {
    {"", "ds.json is not valid JSON"},
    {"[1]", "ds.json is not a JSON object"},
    {"{\n// 'a'\n'a' 1}", "(line 3, column 5)"},
    {"{ /* }", "ds.json is not valid JSON"},
    {"{'a\\", "ds.json is not valid JSON"},
    {"\xFF\xFE{", "ds.json is UTF-16"},
    {"{" BATCH "1, " BATCH "2}", "duplicate object key"},
    {"{'gradient_cliping': 1}",
     "ds.json: gradient_cliping is 1, but shardc knows no such key; did you mean 'gradient_clipping'?"},
    {"{'zero_optimization': {'stgae': 1}}",
     "zero_optimization.stgae is 1, but shardc knows no such key; did you mean 'stage'?"},
    {"{'optimizer': {'type': 'SGD', 'lr': 1}}",
     "optimizer.lr is 1, but shardc knows no such key; the keys here are type, params"},
    {ADAM("'max_coeff': 1"), "optimizer.params.max_coeff is 1, but shardc knows no such key"},
    {ADAM("'lr': '1e-4'"),
     "optimizer.params.lr is \"1e-4\", but it takes a number from 0 to 1e+18, without quotes"},
    {ADAM("'betas': [0.9, 1]"), "optimizer.params.betas is [0.9, 1], but it takes two numbers"},
    {ADAM("'betas': 0.9"), "optimizer.params.betas is 0.9, but it takes two numbers"},
    {ADAM("'eps': 0"), "optimizer.params.eps is 0, but it takes a number from 1e-30 to 1"},
    {ADAM("'amsgrad': true"), "optimizer.params.amsgrad is true, but"},
    {ADAM("'max_grad_norm': 1.0"), "the top-level gradient_clipping"},
    {"{'optimizer': {'type': 'SGD', 'params': {'momentum': 0.9}}}", "optimizer.params.momentum is 0.9, but"},
    {"{'optimizer': {'type': 'Lamb', 'params': {'max_coeff': 0.001}}}", "may not be below min_coeff"},
    {"{'optimizer': {'type': 'OneBitAdam'}}",
     "optimizer.type is \"OneBitAdam\", but shardc supports Adam, AdamW, Lamb or SGD"},
    {"{'optimizer': {'params': {'lr': 1}}}", "optimizer.type is not given, but it is required"},
    {"{'optimizer': 'Adam'}", "optimizer is \"Adam\", but it takes an object"},
    {"{'scheduler': {'type': 'WarmupCosLR'}}", "did you mean 'Warmup"},
    {"{'scheduler': {'type': 'WarmupLR', 'params': {'total_num_steps': 5}}}",
     "scheduler.params.total_num_steps is 5"},
    {"{'scheduler': {'type': 'WarmupLR', 'params': {'last_batch_iteration': 5}}}", "only -1 is supported"},
    {"{'fp16': {'enabled': true}, 'bf16': {'enabled': true}}",
     "bf16.enabled is true, but so is fp16.enabled"},
    {"{'fp16': {'enabled': 'true'}}", "fp16.enabled is \"true\", but it takes true or false"},
    {"{'fp16': {'loss_scale_window': 0}}", "fp16.loss_scale_window is 0, but it takes a whole number from 1"},
    {"{'sparse_attention': {'mode': 'fixed'}}",
     "sparse_attention is {\"mode\": \"fixed\"}, but this version"},
    {"{'zero_optimization': {'zero_quantized_weights': true}}", "it would change the result"},
    {"{'gradient_allreduce_op': 'sum'}", "shardc supports mean"},
    {"{" BATCH "2.5}", "train_batch_size is 2.5, but it takes a whole number"},
    {"{" BATCH "64, " MICRO "4, " STEPS "2}",
     "train_batch_size is 64, but it must be train_micro_batch_size_per_gpu (4) x "
     "gradient_accumulation_steps (2) x --dp (1), which is 8"},
    {"{" BATCH "9, " MICRO "4}", "must be a multiple of train_micro_batch_size_per_gpu (4) x --dp (1)"},
    {"{" BATCH "8192, " MICRO "1}", "in 8192 micro-batches; the limits are"},
};

TEST(a_bad_configuration_names_its_key) {
    const char *message = training_error("", BAD_CONFIGS[_i].config);
    ck_assert_int_eq(message[0], '1');
    assert_contains(message, BAD_CONFIGS[_i].message);
}

static const struct {
    const char *options, *message;
} BAD_FLAGS[] = {
    {"", "train needs --batch N"},
    {"batch=0", "--batch takes a whole number from 1"},
    {"lr=-1", "--lr takes a number from 0"},
    {"lr=nan", "--lr takes a number from 0"},
    {"betas=0.9", "--betas takes two numbers"},
    {"betas=0.9,0.99,0.1", "--betas takes two numbers"},
    {"optimizer=adam", "sgd, adamw or lamb"},
    {"wieght-decay=1", "did you mean 'weight-decay'?"},
    {"shuffle=yes", "--shuffle takes no value"},
    {"for=run,", "--for takes run, train or generate"},
    {"batch=2 accumulate=3", "a batch of 2 cannot be cut into 3 micro-batches"},
    {"batch=2 min-lr=0", "--min-lr needs --decay"},
    {"batch=2 decay=linear min-lr=1", "--min-lr 1 is above the learning rate, 0.001"},
    {"batch=2 optimizer=sgd eps=0.1", "--eps needs --optimizer adamw"},
    {"batch=2 eval-every=5", "--eval-every needs --eval-data"},
    {"batch=2 save-every=5", "--save-every needs --save"},
};

TEST(a_bad_flag_is_bad_usage) {
    const char *message = training_error(BAD_FLAGS[_i].options, NULL);
    ck_assert_int_eq(message[0], '2');
    assert_contains(message, BAD_FLAGS[_i].message);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, defaults_are_adamw_without_decay_or_clipping);
    tcase_add_test(tests, flags_override_the_configuration);
    tcase_add_test(tests, auto_leaves_a_value_to_the_flags);
    ADD_ROW_TESTS(tests, a_configuration_clips_at_one_unless_told_otherwise, CLIPS);
    ADD_ROW_TESTS(tests, an_auto_rate_needs_the_flag, AUTO_RATES);
    tcase_add_test(tests, zero_keys_need_no_prefix);
    ADD_ROW_TESTS(tests, batch_sizes_complete_each_other, BATCHES);
    tcase_add_test(tests, a_file_may_be_saved_as_people_save_it);
    tcase_add_test(tests, keys_without_effect_are_named);
    tcase_add_test(tests, the_configuration_sets_the_precision_of_a_run);
    ADD_ROW_TESTS(tests, a_bad_configuration_names_its_key, BAD_CONFIGS);
    ADD_ROW_TESTS(tests, a_bad_flag_is_bad_usage, BAD_FLAGS);
}
