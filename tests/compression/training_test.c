// Compression while training: its schedules, and its state in checkpoints and programs.
#include "tests/compression/configs.h"

#include <math.h>

#define BERT PROJECT_FOLDER "/tests/cases/bert_preln/"
#define DEEPSPEED "config=" COMPRESSION_FOLDER "deepspeed_config.json"

enum { PAST_ALL_OFFSETS = 56 };

static const shardc_step_result *train_case(bool is_bert, const char *options) {
    write_tensors("data.safetensors", MEGATRON_INPUTS);
    shardc_model *model = open_path(is_bert ? BERT "model.sg" : MEGATRON,
                                    TEXT(DEEPSPEED " data=%s batch=4 steps=99 %s",
                                         is_bert ? BERT "inputs.safetensors" : "data.safetensors", options));
    return take_steps(start(model, is_bert ? open_tensors(BERT "weights.safetensors") : NULL),
                      PAST_ALL_OFFSETS);
}

TEST(deepspeeds_own_configuration_trains_alike_on_any_mesh) {
    const shardc_step_result *whole = train_case(_i, "dtype=f32");
    ck_assert_double_lt(whole[9].loss, whole[0].loss);
    for (int ranks = 2; ranks <= 3; ranks++) {
        const shardc_step_result *split = train_case(_i, TEXT("dtype=f32 tp=%d", ranks));
        for (int step = 0; step < PAST_ALL_OFFSETS; step++)
            assert_close(split[step].loss, whole[step].loss, 1e-4);
    }
    // None of its patterns fits Megatron's names.
    ck_assert((strstr(notices(), "\"attention.self\" matches no linear") == NULL) == _i);
    ck_assert(isfinite(train_case(_i, "tp=2")[PAST_ALL_OFFSETS - 1].grad_norm));
}

static const char *scheduled(void) {
    return config_option(
        TEXT("%s%s%s%s",
             technique("weight_quantization",
                       "'schedule_offset': 1, 'rounding': 'stochastic', 'fp16_mixed_quantize': {'enabled': "
                       "true, 'quantize_change_ratio': 0.3},",
                       "'start_bits': 8, 'target_bits': 6, 'quantization_period': 2", "['.']"),
             technique("activation_quantization", "'schedule_offset': 1, 'range_calibration': 'static',",
                       "'bits': 8", "['.']"),
             pruning("sparse", "l1", 0.5, "'schedule_offset': 4,", "['down']"),
             pruning("row", "topk", 0.6, "'schedule_offset': 2,", "['up']")));
}

TEST(a_checkpoint_holds_all_the_state) {
    const char *options = TEXT("%s lr=0.05 weight-decay=0.1", scheduled());
    const shardc_step_result *straight =
        train_and_save(open_small(TEXT("%s save=straight", options)), NULL, 6);
    train_and_save(open_small(TEXT("%s save=half", options)), NULL, 3);
    train_and_save(open_small(TEXT("%s resume=half save=resumed", options)), NULL, 3);
    assert_same_file("straight/model.safetensors", "resumed/model.safetensors");
    const shardc_step_result *meshed = train_and_save(
        open_small(TEXT("%s resume=half save=meshed tp=2 dp=2 zero=3 accumulate=2", options)), NULL, 3);
    for (int i = 0; i < 3; i++)
        assert_close(meshed[i].loss, straight[3 + i].loss, 1e-5);
    assert_tensors(open_tensors("meshed"), open_tensors("straight"), "another mesh");
    assert_contains(start_error(open_small("resume=half"), NULL), "was trained with a compression_training");
}

