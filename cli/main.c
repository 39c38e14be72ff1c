#include "cli/cli.h"
#include "cli/train.h"

#include <signal.h>
#include <stdlib.h>

static void print_notice(void *unused, const char *message) {
    (void)unused;
    if (!is_first_rank())
        return;
    progress_erase();
    fprintf(stderr, "note: %s\n", message);
}

static int parse_and_run(int count, char **words, Arguments *arguments) {
    int status = report(shardc_options_create(&arguments->options));
    if (status)
        return status;
    shardc_options_on_notice(arguments->options, print_notice, NULL);
    status = parse_arguments(count, words, arguments);
    return status == PARSED ? run_command(arguments) : status;
}

int main(int count, char **words) {
    // Past a limit on file sizes, a write then fails, and its temporary file is removed.
    signal(SIGXFSZ, SIG_IGN);
    Arguments arguments = {.given = calloc((size_t)count + 1, sizeof(GivenOption))};
    if (!arguments.given) {
        perror("error");
        return SHARDC_FAILED;
    }
    int status = parse_and_run(count, words, &arguments);
    shardc_options_free(arguments.options);
    free(arguments.given);
    if ((fflush(stdout) != 0 || ferror(stdout)) && status == 0) {
        perror("error: cannot write the result");
        return SHARDC_FAILED;
    }
    return status;
}
