// Data parallelism, ZeRO and sequence parallelism, where the right answer or the layout is known.
#include "tests/training/trainers.h"

#include "api/internal.h"
#include "runtime/formulas.h"

TEST(rank_r_has_the_samples_of_r_div_tp) {
    shardc_tensors *outputs = run_text("dim n\ninput x: f32[n, 2]\ny = x + 1\noutput y split(1)",
                                       "tp=2 dp=2 per-rank", NULL, "x: f32[3, 2] = count");
    assert_tensors(
        outputs,
        make_tensors("y: f32[3, 2] = 1 2 3 4 5 6; rank0.y: f32[2, 1] = 1 3; rank1.y: f32[2, 1] = 2 4;"
                     "rank2.y: f32[1, 1] = 5; rank3.y: f32[1, 1] = 6"),
        "pieces");
}

TEST(gradients_are_summed_within_the_data_parallel_group) {
    const char *json = NULL;
    shardc_model *model =
        open_text("input x: f32[4]\nparam w: f32[1]\ny = x * w\noutput y", "tp=2 dp=3 rank=3 grad=y");
    must(shardc_model_json(model, "final", &json));
    assert_contains(json, "\"mesh_axis\": \"dp\", \"group\": [1, 3, 5]");
}

// One token of loss 4 on one rank and three of loss 0 on another; a third has nothing.
TEST(a_mean_is_not_a_mean_of_means) {
    shardc_tensors *outputs = run_text(
        "dim n\ninput logits: f32[n, 3, 2]\ninput targets: i64[n, 3]\nloss = cross_entropy(logits, "
        "targets)\noutput loss",
        "dp=3", NULL,
        "logits: f32[2, 3, 2] = 0 3.9815146 0 0 0 0 99 0 99 0 99 0; targets: i64[2, 3] = 0 -100 -100 0 0 0");
    assert_tensors(outputs, make_tensors("loss: f32[] = 1"), "the mean");
}

// Batch statistics, and a contrastive loss in both directions.
static const char COUPLED[] =
    "dim batch\n"
    "input x: f32[batch, 3]\n"
    "input labels: i64[batch]\n"
    "layer left = linear(3, 4)\n"
    "layer right = linear(3, 4)\n"
    "a = 30 * left(x - mean(x, axis = 0))\n"
    "scores = matmul(a, transpose(dropout(30 * right(x), 0.25), 0, 1))\n"
    "loss = cross_entropy(scores, labels) + cross_entropy(transpose(scores, 0, 1), labels)\n"
    "output loss\n"
    "shard \"left\": column\n";
#define COUPLED_DATA "x: f32[5, 3] = 1 -2 0.5 3 -1 0.25 2; labels: i64[5] = count"

TEST(a_loss_may_couple_samples) {
    assert_tensors(run_text(COUPLED, "tp=2 dp=3 grad=loss training", NULL, COUPLED_DATA),
                   run_text(COUPLED, "device=cpu grad=loss training", NULL, COUPLED_DATA), "a run");
    const char *options = "batch=5 optimizer=sgd lr=0.01";
    train_and_save(open_with_data(COUPLED, COUPLED_DATA, TEXT("%s device=cpu save=whole", options)), NULL, 2);
    train_and_save(
        open_with_data(COUPLED, COUPLED_DATA, TEXT("%s dp=2 zero=2 accumulate=3 save=cut", options)), NULL,
        2);
    assert_tensors(open_tensors("cut"), open_tensors("whole"), "two steps");
}

// Each half of the joined axis is distributed to the ranks, and again to their micro-batches.
TEST(a_mask_follows_samples_through_both_splits) {
    const char *source = "dim n\ninput x: f32[n, 2]\nparam w: f32[2] = ones()\n"
                         "loss = sum(dropout(concat([x * w, x * x], axis = 0), 0.5))\noutput loss";
    const char *data = "x: f32[7, 2] = count";
    double whole = take_steps(start(open_with_data(source, data, "batch=7"), NULL), 1)->loss;
    assert_close(take_steps(start(open_with_data(source, data, "batch=7 dp=2 accumulate=2"), NULL), 1)->loss,
                 whole, 0);
}

