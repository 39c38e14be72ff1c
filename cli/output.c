// Guards the files that a command writes, and those that they could be mistaken for.
#include "cli/cli.h"

#include "support/file.h"
#include "support/threads.h"

#include <stdlib.h>
#include <sys/stat.h>

static bool holds_file(const shardc_tensors *tensors, const char *path) {
    for (int i = 0; tensors && i < shardc_tensors_count(tensors); i++)
        if (file_is_same(path, shardc_tensors_origin(tensors, i)))
            return true;
    return false;
}

// The file need not exist yet.
static bool find_folder(const char *path, char place[PATH_MAX]) {
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%.*s.", (int)(basename(path) - path), path);
    return realpath(folder, place) != NULL;
}

static bool is_in_folder(const char *path, const char *folder) {
    char places[2][PATH_MAX];
    return find_folder(path, places[0]) && realpath(folder, places[1]) && strcmp(places[0], places[1]) == 0;
}

// The options that name a file to write.
static const struct {
    const char *flag;
    OptionId id;
} WRITTEN[] = {{"-o", OPTION_OUTPUT},
               {"--log", OPTION_LOG},
               {"--trace", OPTION_TRACE},
               {"--plot", OPTION_PLOT},
               {"--html", OPTION_HTML}};

static _Noreturn void refuse_overwrite(Context *context, const char *flag, const char *path) {
    throw_misuse(context, "%s %s would overwrite a file that this command reads", flag, path);
}

static bool is_named_input(const Arguments *arguments, const char *path) {
    static const OptionId sources[] = {OPTION_PLAN, OPTION_CONFIG, OPTION_WEIGHTS, OPTION_DATA,
                                       OPTION_EVAL_DATA};
    bool is_named = file_is_same(path, arguments->model);
    for (int i = 0, index = 0; i < COUNT_OF(sources); i++, index = 0)
        for (const char *source; (source = next_value(arguments, sources[i], &index));)
            is_named |= file_is_same(path, source);
    return is_named;
}

// Neither file need exist yet.
static bool is_same_place(const char *path, const char *other) {
    char places[2][PATH_MAX];
    if (!find_folder(path, places[0]) || !find_folder(other, places[1]))
        return strcmp(path, other) == 0;
    return file_is_same(path, other) ||
           (strcmp(places[0], places[1]) == 0 && strcmp(basename(path), basename(other)) == 0);
}

// It would be taken for data, now or by the run that resumes.
static void check_outside(Context *context, const char *flag, const char *path, const char *data) {
    if (path && is_in_folder(path, data))
        throw_misuse(context, "%s %s lies in the folder of --data", flag, path);
}

void check_overwrites(Context *context, const Arguments *arguments) {
    const char *const *values = arguments->values, *trace = values[OPTION_TRACE], *plot = values[OPTION_PLOT];
    if (trace && ends_with(trace, ".safetensors"))
        throw_misuse(context, "--trace %s could overwrite tensors; a trace is JSON, such as trace.json",
                     trace);
    if (plot && !ends_with(plot, ".svg"))
        throw_misuse(context, "--plot writes SVG, so its file must end in .svg, which %s does not", plot);
    int index = 0;
    for (const char *data; (data = next_value(arguments, OPTION_DATA, &index));) {
        check_outside(context, "--save", values[OPTION_SAVE], data);
        for (int i = 0; i < COUNT_OF(WRITTEN); i++)
            check_outside(context, WRITTEN[i].flag, values[WRITTEN[i].id], data);
    }
    for (int i = 0; i < COUNT_OF(WRITTEN); i++) {
        const char *path = values[WRITTEN[i].id];
        for (int j = 0; path && j < i; j++)
            if (values[WRITTEN[j].id] && is_same_place(values[WRITTEN[j].id], path))
                throw_misuse(context, "%s and %s both name %s", WRITTEN[i].flag, WRITTEN[j].flag, path);
        if (path && is_first_rank() && is_named_input(arguments, path))
            refuse_overwrite(context, WRITTEN[i].flag, path);
    }
}

void check_sources_kept(Context *context, const Arguments *arguments, const Handles *handles) {
    for (int i = 0; i < COUNT_OF(WRITTEN) && is_first_rank(); i++) {
        const char *path = arguments->values[WRITTEN[i].id];
        if (path && (shardc_model_reads(handles->model, path) || holds_file(handles->weights, path) ||
                     holds_file(handles->inputs, path)))
            refuse_overwrite(context, WRITTEN[i].flag, path);
    }
}

void report_trace(shardc_error *error, const char *const *table) {
    if (!error)
        fputs(*table, stderr);
    report(error);
}

bool prints_text(const Arguments *arguments) {
    const char *output = arguments->values[OPTION_OUTPUT];
    bool gives_text = arguments->values[OPTION_EMIT] || arguments->command == COMMAND_PLAN ||
                      arguments->command == COMMAND_MEASURE;
    return gives_text && (!output || strcmp(output, "-") == 0);
}

void check_output(Context *context, const Arguments *arguments) {
    const char *output = arguments->values[OPTION_OUTPUT];
    bool writes = !prints_text(arguments);
    if (writes && !output)
        throw_misuse(context, "%s needs -o FILE", COMMANDS[arguments->command].name);
    if (writes && strcmp(output, "-") == 0)
        throw_misuse(context, "-o - is for the text of --emit; name a file, or /dev/stdout for a pipe");
    check_overwrites(context, arguments);
    if (writes && is_first_rank())
        check(context, shardc_check_writable(output));
}

static sigset_t usual_mask;

// A pipe has no temporary file, and writing to it may never end.
void hold_interrupts(const char *output) {
    struct stat status;
    usual_mask = block_interrupts();
    if (stat(output, &status) == 0 && !S_ISREG(status.st_mode))
        release_interrupts();
}

void release_interrupts(void) {
    pthread_sigmask(SIG_SETMASK, &usual_mask, NULL);
}
