// What the loading of weights queues on a rank's stream.
#include "runtime/cuda/state.h"

#include <assert.h>
#include <sys/param.h>

static_assert(DTYPE_F32 == 0 && DTYPE_BF16 == 1 && DTYPE_F16 == 2, "convert.cu has these numbers");

enum { BLOCK_THREADS = 256, THREAD_ELEMENTS = 8 };

void loading_upload(CudaRank *rank, DevicePointer destination, const void *source, int64_t bytes) {
    CUDA_CALL(rank, cuMemcpyHtoDAsync, destination, source, (size_t)bytes, rank->stream);
}

void loading_clear(CudaRank *rank, DevicePointer destination, int64_t bytes) {
    CUDA_CALL(rank, cuMemsetD8Async, destination, 0, (size_t)bytes, rank->stream);
}

void loading_convert(CudaRank *rank, const Conversion *conversion) {
    Conversion own = *conversion;
    if (!rank->convert)
        CUDA_CALL(rank, cuModuleGetFunction, &rank->convert, rank->gpu->converter, "sc_convert");
    rank_launch(rank, rank->stream, rank->convert, howmany(own.count, BLOCK_THREADS * THREAD_ELEMENTS),
                BLOCK_THREADS,
                (void *[]){&own.destination, &own.source, &own.count, &own.from, &own.declared, &own.stored});
}
