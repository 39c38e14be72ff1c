// One rank of a job that trains on its own buffers, and generates. Rank 0 must end with the weights of a
// process that runs alone, and every rank with its logits.
#include <math.h>
#include <shardc.h>
#include <stdio.h>
#include <stdlib.h>

enum { WEIGHTS = 6, IDS = 5 };

static void must(shardc_error *error) {
    if (error) {
        fprintf(stderr, "%s\n", shardc_error_message(error));
        exit(EXIT_FAILURE);
    }
}

// Gives whether this process got the weights.
static int train(shardc_options *options, float values[WEIGHTS]) {
    const char *source = "dim batch\ninput x: f32[batch, 2]\nlayer fc = linear(2, 3, bias = false)\n"
                         "loss = mean(exp(fc(x)))\noutput loss\n";
    const float x[] = {1, -2, 3, 0.5F};
    shardc_model *model = NULL;
    shardc_trainer *trainer = NULL;
    shardc_tensors *batch = NULL, *weights = NULL;
    must(shardc_model_from_text("m.sg", source, options, &model));
    must(shardc_trainer_create(model, NULL, &trainer));
    must(shardc_tensors_create(&batch));
    must(shardc_tensors_add_memory(batch, "x", SHARDC_F32, 2, (int64_t[]){2, 2}, x));
    for (int step = 0; step < 3; step++)
        must(shardc_trainer_step(trainer, batch, &(shardc_step_result){0}));
    must(shardc_trainer_weights(trainer, &weights));
    int count = shardc_tensors_count(weights);
    if (count)
        must(shardc_tensors_read(weights, "fc.weight", SHARDC_F32, WEIGHTS, values));
    shardc_tensors_free(weights);
    shardc_tensors_free(batch);
    shardc_trainer_free(trainer);
    shardc_model_free(model);
    return count;
}

// Gives the logits of the second prompt's last id.
static void generate(shardc_options *options, float values[IDS]) {
    const char *source = "dim batch, seq\ninput input_ids: i64[batch, seq]\nlayer words = embedding(5, 1)\n"
                         "layer head = linear(1, 5)\nlogits = head(words(input_ids))\noutput logits\n"
                         "shard \"head\": column\n";
    const shardc_prompt prompts[] = {{(int64_t[]){1}, 1}, {(int64_t[]){4}, 1}};
    shardc_model *model = NULL;
    shardc_generator *generator = NULL;
    must(shardc_model_from_text("m.sg", source, options, &model));
    must(shardc_generator_create(model, NULL, &generator));
    must(shardc_generator_start(generator, NULL, prompts, 2));
    for (int step = 0; step < 2; step++)
        must(shardc_generator_next(generator, (int64_t[2]){0}, &(int){0}));
    const float *logits = shardc_generator_logits(generator, 1, &(int64_t){0});
    for (int id = 0; id < IDS; id++)
        values[id] = logits[id];
    shardc_generator_free(generator);
    shardc_model_free(model);
}

int main(void) {
    shardc_options *options = NULL;
    shardc_job *job = NULL;
    float alone[WEIGHTS] = {0}, together[WEIGHTS] = {0};
    must(shardc_options_create(&options));
    must(shardc_options_set(options, "device", "cpu"));
    must(shardc_options_set(options, "batch", "2"));
    must(shardc_options_set(options, "lr", "0.1"));
    must(shardc_options_set(options, "max-new-tokens", "2"));
    train(options, alone);
    float logits[IDS], shared_logits[IDS];
    generate(options, logits);
    must(shardc_options_set(options, "dp", "2"));
    must(shardc_options_set(options, "zero", "3"));
    must(shardc_job_join(options, &job));
    int leads = shardc_job_rank(job) == 0,
        good = shardc_job_size(job) == 2 && train(options, together) == leads;
    for (int i = 0; i < WEIGHTS && leads; i++)
        good &= fabsf(together[i] - alone[i]) < 1e-6F;
    for (int tp = 1; tp <= 2; tp++) {
        must(shardc_options_set(options, "zero", "0"));
        must(shardc_options_set(options, "tp", tp == 1 ? "1" : "2"));
        must(shardc_options_set(options, "dp", tp == 1 ? "2" : "1"));
        generate(options, shared_logits);
        for (int id = 0; id < IDS; id++)
            good &= logits[id] != 0 && shared_logits[id] == logits[id];
    }
    must(shardc_job_leave(job));
    shardc_options_free(options);
    return good ? EXIT_SUCCESS : EXIT_FAILURE;
}
