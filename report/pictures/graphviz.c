// Runs Graphviz's `dot`.
#include "report/report.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST_OUTPUT_BYTES = 64 << 20, MOST_COMPLAINT_BYTES = 1024, VERSION_SECONDS = 10 };

typedef struct {
    const char *output, *complaints;
} Printed;

static int memory_file(Context *context, const char *text) {
    int descriptor = memfd_create("dot", MFD_CLOEXEC);
    if (descriptor >= 0)
        defer_close(context, descriptor);
    if (descriptor < 0 || !write_fully(descriptor, text, strlen(text)) || lseek(descriptor, 0, SEEK_SET) != 0)
        throw_error(context, "cannot prepare a file for dot: %m");
    return descriptor;
}

static void end_child(void *resource) {
    const pid_t *child = resource;
    if (*child && kill(*child, SIGKILL) == 0)
        TEMP_FAILURE_RETRY(waitpid(*child, NULL, 0));
}

// Gives the pipe that it prints to. The child ends with the context.
static int start(Context *context, const char *flag, int input, int complaints, pid_t *child) {
    int ends[2];
    defer(context, end_child, child);
    if (pipe2(ends, O_CLOEXEC) != 0)
        throw_error(context, "cannot make a pipe for dot: %m");
    const int streams[] = {[STDIN_FILENO] = input, [STDOUT_FILENO] = ends[1], [STDERR_FILENO] = complaints};
    posix_spawn_file_actions_t actions;
    int failure = posix_spawn_file_actions_init(&actions);
    for (int stream = 0; stream < COUNT_OF(streams) && !failure; stream++)
        failure = posix_spawn_file_actions_adddup2(&actions, streams[stream], stream);
    if (!failure)
        failure = posix_spawnp(child, "dot", &actions, NULL, (char *[]){"dot", (char *)flag, NULL}, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    defer_close(context, ends[0]);
    if (failure)
        throw_error(
            context,
            "cannot run dot, which lays out the graph of plan --html: %s; install Graphviz (on Debian, the "
            "package graphviz)",
            strerror(failure));
    return ends[0];
}

static const char *read_to_end(Context *context, int descriptor, double seconds) {
    Text text = {.context = context};
    double deadline = monotonic_seconds() + seconds;
    for (ssize_t count = -1; count != 0;) {
        char bytes[1 << 14];
        double left = deadline - monotonic_seconds();
        if (left <= 0)
            throw_error(context, "dot has not finished in %s seconds; --timeout gives it longer",
                        format_number(context, seconds));
        if (poll(&(struct pollfd){descriptor, .events = POLLIN}, 1, (int)ceil(1000 * fmin(left, 1))) <= 0)
            continue;
        count = TEMP_FAILURE_RETRY(read(descriptor, bytes, sizeof bytes));
        if (count < 0)
            throw_error(context, "cannot read what dot prints: %m");
        if (text.length > MOST_OUTPUT_BYTES)
            throw_error(context, "dot has printed more than the limit of %d MiB", MOST_OUTPUT_BYTES >> 20);
        text_append(&text, bytes, (size_t)count);
    }
    return text_string(&text);
}

static Printed run_dot(Context *context, const char *flag, const char *input, double seconds) {
    Context *work = context_scope(context);
    pid_t *child = NEW(work, pid_t);
    int complaints = memory_file(work, ""), status = 0;
    int printed = start(work, flag, memory_file(work, input), complaints, child);
    const char *output = read_to_end(context, printed, seconds);
    // A host that ignores SIGCHLD leaves no status.
    if (TEMP_FAILURE_RETRY(waitpid(*child, &status, 0)) < 0 && errno != ECHILD)
        throw_error(context, "cannot wait for dot: %m");
    *child = 0;
    char *said = allocate(context, MOST_COMPLAINT_BYTES + 1, 1);
    for (ssize_t end = pread(complaints, said, MOST_COMPLAINT_BYTES, 0); end > 0 && said[end - 1] == '\n';)
        said[--end] = '\0';
    if (status != 0)
        throw_error(context, "dot has failed: %s", WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : said);
    context_destroy(work);
    return (Printed){output, said};
}

const char *graphviz_layout(Context *context, const char *graph, double seconds) {
    const char *element = strstr(run_dot(context, "-Tsvg", graph, seconds).output, "<svg");
    if (!element || !strstr(element, "</svg>"))
        throw_error(context, "dot has printed no SVG");
    return element;
}

const char *graphviz_describe(Context *context) {
    return run_dot(context, "-V", "", VERSION_SECONDS).complaints;
}
