#include "cli/cli.h"

#include "support/text.h"

#include <inttypes.h>

static void add_input(Context *context, shardc_tensors *inputs, const char *value) {
    const char *equals = strchr(value, '=');
    if (!equals || equals == value || !equals[1])
        throw_misuse(context, "--input takes NAME=FILE.npy, not '%s'", value);
    check(context, shardc_tensors_add_npy(
                       inputs, format_string(context, "%.*s", (int)(equals - value), value), equals + 1));
}

void open_model(Context *context, const Arguments *arguments, Handles *handles) {
    check(context, shardc_model_open(arguments->model, arguments->options, &handles->model));
    if (arguments->values[OPTION_WEIGHTS])
        check(context, shardc_tensors_create(&handles->weights));
    if (arguments->values[OPTION_INPUTS] || arguments->values[OPTION_INPUT])
        check(context, shardc_tensors_create(&handles->inputs));
    for (const GivenOption *given = arguments->given; given < arguments->given + arguments->given_count;
         given++) {
        if (given->id == OPTION_WEIGHTS)
            check(context, shardc_tensors_add_safetensors(handles->weights, given->value));
        else if (given->id == OPTION_INPUTS)
            check(context, shardc_tensors_add_safetensors(handles->inputs, given->value));
        else if (given->id == OPTION_INPUT)
            add_input(context, handles->inputs, given->value);
    }
}

static void ops(Context *context, const Arguments *arguments, Handles *handles) {
    const char *given = arguments->values[OPTION_STAGE], *stage = given ? given : "shard", *json = NULL;
    const shardc_op *list = NULL;
    int count = 0;
    check(context, shardc_model_open(arguments->model, arguments->options, &handles->model));
    check(context, arguments->values[OPTION_JSON] ? shardc_model_json(handles->model, stage, &json)
                                                  : shardc_model_ops(handles->model, stage, &list, &count));
    if (json)
        puts(json);
    for (int i = 0; i < count; i++)
        puts(list[i].type);
}

static void compile(Context *context, const Arguments *arguments, Handles *handles) {
    check_output(context, arguments);
    check(context, shardc_model_open(arguments->model, arguments->options, &handles->model));
    check_sources_kept(context, arguments, handles);
    const char *kind = arguments->values[OPTION_EMIT], *text = NULL;
    check(context, prints_text(arguments)
                       ? shardc_model_emit(handles->model, kind, &text)
                       : shardc_model_save(handles->model, kind, arguments->values[OPTION_OUTPUT]));
    if (text)
        fputs(text, stdout);
}

static void import(Context *context, const Arguments *arguments, Handles *handles) {
    Arguments emitting = *arguments;
    emitting.values[OPTION_EMIT] = "source";
    compile(context, &emitting, handles);
}

static void plan(Context *context, const Arguments *arguments, Handles *handles) {
    const char *html = arguments->values[OPTION_HTML],
               *format = arguments->values[OPTION_JSON] ? "json" : "text";
    if (html && strcmp(html, "-") == 0)
        throw_misuse(context, "--html needs a file, since the plan is printed too");
    check_output(context, arguments);
    if (html)
        check(context, shardc_check_replaceable(arguments->options, html));
    check(context, shardc_model_open(arguments->model, arguments->options, &handles->model));
    check_sources_kept(context, arguments, handles);
    const char *text = NULL, *path = prints_text(arguments) ? NULL : arguments->values[OPTION_OUTPUT];
    if (html)
        check(context, shardc_model_plan(handles->model, "html", html, &text));
    check(context, shardc_model_plan(handles->model, format, path, &text));
    if (!path)
        fputs(text, stdout);
}

static void measure(Context *context, const Arguments *arguments, Handles *handles UNUSED) {
    const char *text = NULL, *path = prints_text(arguments) ? NULL : arguments->values[OPTION_OUTPUT];
    check_output(context, arguments);
    check(context, shardc_measure(arguments->options, path, &text));
    if (!path)
        fputs(text, stdout);
}

static void run(Context *context, const Arguments *arguments, Handles *handles) {
    const char *output = arguments->values[OPTION_OUTPUT];
    check_output(context, arguments);
    open_model(context, arguments, handles);
    check_sources_kept(context, arguments, handles);
    if (is_first_rank())
        check(context, shardc_check_replaceable(arguments->options, output));
    check(context, shardc_session_create(handles->model, handles->weights, &handles->session));
    check(context, shardc_session_run(handles->session, handles->inputs, &handles->outputs));
    // The outputs are saved even if the trace cannot be.
    const char *table = NULL;
    if (arguments->values[OPTION_TRACE])
        report_trace(shardc_session_save_trace(handles->session, &table), &table);
    shardc_session_free(handles->session);
    handles->session = NULL;
    if (!is_first_rank())
        return;
    hold_interrupts(output);
    shardc_error *error = shardc_tensors_save(handles->outputs, output);
    release_interrupts();
    check(context, error);
}

static void verify(Context *context, const Arguments *arguments, Handles *handles) {
    open_model(context, arguments, handles);
    const shardc_comparison *comparisons = NULL;
    int count = 0, differing = 0, width = (int)strlen("result");
    check(context,
          shardc_model_verify(handles->model, handles->weights, handles->inputs, &comparisons, &count));
    if (!is_first_rank())
        return;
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
    if (differing)
        throw_error(context, "%d of %d results differ between the sharded and the unsharded run", differing,
                    count);
}

static void export(Context *context, const Arguments *arguments, Handles *handles) {
    const char *folder = arguments->values[OPTION_OUTPUT];
    if (!folder)
        throw_misuse(context, "export needs -o DIR");
    check_overwrites(context, arguments);
    open_model(context, arguments, handles);
    shardc_export_sizes sizes;
    check(context, shardc_model_export(handles->model, handles->weights, folder, &sizes));
    printf("before: %" PRId64 " parameters in %" PRId64 " bytes\n", sizes.parameters_before,
           sizes.bytes_before);
    printf("after: %" PRId64 " parameters in %" PRId64 " bytes", sizes.parameters_after, sizes.bytes_after);
    if (sizes.bytes_before > 0)
        printf(" (%.3fx)", (double)sizes.bytes_after / (double)sizes.bytes_before);
    putchar('\n');
}

static void print_finding(void *argument UNUSED, const char *subject, int found, const char *detail) {
    printf("%-13s %-8s %s\n", subject, found ? "found" : "missing", detail);
}

static void doctor(Context *context, const Arguments *arguments UNUSED, Handles *handles UNUSED) {
    printf("shardc %s\n", shardc_version());
    check(context, shardc_doctor(print_finding, NULL));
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
                       "Train a model, by minimising its output 'loss'", train_model, true},
    [COMMAND_PLAN] = {"plan", " MODEL [OPTIONS]",
                      "Print the shard lines, and each rank's memory, traffic and predicted time", plan},
    [COMMAND_GENERATE] = {"generate", " MODEL --tokens 1,2,3 --max-new-tokens N [OPTIONS]",
                          "Extend prompts, and print the new ids", generate_ids, true},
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
