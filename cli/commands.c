#include "cli/cli.h"

#include <inttypes.h>
#include <string.h>

static int ops(const Arguments *arguments) {
    const char *stage = arguments->stage ? arguments->stage : "shard", *json = NULL;
    const shardc_op *list = NULL;
    int count = 0;
    shardc_model *model = NULL;
    shardc_error *error = shardc_model_open(arguments->model, arguments->options, &model);
    if (!error)
        error = arguments->json ? shardc_model_json(model, stage, &json)
                                : shardc_model_ops(model, stage, &list, &count);
    if (json)
        puts(json);
    for (int i = 0; i < count; i++)
        puts(list[i].type);
    shardc_model_free(model);
    return report(error);
}

static int compile(const Arguments *arguments) {
    int status = check_output(arguments);
    if (status)
        return status;
    shardc_model *model = NULL;
    const char *text = NULL;
    status = report(shardc_model_open(arguments->model, arguments->options, &model));
    if (!status)
        status = check_operands_kept(arguments, &(Operands){.model = model});
    if (!status)
        status =
            report(prints_text(arguments) ? shardc_model_emit(model, arguments->emit, &text)
                                          : shardc_model_save(model, arguments->emit, arguments->output));
    if (text)
        fputs(text, stdout);
    shardc_model_free(model);
    return status;
}

static int import(const Arguments *arguments) {
    Arguments emitting = *arguments;
    emitting.emit = "source";
    return compile(&emitting);
}

static int plan(const Arguments *arguments) {
    if (arguments->html && strcmp(arguments->html, "-") == 0)
        return report_usage("--html needs a file, since the plan is printed too");
    int status = check_output(arguments);
    if (!status && arguments->html)
        status = report(shardc_check_replaceable(arguments->options, arguments->html));
    if (status)
        return status;
    shardc_model *model = NULL;
    const char *text = NULL, *path = prints_text(arguments) ? NULL : arguments->output;
    status = report(shardc_model_open(arguments->model, arguments->options, &model));
    if (!status)
        status = check_operands_kept(arguments, &(Operands){.model = model});
    const char *page = NULL;
    if (!status && arguments->html)
        status = report(shardc_model_plan(model, "html", arguments->html, &page));
    if (!status)
        status = report(shardc_model_plan(model, arguments->json ? "json" : "text", path, &text));
    if (text && !path)
        fputs(text, stdout);
    shardc_model_free(model);
    return status;
}

static int measure(const Arguments *arguments) {
    const char *text = NULL, *path = prints_text(arguments) ? NULL : arguments->output;
    int status = check_output(arguments);
    if (!status)
        status = report(shardc_measure(arguments->options, path, &text));
    if (text && !path)
        fputs(text, stdout);
    return status;
}

static int add_data(shardc_tensors *inputs, const GivenOption *data) {
    if (data->id == OPTION_INPUTS)
        return report(shardc_tensors_add_safetensors(inputs, data->value));
    if (data->id != OPTION_INPUT)
        return 0;
    const char *equals = strchr(data->value, '=');
    if (!equals || equals == data->value || !equals[1])
        return report_usage("--input takes NAME=FILE.npy, not '%s'", data->value);
    char name[1024];
    snprintf(name, sizeof name, "%.*s", (int)(equals - data->value), data->value);
    return report(shardc_tensors_add_npy(inputs, name, equals + 1));
}

static int open_operands(const Arguments *arguments, Operands *operands) {
    shardc_error *error = shardc_model_open(arguments->model, arguments->options, &operands->model);
    int index = 0;
    for (const char *path; !error && (path = next_value(arguments, OPTION_WEIGHTS, &index));) {
        error = operands->weights ? NULL : shardc_tensors_create(&operands->weights);
        error = error ? error : shardc_tensors_add_safetensors(operands->weights, path);
    }
    if (!error && (arguments->inputs || arguments->input))
        error = shardc_tensors_create(&operands->inputs);
    int status = report(error);
    for (int i = 0; i < arguments->given_count && !status; i++)
        status = add_data(operands->inputs, &arguments->given[i]);
    return status;
}

static int with_operands(const Arguments *arguments, int (*use)(const Arguments *, const Operands *)) {
    Operands operands = {0};
    int status = arguments->command == COMMAND_RUN ? check_output(arguments) : check_overwrites(arguments);
    if (!status)
        status = open_operands(arguments, &operands);
    if (!status)
        status = use(arguments, &operands);
    shardc_tensors_free(operands.inputs);
    shardc_tensors_free(operands.weights);
    shardc_model_free(operands.model);
    return status;
}

static int run_and_save(const Arguments *arguments, const Operands *operands) {
    int status = check_operands_kept(arguments, operands);
    if (!status && is_first_rank())
        status = report(shardc_check_replaceable(arguments->options, arguments->output));
    if (status)
        return status;
    shardc_session *session = NULL;
    shardc_tensors *outputs = NULL;
    shardc_error *error = shardc_session_create(operands->model, operands->weights, &session);
    if (!error)
        error = shardc_session_run(session, operands->inputs, &outputs);
    // The outputs are saved even if the trace cannot be.
    const char *table = NULL;
    if (!error && last_value(arguments, OPTION_TRACE))
        status = report_trace(shardc_session_save_trace(session, &table), &table);
    shardc_session_free(session);
    if (!error && is_first_rank()) {
        hold_interrupts(arguments->output);
        error = shardc_tensors_save(outputs, arguments->output);
        release_interrupts();
    }
    shardc_tensors_free(outputs);
    return error ? report(error) : status;
}

