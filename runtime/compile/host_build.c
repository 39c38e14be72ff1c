#include "runtime/compile/host_compiler.h"

#include "support/file.h"
#include "support/vector.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_OUTPUT_BYTES = 1 << 30, MOST_PARTS = 16 };
// The time to compile, in bytes of kernel text. Attention is a short call of a long function.
enum { WORTH_A_PART = 12 << 10, ATTENTION_WEIGHT = 12 << 10 };

// Only a kernel's definition starts a line like this, and all before the first is static.
static const char KERNEL_START[] = "\nvoid ";

typedef struct {
    Text source;
    size_t weight;
} SourcePart;

typedef struct {
    const char *program, *log;
    pid_t child; // 0 once it has ended
} CompilerProcess;

static const char *kernel_after(const char *place) {
    const char *next = place[0] ? strstr(place + 1, KERNEL_START) : NULL;
    return next ? next : place + strlen(place);
}

static size_t weight_of(const char *kernel) {
    static const char call[] = "sc_attention";
    size_t length = (size_t)(kernel_after(kernel) - kernel);
    return length + (memmem(kernel, length, call, strlen(call)) ? ATTENTION_WEIGHT : 0);
}

// Each kernel goes to the lightest part so far. Gives their count.
static int split(Context *context, const char *source, int most, SourcePart *parts) {
    const char *first = kernel_after(source);
    size_t weight = 0;
    for (const char *kernel = first; kernel[0]; kernel = kernel_after(kernel))
        weight += weight_of(kernel);
    int count = (int)MAX(MIN(weight / WORTH_A_PART, (size_t)most), 1);
    for (int i = 0; i < count; i++) {
        parts[i] = (SourcePart){{.context = context}, 0};
        text_append(&parts[i].source, source, (size_t)(first - source));
    }
    for (const char *kernel = first; kernel[0]; kernel = kernel_after(kernel)) {
        SourcePart *lightest = parts;
        for (SourcePart *part = parts; part < parts + count; part++)
            lightest = part->weight < lightest->weight ? part : lightest;
        text_append(&lightest->source, kernel, (size_t)(kernel_after(kernel) - kernel));
        lightest->weight += weight_of(kernel);
    }
    return count;
}

static void remove_path(void *path) {
    if (unlink(path) != 0)
        rmdir(path);
}

static char *temporary_path(Context *context, const char *folder, const char *name) {
    char *path = format_string(context, "%s/%s", folder, name);
    defer(context, remove_path, path);
    return path;
}

// After a failure, the others must end before their folder is removed.
static void reap(void *resource) {
    const CompilerProcess *process = resource;
    if (process->child)
        TEMP_FAILURE_RETRY(waitpid(process->child, NULL, 0));
}

static CompilerProcess *start(Context *context, Names compiler, const char *const *arguments,
                              const char *log) {
    Names command = {0};
    VEC_EACH (word, &compiler)
        VEC_PUSH(context, &command, *word);
    do
        VEC_PUSH(context, &command, *arguments);
    while (*arguments++);
    CompilerProcess *process = NEW(context, CompilerProcess);
    *process = (CompilerProcess){command.items[0], log, 0};
    defer(context, reap, process);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    int failure = posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log, O_WRONLY | O_CREAT, 0600);
    if (!failure)
        failure = posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
    if (!failure)
        failure = posix_spawn(&process->child, process->program, &actions, NULL, (char *const *)command.items,
                              environ);
    posix_spawn_file_actions_destroy(&actions);
    if (failure)
        throw_error(context, "cannot run %s: %s; " COMPILER_ADVICE, process->program, strerror(failure));
    return process;
}

static void finish(Context *context, CompilerProcess *process) {
    int status = 0;
    if (TEMP_FAILURE_RETRY(waitpid(process->child, &status, 0)) < 0 && errno != ECHILD)
        throw_error(context, "cannot wait for %s: %m", process->program);
    process->child = 0;
    if (status != 0)
        throw_error(context, "%s could not compile the kernels:\n%s", process->program,
                    (const char *)file_read(context, process->log, MAX_OUTPUT_BYTES).data);
}

static const char *make_folder(Context *context) {
    const char *chosen = getenv("TMPDIR"), *root = chosen && chosen[0] ? chosen : "/tmp";
    char *folder = format_string(context, "%s/shardc-XXXXXX", root);
    if (!mkdtemp(folder))
        throw_error(context, "cannot create a folder in %s: %m; TMPDIR names another place", root);
    defer(context, remove_path, folder);
    return folder;
}

Bytes host_build(Context *context, Names compiler, const char *source, int cores) {
    Context *work = context_scope(context);
    SourcePart parts[MOST_PARTS];
    int count = split(work, source, MIN(cores, MOST_PARTS), parts);
    const char *folder = make_folder(work), *output = temporary_path(work, folder, "kernels.so");
    const char *linked[MOST_PARTS + 6] = {"-shared", "-s", "-o", output}, **objects = linked + 4;
    CompilerProcess *processes[MOST_PARTS];
    for (int i = 0; i < count; i++) {
        const char *input = temporary_path(work, folder, format_string(work, "kernels%d.c", i));
        objects[i] = temporary_path(work, folder, format_string(work, "kernels%d.o", i));
        file_write(work, input, (Bytes){text_string(&parts[i].source), parts[i].source.length});
        processes[i] = start(work, compiler, (const char *[]){"-c", input, "-o", objects[i], NULL},
                             temporary_path(work, folder, format_string(work, "log%d", i)));
    }
    for (int i = 0; i < count; i++)
        finish(work, processes[i]);
    objects[count] = "-lm";
    finish(work, start(work, compiler, linked, temporary_path(work, folder, "log")));
    Bytes binary = file_read(context, output, MAX_OUTPUT_BYTES);
    context_destroy(work);
    return binary;
}
