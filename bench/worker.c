// shardc's side of a benchmark: one run for each line on stdin, answered by its seconds and its result.
#include "support/threads.h"

#include <shardc.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char USAGE[] = "usage: bench-worker MODEL WEIGHTS INPUTS|train [OPTION VALUE]...\n"
                            "       bench-worker FOLDER PROMPT generate [OPTION VALUE]...\n"
                            "An option that takes no value is followed by an empty one.\n";

enum { LONGEST_PROMPT = 4096 };

static shardc_job *job;

static void must(shardc_error *error) {
    if (error) {
        fprintf(stderr, "%s\n", shardc_error_message(error));
        exit(shardc_error_status(error));
    }
}

static shardc_tensors *open_tensors(const char *path) {
    shardc_tensors *tensors = NULL;
    must(shardc_tensors_create(&tensors));
    must(shardc_tensors_add_safetensors(tensors, path));
    return tensors;
}

// Under a launcher, only rank 0 has stdin.
static bool is_asked(void) {
    char line[16];
    unsigned asked = shardc_job_rank(job) == 0 && fgets(line, sizeof line, stdin);
    must(shardc_job_any(job, &asked));
    return asked;
}

static void answer(double seconds, double result) {
    if (shardc_job_rank(job) != 0)
        return;
    printf("%.9f %.7f\n", seconds, result);
    fflush(stdout);
}

static void serve_runs(shardc_model *model, const shardc_tensors *weights, const char *path) {
    shardc_session *session = NULL;
    shardc_tensors *inputs = open_tensors(path);
    must(shardc_session_create(model, weights, &session));
    while (is_asked()) {
        shardc_tensors *outputs = NULL;
        float loss = 0;
        double start = monotonic_seconds();
        must(shardc_session_run(session, inputs, &outputs));
        if (shardc_job_rank(job) == 0)
            must(shardc_tensors_read(outputs, "loss", SHARDC_F32, 1, &loss));
        shardc_tensors_free(outputs);
        answer(monotonic_seconds() - start, loss);
    }
    shardc_session_free(session);
    shardc_tensors_free(inputs);
}

static void serve_steps(shardc_model *model, const shardc_tensors *weights) {
    shardc_trainer *trainer = NULL;
    must(shardc_trainer_create(model, weights, &trainer));
    while (is_asked()) {
        shardc_step_result result;
        double start = monotonic_seconds();
        must(shardc_trainer_step(trainer, NULL, &result));
        must(shardc_job_any(job, &(unsigned){0})); // the step ends with its last rank
        answer(monotonic_seconds() - start, result.loss);
    }
    shardc_trainer_free(trainer);
}

// The seconds are those of one token after the first, and the result weighs each id by its place.
static void serve_texts(shardc_model *model, char *text) {
    int64_t ids[LONGEST_PROMPT], id = 0;
    shardc_prompt prompt = {ids, 0};
    while (text && prompt.count < LONGEST_PROMPT)
        ids[prompt.count++] = strtoll(strsep(&text, ","), NULL, 10);
    shardc_generator *generator = NULL;
    must(shardc_generator_create(model, NULL, &generator));
    while (is_asked()) {
        int extended = 0, later = -1;
        double sum = 0;
        must(shardc_generator_start(generator, NULL, &prompt, 1));
        must(shardc_generator_next(generator, &id, &extended));
        double start = monotonic_seconds();
        for (; extended; later++) {
            sum += (double)((later + 2) * id);
            must(shardc_generator_next(generator, &id, &extended));
        }
        answer((monotonic_seconds() - start) / later, sum);
    }
    shardc_generator_free(generator);
}

int main(int count, char **words) {
    if (count < 4 || count % 2 != 0) {
        fputs(USAGE, stderr);
        return SHARDC_BAD_USAGE;
    }
    shardc_options *options = NULL;
    shardc_model *model = NULL;
    must(shardc_options_create(&options));
    for (int i = 4; i < count; i += 2)
        must(shardc_options_set(options, words[i], *words[i + 1] ? words[i + 1] : NULL));
    must(shardc_job_join(options, &job));
    must(shardc_model_open(words[1], options, &model));
    shardc_tensors *weights = strcmp(words[3], "generate") == 0 ? NULL : open_tensors(words[2]);
    if (!weights)
        serve_texts(model, words[2]);
    else if (strcmp(words[3], "train") == 0)
        serve_steps(model, weights);
    else
        serve_runs(model, weights, words[3]);
    shardc_tensors_free(weights);
    shardc_model_free(model);
    must(shardc_job_leave(job));
    shardc_options_free(options);
    return 0;
}
