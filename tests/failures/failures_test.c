// What users do with the library, while memory, files, threads and processes fail.
#include "tests/failures/sweep.h"

#include "support/file.h"
#include "support/json.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define LLAMA PROJECT_FOLDER "/tests/hub/folders/llama/model"
#define TRAINING "tp=2 config=config.json data=data.safetensors eval-data=data.safetensors steps=9 "

static const char MODEL[] = "const width = 2\n"
                            "const scale = 1.0\n"
                            "dim batch, seq\n"
                            "input input_ids: i64[batch, seq]\n"
                            "input targets: i64[batch, seq]\n"
                            "layer embed = embedding(7, width)\n"
                            "layer head = linear(width, 7)\n"
                            "x = embed(input_ids)\n"
                            "logits = head(attention(x, x, x, 2, causal = true) * scale)\n"
                            "loss = cross_entropy(logits, targets)\n"
                            "output logits, loss\n";
static const char CONFIG[] =
    "{\"train_batch_size\": 2, \"optimizer\": {\"type\": \"AdamW\", \"params\": {\"lr\": 0.1}},\n"
    " \"compression_training\": {\"sparse_pruning\": {\n"
    "  \"shared_parameters\": {\"enabled\": true, \"schedule_offset\": 2, \"method\": \"l1\"},\n"
    "  \"different_groups\": {\"half\": {\"params\": {\"dense_ratio\": 0.5}, \"modules\": [\"he.d\"]}}}}}\n";
static const char SMALLEST[] = "input x: f32[2]\ny = x * x\noutput y\n";

static void prepare(void) {
    sweep_prepare();
    scratch_file("model.sg", MODEL);
    scratch_file("styles.sg", "shard \"embed\": vocab\nshard \"head\": column\n");
    scratch_file("config.json", CONFIG);
    must(shardc_tensors_save(make_tensors("input_ids: i64[4, 3] = 1 5 2 6 0; targets: i64[4, 3] = 5 2 6 0 1"),
                             "data.safetensors"));
}

static void set_options(Trial *trial, const char *text) {
    CALL(shardc_options_create(&trial->options));
    char *words = format_string(trial->results.context, "device=cpu timeout=20 %s", text);
    for (char *value; (value = strsep(&words, " "));) {
        const char *name = strsep(&value, "=");
        CALL(shardc_options_set(trial->options, name, value));
    }
}

static void open_model(Trial *trial, const char *path, const char *options) {
    set_options(trial, options);
    CALL(shardc_model_open(path, trial->options, &trial->model));
}

static void open_own_model(Trial *trial, const char *options) {
    open_model(trial, "model.sg",
               format_string(trial->results.context, "plan=styles.sg D=width=4 D=scale=0.5 %s", options));
}

static void open_file(shardc_tensors **tensors, const char *path) {
    CALL(shardc_tensors_create(tensors));
    CALL(shardc_tensors_add_safetensors(*tensors, path));
}

static bool compile(Trial *trial) {
    const shardc_op *ops = NULL;
    const char *text = NULL;
    int count = 0;
    open_own_model(trial, "tp=2 overwrite");
    CALL(shardc_model_ops(trial->model, "shard", &ops, &count));
    for (int i = 0; i < count; i++)
        text_printf(&trial->results, "%s %s\n", ops[i].type, ops[i].layer);
    CALL(shardc_model_json(trial->model, "final", &text));
    text_add(&trial->results, text);
    CALL(shardc_model_emit(trial->model, "cuda", &text));
    text_add(&trial->results, text);
    CALL(shardc_model_save(trial->model, NULL, "out/program"));
    return true;
}

TEST(compiling) {
    prepare();
    scratch_file("out/program", "an older one");
    sweep(compile, 30, false);
}

static bool build_kernels(Trial *trial) {
    set_options(trial, "tp=1");
    CALL(shardc_model_from_text("smallest.sg", SMALLEST, trial->options, &trial->model));
    CALL(shardc_model_save(trial->model, NULL, "out/program"));
    return true;
}

TEST(running_the_c_compiler) {
    prepare();
    sweep(build_kernels, 12, true);
}