// The weights change places in size, and the mask stays.
TEST(an_l1_mask_is_that_of_the_first_weights) {
    const char *source = "dim batch\ninput x: f32[batch, 2]\nlayer a = linear(2, 1, bias = false)\nloss = "
                         "sum(a(x))\noutput loss";
    const char *option = config_option(pruning("sparse", "l1", 0.5, "'schedule_offset': 2,", "['a']"));
    train_and_save(open_with_data(source, "x: f32[1, 2] = 1 -1",
                                  TEXT("%s optimizer=sgd lr=1 clip=0 save=saved", option)),
                   make_tensors("a.weight: f32[1, 2] = 2 1"), 3);
    assert_tensors(open_tensors("saved"),
                   make_tensors("a.weight: f32[1, 2] = -1 3; a.sparse_pruning_mask: f32[1, 2] = 1 0"),
                   "saved");
    assert_tensors(run_model(open_text(source, TEXT("%s step=3", option)), open_tensors("saved"),
                             make_tensors("x: f32[1, 2] = 1")),
                   make_tensors("loss: f32[] = -1"), "a run");
    assert_tensors(open_tensors(exported(open_text(source, option), open_tensors("saved"))),
                   make_tensors("a.weight: f32[1, 2] = -1 0"), "an export");
    const char *all = config_option(pruning("sparse", "l1", 1, "", "['a']"));
    assert_contains(start_error(open_with_data(source, "x: f32[1, 2] = 1", all), open_tensors("saved")),
                    "was trained with another compression_training");
    must(shardc_tensors_save(open_tensors("saved"), "bare"));
    assert_tensors(run_model(open_text(source, all), open_tensors("bare"), make_tensors("x: f32[1, 2] = 1")),
                   make_tensors("loss: f32[] = 2"), "another ratio");
    assert_contains(notices(), "keeps 1, but dense_ratio asks for 2");
}

// As in PyTorch, where they have no gradient until then: AdamW's first step is as long as the learning rate.
TEST(scores_begin_at_their_offset) {
    const char *source = "dim batch\ninput x: f32[batch, 1]\nlayer a = linear(1, 2, bias = false)\nloss = "
                         "sum(a(x))\noutput loss";
    const char *options = TEXT("%s lr=0.01 weight-decay=0.5 save=saved",
                               config_option(pruning("row", "topk", 0.5, "'schedule_offset': 3,", "['a']")));
    shardc_trainer *trainer =
        start(open_with_data(source, "x: f32[1, 1] = 1", options),
              make_tensors("a.weight: f32[2, 1] = 2 -3; a.row_mask_scores: f32[2, 1] = 1 0.5"));
    take_steps(trainer, 3);
    must(shardc_trainer_save(trainer));
    assert_same_bits(make_tensors("a.row_mask_scores: f32[2, 1] = 1 0.5"), open_tensors("saved"));
    take_steps(trainer, 1);
    must(shardc_trainer_save(trainer));
    assert_tensors(open_tensors("saved"), make_tensors("a.row_mask_scores: f32[2, 1] = 0.985 0.5075"),
                   "the first update");
}

TEST(an_overflow_does_not_advance_a_schedule) {
    const char *source = "dim batch\ninput x: f32[batch, 1]\nlayer a = linear(1, 1, bias = false)\nloss = "
                         "sum(a(x))\noutput loss";
    const char *option = config_option(pruning("row", "l1", 0, "'schedule_offset': 1,", "['a']"));
    const shardc_step_result *steps =
        take_steps(start(open_with_data(source, "x: f32[1, 1] = 1", TEXT("%s dtype=f16 lr=0", option)),
                         make_tensors("a.weight: f32[1, 1] = 2")),
                   3);
    ck_assert(steps[0].skipped && !steps[1].skipped);
    ck_assert(steps[0].loss == 2 && steps[1].loss == 2 && steps[2].loss == 0);
}

TEST(an_export_takes_the_bits_that_training_has_reached) {
    const char *source = "dim batch\ninput x: f32[batch, 2]\nlayer a = linear(2, 1, bias = false)\nloss = "
                         "sum(a(x))\noutput loss";
    const char *option = config_option(technique(
        "weight_quantization", "", "'start_bits': 5, 'target_bits': 3, 'quantization_period': 2", "['a']"));
    train_and_save(open_with_data(source, "x: f32[1, 2] = 1", TEXT("%s lr=0 save=saved", option)),
                   make_tensors("a.weight: f32[1, 2] = -8 2.6"), 2);
    static const char *const trials[][2] = {{"", "3"}, {"step=0", "2.5"}, {"step=99", "2"}};
    for (int i = 0; i < COUNT_OF(trials); i++)
        assert_tensors(open_tensors(exported(open_text(source, TEXT("%s %s", option, trials[i][0])),
                                             open_tensors("saved"))),
                       make_tensors(TEXT("a.weight: f32[1, 2] = -8 %s", trials[i][1])), trials[i][0]);
    assert_contains(notices(), "after 2 updates, the quantisation of a has not reached its target_bits");
    assert_contains(message_of(shardc_model_export(open_text(source, option), NULL, "saved", NULL)),
                    "would overwrite saved/model.safetensors");
}