static int run(const Arguments *arguments) {
    return with_operands(arguments, run_and_save);
}

static int compare(const Arguments *arguments, const Operands *operands) {
    (void)arguments;
    const shardc_comparison *comparisons = NULL;
    int count = 0, differing = 0, width = (int)strlen("result");
    int status = report(
        shardc_model_verify(operands->model, operands->weights, operands->inputs, &comparisons, &count));
    if (status || !is_first_rank())
        return status;
    for (int i = 0; i < count; i++)
        if ((int)strlen(comparisons[i].name) > width)
            width = (int)strlen(comparisons[i].name);
    printf("%-*s  %9s  %9s\n", width, "result", "error", "tolerance");
    for (const shardc_comparison *row = comparisons; row < comparisons + count; row++) {
        bool agrees = row->error <= row->tolerance;
        printf("%-*s  %9.2e  %9.2e  %s\n", width, row->name, row->error, row->tolerance,
               agrees ? "ok" : "DIFFERS");
        differing += !agrees;
    }
    return differing ? report_failure("%d of %d results differ between the sharded and the unsharded run",
                                      differing, count)
                     : 0;
}

static int verify(const Arguments *arguments) {
    return with_operands(arguments, compare);
}

static int export_and_print(const Arguments *arguments, const Operands *operands) {
    shardc_export_sizes sizes;
    int status = report(shardc_model_export(operands->model, operands->weights, arguments->output, &sizes));
    if (status)
        return status;
    printf("before: %" PRId64 " parameters in %" PRId64 " bytes\n", sizes.parameters_before,
           sizes.bytes_before);
    printf("after: %" PRId64 " parameters in %" PRId64 " bytes", sizes.parameters_after, sizes.bytes_after);
    if (sizes.bytes_before > 0)
        printf(" (%.3fx)", (double)sizes.bytes_after / (double)sizes.bytes_before);
    putchar('\n');
    return 0;
}

static int export(const Arguments *arguments) {
    return arguments->output ? with_operands(arguments, export_and_print)
                             : report_usage("export needs -o DIR");
}

static int train(const Arguments *arguments) {
    return with_operands(arguments, train_model);
}

static int generate(const Arguments *arguments) {
    return arguments->tokens ? with_operands(arguments, generate_ids)
                             : report_usage("generate needs --tokens with the ids of a prompt");
}

static void print_finding(void *unused, const char *subject, int found, const char *detail) {
    (void)unused;
    printf("%-13s %-8s %s\n", subject, found ? "found" : "missing", detail);
}

static int doctor(const Arguments *arguments) {
    (void)arguments;
    printf("shardc %s\n", shardc_version());
    return report(shardc_doctor(print_finding, NULL));
}

const CliCommand COMMANDS[COMMAND_COUNT] = {
    [COMMAND_OPS] = {"ops", " MODEL [OPTIONS]", "List the ops of the sharded program, one a line", ops},
    [COMMAND_COMPILE] = {"compile", " MODEL -o FILE [OPTIONS]",
                         "Write a program that runs without a compiler, or its IR, kernels or graph",
                         compile},
    [COMMAND_RUN] = {"run", " MODEL --inputs FILE -o FILE [OPTIONS]",
                     "Run a model, and write its outputs as safetensors", run, true},
    [COMMAND_VERIFY] = {"verify", " MODEL --tp N [OPTIONS]",
                        "Run a model sharded and unsharded, on given or random data, and compare", verify,
                        true},
    [COMMAND_TRAIN] = {"train", " MODEL --data FILE --batch N --steps N [OPTIONS]",
                       "Train a model, by minimising its output 'loss'", train, true},
    [COMMAND_PLAN] = {"plan", " MODEL [OPTIONS]",
                      "Print the shard lines, and each rank's memory, traffic and predicted time", plan},
    [COMMAND_GENERATE] = {"generate", " MODEL --tokens 1,2,3 --max-new-tokens N [OPTIONS]",
                          "Extend prompts, and print the new ids", generate, true},
    [COMMAND_IMPORT] = {"import", " FOLDER [-o FILE.sg]", "Write a Hugging Face model as source, to edit",
                        import},
    [COMMAND_EXPORT] = {"export", " MODEL -o DIR [OPTIONS]",
                        "Write weights with their compression made permanent, and a source that fits them",
                        export},
    [COMMAND_MEASURE] = {"measure", " [-o FILE]", "Measure this CPU, and write a machine file for --machine",
                         measure},
    [COMMAND_BENCH_COMM] = {"bench-comm", " --tp N [OPTIONS]",
                            "Time and check the collectives by size, and fit a machine file to them",
                            bench_comm, true},
    [COMMAND_DOCTOR] = {"doctor", "",
                        "Say which devices, libraries and compilers are here, and how to get the rest",
                        doctor},
};
