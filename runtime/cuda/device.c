// The CUDA DeviceKind: opens the GPUs and the ranks, and hands each step to its file.
#include "runtime/cuda/cuda_device.h"

#include "runtime/cuda/state.h"

#include <sys/param.h>

static Device *open_device(Context *context, const DeviceSetup *setup) {
    CudaDevice *device = NEW(context, CudaDevice);
    const Driver *driver = driver_load(context);
    device->driver = driver;
    device->executable = setup->executable;
    device->job = setup->job;
    device->rank_count = setup->ranks;
    device->ranks = NEW_ARRAY(context, CudaRank, setup->ranks);
    device->gpu_count = MIN(setup->ranks, driver->gpu_count);
    device->gpus = NEW_ARRAY(context, Gpu, device->gpu_count);
    if (executable_has_matmul(setup->executable))
        device->cublas = cublas_load(context);
    int first_gpu = setup->job ? process_choose_gpu(context, driver, setup->job) : 0;
    if (setup->job || (setup->ranks > 1 && setup->ranks == device->gpu_count))
        device->nccl = nccl_load(context);
    if (rank_order_is_needed(device))
        notify(context,
               "an older shardc compiled this program, so its sums take a slow way that keeps replicas "
               "equal; compile it again from its source");
    gpus_open(context, device, first_gpu);
    return (Device *)device;
}

static Gate gate(Device *device) {
    return turns_gate((CudaDevice *)device);
}

static const char *describe(Context *context, const Device *opaque) {
    const CudaDevice *device = (const CudaDevice *)opaque;
    if (device->job)
        return format_string(context, "cuda: %s, each on a GPU (%s), through NCCL",
                             job_describe(context, device->job), device->gpus[0].facts.name);
    const char *route = device->nccl             ? ", through NCCL"
                        : device->rank_count > 1 ? ", through device memory"
                                                 : "";
    return format_string(context, "cuda: %d rank%s on %d GPU%s (%s)%s", device->rank_count,
                         device->rank_count == 1 ? "" : "s", device->gpu_count,
                         device->gpu_count == 1 ? "" : "s", device->gpus[0].facts.name, route);
}

static void close_rank(void *resource) {
    CudaRank *rank = resource;
    const CudaDevice *device = rank->device;
    rank_settle(rank);
    communicators_close(rank);
    if (rank->cublas)
        device->cublas->cublasLtDestroy(rank->cublas);
    rank_close_streams(rank);
    device->driver->cuCtxSetCurrent(NULL);
}

static DeviceRank *open_rank(Device *opaque, Member *member) {
    CudaDevice *device = (CudaDevice *)opaque;
    CudaRank *rank = &device->ranks[member->index];
    *rank = (CudaRank){
        .device = device,
        .gpu = &device->gpus[member->index % device->gpu_count],
        .context = member->context,
        .member = member,
        .index = job_rank(device->job) + member->index,
        .timeout = team_timeout(member->team),
    };
    CUDA_CALL(rank, cuCtxSetCurrent, rank->gpu->context);
    // By default, an allocation or a wait here would fail, and spoil a capture, while any thread of the
    // program makes one.
    CUDA_CALL(rank, cuThreadExchangeStreamCaptureMode,
              &(CUstreamCaptureMode){CU_STREAM_CAPTURE_MODE_THREAD_LOCAL});
    defer(member->context, close_rank, rank);
    rank_open_streams(rank);
    profile_open(rank);
    if (device->cublas)
        matmul_open(rank);
    collectives_open(rank);
    return (DeviceRank *)rank;
}

// Every entry point says which step, if any, its errors belong to.
static CudaRank *enter(DeviceRank *opaque, const Step *step) {
    CudaRank *rank = (CudaRank *)opaque;
    rank->step = step;
    return rank;
}

static void require_room(DeviceRank *rank, const int64_t *bytes_by_rank) {
    memory_require_room(enter(rank, NULL), bytes_by_rank);
}

