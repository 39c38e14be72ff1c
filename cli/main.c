#include "cli/cli.h"

#include <signal.h>

static void print_notice(void *argument UNUSED, const char *message) {
    if (!is_first_rank())
        return;
    progress_erase();
    fprintf(stderr, "note: %s\n", message);
}

static void release_options(void *options) {
    shardc_options_free(options);
}

// `argument` is main's list of words.
static void parse_and_run(Context *context, void *argument) {
    char **words = argument;
    int count = 0;
    while (words[count])
        count++;
    Arguments arguments = {.given = NEW_ARRAY(context, GivenOption, count)};
    check(context, shardc_options_create(&arguments.options));
    defer(context, release_options, arguments.options);
    shardc_options_on_notice(arguments.options, print_notice, NULL);
    if (parse_arguments(context, count, words, &arguments))
        run_command(context, &arguments);
}

int main(int count, char **words) {
    if (count < 2) {
        print_overview(stderr);
        return SHARDC_BAD_USAGE;
    }
    // Past a limit on file sizes, a write then fails, and its temporary file is removed.
    signal(SIGXFSZ, SIG_IGN);
    run_reporting(parse_and_run, words);
    if ((fflush(stdout) != 0 || ferror(stdout)) && !exit_status()) {
        perror("error: cannot write the result");
        return SHARDC_FAILED;
    }
    return exit_status();
}
