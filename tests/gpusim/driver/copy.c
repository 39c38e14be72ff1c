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
    size_t bytes;
    unsigned char value;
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
        PASS_ON(visit(copy->source.context, "the source", copy->source.address, copy->bytes));
    if (!is_pageable(copy->destination))
        PASS_ON(visit(copy->destination.context, "the destination", copy->destination.address, copy->bytes));
    return CUDA_SUCCESS;
}

static CUresult run_copy(Work *work) {
    const Copy *copy = (Copy *)work;
    bool pageable = is_pageable(copy->source) || is_pageable(copy->destination);
    REQUIRE(!(work->captured && pageable), CUDA_ERROR_NOT_SUPPORTED,
            "a graph that copies pageable memory is not modelled");
    PASS_ON(visit_sides(copy, sim_open_range));
    const char *source = is_pageable(copy->source) ? copy->staged : (char *)copy->source.address;
    memcpy((void *)copy->destination.address, source, copy->bytes);
    return CUDA_SUCCESS;
}

static CUresult copy_async(Side destination, Side source, size_t bytes, CUstream stream) {
    PASS_ON(sim_check_stream(sim_current, stream));
    if (!bytes)
        return CUDA_SUCCESS;
    size_t staged = is_pageable(source) ? bytes : 0;
    Copy header = {
        {.bytes = sizeof header + staged, .run = run_copy, .is_copy = true}, destination, source, bytes};
    PASS_ON(visit_sides(&header, sim_check_range));
    REQUIRE(source.address + bytes <= destination.address || destination.address + bytes <= source.address,
            CUDA_ERROR_INVALID_VALUE, "the source and the destination overlap");
    sim_counts.pageable_copies += is_pageable(source) || is_pageable(destination);
    sim_counts.bytes_to_host += destination.context ? 0 : (int64_t)bytes;
    sim_counts.bytes_beside += !source.context && sim_runs_beside(stream) ? (int64_t)bytes : 0;
    Copy *copy = sim_resize(NULL, header.work.bytes);
    *copy = header;
    memcpy(copy->staged, (void *)source.address, staged);
    CUresult status = sim_enqueue(stream, &copy->work);
    free(copy);
    PASS_ON(status);
    return is_pageable(destination) ? sim_synchronize_stream(stream) : CUDA_SUCCESS;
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
    PASS_ON(sim_open_range(work->context, "the destination", fill->address, fill->bytes));
    memset((void *)fill->address, fill->value, fill->bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t bytes, CUstream stream) {
    STREAM_CALL(stream);
    if (!bytes)
        return CUDA_SUCCESS;
    PASS_ON(sim_check_range(sim_current, "the destination", address, bytes));
    Fill fill = {{.bytes = sizeof fill, .run = run_fill}, address, bytes, value};
    return sim_enqueue(stream, &fill.work);
}
