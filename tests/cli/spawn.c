#include "tests/cli/spawn.h"

#include "support/containers.h"
#include "support/file.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static Names split_line(const char *program, const char *line) {
    Names words = {0};
    VEC_PUSH(test_context, &words, program);
    char *rest = format_string(test_context, "%s", line);
    for (char *word; line[0] && (word = strsep(&rest, " "));) {
        for (char *tilde; (tilde = strchr(word, '~'));)
            *tilde = ' ';
        VEC_PUSH(test_context, &words, word);
    }
    VEC_PUSH(test_context, &words, NULL);
    return words;
}

static _Noreturn void become_shardc(Launch launch, int out, int err) {
    Names words = split_line(launch.program ? launch.program : BUILD_FOLDER "/shardc", launch.line);
    if (launch.out)
        out = open(launch.out, O_WRONLY);
    if (chdir(scratch_path(".")) == 0 && dup2(out, STDOUT_FILENO) >= 0 && dup2(err, STDERR_FILENO) >= 0 &&
        (!launch.variable || putenv((char *)launch.variable) == 0) &&
        (!launch.limit || setrlimit(launch.resource, &(struct rlimit){launch.limit, launch.limit}) == 0))
        execvp(words.items[0], (char *const *)words.items);
    _exit(127);
}

pid_t start_launch(Launch launch, int out, int err) {
    pid_t child = fork();
    ck_assert_int_ge(child, 0);
    if (child == 0)
        become_shardc(launch, out, err);
    return child;
}

static const char *text_in(int descriptor) {
    defer_close(test_context, descriptor);
    return file_read(test_context, format_string(test_context, "/proc/self/fd/%d", descriptor), 1 << 24).data;
}

Printed expect_launch(int status, Launch launch) {
    int out = memfd_create("out", MFD_CLOEXEC), err = memfd_create("err", MFD_CLOEXEC), ending = 0;
    pid_t child = start_launch(launch, out, err);
    ck_assert_int_eq(waitpid(child, &ending, 0), child);
    Printed printed = {text_in(out), text_in(err)};
    // A sanitizer's report also ends with status 1.
    ck_assert_msg(WIFEXITED(ending) && WEXITSTATUS(ending) == status && !strstr(printed.err, "Sanitizer") &&
                      !strstr(printed.err, "runtime error:"),
                  "'shardc %s' ended with 0x%x, not status %d:\n%.2000s", launch.line, ending, status,
                  printed.err);
    return printed;
}

const char *scratch_names(void) {
    struct dirent **entries = NULL;
    int count = scandir(scratch_path("."), &entries, NULL, alphasort);
    Text names = {.context = test_context};
    for (int i = 0; i < count; i++) {
        if (strcmp(entries[i]->d_name, ".") != 0 && strcmp(entries[i]->d_name, "..") != 0)
            text_printf(&names, "%s%s", names.length ? " " : "", entries[i]->d_name);
        free(entries[i]);
    }
    free((void *)entries);
    return text_string(&names);
}
