#include "tests/cuda/strict_nvrtc.h"

#include "runtime/compile/compile.h"

#include <nvrtc.h>

#define FUNCTIONS(X)          \
    X(nvrtcCompileProgram)    \
    X(nvrtcCreateProgram)     \
    X(nvrtcDestroyProgram)    \
    X(nvrtcGetPTX)            \
    X(nvrtcGetPTXSize)        \
    X(nvrtcGetProgramLog)     \
    X(nvrtcGetProgramLogSize) \
    X(nvrtcVersion)
#define SYMBOL(function) LIBRARY_SYMBOL(StrictCompilation, function)

typedef struct {
    FUNCTIONS(LIBRARY_POINTER)
    const char *source;
    Names options;
} StrictCompilation;

static Bytes compile(Context *context, void *argument) {
    const StrictCompilation *job = argument;
    nvrtcProgram program;
    if (job->nvrtcCreateProgram(&program, job->source, "kernels.cu", 0, NULL, NULL) != NVRTC_SUCCESS)
        throw_error(context, "nvrtcCreateProgram failed");
    bool compiled =
        job->nvrtcCompileProgram(program, job->options.count, job->options.items) == NVRTC_SUCCESS;
    size_t length = 0, log_length = 0;
    if (compiled)
        job->nvrtcGetPTXSize(program, &length);
    job->nvrtcGetProgramLogSize(program, &log_length);
    char *text = allocate(context, length + log_length + 1, 1);
    if (length)
        job->nvrtcGetPTX(program, text);
    job->nvrtcGetProgramLog(program, text + strlen(text));
    job->nvrtcDestroyProgram(&program);
    const char *error = strstr(text, "ptxas error"); // its report may be long
    if (!length)
        throw_error(context, "NVRTC gave no PTX: %s", error ? error : text);
    return (Bytes){text, strlen(text) + 1};
}

const char *ptx_without_spills(Context *context, const char *source, const char *architecture) {
    static const LibrarySymbol symbols[] = {FUNCTIONS(SYMBOL)};
    StrictCompilation job = {.source = source};
    cuda_library_load(context, CUDA_NVRTC, cuda_driver_majors(context), symbols, COUNT_OF(symbols), &job);
    int major = 0, minor = 0;
    job.nvrtcVersion(&major, &minor);
    job.options = nvrtc_options(context, major * 100 + minor, architecture);
    VEC_PUSH(context, &job.options, "--ptxas-options=--warn-on-spills");
    VEC_PUSH(context, &job.options, "--ptxas-options=--warning-as-error");
    VEC_PUSH(context, &job.options, "--ptxas-options=--verbose");
    VEC_PUSH(context, &job.options, "--diag-suppress=177"); // an index that a kernel does not use
    // NVRTC's own cache, which it has from 12.9 where there is a driver, keeps no log.
    if (major * 100 + minor >= 1209)
        VEC_PUSH(context, &job.options, "--no-cache");
    Text recipe = {.context = context};
    text_printf(&recipe, "PTX of %s", nvrtc_describe(context));
    VEC_EACH (option, &job.options)
        text_printf(&recipe, " %s", *option);
    return cache_get(context, text_string(&recipe), source, compile, &job).data;
}

int registers_of(Context *context, const char *ptx, const char *kernel) {
    const char *report = strstr(ptx, format_string(context, "Function properties for %s\n", kernel));
    const char *used = report ? strstr(report, "Used ") : NULL;
    if (!used)
        throw_error(context, "ptxas reported no registers for %s", kernel);
    return (int)strtol(used + strlen("Used "), NULL, 10);
}