static void add_outputs(Trial *trial) {
    for (int i = 0; i < shardc_tensors_count(trial->outputs); i++) {
        shardc_tensor_info info = shardc_tensors_info(trial->outputs, i);
        float *values = NEW_ARRAY(trial->results.context, float, info.elements);
        CALL(shardc_tensors_read(trial->outputs, info.name, SHARDC_F32, info.elements, values));
        text_append(&trial->results, values, (size_t)info.elements * sizeof *values);
    }
}

static void add_trace(Trial *trial) {
    Context *context = trial->results.context;
    const char *table = NULL;
    CALL(shardc_session_save_trace(trial->session, &table));
    json_t *trace = parse_json_object(context, file_read(context, "trace.json", 1 << 20), "the trace");
    const json_t *events = json_object_get(trace, "traceEvents");
    text_add(&trial->results,
             json_string_value(json_object_get(json_array_get(events, json_array_size(events) - 1), "name")));
}

static bool run_program(Trial *trial) {
    open_model(trial, "program", "threads=4 per-rank overwrite trace=trace.json");
    open_file(&trial->inputs, "data.safetensors");
    CALL(shardc_session_create(trial->model, NULL, &trial->session));
    CALL(shardc_session_run(trial->session, trial->inputs, &trial->outputs));
    add_outputs(trial);
    CALL(shardc_tensors_save(trial->outputs, "link"));
    add_trace(trial);
    return true;
}

TEST(running_a_program_on_two_ranks) {
    prepare();
    run_plainly(compile);
    ck_assert_int_eq(rename("out/program", "program"), 0);
    ck_assert_int_eq(symlink(scratch_file("out/outputs", "older ones"), "link"), 0);
    sweep(run_program, 60, false);
}

static bool load_large_weights(Trial *trial) {
    open_model(trial, "large.sg", "threads=3");
    open_file(&trial->weights, "large.safetensors");
    open_file(&trial->inputs, "ids.safetensors");
    CALL(shardc_session_create(trial->model, trial->weights, &trial->session));
    CALL(shardc_session_run(trial->session, trial->inputs, &trial->outputs));
    add_outputs(trial);
    return true;
}

TEST(loading_on_several_threads) {
    prepare();
    scratch_file("large.sg",
                 "input ids: i64[2]\nlayer table = embedding(1024, 768)\ny = table(ids)\noutput y\n");
    must(shardc_tensors_save(make_tensors("table.weight: f32[1024, 768] = count"), "large.safetensors"));
    must(shardc_tensors_save(make_tensors("ids: i64[2] = 500 1023"), "ids.safetensors"));
    sweep(load_large_weights, 30, false);
}

// A step that fails on a rank may have changed some weights, and the trainer must then refuse to go on.
static bool take_step(Trial *trial) {
    shardc_step_result result;
    if (FAILS(shardc_trainer_step(trial->trainer, NULL, &result))) {
        shardc_error *again = shardc_trainer_step(trial->trainer, NULL, &result);
        if (again)
            return !is_refused(again, "the weights are lost");
    }
    text_printf(&trial->results, "%lld %a %a\n", (long long)result.step, result.loss, result.grad_norm);
    return true;
}

static bool train(Trial *trial) {
    double loss = 0;
    open_own_model(trial, TRAINING "save=out auto-resume");
    CALL(shardc_trainer_create(trial->model, NULL, &trial->trainer));
    if (!take_step(trial))
        return false;
    CALL(shardc_trainer_evaluate(trial->trainer, &loss));
    text_printf(&trial->results, "%a", loss);
    CALL(shardc_trainer_weights(trial->trainer, &trial->outputs));
    add_outputs(trial);
    CALL(shardc_trainer_save(trial->trainer));
    return true;
}

TEST(resuming_training_and_saving) {
    prepare();
    run_plainly(train);
    sweep(train, 50, false);
}

static bool extend_prompts(Trial *trial) {
    const shardc_prompt prompts[] = {{(int64_t[]){1, 2, 3}, 3}, {(int64_t[]){4}, 1}};
    trial->results.length = 0;
    CALL(shardc_generator_start(trial->generator, NULL, prompts, COUNT_OF(prompts)));
    for (int extended = 1; extended;) {
        int64_t ids[COUNT_OF(prompts)], count = 0;
        if (FAILS(shardc_generator_next(trial->generator, ids, &extended)))
            return false;
        const float *logits = shardc_generator_logits(trial->generator, 1, &count);
        text_append(&trial->results, ids, sizeof ids);
        text_append(&trial->results, logits, (size_t)count * sizeof *logits);
    }
    return true;
}

