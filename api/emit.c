// What `compile` writes: text for people, or a program.
#include "api/internal.h"

#include "codegen/host_compiler.h"
#include "codegen/nvrtc.h"
#include "codegen/program_file.h"
#include "ir/print.h"
#include "runtime/cuda/cuda_device.h"
#include "support/file.h"

typedef struct {
    shardc_model *model;
    const char *kind, *path;
    Bytes bytes;
} Request;

static const char *text_of(shardc_model *model, const char *kind) {
    Context *context = model->context;
    if (strcmp(kind, "c") == 0 || strcmp(kind, "cuda") == 0)
        return model_executable(model, kind[1] ? TARGET_CUDA : TARGET_CPU)->source;
    if (strcmp(kind, "dot") == 0)
        throw_usage(context, "this version of shardc does not support --emit dot");
    if (strcmp(kind, "ir") != 0)
        throw_usage(context, "--emit takes ir, c or cuda, not '%s'", kind);
    if (!model->sharded)
        throw_usage(context, "%s is a compiled program, which keeps no IR; give its source", model->path);
    Text text = {.context = context};
    graph_print(&text, model->sharded);
    return text_string(&text);
}

static void find_architecture(Context *context, void *architecture) {
    *(const char **)architecture = cuda_architecture(context);
}

static const char *choose_architecture(const shardc_model *model, const Executable *executable) {
    const char *architecture = model->settings.architecture;
    if (architecture || executable->binary.code.length)
        return architecture ? architecture : executable->binary.architecture;
    if (executable->target == TARGET_CPU)
        return host_architecture();
    if (context_try(model->context, find_architecture, &architecture) != STATUS_OK)
        throw_usage(model->context, "name the GPU with --arch, such as --arch sm_90, since none is here: %s",
                    format_string(model->context, "%s", context_reason(model->context)));
    return architecture;
}

static Bytes program_of(shardc_model *model) {
    Context *context = model->context;
    Executable *executable = model_runnable(model);
    const char *architecture = choose_architecture(model, executable);
    bool cuda = executable->target == TARGET_CUDA;
    if (!executable->binary.code.length || strcmp(executable->binary.architecture, architecture) != 0)
        executable->binary =
            (Binary){architecture, cuda ? nvrtc_compile(context, executable->source, architecture, false)
                                        : host_compile(context, executable->source, architecture)};
    notify(context, "compiled for %s (%s), --tp %d; steps: %d, kernels: %d", cuda ? "cuda" : "cpu",
           architecture, executable->mesh[MESH_TP], executable->steps.count, executable->kernels.count);
    return program_encode(context, executable);
}

static void produce(Context *context, void *argument) {
    (void)context;
    Request *request = argument;
    const char *text = request->kind ? text_of(request->model, request->kind) : NULL;
    request->bytes = text ? (Bytes){text, strlen(text)} : program_of(request->model);
}

shardc_error *shardc_model_emit(shardc_model *model, const char *kind, const char **text) {
    Request request = {model, .kind = kind ? kind : ""};
    shardc_error *error = attempt(model->context, produce, &request);
    *text = request.bytes.data;
    return error;
}

static void write_out(Context *context, void *argument) {
    const Request *request = argument;
    file_write(context, request->path, request->bytes);
}

shardc_error *shardc_model_save(shardc_model *model, const char *kind, const char *path) {
    Request request = {model, kind, .path = path};
    shardc_error *error = attempt(model->context, produce, &request);
    return error ? error : attempt_briefly(write_out, &request);
}
