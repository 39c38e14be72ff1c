#include "codegen/host_compiler.h"

#include "codegen/cache.h"
#include "support/file.h"
#include "support/vector.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_OUTPUT_BYTES = 1 << 30 };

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
    "-std=gnu17",
    "-O3",
    "-fPIC",
    "-shared",
    "-s",
    "-fopenmp-simd",
    "-ffp-contract=fast",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-fwrapv",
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

void host_require_architecture(Context *context, const char *architecture) {
    Text names = {.context = context};
    for (int level = 0; level < COUNT_OF(ARCHITECTURES); level++)
        text_printf(&names, "%s%s", level ? ", " : "", ARCHITECTURES[level].name);
    if (level_of(architecture) < 0)
        throw_usage(context, "'%s' is not an architecture of the cpu device, which has %s", architecture,
                    text_string(&names));
}

static const char *find_program(Context *context, const char *name) {
    if (strchr(name, '/'))
        return access(name, X_OK) == 0 ? name : NULL;
    char *folders = format_string(context, "%s", getenv("PATH") ? getenv("PATH") : "/usr/bin:/bin");
    for (const char *folder; (folder = strsep(&folders, ":"));) {
        const char *path = format_string(context, "%s/%s", folder, name);
        if (folder[0] && access(path, X_OK) == 0)
            return path;
    }
    return NULL;
}

// As for make, CC may have several words, such as "ccache gcc".
static Names compiler_command(Context *context) {
    Names words = {0};
    char *chosen = format_string(context, "%s", getenv("CC") ? getenv("CC") : "");
    for (const char *word; (word = strsep(&chosen, " \t"));)
        if (word[0])
            VEC_PUSH(context, &words, word);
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

typedef struct {
    Names command;
    const char *source;
} Compilation;

static void remove_path(void *path) {
    if (unlink(path) != 0)
        rmdir(path);
}

static char *temporary_path(Context *context, const char *folder, const char *name) {
    char *path = format_string(context, "%s/%s", folder, name);
    defer(context, remove_path, path);
    return path;
}

static bool run_logged(Context *context, Names command, const char *log) {
    VEC_PUSH(context, &command, NULL);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log, O_WRONLY | O_CREAT, 0600);
    posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
    pid_t child = 0;
    int failure =
        posix_spawn(&child, command.items[0], &actions, NULL, (char *const *)command.items, environ);
    posix_spawn_file_actions_destroy(&actions);
    if (failure)
        throw_error(context, "cannot run %s: %s; " COMPILER_ADVICE, command.items[0], strerror(failure));
    int status = 0;
    if (TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0 && errno != ECHILD)
        throw_error(context, "cannot wait for %s: %m", command.items[0]);
    return status == 0;
}

static Bytes compile(Context *context, void *argument) {
    const Compilation *compilation = argument;
    Context *work = context_child(context);
    const char *chosen = getenv("TMPDIR"), *root = chosen && chosen[0] ? chosen : "/tmp";
    char *folder = format_string(work, "%s/shardc-XXXXXX", root);
    if (!mkdtemp(folder))
        throw_error(context, "cannot create a folder in %s: %m; TMPDIR names another place", root);
    defer(work, remove_path, folder);
    const char *input = temporary_path(work, folder, "kernels.c"),
               *output = temporary_path(work, folder, "kernels.so");
    const char *log = temporary_path(work, folder, "log");
    file_write(work, input, (Bytes){compilation->source, strlen(compilation->source)});
    Names command = compilation->command;
    const char *files[] = {input, "-o", output, "-lm"};
    for (int i = 0; i < COUNT_OF(files); i++)
        VEC_PUSH(work, &command, files[i]);
    if (!run_logged(work, command, log))
        throw_error(context, "%s could not compile the kernels:\n%s", command.items[0],
                    (const char *)file_read(work, log, MAX_OUTPUT_BYTES).data);
    Bytes binary = file_read(context, output, MAX_OUTPUT_BYTES);
    context_destroy(work);
    return binary;
}

Bytes host_compile(Context *context, const char *source, const char *architecture) {
    host_require_architecture(context, architecture);
    Compilation compilation = {compiler_command(context), source};
    const Architecture *chosen = &ARCHITECTURES[level_of(architecture)];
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
