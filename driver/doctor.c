#include "driver/commands.h"

#include "report/pictures/graphviz.h"
#include "runtime/compile/cache.h"
#include "runtime/compile/host_compiler.h"
#include "runtime/compile/nvrtc.h"
#include "runtime/cpu/product.h"
#include "runtime/cuda/cuda_device.h"
#include "support/cores.h"
#include "support/trap.h"

static const char *describe_cpu(Context *context) {
    return format_string(context, "%d cores, %s", available_cores(), host_architecture());
}

static const struct {
    const char *subject;
    const char *(*describe)(Context *context); // throws if it is missing
} PROBES[] = {
    {"CPU", describe_cpu},           {"C compiler", host_compiler},
    {"oneDNN", onednn_describe},     {"GPUs", cuda_describe_gpus},
    {"NVRTC", nvrtc_describe},       {"cuBLASLt", cuda_describe_cublas},
    {"NCCL", cuda_describe_nccl},    {"MPI", mpi_describe},
    {"Graphviz", graphviz_describe}, {"kernel cache", cache_describe},
};

void examine_system(Context *work, FindingHandler *handler, void *user) {
    for (volatile int i = 0; i < COUNT_OF(PROBES); i++) {
        TRY (work)
            handler(user, PROBES[i].subject, true, PROBES[i].describe(work));
        else
            handler(user, PROBES[i].subject, false, context_reason(work));
    }
}