static DevicePointer allocate_buffer(DeviceRank *rank, Context *owner, int64_t bytes) {
    return memory_allocate(enter(rank, NULL), owner, bytes);
}

static void upload(DeviceRank *rank, DevicePointer destination, const void *source, int64_t bytes) {
    memory_upload(enter(rank, NULL), destination, source, bytes);
}

static void download(DeviceRank *rank, void *destination, DevicePointer source, int64_t bytes) {
    memory_download(enter(rank, NULL), destination, source, bytes);
}

static void finish(DeviceRank *rank) {
    rank_wait(enter(rank, NULL));
    profile_end((CudaRank *)rank);
}

static void begin(DeviceRank *rank, Routine routine, bool timed) {
    profile_begin(enter(rank, NULL), routine, timed);
}

static Timing timing(DeviceRank *rank, int ordinal) {
    return profile_timing(enter(rank, NULL), ordinal);
}

static void prepare(DeviceRank *opaque, Context *owner, Command *command) {
    CudaRank *rank = enter(opaque, command->step);
    switch (step_class(command->step)) {
    case STEP_CLASS_KERNEL:
        kernel_prepare(rank, owner, command);
        break;
    case STEP_CLASS_MATMUL:
        matmul_prepare(rank, owner, command);
        break;
    case STEP_CLASS_COLLECTIVE:
        collective_prepare(rank, owner, command);
    }
}

static void compute(CudaRank *rank, const Command *command, void (*queue)(CudaRank *, const Command *)) {
    profile_start_lap(rank, rank->stream);
    queue(rank, command);
    profile_end_lap(rank, rank->stream);
}

static void execute(DeviceRank *opaque, const Command *command) {
    const Step *step = command->step;
    CudaRank *rank = enter(opaque, step);
    transit_note_commands(rank);
    profile_enter(rank, step);
    switch (step_class(step)) {
    case STEP_CLASS_KERNEL:
        compute(rank, command, kernel_execute);
        break;
    case STEP_CLASS_MATMUL:
        compute(rank, command, matmul_execute);
        break;
    case STEP_CLASS_COLLECTIVE:
        collective_execute(rank, command->prepared);
    }
    profile_leave(rank);
}

static void join(DeviceRank *rank, const Command *collective) {
    collective_join(enter(rank, collective->step), collective->prepared);
}

static Recording *record(DeviceRank *rank, Context *owner, void (*queue)(Context *, void *), void *argument) {
    return replay_record(enter(rank, NULL), owner, queue, argument);
}

static void replay(DeviceRank *rank, const Recording *recording) {
    replay_launch(enter(rank, NULL), recording);
}

static void reserve_transit(DeviceRank *rank, TransitNeeds needs) {
    transit_reserve(enter(rank, NULL), needs);
}

static void expect_download(DeviceRank *rank, DevicePointer source, int64_t bytes) {
    transit_expect(enter(rank, NULL), source, bytes);
}

static void hold_uploads(DeviceRank *rank, void (*body)(Context *, void *), void *argument) {
    transit_hold_uploads(enter(rank, NULL), body, argument);
}

static bool apply_uploads(DeviceRank *rank) {
    return transit_apply_uploads(enter(rank, NULL));
}

const DeviceKind *cuda_device(Context *context) {
    static const DeviceKind kind = {.open = open_device,
                                    .gate = gate,
                                    .describe = describe,
                                    .open_rank = open_rank,
                                    .require_room = require_room,
                                    .allocate = allocate_buffer,
                                    .upload = upload,
                                    .download = download,
                                    .prepare = prepare,
                                    .execute = execute,
                                    .join = join,
                                    .finish = finish,
                                    .begin = begin,
                                    .timing = timing,
                                    .record = record,
                                    .replay = replay,
                                    .reserve_transit = reserve_transit,
                                    .expect_download = expect_download,
                                    .hold_uploads = hold_uploads,
                                    .apply_uploads = apply_uploads};
    driver_load(context);
    return &kind;
}
