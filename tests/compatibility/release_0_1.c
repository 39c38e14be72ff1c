// A user's program, written for release 0.1. It calls every function of that release, and is never edited.
// It runs in an empty folder, and its argument is the folder of that release's files.
#include <math.h>
#include <pthread.h>
#include <shardc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition) expect(condition, #condition, __LINE__)
#define MUST(call) must(call, __LINE__)

// With w = [3, 4] and x = [1, 2], y is 11, the loss is 1, and its gradient is [2, 4].
static const char LINE[] = "dim batch\n"
                           "input x: f32[batch, 2]\n"
                           "layer fc = linear(2, 1, bias = false)\n"
                           "y = fc(x)\n"
                           "loss = mean((y - 10) * (y - 10))\n"
                           "output y\n"
                           "output loss\n"
                           "shard \"fc\": row\n";
static const float X[] = {1, 2}, W[] = {3, 4};
// From PyTorch in double precision: the two steps that follow the checkpoint.
static const double LOSSES[] = {0.0736945271, 0.0549660288};

static char program[4096], checkpoint[4096], packed[4096], tokens[4096];

static void expect(int holds, const char *what, int line) {
    if (holds)
        return;
    fprintf(stderr, "line %d: %s\n", line, what);
    exit(EXIT_FAILURE);
}

static void must(shardc_error *error, int line) {
    expect(!error, error ? shardc_error_message(error) : "", line);
}

static int near(double got, double wanted) {
    return fabs(got - wanted) <= 1e-4 * fabs(wanted);
}

// Names and values alternate, up to a NULL name.
static shardc_options *options_of(const char *const *words) {
    shardc_options *options = NULL;
    MUST(shardc_options_create(&options));
    for (; words[0]; words += 2)
        MUST(shardc_options_set(options, words[0], words[1]));
    return options;
}

#define OPTIONS(...) options_of((const char *[]){__VA_ARGS__, NULL})

// LINE if there is no path. It frees the options.
static shardc_model *model_of(const char *path, shardc_options *options) {
    shardc_model *model = NULL;
    MUST(path ? shardc_model_open(path, options, &model)
              : shardc_model_from_text("line.sg", LINE, options, &model));
    shardc_options_free(options);
    return model;
}

static shardc_tensors *row_of(const char *name, const float *values) {
    shardc_tensors *tensors = NULL;
    MUST(shardc_tensors_create(&tensors));
    MUST(shardc_tensors_add_memory(tensors, name, SHARDC_F32, 2, (int64_t[]){1, 2}, values));
    return tensors;
}

static void errors(void) {
    shardc_model *model = NULL;
    shardc_error *error = shardc_model_from_text("bad.sg", "\ny = nothing\noutput y\n", NULL, &model);
    EXPECT(error && !model && shardc_error_status(error) == SHARDC_FAILED);
    EXPECT(strstr(shardc_error_message(error), "bad.sg:2:5: error:") == shardc_error_message(error));
    shardc_error_free(error);
    shardc_options *options = OPTIONS("tp", "2");
    error = shardc_options_set(options, "tp", "two");
    EXPECT(error && shardc_error_status(error) == SHARDC_BAD_USAGE);
    shardc_error_free(error);
    shardc_options_free(options);
    MUST(shardc_check_writable("new"));
    error = shardc_check_writable("no/such/folder");
    EXPECT(error != NULL);
    shardc_error_free(error);
}

static void inspect(void) {
    shardc_model *model = model_of(NULL, OPTIONS("tp", "2", "fetch", "y", "D", "batch=1"));
    const shardc_op *ops = NULL;
    int count = 0;
    MUST(shardc_model_ops(model, "shard", &ops, &count));
    EXPECT(count == 3 && !strcmp(ops[0].type, "c_split") && !strcmp(ops[1].type, "matmul"));
    EXPECT(!strcmp(ops[2].type, "c_allreduce_sum") && !strcmp(ops[2].mesh_axis, "tp"));
    EXPECT(!strcmp(ops[1].layer, "fc") && !ops[1].mesh_axis);
    const char *text = NULL;
    MUST(shardc_model_json(model, "shard", &text));
    EXPECT(strstr(text, "\"fc.weight\"") != NULL);
    MUST(shardc_model_emit(model, "ir", &text));
    EXPECT(strstr(text, "c_allreduce_sum") != NULL);
    MUST(shardc_model_plan(model, "json", NULL, &text));
    EXPECT(strstr(text, "\"peak_bytes\"") != NULL);
    shardc_model_free(model);
}

