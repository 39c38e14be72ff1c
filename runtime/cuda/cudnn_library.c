#include "runtime/cuda/cudnn_library.h"

#include "runtime/cuda/libraries.h"
#include "runtime/device.h"
#include "support/file.h"

#include <stdio.h>

#define CUDNN_FUNCTIONS(X)           \
    X(cudnnBackendCreateDescriptor)  \
    X(cudnnBackendDestroyDescriptor) \
    X(cudnnBackendExecute)           \
    X(cudnnBackendFinalize)          \
    X(cudnnBackendGetAttribute)      \
    X(cudnnBackendSetAttribute)      \
    X(cudnnCreate)                   \
    X(cudnnDestroy)                  \
    X(cudnnGetCudartVersion)         \
    X(cudnnGetErrorString)           \
    X(cudnnGetLastErrorString)       \
    X(cudnnGetVersion)               \
    X(cudnnSetStream)

#define CUDNN_SYMBOL(function) LIBRARY_SYMBOL(Cudnn, function)

// Its first call aborts the process unless this part loads, which also needs zlib.
static void load_graph_part(Context *context, const Cudnn *cudnn) {
    const char *files[] = {path_in(context, path_folder(context, cudnn->path), "libcudnn_graph.so.9"), NULL};
    library_load(context, &(Library){"a part of cuDNN", "install all of cuDNN, and zlib", files, NULL, 0},
                 NULL);
}

const Cudnn *cudnn_load(Context *context) {
    static const LibrarySymbol symbols[] = {CUDNN_FUNCTIONS(CUDNN_SYMBOL)};
    Cudnn *cudnn = NEW(context, Cudnn);
    Majors majors = cuda_usable_majors(context);
    cudnn->path = cuda_library_load(context, CUDA_CUDNN, majors, symbols, COUNT_OF(symbols), cudnn);
    load_graph_part(context, cudnn);
    cudnn->version = (int)cudnn->cudnnGetVersion();
    const char *found = describe_library(context, "cuDNN", cudnn->version, cudnn->path);
    // Its file has one name for all versions of CUDA.
    int major = (int)(cudnn->cudnnGetCudartVersion() / 1000);
    if (major < majors.oldest || major > majors.newest)
        throw_error(context, "%s is for CUDA %d; run `pip install nvidia-cudnn-cu%d`", found, major,
                    majors.newest);
    if (cudnn->version < OLDEST_CUDNN)
        throw_error(context, "%s is older than 9.%d; run `pip install -U nvidia-cudnn-cu%d`", found,
                    OLDEST_CUDNN / 100 % 100, major);
    // It opens NVRTC by name alone, and so finds a wheel's only if that is loaded.
    cuda_library_load(context, CUDA_NVRTC, (Majors){major, major, "cuDNN needs it"}, NULL, 0, NULL);
    return cudnn;
}

void cudnn_explain(const Cudnn *cudnn, int status, char reason[DNN_REASON_BYTES]) {
    char detail[DNN_REASON_BYTES / 2] = "";
    cudnn->cudnnGetLastErrorString(detail, sizeof detail);
    detail[sizeof detail - 1] = 0;
    int length = (int)strcspn(detail, "\n");
    snprintf(reason, DNN_REASON_BYTES, "%s%s%.*s", cudnn->cudnnGetErrorString(status), length ? ": " : "",
             length, detail);
}

const char *cuda_describe_cudnn(Context *context) {
    const Cudnn *cudnn = cudnn_load(context);
    return describe_library(context, "cuDNN", cudnn->version, cudnn->path);
}
