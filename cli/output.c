// Guards the file that -o names, and the files that it could be mistaken for.
#include "cli/cli.h"

#include <signal.h>
#include <string.h>
#include <sys/stat.h>

static int check_differs(const char *output, const char *source) {
    struct stat a, b;
    bool same = source && stat(output, &a) == 0 && stat(source, &b) == 0 && S_ISREG(a.st_mode) &&
                a.st_dev == b.st_dev && a.st_ino == b.st_ino;
    return same ? report_usage("-o %s would overwrite a file that this command reads", output) : 0;
}

bool prints_text(const Arguments *arguments) {
    return arguments->emit && (!arguments->output || strcmp(arguments->output, "-") == 0);
}

int check_output(const Arguments *arguments) {
    const char *output = arguments->output;
    if (prints_text(arguments))
        return 0;
    if (!output)
        return report_usage("%s needs -o FILE", COMMANDS[arguments->command].name);
    if (strcmp(output, "-") == 0)
        return report_usage("-o - is for the text of --emit; name a file, or /dev/stdout for a pipe");
    if (check_differs(output, arguments->model) || check_differs(output, arguments->plan) ||
        check_differs(output, arguments->weights))
        return SHARDC_BAD_USAGE;
    return report(shardc_check_writable(output));
}

int check_spared(const Arguments *arguments, const shardc_tensors *tensors) {
    for (int i = 0; tensors && i < shardc_tensors_count(tensors); i++)
        if (check_differs(arguments->output, shardc_tensors_origin(tensors, i)))
            return SHARDC_BAD_USAGE;
    return 0;
}

static void mask_interrupts(int how) {
    sigset_t interrupts;
    sigemptyset(&interrupts);
    sigaddset(&interrupts, SIGINT);
    sigaddset(&interrupts, SIGTERM);
    sigaddset(&interrupts, SIGHUP);
    pthread_sigmask(how, &interrupts, NULL);
}

// A pipe has no temporary file, and writing to it may never end.
void hold_interrupts(const char *output) {
    struct stat status;
    if (stat(output, &status) != 0 || S_ISREG(status.st_mode))
        mask_interrupts(SIG_BLOCK);
}

void release_interrupts(void) {
    mask_interrupts(SIG_UNBLOCK);
}