static void files(void) {
    shardc_tensors *weights = row_of("fc.weight", W), *read = NULL;
    MUST(shardc_tensors_save(weights, "w.safetensors"));
    MUST(shardc_tensors_create(&read));
    MUST(shardc_tensors_add_safetensors(read, "w.safetensors"));
    MUST(shardc_tensors_add_npy(read, "ids", tokens));
    EXPECT(shardc_tensors_count(read) == 2 && !strcmp(shardc_tensors_origin(read, 0), "w.safetensors"));
    shardc_tensor_info info = shardc_tensors_info(read, 1);
    EXPECT(!strcmp(info.name, "ids") && info.dtype == SHARDC_I32);
    EXPECT(info.rank == 1 && info.sizes[0] == 42 && info.elements == 42);
    int64_t ids[42];
    MUST(shardc_tensors_read(read, "ids", SHARDC_I64, 42, ids));
    EXPECT(ids[0] == 1 && ids[41] == 5);

    shardc_model *model = model_of(NULL, NULL);
    shardc_export_sizes sizes;
    MUST(shardc_model_export(model, weights, "exported", &sizes));
    EXPECT(sizes.parameters_before == 2 && sizes.parameters_after == 2);
    EXPECT(sizes.bytes_before == 8 && sizes.bytes_after == 8);
    shardc_model_free(model);
    model = model_of("exported/model.sg", NULL);
    EXPECT(shardc_model_reads(model, "exported/model.sg") && !shardc_model_reads(model, "w.safetensors"));
    shardc_model_free(model);
    shardc_tensors_free(read);
    shardc_tensors_free(weights);
}

static void *run_line(void *unused) {
    shardc_model *model = model_of(NULL, OPTIONS("tp", "2"));
    MUST(shardc_model_save(model, NULL, "line.shardc"));
    shardc_model_free(model);
    model = model_of("line.shardc", OPTIONS("trace", "run.json"));
    float x[2] = {0};
    shardc_tensors *weights = row_of("fc.weight", W), *inputs = row_of("x", x);
    shardc_session *session = NULL;
    MUST(shardc_session_create(model, weights, &session));
    // The buffer is bound once, and read by each run.
    for (int run = 1; run <= 50; run++) {
        x[0] = (float)run;
        shardc_tensors *outputs = NULL;
        float y = 0;
        MUST(shardc_session_run(session, inputs, &outputs));
        MUST(shardc_tensors_read(outputs, "y", SHARDC_F32, 1, &y));
        EXPECT(y == 3 * x[0]);
        shardc_tensors_free(outputs);
    }
    shardc_usage usage = shardc_session_usage(session, 1);
    EXPECT(usage.allocated_bytes > 0 && usage.collectives == 50 && usage.collective_bytes > 0);
    MUST(shardc_session_save_trace(session, NULL));
    EXPECT(remove("run.json") == 0);
    shardc_session_free(session);
    shardc_tensors_free(inputs);
    shardc_tensors_free(weights);
    shardc_model_free(model);
    return unused;
}

static void *train_line(void *unused) {
    shardc_model *model = model_of(NULL, OPTIONS("tp", "2", "optimizer", "sgd", "lr", "0.05", "batch", "1"));
    shardc_tensors *weights = row_of("fc.weight", W), *batch = row_of("x", X), *trained = NULL;
    shardc_trainer *trainer = NULL;
    MUST(shardc_trainer_create(model, weights, &trainer));
    // Each step halves the distance to 10.
    for (int step = 0; step < 4; step++) {
        shardc_step_result result;
        MUST(shardc_trainer_step(trainer, batch, &result));
        EXPECT(result.step == step + 1 && near(result.loss, pow(0.25, step)) && !result.skipped);
        EXPECT(near(result.grad_norm, sqrt(20) * pow(0.5, step)) && near(result.learning_rate, 0.05));
    }
    float w[2];
    MUST(shardc_trainer_weights(trainer, &trained));
    MUST(shardc_tensors_read(trained, "fc.weight", SHARDC_F32, 2, w));
    EXPECT(near(w[0], 2.8125) && near(w[1], 3.625));
    EXPECT(shardc_trainer_usage(trainer, 0).collectives > 0);
    shardc_trainer_free(trainer);
    shardc_tensors_free(trained);
    shardc_tensors_free(batch);
    shardc_tensors_free(weights);
    shardc_model_free(model);
    return unused;
}

static void two_models_at_once(void) {
    pthread_t other;
    EXPECT(pthread_create(&other, NULL, run_line, NULL) == 0);
    train_line(NULL);
    EXPECT(pthread_join(other, NULL) == 0);
}

static void verify(void) {
    shardc_model *model = model_of(NULL, OPTIONS("tp", "2"));
    const shardc_comparison *comparisons = NULL;
    int count = 0;
    MUST(shardc_model_verify(model, NULL, NULL, &comparisons, &count));
    EXPECT(count >= 3);
    for (int i = 0; i < count; i++)
        EXPECT(comparisons[i].name[0] && comparisons[i].error <= comparisons[i].tolerance);
    shardc_model_free(model);
}

