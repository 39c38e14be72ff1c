#include "driver/commands.h"

#include "report/pictures/graphviz.h"
#include "runtime/compile/cache.h"
#include "runtime/compile/host_compiler.h"
#include "runtime/compile/nvrtc.h"
#include "runtime/cpu/product.h"
#include "runtime/cuda/cuda_device.h"
#include "support/cores.h"

typedef struct {
    const char *subject;
    const char *(*describe)(Context *context);
    const char *detail;
} Probe;

static const char *describe_cpu(Context *context) {
    return format_string(context, "%d cores, %s", available_cores(), host_architecture());
}

static void run_probe(Context *context, void *argument) {
    Probe *probe = argument;
    probe->detail = probe->describe(context);
}

void examine_system(Context *work, FindingHandler *handler, void *user) {
    Probe probes[] = {
        {"CPU", describe_cpu, NULL},           {"C compiler", host_compiler, NULL},
        {"oneDNN", onednn_describe, NULL},     {"GPUs", cuda_describe_gpus, NULL},
        {"NVRTC", nvrtc_describe, NULL},       {"cuBLASLt", cuda_describe_cublas, NULL},
        {"NCCL", cuda_describe_nccl, NULL},    {"MPI", mpi_describe, NULL},
        {"Graphviz", graphviz_describe, NULL}, {"kernel cache", cache_describe, NULL},
    };
    for (Probe *probe = probes; probe < probes + COUNT_OF(probes); probe++) {
        bool found = context_try(work, run_probe, probe) == STATUS_OK;
        handler(user, probe->subject, found, found ? probe->detail : context_reason(work));
    }
}
