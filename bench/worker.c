// shardc's side of a benchmark: one run for each line on stdin, answered by "SECONDS LOSS".
//   bench-worker MODEL WEIGHTS INPUTS|train [OPTION VALUE]...
#include <shardc.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static void must(shardc_error *error) {
    if (error) {
        fprintf(stderr, "%s\n", shardc_error_message(error));
        exit(shardc_error_status(error));
    }
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static shardc_tensors *open_tensors(const char *path) {
    shardc_tensors *tensors = NULL;
    must(shardc_tensors_create(&tensors));
    must(shardc_tensors_add_safetensors(tensors, path));
    return tensors;
}

static bool is_asked(void) {
    char line[16];
    return fgets(line, sizeof line, stdin) != NULL;
}

static void answer(double start, double loss) {
    printf("%.9f %.7f\n", now() - start, loss);
    fflush(stdout);
}

static void serve_runs(shardc_model *model, const shardc_tensors *weights, const char *path) {
    shardc_session *session = NULL;
    shardc_tensors *inputs = open_tensors(path);
    must(shardc_session_create(model, weights, &session));
    while (is_asked()) {
        shardc_tensors *outputs = NULL;
        float loss = 0;
        double start = now();
        must(shardc_session_run(session, inputs, &outputs));
        must(shardc_tensors_read(outputs, "loss", SHARDC_F32, 1, &loss));
        shardc_tensors_free(outputs);
        answer(start, loss);
    }
    shardc_session_free(session);
    shardc_tensors_free(inputs);
}

static void serve_steps(shardc_model *model, const shardc_tensors *weights) {
    shardc_trainer *trainer = NULL;
    must(shardc_trainer_create(model, weights, &trainer));
    while (is_asked()) {
        shardc_step_result result;
        double start = now();
        must(shardc_trainer_step(trainer, &result));
        answer(start, result.loss);
    }
    shardc_trainer_free(trainer);
}

int main(int count, char **words) {
    if (count < 4 || count % 2 != 0) {
        fputs("usage: bench-worker MODEL WEIGHTS INPUTS|train [OPTION VALUE]...\n", stderr);
        return SHARDC_BAD_USAGE;
    }
    shardc_options *options = NULL;
    shardc_model *model = NULL;
    must(shardc_options_create(&options));
    for (int i = 4; i < count; i += 2)
        must(shardc_options_set(options, words[i], words[i + 1]));
    must(shardc_model_open(words[1], options, &model));
    shardc_tensors *weights = open_tensors(words[2]);
    if (strcmp(words[3], "train") == 0)
        serve_steps(model, weights);
    else
        serve_runs(model, weights, words[3]);
    shardc_tensors_free(weights);
    shardc_model_free(model);
    shardc_options_free(options);
    return 0;
}
