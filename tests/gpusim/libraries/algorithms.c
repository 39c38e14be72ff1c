// NCCL chooses an algorithm by the collective's kind and size, and allocates its buffers on first use. The
// thresholds and the amounts are made up, and scale with the device, which then loses 512 MiB of 8 GiB to
// NVLS.
#include "tests/gpusim/libraries/collective.h"

typedef enum { TREE, RING, NVLS } Algorithm;

// Each is the device's memory divided by this.
static const size_t TREE_ENDS = 1 << 17, NVLS_STARTS = 1 << 12;
static const size_t BUFFERS[] = {[TREE] = 256, [RING] = 256, [NVLS] = 16};

static Algorithm algorithm_for(const Collective *collective) {
    if (collective->signature.kind != ALL_REDUCE)
        return RING;
    if (collective->source_bytes < sim_settings.memory / TREE_ENDS)
        return TREE;
    bool is_large = collective->source_bytes >= sim_settings.memory / NVLS_STARTS;
    return is_large && collective->comm->clique->size > 2 ? NVLS : RING;
}

ncclResult_t connect_algorithm(const Collective *collective) {
    ncclComm_t comm = collective->comm;
    Algorithm algorithm = algorithm_for(collective);
    if (comm->clique->size == 1 || comm->connected >> algorithm & 1)
        return ncclSuccess;
    CUcontext context = comm->handle.context;
    size_t bytes = sim_settings.memory / BUFFERS[algorithm];
    REQUIRE(bytes <= sim_settings.memory - context->allocated, ncclUnhandledCudaError,
            "out of memory: the first use of an algorithm takes %zu bytes", bytes);
    context->allocated += bytes;
    comm->buffer_bytes += bytes;
    comm->connected |= 1U << algorithm;
    return ncclSuccess;
}
