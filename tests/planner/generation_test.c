// Plans for generation weigh the new tokens as well as the prompt.
#include "tests/generate/texts.h"
#include "tests/planner/planned.h"

#define TEXT(...) format_string(test_context, __VA_ARGS__)
#define LLAMA PROJECT_FOLDER "/examples/llama.sg"
#define GPT2 PROJECT_FOLDER "/examples/gpt2.sg"

static shardc_model *open_for(const char *path, const char *options) {
    return open_path(path, TEXT("for=generate device=cuda machine=h100 dtype=bf16 D=layers=2 %s", options));
}

static json_t *plan_for(const char *path, const char *options) {
    return report_of(open_for(path, options));
}

static double whole_seconds(const json_t *report) {
    return number_at(report, "predicted_seconds") +
           (number_at(report, "new_tokens") - 1) * number_at(report, "token_seconds");
}

// The memory is too little for one rank to hold these weights.
#define SERVED "devices=8 memory=4GB D=vocab=32000 D=batch=8 D=seq=8192"

TEST(weights_are_not_gathered_for_each_token) {
    const json_t *served = plan_for(LLAMA, SERVED), *prompt = plan_for(LLAMA, SERVED " max-new-tokens=1");
    ck_assert_double_eq(number_at(served, "tp"), 8);
    ck_assert_double_eq(number_at(served, "zero"), 0);
    ck_assert_double_lt(number_at(prompt, "tp"), 8);
    ck_assert_double_lt(number_at(prompt, "predicted_seconds"), number_at(served, "predicted_seconds"));
}

static const struct {
    const char *options;
    int devices;
} MESHES[] = {
    {"D=batch=1 D=seq=512", 16}, // a second node's latency is more than it saves
    {"D=batch=64 D=seq=4096 max-new-tokens=16", 4},
    {"D=batch=4 D=seq=64 D=width=1024 D=hidden=2048 D=vocab=1000", 4},
};

TEST(no_other_mesh_is_predicted_to_be_much_faster) {
    const char *options = MESHES[_i].options;
    int devices = MESHES[_i].devices;
    double chosen = whole_seconds(plan_for(LLAMA, TEXT("%s devices=%d", options, devices)));
    for (int tp = devices; tp >= devices / 4; tp /= 2)
        ck_assert_double_le(
            chosen, 1.1 * whole_seconds(plan_for(LLAMA, TEXT("%s tp=%d dp=%d", options, tp, devices / tp))));
}

TEST(a_batch_that_is_only_assumed_gains_nothing_from_replicas) {
    ck_assert_double_eq(number_at(plan_for(LLAMA, "devices=4 max-new-tokens=1"), "tp"), 4);
    ck_assert_double_eq(number_at(plan_for(LLAMA, "devices=4 max-new-tokens=1 D=batch=8"), "tp"), 1);
}

// Splitting these layers saves a prompt more than a collective takes, and a token less.
TEST(styles_follow_the_number_of_tokens) {
    const char *options = "tp=4 D=batch=1 D=seq=8192 D=width=512 D=heads=8 D=hidden=8192 D=vocab=100";
    assert_contains(styles_of(open_for(LLAMA, TEXT("%s max-new-tokens=1", options))), "row");
    ck_assert_ptr_null(strstr(styles_of(open_for(LLAMA, TEXT("%s max-new-tokens=4000", options))), "row"));
    assert_contains(notices(), "seq = 8192 and 4000 new tokens");
}

// Each of 3 texts has keys and values of 768 elements in 2 layers.
enum { POSITION_BYTES = 3 * 2 * 768 * 2 * 2 };

TEST(the_cache_holds_the_new_tokens_and_a_token_reads_it) {
    const json_t *few = plan_for(GPT2, "D=batch=3 D=seq=128 max-new-tokens=1");
    const json_t *many = plan_for(GPT2, "D=batch=3 D=seq=128 max-new-tokens=897");
    ck_assert_double_eq(number_at(group_of(many, 0), "memory.cache"), 1024 * POSITION_BYTES);
    ck_assert_double_eq(number_at(many, "predicted_seconds"), number_at(few, "predicted_seconds"));
    double rate = 448 * POSITION_BYTES / (number_at(many, "token_seconds") - number_at(few, "token_seconds"));
    ck_assert_msg(rate > 2e12 && rate < 3.35e12, "the cache is read at %g bytes a second", rate);
}

TEST(a_long_prompt_takes_passes_that_need_no_more_memory) {
    const json_t *one = plan_for(LLAMA, "tp=2 D=batch=2 D=seq=4096"),
                 *three = plan_for(LLAMA, "tp=2 D=batch=2 D=seq=12288");
    one = group_of(one, 0), three = group_of(three, 0);
    ck_assert_double_eq(number_at(three, "collective_bytes"), 3 * number_at(one, "collective_bytes"));
    ck_assert_double_gt(number_at(three, "predicted_seconds.total"),
                        3 * number_at(one, "predicted_seconds.total"));
    ck_assert_double_lt(number_at(three, "memory.activations"), 1.1 * number_at(one, "memory.activations"));
}