static bool generate(Trial *trial) {
    open_own_model(trial, "tp=2 max-new-tokens=3 temperature=0.7 top-k=4");
    CALL(shardc_generator_create(trial->model, NULL, &trial->generator));
    if (!extend_prompts(trial))
        ck_assert(extend_prompts(trial));
    return true;
}

TEST(generating) {
    prepare();
    sweep(generate, 30, false);
}

// How much is pruned follows from the steps that the checkpoint has taken.
static bool export_checkpoint(Trial *trial) {
    shardc_export_sizes sizes;
    open_own_model(trial, "config=config.json overwrite");
    open_file(&trial->weights, "trained");
    CALL(shardc_model_export(trial->model, trial->weights, "out", &sizes));
    text_append(&trial->results, &sizes, sizeof sizes);
    return true;
}

static bool export_drawn_weights(Trial *trial) {
    open_model(trial, "model.sg", "seed=3");
    CALL(shardc_model_export(trial->model, NULL, "out", NULL));
    return true;
}

TEST(exporting_over_an_earlier_export) {
    prepare();
    run_plainly(train);
    ck_assert_int_eq(rename("out", "trained"), 0);
    run_plainly(export_drawn_weights);
    sweep(export_checkpoint, 50, false);
}

static bool export_over_checkpoint(Trial *trial) {
    open_model(trial, "model.sg", "seed=3");
    return IS_REFUSED(shardc_model_export(trial->model, NULL, "out", NULL),
                      "would overwrite out/model.safetensors");
}

TEST(a_checkpoint_stays_safe_from_an_export) {
    prepare();
    run_plainly(train);
    scratch_file("out/model.sg", MODEL);
    sweep(export_over_checkpoint, 30, false);
}

static bool verify(Trial *trial) {
    const shardc_comparison *comparisons = NULL;
    int count = 0;
    open_own_model(trial, "tp=2 fetch=loss");
    CALL(shardc_model_verify(trial->model, NULL, NULL, &comparisons, &count));
    for (int i = 0; i < count; i++)
        text_printf(&trial->results, "%s %a\n", comparisons[i].name, comparisons[i].error);
    return true;
}

TEST(verifying) {
    prepare();
    sweep(verify, 15, false);
}

static bool plan(Trial *trial) {
    const char *text = NULL;
    open_model(trial, "model.sg", "devices=2 machine=cpu for=train batch=4 D=width=4");
    CALL(shardc_model_plan(trial->model, "text", NULL, &text));
    text_add(&trial->results, text);
    CALL(shardc_model_plan(trial->model, "json", "out/plan.json", &text));
    return true;
}

TEST(planning) {
    prepare();
    sweep(plan, 20, false);
}

static bool import(Trial *trial) {
    const char *text = NULL;
    open_model(trial, LLAMA, "D=eps=0.001 overwrite");
    CALL(shardc_model_emit(trial->model, "source", &text));
    text_add(&trial->results, text);
    open_file(&trial->weights, LLAMA);
    CALL(shardc_model_export(trial->model, NULL, "out", NULL));
    return true;
}

TEST(importing_a_hugging_face_folder) {
    prepare();
    run_plainly(export_drawn_weights);
    sweep(import, 40, false);
}

void add_tests(TCase *tests) {
    if (getenv("SHARDC_TEST_FAILURES"))
        tcase_set_timeout(tests, 0);
    tcase_add_test(tests, compiling);
    tcase_add_test(tests, running_the_c_compiler);
    tcase_add_test(tests, running_a_program_on_two_ranks);
    tcase_add_test(tests, loading_on_several_threads);
    tcase_add_test(tests, resuming_training_and_saving);
    tcase_add_test(tests, generating);
    tcase_add_test(tests, exporting_over_an_earlier_export);
    tcase_add_test(tests, a_checkpoint_stays_safe_from_an_export);
    tcase_add_test(tests, verifying);
    tcase_add_test(tests, planning);
    tcase_add_test(tests, importing_a_hugging_face_folder);
}