TEST(a_bad_id_is_named_by_its_place_in_the_whole_batch) {
    const char *source =
        "dim n\ninput ids: i64[n]\nlayer table = embedding(4, 2)\ny = table(ids + 1)\noutput y";
    assert_contains(run_error(source, "dp=2", NULL, "ids: i64[3] = 0 1 3"), "[2] is 4");
}

// With 3 samples, a rank has none; with 2 micro-batches, most have an empty one.
static const char *const STRATEGIES[] = {
    "optimizer=adamw tp=2 dp=2 zero=3 accumulate=2",
    "optimizer=lamb dp=4 zero=2 accumulate=2",
    "optimizer=lamb tp=2 dp=2 zero=1 accumulate=2",
    "optimizer=adamw dp=4",
};

TEST(every_stage_takes_the_same_steps) {
    const char *optimizer = TEXT("%.*s", (int)strcspn(STRATEGIES[_i], " "), STRATEGIES[_i]);
    const char *common = "lr=0.01 clip=0.5 weight-decay=0.1 eval-data=data.safetensors";
    shardc_trainer *whole = start(open_small(TEXT("%s %s device=cpu save=whole", common, optimizer)), NULL);
    const shardc_step_result *wanted = take_steps(whole, 4);
    train_and_save(open_small(TEXT("%s %s save=cut", common, STRATEGIES[_i])), NULL, 2);
    const char *other = STRATEGIES[COUNT_OF(STRATEGIES) - 1 - _i];
    shardc_trainer *resumed = start(open_small(TEXT("%s %s resume=cut save=cut", common, other)), NULL);
    const shardc_step_result *got = take_steps(resumed, 2);
    assert_close(got[1].loss, wanted[3].loss, 1e-5);
    assert_close(got[1].grad_norm, wanted[3].grad_norm, 1e-5);
    double held_out[2];
    must(shardc_trainer_evaluate(whole, &held_out[0]));
    must(shardc_trainer_evaluate(resumed, &held_out[1]));
    assert_close(held_out[1], held_out[0], 1e-5);
    must(shardc_trainer_save(whole));
    must(shardc_trainer_save(resumed));
    assert_tensors(open_tensors("cut"), open_tensors("whole"), STRATEGIES[_i]);
}

static int64_t bytes_of(const Evaluation *evaluation, int buffer) {
    return formula_value(test_context, evaluation, evaluation->executable->buffers.items[buffer].bytes);
}

// A running total is what a later segment reads of an earlier one.
static int64_t carried_bytes(const Evaluation *evaluation) {
    const Executable *program = evaluation->executable;
    int last = program->segments.items[program->segments.count - 1].first_step;
    int64_t bytes = 0;
    for (int i = 0; i < program->buffers.count; i++) {
        const Buffer *buffer = &program->buffers.items[i];
        if (buffer->first_step >= 0 && buffer->first_step < last && buffer->last_step >= last)
            bytes += bytes_of(evaluation, i);
    }
    return bytes;
}

TEST(each_stage_splits_one_more_kind) {
    const char *source =
        "input x: f32[8, 16]\nlayer fc = linear(16, 8, bias = false)\nloss = sum(exp(fc(x)))\noutput loss";
    const char *config = scratch_file("ds.json", TEXT("{\"zero_optimization\": {\"stage\": %d}}", _i));
    shardc_model *model = open_text(source, TEXT("dp=4 config=%s", config));
    const Executable *step =
        model_compile(model->loaded, (Recipe){.trains = true, .accumulates = true}, TARGET_CPU);
    Evaluation evaluation = evaluate_batched(test_context, step, NULL, 3, (Batching){8, 2});
    int64_t whole = sizeof(float[16][8]), loss = sizeof(float);
    ck_assert_int_eq(bytes_of(&evaluation, step->moments.items[0].buffer), _i >= 1 ? whole / 4 : whole);
    ck_assert_int_eq(carried_bytes(&evaluation) - loss, _i >= 2 ? whole / 4 : whole);
    ck_assert_int_eq(bytes_of(&evaluation, step->parameters.items[0].buffer), _i >= 3 ? whole / 4 : whole);
    ck_assert_int_eq(open_text(source, TEXT("zero=1 config=%s", config))->loaded->settings.strategy.zero, 1);
}