static const char STACK[] = "const layers = 2\ndim batch\ninput x: f32[batch, 1]\nlayer first = linear(1, 1, "
                            "bias = false)\nlayer h[layers] = linear(1, 1, bias = false)\n"
                            "layer last = linear(1, 1, bias = false)\nx = first(x)\nfor i in 0..layers { x = "
                            "h[i](x) }\nloss = sum(last(x))\noutput loss";

TEST(a_student_starts_from_its_teachers_layers) {
    const char *option = config_option("'layer_reduction': {'enabled': true, 'module_name_prefix': 'h', "
                                       "'teacher_layer': [3, 0], 'other_module_name': ['first']}");
    const char *layers = "h.0.weight: f32[1, 1] = 10; h.1.weight: f32[1, 1] = 11; h.2.weight: f32[1, 1] = "
                         "12; h.3.weight: f32[1, 1] = 13;";
    shardc_tensors *student =
        make_tensors("first.weight: f32[1, 1] = 2; h.0.weight: f32[1, 1] = 13; h.1.weight: f32[1, 1] = 10");
    train_and_save(open_with_data(STACK, "x: f32[1, 1] = 1", TEXT("%s lr=0 save=saved", option)),
                   make_tensors(TEXT("%s first.weight: f32[1, 1] = 2", layers)), 1);
    assert_same_bits(student, open_tensors("saved"));
    assert_contains(notices(), "lacks last.weight, which --seed gives instead");
    assert_same_bits(student, open_tensors(exported(open_text(STACK, option), open_tensors("saved"))));
    assert_contains(start_error(open_with_data(STACK, "x: f32[1, 1] = 1", option), make_tensors(layers)),
                    "'first.weight' is missing");
}

TEST(a_teacher_may_be_as_deep_as_its_student) {
    const char *option = config_option(
        "'layer_reduction': {'enabled': true, 'module_name_prefix': 'h', 'teacher_layer': [1, 0]}");
    shardc_tensors *swapped = make_tensors("h.0.weight: f32[1, 1] = 11; h.1.weight: f32[1, 1] = 10");
    train_and_save(open_with_data(STACK, "x: f32[1, 1] = 1", TEXT("%s lr=0 save=saved", option)),
                   make_tensors("h.0.weight: f32[1, 1] = 10; h.1.weight: f32[1, 1] = 11"), 1);
    train_and_save(open_with_data(STACK, "x: f32[1, 1] = 1", TEXT("%s lr=0 resume=saved save=saved", option)),
                   NULL, 1);
    assert_same_bits(swapped, open_tensors(exported(open_text(STACK, option), open_tensors("saved"))));
    assert_same_bits(swapped, open_tensors("saved"));
}

#define FIXTURES PROJECT_FOLDER "/tests/fixtures/programs/"

TEST(a_stored_program_knows_its_compression) {
    const char *program = FIXTURES "v6/compression-cpu.shardc";
    open_path(program, "config=" FIXTURES "compression.json");
    shardc_model *model = NULL;
    assert_contains(message_of(shardc_model_open(program, make_options(scheduled()), &model)),
                    "was compiled for another compression_training");
}

TEST(a_new_program_is_the_same_as_its_source) {
    const char *options = TEXT("%s tp=2 lr=0.05", scheduled());
    train_and_save(open_small(TEXT("%s save=source", options)), NULL, 6);
    must(shardc_model_save(open_small(TEXT("%s for=train optimizer=adamw", options)), NULL, "program"));
    train_and_save(open_path("program", "data=data.safetensors batch=3 steps=6 lr=0.05 clip=1 save=compiled"),
                   NULL, 6);
    assert_tensors(open_tensors("compiled"), open_tensors("source"), "a program");
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_checkpoint_holds_all_the_state);
    tcase_add_test(tests, an_l1_mask_is_that_of_the_first_weights);
    tcase_add_test(tests, scores_begin_at_their_offset);
    tcase_add_test(tests, an_overflow_does_not_advance_a_schedule);
    if (on_cuda())
        return;
    tcase_add_loop_test(tests, deepspeeds_own_configuration_trains_alike_on_any_mesh, 0, 2);
    tcase_add_test(tests, an_export_takes_the_bits_that_training_has_reached);
    tcase_add_test(tests, a_student_starts_from_its_teachers_layers);
    tcase_add_test(tests, a_teacher_may_be_as_deep_as_its_student);
    tcase_add_test(tests, a_stored_program_knows_its_compression);
    tcase_add_test(tests, a_new_program_is_the_same_as_its_source);
}