// Of Llama-1B's token after 768 positions, by standalone kernels of the same design.
static const struct {
    const char *options;
    double seconds;
} MEASURED[] = {{"machine=h200 D=batch=1", 764e-6},
                {"machine=h100 D=batch=1", 974e-6},
                {"machine=h200 D=batch=4", 1083e-6},
                {"machine=h200 D=batch=1 no-tuning=dependent-launch", 885e-6}};

TEST(a_token_is_predicted_near_what_was_measured_and_never_below) {
    const char *options =
        TEXT("D=width=2048 D=hidden=8192 D=heads=32 D=layers=16 D=seq=768 %s", MEASURED[_i].options);
    double ratio = number_at(plan_for(LLAMA, options), "token_seconds") / MEASURED[_i].seconds;
    ck_assert_msg(ratio >= 1 && ratio < 1.1, "the prediction is %g times the measurement", ratio);
}

TEST(the_peak_is_what_a_generator_holds) {
    const char *options = "device=cpu tp=2 max-new-tokens=8 no-reuse",
               *folder = PROJECT_FOLDER "/tests/hub/folders/gpt2/model";
    const json_t *report = report_of(open_path(folder, TEXT("%s machine=cpu D=batch=2 D=seq=5", options)));
    shardc_model *model = open_path(folder, TEXT("%s machine=cpu", options));
    generate(generator_of(model, NULL), "max-new-tokens=8 no-reuse", "1,2,3,4,5;5,4,3,2,1");
    assert_contains(notices(), TEXT("a rank holds at most %.0f bytes", number_at(report, "peak_bytes")));
}

TEST(the_tokens_must_fit_the_context) {
    const json_t *report = plan_for(GPT2, "max-new-tokens=500");
    ck_assert_double_le(number_at(report, "dims.seq") + 499, 1024);
    ck_assert_double_gt(number_at(report, "dims.seq"), 400);
    const char *text = NULL;
    assert_contains(
        message_of(shardc_model_plan(open_for(GPT2, "D=seq=1000 max-new-tokens=26"), "text", NULL, &text)),
        "a prompt of 1000 ids with --max-new-tokens 26 exceeds the model's context");
}

TEST(without_a_cache_each_text_takes_a_pass_for_a_token) {
    const json_t *report = plan_for(GPT2, "D=batch=3 D=seq=64 no-cache");
    ck_assert_double_eq_tol(number_at(report, "token_seconds") / number_at(report, "predicted_seconds"), 3,
                            1e-3);
}

TEST(a_program_is_planned_as_its_source_is) {
    shardc_model *source = open_path(GPT2, "for=generate device=cpu D=layers=1 tp=2");
    must(shardc_model_save(source, NULL, scratch_path("program")));
    const char *options = "for=generate machine=cpu tp=2 D=seq=16 max-new-tokens=9";
    const json_t *stored = report_of(open_path(scratch_path("program"), options));
    const json_t *fresh = report_of(open_path(GPT2, TEXT("%s D=layers=1", options)));
    ck_assert_double_eq(number_at(stored, "token_seconds"), number_at(fresh, "token_seconds"));
    ck_assert_double_eq(number_at(stored, "peak_bytes"), number_at(fresh, "peak_bytes"));
}

TEST(the_reports_show_both_times) {
    shardc_model *model = open_for(GPT2, "tp=2 D=batch=3 D=seq=8");
    const json_t *report = report_of(model), *group = group_of(report, 1);
    ck_assert_double_le(number_at(group, "token_seconds.total"), number_at(report, "token_seconds"));
    ck_assert_double_gt(number_at(group, "token_seconds.exposed"), 0);
    ck_assert_double_gt(number_at(group, "token_collective_bytes"), 0);
    ck_assert_double_lt(number_at(group, "token_collective_bytes"), number_at(group, "collective_bytes"));
    const char *text = plan_of(model, "text");
    assert_contains(text, " for a token, predicted and not measured\n");
    assert_contains(text, " tokens/s in all");
    assert_contains(text, "256 new tokens (assumed)");
    ck_assert_ptr_null(
        json_object_get(report_of(open_path(GPT2, "machine=h100 D=layers=1")), "token_seconds"));
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, weights_are_not_gathered_for_each_token);
    tcase_add_loop_test(tests, no_other_mesh_is_predicted_to_be_much_faster, 0, COUNT_OF(MESHES));
    tcase_add_test(tests, a_batch_that_is_only_assumed_gains_nothing_from_replicas);
    tcase_add_test(tests, styles_follow_the_number_of_tokens);
    tcase_add_test(tests, the_cache_holds_the_new_tokens_and_a_token_reads_it);
    tcase_add_test(tests, a_long_prompt_takes_passes_that_need_no_more_memory);
    tcase_add_loop_test(tests, a_token_is_predicted_near_what_was_measured_and_never_below, 0,
                        COUNT_OF(MEASURED));
    tcase_add_test(tests, the_peak_is_what_a_generator_holds);
    tcase_add_test(tests, the_tokens_must_fit_the_context);
    tcase_add_test(tests, without_a_cache_each_text_takes_a_pass_for_a_token);
    tcase_add_test(tests, a_program_is_planned_as_its_source_is);
    tcase_add_test(tests, the_reports_show_both_times);
}