static const char BLOCK[] = "dim batch, seq\n"
                            "input x: f32[batch, seq, 4]\n"
                            "layer norm = layer_norm(4)\n"
                            "layer up = linear(4, 6)\n"
                            "layer down = linear(6, 4)\n"
                            "for i in 0..2 { x = x + dropout(down(gelu(up(norm(x)))), 0.5) }\n"
                            "output x\n"
                            "shard \"up\": column\nshard \"down\": row\n";

TEST(sequence_parallelism_splits_what_lies_between_the_layers) {
    const char *ir = NULL;
    must(shardc_model_emit(open_text(BLOCK, "tp=2 sequence-parallel"), "ir", &ir));
    assert_contains(ir, "f32[batch, share(seq, tp), 4] tp=S(1: seq) = c_reducescatter");
    assert_contains(ir, "f32[batch, share(seq, tp), 4] tp=S(1: seq) = dropout");
    assert_contains(ir, "f32[batch, share(seq, tp), 4] tp=S(1: seq) = layer_norm");
    ck_assert_ptr_null(strstr(ir, "c_allreduce"));
}

TEST(an_option_without_effect_gets_a_note) {
    open_text(BLOCK, "tp=2 dp=2 zero=1 sequence-parallel");
    ck_assert_str_eq(notices(), "");
    open_small("tp=2 zero=1 sequence-parallel");
    assert_contains(notices(), "--sequence-parallel has no effect");
    assert_contains(notices(), "--zero has no effect");
}

// The third rank has no token. The norm's gradient needs the other two.
TEST(sequence_parallelism_takes_any_length) {
    const char *inputs = "x: f32[3, 2, 4] = 1 -2 0.5 3 -1";
    assert_tensors(run_text(BLOCK, "tp=3 dp=2 sequence-parallel zero=3 training grad=x", NULL, inputs),
                   run_text(BLOCK, "device=cpu training grad=x", NULL, inputs), "two tokens");
}

// A gather in 16 bits moves the same numbers.
TEST(rounding_before_a_gather_changes_no_bit) {
    const char *inputs = "x: f32[3, 5, 4] = 1 -2 0.5 3 -1",
               *options = "tp=2 dp=2 sequence-parallel zero=3 dtype=bf16 grad=x";
    assert_same_bits(run_text(BLOCK, options, NULL, inputs),
                     run_text(BLOCK, TEXT("%s no-rewrite=move", options), NULL, inputs));
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_loss_may_couple_samples);
    tcase_add_loop_test(tests, every_stage_takes_the_same_steps, 0, on_cuda() ? 1 : COUNT_OF(STRATEGIES));
    tcase_add_test(tests, sequence_parallelism_takes_any_length);
    tcase_add_test(tests, rounding_before_a_gather_changes_no_bit);
    if (on_cuda())
        return;
    tcase_add_test(tests, rank_r_has_the_samples_of_r_div_tp);
    tcase_add_test(tests, gradients_are_summed_within_the_data_parallel_group);
    tcase_add_test(tests, a_mean_is_not_a_mean_of_means);
    tcase_add_test(tests, a_mask_follows_samples_through_both_splits);
    tcase_add_test(tests, an_option_without_effect_gets_a_note);
    tcase_add_test(tests, a_bad_id_is_named_by_its_place_in_the_whole_batch);
    tcase_add_loop_test(tests, each_stage_splits_one_more_kind, 0, 4);
    tcase_add_test(tests, sequence_parallelism_splits_what_lies_between_the_layers);
}
