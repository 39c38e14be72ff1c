// Copies and memsets, which return as early as NVIDIA's "API synchronization behavior" allows.
#include "tests/gpusim/driver/sim.h"

#include <stdlib.h>
#include <string.h>

// One side of a copy. The context is NULL on the host.
typedef struct {
    CUcontext context;
    uintptr_t address;
} Side;

typedef struct {
    Work work;
    Side destination, source;
    size_t bytes;
    char staged[]; // a pageable source
} Copy;

typedef struct {
    Work work;
    uintptr_t address;
    size_t count, width;
    uint32_t value;
} Fill;

static Side on_host(const void *address) {
    return (Side){NULL, (uintptr_t)address};
}

static Side on_device(CUdeviceptr address) {
    return (Side){sim_current, address};
}

static bool is_pageable(Side side) {
    return !side.context && side.address && !sim_find_allocation(side.address);
}

static CUresult visit_sides(const Copy *copy, __typeof__(sim_check_range) *visit) {
    if (!is_pageable(copy->source))
        TRY(visit(copy->source.context, "the source", copy->source.address, copy->bytes));
    if (!is_pageable(copy->destination))
        TRY(visit(copy->destination.context, "the destination", copy->destination.address, copy->bytes));
    return CUDA_SUCCESS;
}

static CUresult run_copy(Work *work) {
    const Copy *copy = (Copy *)work;
    bool pageable = is_pageable(copy->source) || is_pageable(copy->destination);
    REQUIRE(!(work->captured && pageable), CUDA_ERROR_NOT_SUPPORTED,
            "a graph that copies pageable memory is not modelled");
    TRY(visit_sides(copy, sim_open_range));
    const char *source = is_pageable(copy->source) ? copy->staged : (char *)copy->source.address;
    memcpy((void *)copy->destination.address, source, copy->bytes);
    return CUDA_SUCCESS;
}

static CUresult copy_async(Side destination, Side source, size_t bytes, CUstream stream) {
    TRY(sim_resolve_stream(sim_current, &stream));
    if (!bytes)
        return CUDA_SUCCESS;
    size_t staged = is_pageable(source) ? bytes : 0;
    Copy header = {
        {.bytes = sizeof header + staged, .run = run_copy, .is_copy = true}, destination, source, bytes};
    TRY(visit_sides(&header, sim_check_range));
    REQUIRE(source.address + bytes <= destination.address || destination.address + bytes <= source.address,
            CUDA_ERROR_INVALID_VALUE, "the source and the destination overlap");
    sim_counts.pageable_copies += is_pageable(source) || is_pageable(destination);
    sim_counts.bytes_beside += !source.context && sim_runs_beside(stream) ? (int64_t)bytes : 0;
    Copy *copy = sim_resize(NULL, header.work.bytes);
    *copy = header;
    memcpy(copy->staged, (void *)source.address, staged);
    CUresult status = sim_enqueue(stream, &copy->work);
    free(copy);
    TRY(status);
    return is_pageable(destination) ? sim_synchronize_stream(stream) : CUDA_SUCCESS;
}

// Despite their names, these calls wait for the copy only where the host's own memory takes part.
static CUresult copy_on_legacy_stream(Side destination, Side source, size_t bytes) {
    TRY(sim_check_unsafe_call());
    CUstream stream = NULL;
    TRY(sim_resolve_stream(sim_current, &stream));
    if (is_pageable(source))
        TRY(sim_synchronize_stream(stream));
    TRY(copy_async(destination, source, bytes, stream));
    bool waits = !destination.context || (!source.context && !is_pageable(source));
    return waits ? sim_synchronize_stream(stream) : CUDA_SUCCESS;
}

CUresult cuMemcpyHtoD(CUdeviceptr destination, const void *source, size_t bytes) {
    CONTEXT_CALL;
    return copy_on_legacy_stream(on_device(destination), on_host(source), bytes);
}

