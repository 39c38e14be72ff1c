#include "runtime/compile/compile.h"

#include "support/file.h"
#include "support/threads.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define COMPILER_ADVICE "install one (apt install gcc), name it in CC, or run a program from `shardc compile`"

typedef struct {
    const char *name, *flags[2];
} Architecture;

// Each runs the ones before it.
#ifdef __x86_64__
static const Architecture ARCHITECTURES[] = {
    {"x86-64", {"-march=x86-64"}},
    {"x86-64-v3", {"-march=x86-64-v3"}},
    {"x86-64-v4", {"-march=x86-64-v4", "-mprefer-vector-width=512"}},
};

static int host_level(void) {
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !__builtin_cpu_supports("bmi2"))
        return 0;
    return __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
                   __builtin_cpu_supports("avx512dq")
               ? 2
               : 1;
}
#else
static const Architecture ARCHITECTURES[] = {{"portable", {NULL}}};

static int host_level(void) {
    return 0;
}
#endif

// No fast-math: these only drop errno and traps, so that selects and square roots vectorise.
static const char *const FLAGS[] = {
    "-std=gnu17",         "-O3",     "-fPIC", "-fopenmp-simd", "-ffp-contract=fast", "-fno-math-errno",
    "-fno-trapping-math", "-fwrapv",
};

static int level_of(const char *architecture) {
    for (int level = 0; level < COUNT_OF(ARCHITECTURES); level++)
        if (strcmp(ARCHITECTURES[level].name, architecture) == 0)
            return level;
    return -1;
}

const char *host_architecture(void) {
    return ARCHITECTURES[host_level()].name;
}

bool host_can_run(const char *architecture) {
    return level_of(architecture) >= 0 && level_of(architecture) <= host_level();
}

static const Architecture *architecture_named(Context *context, const char *name) {
    if (level_of(name) >= 0)
        return &ARCHITECTURES[level_of(name)];
    Names names = {0};
    for (int level = 0; level < COUNT_OF(ARCHITECTURES); level++)
        VEC_PUSH(context, &names, ARCHITECTURES[level].name);
    throw_usage(context, "'%s' is not an architecture of the cpu device, which has %s", name,
                some_names(context, &names, names.count));
}

static const char *find_program(Context *context, const char *name) {
    if (strchr(name, '/'))
        return access(name, X_OK) == 0 ? name : NULL;
    Names folders = names_split(context, getenv("PATH") ? getenv("PATH") : "/usr/bin:/bin", ":");
    VEC_EACH (folder, &folders) {
        const char *path = format_string(context, "%s/%s", *folder, name);
        if (access(path, X_OK) == 0)
            return path;
    }
    return NULL;
}

// As for make, CC may have several words, such as "ccache gcc". One that names a file as a whole is a path.
static Names compiler_command(Context *context) {
    const char *chosen = getenv("CC");
    chosen = chosen ? chosen : "";
    Names words = names_split(context, chosen, strchr(chosen, '/') && access(chosen, F_OK) == 0 ? "" : " \t");
    if (words.count == 0)
        VEC_PUSH(context, &words, "cc");
    const char *path = find_program(context, words.items[0]);
    if (!path)
        throw_error(context, "the C compiler '%s' was not found; " COMPILER_ADVICE, words.items[0]);
    words.items[0] = path;
    return words;
}

const char *host_compiler(Context *context) {
    return compiler_command(context).items[0];
}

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

typedef struct {
    Names command;
    const char *source;
} HostCompilation;

static Bytes compile(Context *context, void *argument) {
    const HostCompilation *compilation = argument;
    return host_build(context, compilation->command, compilation->source, available_cores());
}

Bytes host_compile(Context *context, const char *source, const char *architecture) {
    const Architecture *chosen = architecture_named(context, architecture);
    HostCompilation compilation = {compiler_command(context), source};
    for (int i = 0; i < COUNT_OF(FLAGS); i++)
        VEC_PUSH(context, &compilation.command, FLAGS[i]);
    for (int i = 0; i < COUNT_OF(chosen->flags) && chosen->flags[i]; i++)
        VEC_PUSH(context, &compilation.command, chosen->flags[i]);
    // The compiler's size and date stand for its version, which would take a process to ask.
    struct stat compiler = {0};
    stat(compilation.command.items[0], &compiler);
    Text recipe = {.context = context};
    text_printf(&recipe, "%s %lld %lld", architecture, (long long)compiler.st_size,
                (long long)compiler.st_mtime);
    VEC_EACH (word, &compilation.command)
        text_printf(&recipe, " %s", *word);
    return cache_get(context, text_string(&recipe), source, compile, &compilation);
}
