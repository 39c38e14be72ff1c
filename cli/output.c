// Guards the files that a command writes, and those that they could be mistaken for.
#include "cli/cli.h"

#include "support/file.h"
#include "support/interrupts.h"

#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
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

static int check_unread(const Arguments *arguments, const Operands *operands, const char *flag,
                        const char *path) {
    static const OptionId sources[] = {OPTION_PLAN, OPTION_CONFIG, OPTION_WEIGHTS, OPTION_DATA,
                                       OPTION_EVAL_DATA};
    if (!path || !is_first_rank())
        return 0;
    bool is_read = operands && (shardc_model_reads(operands->model, path) ||
                                holds_file(operands->weights, path) || holds_file(operands->inputs, path));
    is_read |= file_is_same(path, arguments->model);
    for (int i = 0, index = 0; i < COUNT_OF(sources); i++, index = 0)
        for (const char *source; (source = next_value(arguments, sources[i], &index));)
            is_read |= file_is_same(path, source);
    return is_read ? report_usage("%s %s would overwrite a file that this command reads", flag, path) : 0;
}

// Neither file need exist yet.
static bool is_same_place(const char *path, const char *other) {
    char places[2][PATH_MAX];
    if (!find_folder(path, places[0]) || !find_folder(other, places[1]))
        return strcmp(path, other) == 0;
    return file_is_same(path, other) ||
           (strcmp(places[0], places[1]) == 0 && strcmp(basename(path), basename(other)) == 0);
}

int check_overwrites(const Arguments *arguments, const Operands *operands) {
    const char *trace = last_value(arguments, OPTION_TRACE), *save = last_value(arguments, OPTION_SAVE);
    const struct Written {
        const char *flag, *value;
    } written[] = {{"-o", arguments->output},
                   {"--log", arguments->log},
                   {"--trace", trace},
                   {"--plot", arguments->plot},
                   {"--html", arguments->html}};
    if (trace && ends_with(trace, ".safetensors"))
        return report_usage("--trace %s could overwrite tensors; a trace is JSON, such as trace.json", trace);
    if (arguments->plot && !ends_with(arguments->plot, ".svg"))
        return report_usage("--plot writes SVG, so its file must end in .svg, which %s does not",
                            arguments->plot);
    // It would be taken for data, now or by the run that resumes.
    int index = 0;
    for (const char *data; (data = next_value(arguments, OPTION_DATA, &index));) {
        if (save && is_in_folder(save, data))
            return report_usage("--save %s lies in the folder of --data", save);
        for (const struct Written *file = written; file < written + COUNT_OF(written); file++)
            if (file->value && is_in_folder(file->value, data))
                return report_usage("%s %s lies in the folder of --data", file->flag, file->value);
    }
    int status = 0;
    for (const struct Written *file = written; file < written + COUNT_OF(written) && !status; file++) {
        for (const struct Written *earlier = written; file->value && earlier < file; earlier++)
            if (earlier->value && is_same_place(earlier->value, file->value))
                return report_usage("%s and %s both name %s", file->flag, earlier->flag, file->value);
        status = check_unread(arguments, operands, file->flag, file->value);
    }
    return status;
}

int report_trace(shardc_error *error, const char *const *table) {
    if (!error)
        fputs(*table, stderr);
    return report(error);
}

bool prints_text(const Arguments *arguments) {
    bool gives_text =
        arguments->emit || arguments->command == COMMAND_PLAN || arguments->command == COMMAND_MEASURE;
    return gives_text && (!arguments->output || strcmp(arguments->output, "-") == 0);
}

int check_output(const Arguments *arguments) {
    const char *output = arguments->output;
    if (prints_text(arguments))
        return 0;
    if (!output)
        return report_usage("%s needs -o FILE", COMMANDS[arguments->command].name);
    if (strcmp(output, "-") == 0)
        return report_usage("-o - is for the text of --emit; name a file, or /dev/stdout for a pipe");
    int status = check_overwrites(arguments, NULL);
    return status || !is_first_rank() ? status : report(shardc_check_writable(output));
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
