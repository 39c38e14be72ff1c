// shardc's side of a benchmark: one run for each line on stdin, answered by its seconds and its result.
#include "support/threads.h"

#include <shardc.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char USAGE[] =
    "usage: bench-worker MODEL WEIGHTS INPUTS|train [OPTION VALUE]...\n"
    "       bench-worker FOLDER 'PROMPT[;PROMPT]...' prefill|decode [OPTION VALUE]...\n"
    "An option that takes no value is followed by an empty one.\n";

enum { MOST_TEXTS = 256, MOST_IDS = 1 << 16 };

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

// Gives their count. Their ids lie one after another.
static int read_prompts(char *text, shardc_prompt *prompts, int64_t *ids) {
    int count = 0;
    for (const int64_t *end = ids + MOST_IDS; text && count < MOST_TEXTS; count++) {
        prompts[count] = (shardc_prompt){ids, 0};
        for (char *list = strsep(&text, ";"); list && ids < end; prompts[count].count++)
            *ids++ = strtoll(strsep(&list, ","), NULL, 10);
    }
    return count;
}

// Keeps the generator from finding the prompts in its cache.
static void rotate_prompts(const shardc_prompt *prompts, int count, int64_t *ids) {
    for (int i = 0; i < count; ids += prompts[i++].count) {
        int64_t first = ids[0];
        memmove(ids, ids + 1, (size_t)(prompts[i].count - 1) * sizeof *ids);
        ids[prompts[i].count - 1] = first;
    }
}

// The seconds are those of the first token, or of one after it. The result weighs each id of the first text
// by its place.
static void serve_texts(shardc_model *model, char *text, bool times_prefill) {
    static int64_t prompt_ids[MOST_IDS], ids[MOST_TEXTS];
    shardc_prompt prompts[MOST_TEXTS];
    int count = read_prompts(text, prompts, prompt_ids);
    shardc_generator *generator = NULL;
    must(shardc_generator_create(model, NULL, &generator));
    while (is_asked()) {
        int extended = 0, later = -1;
        double sum = 0, start = monotonic_seconds();
        must(shardc_generator_start(generator, NULL, prompts, count));
        must(shardc_generator_next(generator, ids, &extended));
        double first = monotonic_seconds();
        for (; extended; later++) {
            sum += (double)((later + 2) * ids[0]);
            must(shardc_generator_next(generator, ids, &extended));
        }
        answer(times_prefill ? first - start : (monotonic_seconds() - first) / later, sum);
        if (times_prefill)
            rotate_prompts(prompts, count, prompt_ids);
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
    bool times_prefill = strcmp(words[3], "prefill") == 0;
    shardc_tensors *weights =
        times_prefill || strcmp(words[3], "decode") == 0 ? NULL : open_tensors(words[2]);
    if (!weights)
        serve_texts(model, words[2], times_prefill);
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