static void resume_stored_program(void) {
    shardc_model *model =
        model_of(program, OPTIONS("resume", checkpoint, "data", tokens, "D", "seq=4", "batch", "2", "steps",
                                  "22", "lr", "0.02", "eval-data", tokens, "eval-batches", "1", "save",
                                  "resumed", "trace", "train.json"));
    shardc_trainer *trainer = NULL;
    MUST(shardc_trainer_create(model, NULL, &trainer));
    shardc_training_info info = shardc_trainer_info(trainer);
    EXPECT(info.steps == 20 && info.last_step == 22 && info.samples == 2 && info.tokens == 8);
    double loss = 0;
    MUST(shardc_trainer_evaluate(trainer, &loss));
    EXPECT(near(loss, LOSSES[0]));
    for (int step = 0; step < 2; step++) {
        shardc_step_result result;
        MUST(shardc_trainer_step(trainer, NULL, &result));
        EXPECT(near(result.loss, LOSSES[step]) && result.loss_scale == 1 && result.seconds > 0);
        EXPECT(result.save_due == step && result.evaluation_due == step);
    }
    MUST(shardc_trainer_save(trainer));
    EXPECT(remove("resumed/model.safetensors") == 0);
    const char *table = NULL;
    MUST(shardc_trainer_save_trace(trainer, &table));
    EXPECT(table[0] && remove("train.json") == 0);
    shardc_trainer_free(trainer);
    shardc_model_free(model);
}

static void generate(const char *model_path, const char *weights_path) {
    shardc_model *model = model_of(model_path, OPTIONS("trace", "generate.json"));
    shardc_options *request = OPTIONS("max-new-tokens", "3");
    shardc_tensors *weights = NULL;
    shardc_generator *generator = NULL;
    MUST(shardc_tensors_create(&weights));
    MUST(shardc_tensors_add_safetensors(weights, weights_path));
    MUST(shardc_generator_create(model, weights, &generator));
    MUST(shardc_generator_start(generator, request, &(shardc_prompt){(int64_t[]){1, 4}, 2}, 1));
    const int64_t wanted[] = {2, 6, 0};
    int64_t id = 0, classes = 0;
    int extended = 0;
    for (int i = 0; i < 3; i++) {
        MUST(shardc_generator_next(generator, &id, &extended));
        const float *logits = shardc_generator_logits(generator, 0, &classes);
        EXPECT(extended == 1 && id == wanted[i] && classes == 7 && logits[id] > logits[1]);
    }
    MUST(shardc_generator_next(generator, &id, &extended));
    EXPECT(extended == 0 && id == -1);
    MUST(shardc_generator_save_trace(generator, NULL));
    EXPECT(remove("generate.json") == 0);
    shardc_generator_free(generator);
    shardc_tensors_free(weights);
    shardc_options_free(request);
    shardc_model_free(model);
}

static void count_message(void *count, const char *message) {
    *(int *)count += message[0] != '\0';
}

static void count_found(void *count, const char *subject, int found, const char *detail) {
    *(int *)count += found && subject[0] && detail;
}

static void alone_on_a_machine(void) {
    int notices = 0, stuck = 0, found = 0;
    shardc_options *options = OPTIONS("tp", "2", "device", "cpu");
    shardc_options_on_notice(options, count_message, &notices);
    shardc_options_on_stuck(options, count_message, &stuck);
    shardc_job *job = NULL;
    unsigned flags = 5;
    MUST(shardc_job_join(options, &job));
    EXPECT(!job && shardc_job_rank(job) == 0 && shardc_job_size(job) == 1 && shardc_job_leads_machine(job));
    MUST(shardc_job_any(job, &flags));
    EXPECT(flags == 5 && shardc_job_report(job, "error: a test"));
    shardc_job_hurry(job);
    MUST(shardc_job_leave(job));

    const char *text = NULL;
    MUST(shardc_bench_comm(options, &(shardc_comm_trials){"all-reduce", 64, 64, 2, 1}, "json", NULL, &text));
    EXPECT(strstr(text, "all-reduce") && !stuck);
    // Refused before the seconds that measuring takes.
    shardc_error *error = shardc_measure(options, "no/such/folder", &text);
    EXPECT(error != NULL);
    shardc_error_free(error);
    shardc_options_free(options);
    MUST(shardc_doctor(count_found, &found));
    EXPECT(found > 0 && shardc_version()[0]);
}

int main(int count, char **words) {
    EXPECT(count == 2);
    snprintf(program, sizeof program, "%s/program.shardc", words[1]);
    snprintf(checkpoint, sizeof checkpoint, "%s/checkpoint", words[1]);
    snprintf(packed, sizeof packed, "%s/packed", words[1]);
    snprintf(tokens, sizeof tokens, "%s/tokens.npy", words[1]);
    errors();
    inspect();
    files();
    two_models_at_once();
    verify();
    resume_stored_program();
    generate(program, checkpoint);
    generate(packed, packed);
    alone_on_a_machine();
    return EXIT_SUCCESS;
}
