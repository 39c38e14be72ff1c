#include "runtime/compile/host_compiler.h"

#include "runtime/compile/cache.h"
#include "support/cores.h"
#include "support/vector.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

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

static void require_architecture(Context *context, const char *architecture) {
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

// As for make, CC may have several words, such as "ccache gcc". One that names a file as a whole is a path.
static Names compiler_command(Context *context) {
    Names words = {0};
    char *chosen = format_string(context, "%s", getenv("CC") ? getenv("CC") : "");
    const char *separators = strchr(chosen, '/') && access(chosen, F_OK) == 0 ? "" : " \t";
    for (const char *word; (word = strsep(&chosen, separators));)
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
} HostCompilation;

static Bytes compile(Context *context, void *argument) {
    const HostCompilation *compilation = argument;
    return host_build(context, compilation->command, compilation->source, available_cores());
}

Bytes host_compile(Context *context, const char *source, const char *architecture) {
    require_architecture(context, architecture);
    HostCompilation compilation = {compiler_command(context), source};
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
