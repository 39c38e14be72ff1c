// A rank's stream: launching on it, waiting for it, and reporting its errors.
#include "runtime/cuda/state.h"

#include <sys/param.h>

void rank_fail(CudaRank *rank, const char *call, const char *reason) {
    const CudaDevice *device = rank->device;
    const Step *step = rank->step;
    Text place = {.context = rank->context};
    text_printf(&place, "on rank %d (GPU %d)", (int)(rank - device->ranks), (int)(rank->gpu - device->gpus));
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

void rank_launch(CudaRank *rank, CUfunction kernel, int64_t blocks, int threads, void **arguments) {
    if (blocks > 0)
        CUDA_CALL(rank, cuLaunchKernel, kernel, (unsigned)MIN(blocks, INT32_MAX), 1, 1, (unsigned)threads, 1,
                  1, 0, rank->stream, arguments, NULL);
}

// Without NCCL nothing on a stream waits for work that is yet to be queued, so blocking is safe.
void rank_wait(CudaRank *rank) {
    if (rank->communicator)
        communicator_wait(rank);
    else
        CUDA_CALL(rank, cuStreamSynchronize, rank->stream);
}

void rank_settle(CudaRank *rank) {
    if (rank->communicator)
        communicator_settle(rank);
    if (rank->stream)
        rank->device->driver->cuStreamSynchronize(rank->stream);
}
