// The lock, messages and handles.
#include "tests/gpusim/driver/sim.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

// In nanoseconds. A wait also polls, since a rank that joins from another process signals nothing here.
static const int64_t SECOND = 1000000000, POLL_INTERVAL = 5000000;

_Thread_local const char *sim_call;
Handle *sim_newest_handle;
SimCounts sim_counts;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static _Thread_local char last_report[1024];

int sim_lock(const char *call) {
    sim_call = call;
    return pthread_mutex_lock(&lock);
}

void sim_unlock(int *unused) {
    (void)unused;
    sim_close_memory();
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
}

static int64_t now_in_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

bool sim_wait(bool (*ready)(void *), void *argument) {
    int64_t deadline = now_in_nanoseconds() + sim_settings.timeout * SECOND;
    for (bool first = true; !ready(argument); first = false) {
        int64_t now = now_in_nanoseconds(), wake = now + POLL_INTERVAL;
        REQUIRE(now < deadline, false, "hangs: %s in %ld s",
                sim_settings.fault == FAULT_KERNEL_HANGS ? "a kernel or another rank has not ended"
                                                         : "another rank has not made the matching call",
                sim_settings.timeout);
        sim_close_memory();
        if (first)
            pthread_cond_broadcast(&changed);
        pthread_cond_clockwait(&changed, &lock, CLOCK_MONOTONIC,
                               &(struct timespec){wake / SECOND, wake % SECOND});
    }
    return true;
}

void sim_report(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(last_report, sizeof last_report, format, arguments);
    va_end(arguments);
    fprintf(stderr, "gpusim: %s: %s\n", sim_call, last_report);
}

const char *sim_last_report(void) {
    return last_report;
}

void *sim_resize(void *memory, size_t bytes) {
    void *resized = memory ? realloc(memory, bytes) : calloc(1, bytes);
    if (!resized) {
        sim_report("the host cannot allocate %zu bytes", bytes);
        abort();
    }
    return resized;
}

void *sim_copy(const void *memory, size_t bytes) {
    return memcpy(sim_resize(NULL, bytes), memory, bytes);
}

void *sim_new_handle(const char *kind, size_t bytes, CUcontext context) {
    Handle *handle = sim_resize(NULL, bytes);
    *handle = (Handle){.older = sim_newest_handle, .kind = kind, .context = context};
    return sim_newest_handle = handle;
}

CUresult sim_check_handle(const void *pointer, const char *kind) {
    const Handle *handle = pointer;
    REQUIRE((uintptr_t)handle >= PAGE_BYTES && handle->kind && !strcmp(handle->kind, kind),
            CUDA_ERROR_INVALID_HANDLE, "%p is not a valid %s", pointer, kind);
    REQUIRE(!handle->destroyed, CUDA_ERROR_INVALID_HANDLE, "the %s was destroyed", kind);
    return CUDA_SUCCESS;
}

CUresult sim_check_own_handle(const void *pointer, const char *kind) {
    const Handle *handle = pointer;
    TRY(sim_check_handle(handle, kind));
    REQUIRE(handle->context == sim_current, CUDA_ERROR_INVALID_HANDLE,
            "the %s belongs to device %d, but the current context is that of device %d", kind,
            handle->context->device, sim_current->device);
    return CUDA_SUCCESS;
}

CUresult sim_destroy_own_handle(void *handle, const char *kind) {
    TRY(sim_check_own_handle(handle, kind));
    ((Handle *)handle)->destroyed = true;
    return CUDA_SUCCESS;
}

static const struct {
    CUresult code;
    const char *name, *meaning;
} errors[] = {
#define ERROR(name, meaning) \
    { CUDA_ERROR_##name, "CUDA_ERROR_" #name, meaning }
    {CUDA_SUCCESS, "CUDA_SUCCESS", "no error"},
    ERROR(INVALID_VALUE, "invalid argument"),
    ERROR(OUT_OF_MEMORY, "out of memory"),
    ERROR(NOT_INITIALIZED, "the driver is not initialised"),
    ERROR(NO_DEVICE, "no CUDA device was found"),
    ERROR(INVALID_DEVICE, "invalid device ordinal"),
    ERROR(INVALID_IMAGE, "invalid kernel image"),
    ERROR(INVALID_CONTEXT, "invalid context"),
    ERROR(NO_BINARY_FOR_GPU, "the kernel image is for another device"),
    ERROR(INVALID_HANDLE, "invalid handle"),
    ERROR(ILLEGAL_STATE, "not allowed in the present state"),
    ERROR(NOT_FOUND, "no such symbol"),
    ERROR(NOT_READY, "not ready"),
    ERROR(ILLEGAL_ADDRESS, "illegal memory access"),
    ERROR(LAUNCH_TIMEOUT, "the work never finished"),
    ERROR(CONTEXT_IS_DESTROYED, "the context was destroyed"),
    ERROR(MISALIGNED_ADDRESS, "misaligned address"),
    ERROR(LAUNCH_FAILED, "the launch failed"),
    ERROR(NOT_SUPPORTED, "not supported"),
    ERROR(STREAM_CAPTURE_UNSUPPORTED, "not allowed during a capture"),
    ERROR(STREAM_CAPTURE_INVALIDATED, "an earlier error spoiled the capture"),
    ERROR(STREAM_CAPTURE_MERGE, "two captures would merge"),
    ERROR(STREAM_CAPTURE_UNMATCHED, "the capture began on another stream"),
    ERROR(STREAM_CAPTURE_UNJOINED, "the capture has a stream that was not joined"),
    ERROR(STREAM_CAPTURE_ISOLATION, "a dependency would cross the capture's boundary"),
    ERROR(STREAM_CAPTURE_IMPLICIT, "the legacy stream would depend on a capture"),
    ERROR(CAPTURED_EVENT, "the event was recorded in a capture"),
    ERROR(STREAM_CAPTURE_WRONG_THREAD, "the capture began on another thread"),
#undef ERROR
};

static CUresult describe_error(CUresult code, bool by_name, const char **text) {
    *text = NULL;
    for (int i = 0; i < COUNT_OF(errors); i++)
        if (errors[i].code == code)
            *text = by_name ? errors[i].name : errors[i].meaning;
    return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorName(CUresult code, const char **text) {
    return describe_error(code, true, text);
}

CUresult cuGetErrorString(CUresult code, const char **text) {
    return describe_error(code, false, text);
}