CUresult cuMemcpyDtoH(void *destination, CUdeviceptr source, size_t bytes) {
    CONTEXT_CALL;
    return copy_on_legacy_stream(on_host(destination), on_device(source), bytes);
}

CUresult cuMemcpyDtoD(CUdeviceptr destination, CUdeviceptr source, size_t bytes) {
    CONTEXT_CALL;
    return copy_on_legacy_stream(on_device(destination), on_device(source), bytes);
}

CUresult cuMemcpyPeer(CUdeviceptr destination, CUcontext to, CUdeviceptr source, CUcontext from,
                      size_t bytes) {
    CONTEXT_CALL;
    REQUIRE(to && from, CUDA_ERROR_INVALID_CONTEXT, "a context is null");
    return copy_on_legacy_stream((Side){to, destination}, (Side){from, source}, bytes);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr destination, const void *source, size_t bytes, CUstream stream) {
    CONTEXT_CALL;
    return copy_async(on_device(destination), on_host(source), bytes, stream);
}

CUresult cuMemcpyDtoHAsync(void *destination, CUdeviceptr source, size_t bytes, CUstream stream) {
    CONTEXT_CALL;
    return copy_async(on_host(destination), on_device(source), bytes, stream);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr destination, CUdeviceptr source, size_t bytes, CUstream stream) {
    CONTEXT_CALL;
    return copy_async(on_device(destination), on_device(source), bytes, stream);
}

CUresult cuMemcpyPeerAsync(CUdeviceptr destination, CUcontext to, CUdeviceptr source, CUcontext from,
                           size_t bytes, CUstream stream) {
    CONTEXT_CALL;
    REQUIRE(to && from, CUDA_ERROR_INVALID_CONTEXT, "a context is null");
    return copy_async((Side){to, destination}, (Side){from, source}, bytes, stream);
}

static CUresult run_fill(Work *work) {
    const Fill *fill = (Fill *)work;
    TRY(sim_open_range(work->context, "the destination", fill->address, fill->count * fill->width));
    for (size_t i = 0; i < fill->count; i++)
        memcpy((char *)fill->address + i * fill->width, &fill->value, fill->width);
    return CUDA_SUCCESS;
}

static CUresult fill_async(CUdeviceptr address, uint32_t value, size_t width, size_t count, CUstream stream) {
    TRY(sim_resolve_stream(sim_current, &stream));
    if (!count)
        return CUDA_SUCCESS;
    REQUIRE(address % width == 0, CUDA_ERROR_INVALID_VALUE, "the destination is not aligned to %zu bytes",
            width);
    TRY(sim_check_range(sim_current, "the destination", address,
                        count > SIZE_MAX / width ? SIZE_MAX : count * width));
    Fill fill = {{.bytes = sizeof fill, .run = run_fill}, address, count, width, value};
    return sim_enqueue(stream, &fill.work);
}

#define DEFINE_MEMSET(name, Value)                                    \
    CUresult name(CUdeviceptr address, Value value, size_t count) {   \
        CONTEXT_CALL;                                                 \
        TRY(sim_check_unsafe_call());                                 \
        return fill_async(address, value, sizeof value, count, NULL); \
    }
#define DEFINE_ASYNC_MEMSET(name, Value)                                             \
    CUresult name(CUdeviceptr address, Value value, size_t count, CUstream stream) { \
        CONTEXT_CALL;                                                                \
        return fill_async(address, value, sizeof value, count, stream);              \
    }

DEFINE_MEMSET(cuMemsetD8, unsigned char)
DEFINE_MEMSET(cuMemsetD16, unsigned short)
DEFINE_MEMSET(cuMemsetD32, unsigned)
DEFINE_ASYNC_MEMSET(cuMemsetD8Async, unsigned char)
DEFINE_ASYNC_MEMSET(cuMemsetD16Async, unsigned short)
DEFINE_ASYNC_MEMSET(cuMemsetD32Async, unsigned)
