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

static int check_unread(const Arguments *arguments, const Materials *materials, const char *flag,
                        const char *path) {
    const char *const sources[] = {arguments->model,   arguments->plan,          arguments->config,
                                   arguments->weights, arguments->training_data, arguments->held_out};
    if (!path || !is_first_rank())
        return 0;
    bool is_read = materials && (shardc_model_reads(materials->model, path) ||
                                 holds_file(materials->weights, path) || holds_file(materials->inputs, path));
    for (int i = 0; i < COUNT_OF(sources); i++)
        is_read |= file_is_same(path, sources[i]);
    return is_read ? report_usage("%s %s would overwrite a file that this command reads", flag, path) : 0;
}

// Neither file need exist yet.
static bool is_same_place(const char *path, const char *other) {
    const char *paths[] = {path, other};
    char places[2][PATH_MAX];
    for (int i = 0; i < 2; i++) {
        char folder[PATH_MAX];
        snprintf(folder, sizeof folder, "%.*s.", (int)(basename(paths[i]) - paths[i]), paths[i]);
        if (!realpath(folder, places[i]))
            return strcmp(path, other) == 0;
    }
    return file_is_same(path, other) ||
           (strcmp(places[0], places[1]) == 0 && strcmp(basename(path), basename(other)) == 0);
}

int check_spared(const Arguments *arguments, const Materials *materials) {
    const DataFlag written[] = {{"-o", arguments->output},
                                {"--log", arguments->log},
                                {"--trace", arguments->trace},
                                {"--plot", arguments->plot},
                                {"--html", arguments->html}};
    if (arguments->trace && ends_with(arguments->trace, ".safetensors"))
        return report_usage("--trace %s could overwrite tensors; a trace is JSON, such as trace.json",
                            arguments->trace);
    if (arguments->plot && !ends_with(arguments->plot, ".svg"))
        return report_usage("--plot writes SVG, so its file must end in .svg, which %s does not",
                            arguments->plot);
    int status = 0;
    for (const DataFlag *file = written; file < written + COUNT_OF(written) && !status; file++) {
        for (const DataFlag *earlier = written; file->value && earlier < file; earlier++)
            if (earlier->value && is_same_place(earlier->value, file->value))
                return report_usage("%s and %s both name %s", file->flag, earlier->flag, file->value);
        status = check_unread(arguments, materials, file->flag, file->value);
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
    int status = check_spared(arguments, NULL);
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
