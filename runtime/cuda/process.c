// A rank that is a process of a job: its GPU, and its NCCL ids.
#include "runtime/cuda/state.h"

#include <stdlib.h>
#include <xxhash.h>

typedef struct {
    CUuuid uuid;
    uint64_t host_id; // a hash of NCCL_HOSTID
    int ordinal, visible;
} GpuChoice;

// NCCL takes processes with different host ids for different machines, which lets one GPU test a job.
static bool collide(const GpuChoice *a, const GpuChoice *b) {
    return memcmp(&a->uuid, &b->uuid, sizeof a->uuid) == 0 && a->host_id == b->host_id;
}

// NCCL would refuse them too, but only with "invalid usage".
static void require_distinct(Context *context, const Job *job, const GpuChoice *choices) {
    for (int rank = 1; rank < job_size(job); rank++)
        for (int other = 0; other < rank; other++)
            if (collide(&choices[rank], &choices[other]))
                throw_error(
                    context,
                    "ranks %d and %d would both use one GPU of %s (GPU %d of the %d that rank %d sees), and "
                    "each process needs its own; start no more on a machine than it has GPUs, or run one "
                    "process, whose ranks may share them",
                    other, rank, job_host(job, rank), choices[rank].ordinal, choices[rank].visible, rank);
}

int process_choose_gpu(Context *context, const Driver *driver, Job *job) {
    const Placing *placing = job_placing(job);
    const char *host_id = getenv("NCCL_HOSTID");
    GpuChoice own = {.host_id = host_id ? XXH3_64bits(host_id, strlen(host_id)) : 0,
                     .ordinal = placing->gpu,
                     .visible = driver->gpu_count};
    // A launcher that binds GPUs shows each process only its own.
    if (own.ordinal == NOT_GIVEN || own.visible == 1)
        own.ordinal = placing->local_rank % own.visible;
    if (own.ordinal >= own.visible)
        throw_error(context, "%s gives rank %d GPU %d, but it sees only %d", placing->launcher, placing->rank,
                    own.ordinal, own.visible);
    DRIVER_CALL(context, driver, cuDeviceGetUuid, &own.uuid,
                driver_gpu_facts(context, driver, own.ordinal).device);
    require_distinct(context, job, job_share(context, job, &own, sizeof own, "the choice of GPUs"));
    return own.ordinal;
}

ncclUniqueId process_share_id(CudaRank *rank, MeshAxis axis) {
    Context *work = context_child(rank->context);
    const ncclUniqueId *ids =
        job_share(work, rank->device->job, &rank->nccl_ids[axis], sizeof(ncclUniqueId), "the start of NCCL");
    ncclUniqueId id = ids[group_rank(rank, axis, 0)];
    context_destroy(work);
    return id;
}
