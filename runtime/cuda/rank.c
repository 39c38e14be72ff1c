// A rank's streams: launching on them, waiting for them, and reporting their errors.
#include "runtime/cuda/state.h"

#include <sys/param.h>

void rank_fail(CudaRank *rank, const char *call, const char *reason) {
    const Step *step = rank->step;
    Text place = {.context = rank->context};
    text_printf(&place, "on rank %d (GPU %d)", rank->index, rank->gpu->ordinal);
    if (step && step->layer && *step->layer)
        text_printf(&place, ", in layer '%s'", step->layer);
    if (step && step->site && *step->site)
        text_printf(&place, ", at %s", step->site);
    throw_error(rank->context, "%s failed %s: %s", call, text_string(&place), reason);
}

void rank_check(CudaRank *rank, const char *call, CUresult result) {
    if (result == CUDA_SUCCESS)
        return;
    if (result != CUDA_ERROR_OUT_OF_MEMORY)
        rank->device->faulted = true;
    rank_fail(rank, call, driver_error_text(rank->context, rank->device->driver, result));
}

CUfunction rank_find_kernel(CudaRank *rank, const char *name) {
    CUfunction kernel = NULL;
    CUresult result = rank->device->driver->cuModuleGetFunction(&kernel, rank->gpu->module, name);
    if (result != CUDA_SUCCESS)
        rank_check(rank, format_string(rank->context, "cuModuleGetFunction of '%s'", name), result);
    return kernel;
}

typedef struct {
    const Driver *driver;
    CUevent handle;
} OwnedEvent;

static void release_event(void *resource) {
    const OwnedEvent *event = resource;
    event->driver->cuEventDestroy(event->handle);
}

static CUevent create_event(CudaRank *rank, Context *owner, unsigned flags) {
    OwnedEvent *event = NEW(owner, OwnedEvent);
    event->driver = rank->device->driver;
    CUDA_CALL(rank, cuEventCreate, &event->handle, flags);
    defer(owner, release_event, event);
    return event->handle;
}

CUevent rank_create_event(CudaRank *rank, Context *owner) {
    return create_event(rank, owner, CU_EVENT_DISABLE_TIMING);
}

CUevent rank_create_timed_event(CudaRank *rank, Context *owner) {
    return create_event(rank, owner, CU_EVENT_DEFAULT);
}

static bool overlaps_collectives(const Executable *executable) {
    VEC_EACH (step, &executable->steps)
        if (step->needed_by)
            return true;
    return false;
}

void rank_open_streams(CudaRank *rank) {
    CUDA_CALL(rank, cuStreamCreate, &rank->stream, CU_STREAM_NON_BLOCKING);
    rank->collective_stream = rank->stream;
    if (overlaps_collectives(rank->device->executable)) {
        CUDA_CALL(rank, cuStreamCreate, &rank->collective_stream, CU_STREAM_NON_BLOCKING);
        rank->handover = rank_create_event(rank, rank->context);
    }
}

void rank_close_streams(CudaRank *rank) {
    if (rank->collective_stream != rank->stream)
        rank->device->driver->cuStreamDestroy(rank->collective_stream);
    if (rank->stream)
        rank->device->driver->cuStreamDestroy(rank->stream);
}

void rank_launch(CudaRank *rank, CUstream stream, CUfunction kernel, int64_t blocks, int threads,
                 void **arguments) {
    if (blocks > 0)
        CUDA_CALL(rank, cuLaunchKernel, kernel, (unsigned)MIN(blocks, INT32_MAX), 1, 1, (unsigned)threads, 1,
                  1, 0, stream, arguments, NULL);
}

// The collective stream comes last, or the simulator would hide a missing join.
CUresult rank_ask_streams(const CudaRank *rank, CUresult (*ask)(CUstream)) {
    CUresult result = ask(rank->stream);
    return result != CUDA_SUCCESS || rank->collective_stream == rank->stream ? result
                                                                             : ask(rank->collective_stream);
}

// Without NCCL nothing on a stream waits for work that is yet to be queued, so blocking is safe.
void rank_wait(CudaRank *rank) {
    if (communicators_are_open(rank))
        communicators_wait(rank, UNTIL_STREAMS_IDLE);
    else
        rank_check(rank, "cuStreamSynchronize",
                   rank_ask_streams(rank, rank->device->driver->cuStreamSynchronize));
    transit_note_idle(rank);
}

void rank_settle(CudaRank *rank) {
    if (communicators_are_open(rank))
        communicators_settle(rank);
    if (rank->stream)
        rank_ask_streams(rank, rank->device->driver->cuStreamSynchronize);
}
