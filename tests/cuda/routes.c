// The meshes on which the self-test tries collectives, through device memory and through NCCL.
#include "tests/cuda/steps.h"

#include "runtime/cuda/libraries.h"

#include <stdlib.h>
#include <sys/param.h>

Rig *open_collectives(Context *context, RigSetup setup) {
    static const KernelEntry add = {"sc_combine_i64", .block_threads = 256};
    setup.kernels = &add;
    setup.kernel_count = 1;
    return rig_open(context, setup);
}

static void check_route(Context *parent, RigSetup setup, bool nccl, RigTask *check_values) {
    Context *context = context_child(parent);
    Rig *rig = open_collectives(context, setup);
    const char *description = rig_describe(context, rig);
    if (ends_with(description, "NCCL") != nccl)
        throw_error(context, "the device chose the wrong route: %s", description);
    rig_run(rig, check_values, nccl && !setup.in_rank_order ? NULL : "in rank order");
    rig_run(rig, check_ordering, &(Overlap){setup.overlaps ? OVERLAP_JOINED : OVERLAP_NONE});
    notify(context, "%s", description);
    context_destroy(context);
}

const char *check_shared_collectives(Context *context, int variant) {
    (void)variant;
    int gpus = driver_load(context)->gpu_count;
    const int ranks[] = {1, gpus + 1, gpus + 2};
    for (int i = 0; i < COUNT_OF(ranks); i++)
        check_route(context, (RigSetup){.ranks = ranks[i]}, false, check_single_transfers);
    return NULL;
}

const char *check_nccl(Context *context, int variant) {
    (void)variant;
    int gpus = driver_load(context)->gpu_count;
    check_route(context, (RigSetup){.ranks = gpus, .force_nccl = gpus == 1}, true, check_single_transfers);
    return NULL;
}

// One way round with a stream for the collectives, and the other way without.
static void check_meshes(Context *context, int narrow, int wide, bool nccl) {
    RigSetup setup = {
        .ranks = narrow * wide, .dp = wide, .overlaps = true, .force_nccl = nccl && narrow * wide == 1};
    check_route(context, setup, nccl, check_buckets);
    setup.dp = narrow;
    setup.overlaps = false;
    check_route(context, setup, nccl, check_buckets);
}

const char *check_shared_mesh(Context *context, int variant) {
    (void)variant;
    int gpus = driver_load(context)->gpu_count;
    check_meshes(context, 2, MAX(3, gpus / 2 + 1), false);
    return NULL;
}

const char *check_nccl_mesh(Context *context, int variant) {
    (void)variant;
    int gpus = driver_load(context)->gpu_count, narrow = gpus >= 4 ? 2 : 1;
    check_meshes(context, narrow, MIN(3, gpus / narrow), true);
    if (gpus >= 6)
        check_route(context, (RigSetup){.ranks = 6, .dp = 2, .in_rank_order = true}, true,
                    check_long_transfers);
    return NULL;
}

const char *check_nccl_on_shared_gpu(Context *context, int variant) {
    (void)variant;
    if (driver_load(context)->gpu_count > 1)
        return "there are several GPUs, which the nccl step covers";
    if (nccl_version(nccl_load(context), &(const char *){NULL}) < NCCL_VERSION(2, 30, 0))
        return "NCCL lets ranks share a GPU only from version 2.30";
    setenv("NCCL_MULTI_RANK_GPU_ENABLE", "1", true);
    setenv("NCCL_NVLS_ENABLE", "0", true);
    setenv("NCCL_MAX_CTAS", "4", false); // so that both ranks' kernels are resident at once
    check_route(context, (RigSetup){.ranks = 2, .force_nccl = true, .timeout = 20}, true,
                check_single_transfers);
    check_route(context, (RigSetup){.ranks = 2, .dp = 2, .overlaps = true, .force_nccl = true, .timeout = 20},
                true, check_buckets);
    return NULL;
}
