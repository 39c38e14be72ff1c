// MFU counts the model's own flops, whatever the mesh and the strategy.
#include "support/threads.h"
#include "tests/forecast/reports.h"
#include "tests/training/trainers.h"

#include <math.h>

static const char MODEL[] = "dim batch, seq\n"
                            "input input_ids: i64[batch, seq]\n"
                            "layer table = embedding(13, 12)\n"
                            "layer mix = linear(12, 12)\n"
                            "layer head = linear(12, 13)\n"
                            "x = mix(table(input_ids))\n"
                            "logits = head(attention(x, x, x, 3, causal = true))\n"
                            "loss = mean(logits * logits)\n"
                            "unused = matmul(x, transpose(x, 1, 2))\n"
                            "output logits, loss, unused\n";
static const char DATA[] = "input_ids: i64[4, 5] = 0 3 6 1 5 2";

// Forward, for 4 x 5 tokens.
enum {
    TOKENS = 20,
    MIX = 2 * TOKENS * 12 * 12,
    ATTENTION = 2 * 2 * TOKENS * 5 * 12 / 2,
    HEAD = 2 * TOKENS * 12 * 13,
    UNUSED_OUTPUT = 2 * TOKENS * 5 * 12,
    STEP = 3 * (MIX + ATTENTION + HEAD),
};

static const double H100_F32 = 67e12, H100_BF16 = 989e12;

#define TRAINING "for=train batch=4 "

static const struct {
    const char *options;
    double flops, peak;
} PLANS[] = {
    {TRAINING "dtype=bf16", STEP, H100_BF16},
    {TRAINING "tp=2 dp=3 zero=3 accumulate=2 recompute", STEP, 6 * H100_F32},
    {TRAINING "tf32", STEP, H100_BF16 / 2},
    {"for=run D=batch=4", MIX + ATTENTION + HEAD + UNUSED_OUTPUT, H100_F32},
    {"for=run D=batch=4 fetch=unused", MIX + UNUSED_OUTPUT, H100_F32},
    {"D=batch=4 grad=loss", STEP + UNUSED_OUTPUT, H100_F32},
    {"for=generate D=batch=4 dp=2", MIX + ATTENTION + HEAD / 5.0, 2 * H100_F32},
};

TEST(a_plan_gives_tokens_a_second_and_mfu) {
    const json_t *report =
        report_of(open_text(MODEL, TEXT("device=cuda machine=h100 D=seq=5 %s", PLANS[_i].options)));
    double seconds = number_at(report, "predicted_seconds");
    assert_close(number_at(report, "tokens_per_second") * seconds, TOKENS, 1e-4);
    assert_close(number_at(report, "mfu") * seconds * PLANS[_i].peak, PLANS[_i].flops, 1e-4);
}

TEST(training_takes_no_gradient_of_an_input) {
    const char *model =
        "dim batch\ninput x: f32[batch, 6]\nlayer a = linear(6, 7)\nloss = sum(a(x))\noutput loss\n";
    const json_t *report = report_of(open_text(model, "machine=h100 " TRAINING));
    assert_close(number_at(report, "mfu") * number_at(report, "predicted_seconds") * H100_F32,
                 2 * (2 * 4 * 6 * 7), 1e-4);
    ck_assert(json_is_null(json_object_get(report, "tokens_per_second")));
}

// Gives the MFU as the peak that it implies.
static double peak_of_step(shardc_model *model) {
    shardc_trainer *trainer = start(model, NULL);
    ck_assert(isnan(shardc_trainer_throughput(trainer).flops_per_second));
    double seconds = take_steps(trainer, 1)->seconds;
    shardc_throughput speed = shardc_trainer_throughput(trainer);
    assert_close(speed.tokens_per_second * seconds, TOKENS, 1e-9);
    assert_close(speed.flops_per_second * seconds, STEP, 1e-9);
    ck_assert_int_eq(speed.memory_bytes, shardc_trainer_usage(trainer, 0).allocated_bytes);
    return speed.flops_per_second / speed.mfu;
}

TEST(a_step_has_an_mfu_only_where_the_peak_is_known) {
    shardc_model *model = open_with_data(MODEL, DATA, "batch=4 dp=2");
    ck_assert(isnan(peak_of_step(model)));
    ck_assert(isnan(peak_of_step(open_with_data(MODEL, DATA, "batch=4 dp=2 machine=cpu"))));
    const char *machine =
        TEXT("{\"version\": 1, \"device\": \"%s\", \"launch_seconds\": 0, \"flops\": {\"f32\": 1e9, "
             "\"efficiency\": 0.5}, \"memory\": {\"bandwidth\": 1e9}, \"inside_node\": "
             "{\"latency\": 0, \"bandwidth\": 1e9}%s}",
             on_cuda() ? "cuda" : "cpu", on_cuda() ? "" : ", \"cores\": {\"count\": 2}");
    const char *options = TEXT("batch=4 dp=2 threads=1 machine=%s", scratch_file("machine.json", machine));
    assert_close(peak_of_step(open_with_data(MODEL, DATA, options)),
                 on_cuda() || available_cores() > 1 ? 2e9 : 1e9, 1e-9);
}

TEST(a_program_keeps_its_count) {
    must(shardc_model_save(open_with_data(MODEL, DATA, "batch=4 dp=2 for=train"), NULL,
                           scratch_path("program")));
    peak_of_step(open_path(scratch_path("program"), "data=data.safetensors batch=4 steps=1"));
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_step_has_an_mfu_only_where_the_peak_is_known);
    if (on_cuda())
        return;
    tcase_add_loop_test(tests, a_plan_gives_tokens_a_second_and_mfu, 0, COUNT_OF(PLANS));
    tcase_add_test(tests, training_takes_no_gradient_of_an_input);
    tcase_add_test(tests, a_program_keeps_its_count);
}
