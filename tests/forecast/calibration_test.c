// The GPUs' machine files against the steps that real cards have measured.
#include "tests/forecast/reports.h"

#define LLAMA "D=heads=32 D=kv_heads=8 "
#define LLAMA_1B LLAMA "D=width=2048 D=hidden=8192 D=layers=16 D=seq=2048 batch=4"
// The measured steps had none of these.
#define PLAIN "no-tuning=cudnn,chunked-head,merge-matmuls,rounded-weights,recompute-cheap,repeated-ids"

static const struct {
    const char *machine, *model, *options;
    double milliseconds;
} MEASURED[] = {
    {"h200", "gpt2", "D=seq=1024 batch=16", 33.9},
    {"h200", "llama", LLAMA_1B, 136.2},
    {"h200", "llama", LLAMA "D=width=4096 D=hidden=14336 D=layers=4 D=vocab=32000 D=seq=8192 batch=1", 126.3},
    {"h100", "gpt2", "D=seq=1024 batch=16", 35.0},
    {"h100", "llama", LLAMA_1B, 144.5},
};

static double predicted_milliseconds(int row, const char *options) {
    const char *path = format_string(test_context, PROJECT_FOLDER "/examples/%s.sg", MEASURED[row].model);
    options = format_string(test_context, "device=cuda dtype=bf16 machine=%s %s %s", MEASURED[row].machine,
                            MEASURED[row].options, options);
    return 1e3 * number_at(report_of(open_path(path, options)), "predicted_seconds");
}

TEST(a_prediction_is_near_the_measured_step) {
    ck_assert_double_eq_tol(predicted_milliseconds(_i, PLAIN) / MEASURED[_i].milliseconds, 1, 0.08);
}

// cuDNN alone took 13.7 ms for the attention of Llama-1B's step on an H200, and shardc's kernels 22.5 ms.
TEST(cudnn_saves_about_what_it_did_alone) {
    double saved = predicted_milliseconds(1, "no-tuning=cudnn") - predicted_milliseconds(1, "");
    ck_assert_double_eq_tol(saved, 22.5 - 13.7, 2.5);
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, a_prediction_is_near_the_measured_step, 0, COUNT_OF(MEASURED));
    tcase_add_test(tests, cudnn_saves_about_what_it_did_alone);
}
