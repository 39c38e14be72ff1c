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
    size_t length = 0;
    (compiled ? job->nvrtcGetPTXSize : job->nvrtcGetProgramLogSize)(program, &length);
    char *text = allocate(context, length + 1, 1);
    (compiled ? job->nvrtcGetPTX : job->nvrtcGetProgramLog)(program, text);
    job->nvrtcDestroyProgram(&program);
    if (!compiled || !length)
        throw_error(context, "NVRTC gave no PTX: %s", text);
    return (Bytes){text, length};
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
    Text recipe = {.context = context};
    text_printf(&recipe, "PTX of %s", nvrtc_describe(context));
    VEC_EACH (option, &job.options)
        text_printf(&recipe, " %s", *option);
    return cache_get(context, text_string(&recipe), source, compile, &job).data;
}
