#include "runtime/compile/nvrtc.h"

#include "runtime/compile/cache.h"
#include "support/library.h"
#include "support/signal_handlers.h"

#include <cuda.h>
#include <nvrtc.h>
#include <string.h>

#define NVRTC_FUNCTIONS(X)       \
    X(nvrtcCompileProgram)       \
    X(nvrtcCreateProgram)        \
    X(nvrtcDestroyProgram)       \
    X(nvrtcGetCUBIN)             \
    X(nvrtcGetCUBINSize)         \
    X(nvrtcGetErrorString)       \
    X(nvrtcGetNumSupportedArchs) \
    X(nvrtcGetPTX)               \
    X(nvrtcGetPTXSize)           \
    X(nvrtcGetProgramLog)        \
    X(nvrtcGetProgramLogSize)    \
    X(nvrtcGetSupportedArchs)    \
    X(nvrtcVersion)

typedef struct {
    NVRTC_FUNCTIONS(LIBRARY_POINTER)
    const char *description;
} Nvrtc;

typedef struct {
    const Nvrtc *nvrtc;
    const char *source, *architecture;
    const char *options[5];
    int option_count;
    bool gives_ptx;
    nvrtcProgram program;
} Compilation;

#define NVRTC_SYMBOL(function) LIBRARY_SYMBOL(Nvrtc, function)
#define NVRTC_CALL(context, nvrtc, function, ...) \
    check(context, nvrtc, #function, (nvrtc)->function(__VA_ARGS__))

static void check(Context *context, const Nvrtc *nvrtc, const char *call, nvrtcResult result) {
    if (result != NVRTC_SUCCESS)
        throw_error(context, "%s failed: %s", call, nvrtc->nvrtcGetErrorString(result));
}

static const Nvrtc *load_nvrtc(Context *context) {
    static const LibrarySymbol symbols[] = {NVRTC_FUNCTIONS(NVRTC_SYMBOL)};
    const char *files[] = {format_string(context, "libnvrtc.so.%d", CUDA_VERSION / 1000), NULL};
    const char *advice =
        format_string(context, "install the CUDA %d toolkit, and add its lib64 folder to LD_LIBRARY_PATH",
                      CUDA_VERSION / 1000);
    Nvrtc *nvrtc = NEW(context, Nvrtc);
    const char *path =
        library_load(context, &(Library){"NVRTC", advice, files, symbols, COUNT_OF(symbols)}, nvrtc);
    int major = 0, minor = 0;
    NVRTC_CALL(context, nvrtc, nvrtcVersion, &major, &minor);
    nvrtc->description = format_string(context, "NVRTC %d.%d (%s)", major, minor, path);
    return nvrtc;
}

const char *nvrtc_describe(Context *context) {
    return load_nvrtc(context)->description;
}

static _Noreturn void refuse_architecture(Context *context, const Nvrtc *nvrtc, const char *architecture) {
    int count = 0;
    NVRTC_CALL(context, nvrtc, nvrtcGetNumSupportedArchs, &count);
    int *numbers = NEW_ARRAY(context, int, count);
    NVRTC_CALL(context, nvrtc, nvrtcGetSupportedArchs, numbers);
    Text known = {.context = context};
    for (int i = 0; i < count; i++)
        text_printf(&known, "%ssm_%d", i ? ", " : "", numbers[i]);
    throw_error(context, "%s cannot compile for the architecture '%.100s'; it knows %s", nvrtc->description,
                architecture, text_string(&known));
}

static void destroy_program(void *resource) {
    Compilation *compilation = resource;
    if (compilation->program)
        compilation->nvrtc->nvrtcDestroyProgram(&compilation->program);
}

static Bytes compile(Context *context, void *argument) {
    Context *scratch = context_child(context);
    Compilation *job = duplicate(scratch, argument, 1, sizeof *job);
    const Nvrtc *nvrtc = job->nvrtc;
    defer(scratch, destroy_program, job);
    NVRTC_CALL(context, nvrtc, nvrtcCreateProgram, &job->program, job->source, "kernels.cu", 0, NULL, NULL);
    // NVRTC installs its own for a while, and puts the program's back without their flags.
    SignalHandlers handlers = signal_handlers_save();
    nvrtcResult result = nvrtc->nvrtcCompileProgram(job->program, job->option_count, job->options);
    signal_handlers_restore(&handlers);
    if (result == NVRTC_ERROR_INVALID_OPTION)
        refuse_architecture(context, nvrtc, job->architecture);
    size_t length = 0;
    if (result != NVRTC_SUCCESS) {
        NVRTC_CALL(context, nvrtc, nvrtcGetProgramLogSize, job->program, &length);
        char *log = allocate(scratch, length + 1, 1);
        NVRTC_CALL(context, nvrtc, nvrtcGetProgramLog, job->program, log);
        throw_error(context, "NVRTC could not compile the kernels for %s (%s):\n%s", job->architecture,
                    nvrtc->nvrtcGetErrorString(result), log);
    }
    check(context, nvrtc, "asking for the code's size",
          (job->gives_ptx ? nvrtc->nvrtcGetPTXSize : nvrtc->nvrtcGetCUBINSize)(job->program, &length));
    char *code = allocate(context, length, 1);
    check(context, nvrtc, "asking for the code",
          (job->gives_ptx ? nvrtc->nvrtcGetPTX : nvrtc->nvrtcGetCUBIN)(job->program, code));
    context_destroy(scratch);
    return (Bytes){code, length};
}

// NVRTC also accepts virtual architectures such as compute_90, which give no cubin.
static bool names_real_architecture(const char *name) {
    return strncmp(name, "sm_", 3) == 0 && !name[3 + strspn(name + 3, "0123456789af")];
}

static Compilation plan_compilation(Context *context, const Nvrtc *nvrtc, const char *source,
                                    const char *architecture, bool forbid_spills) {
    return (Compilation){
        .nvrtc = nvrtc,
        .source = source,
        .architecture = architecture,
        .options = {format_string(context, "--gpu-architecture=%s", architecture), "--std=c++17",
                    // Left alone, ptxas spills a few registers to fit one more block on a multiprocessor.
                    "--ptxas-options=--minnctapersm=1", "--ptxas-options=--warn-on-spills",
                    "--ptxas-options=--warning-as-error"},
        .option_count = forbid_spills ? 5 : 3,
    };
}

const char *nvrtc_ptx(Context *context, const char *source, const char *architecture) {
    Compilation job = plan_compilation(context, load_nvrtc(context), source, architecture, true);
    job.gives_ptx = true;
    return compile(context, &job).data;
}

Bytes nvrtc_compile(Context *context, const char *source, const char *architecture, bool forbid_spills) {
    const Nvrtc *nvrtc = load_nvrtc(context);
    if (!names_real_architecture(architecture))
        refuse_architecture(context, nvrtc, architecture);
    Compilation job = plan_compilation(context, nvrtc, source, architecture, forbid_spills);
    Text recipe = {.context = context};
    text_add(&recipe, nvrtc->description);
    for (int i = 0; i < job.option_count; i++)
        text_printf(&recipe, " %s", job.options[i]);
    return cache_get(context, text_string(&recipe), source, compile, &job);
}
