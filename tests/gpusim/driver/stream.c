// Streams and events. Work runs as late as it may: when the host waits for something that depends on it.
#include "tests/gpusim/driver/stream.h"

#include <stdlib.h>

struct Operation {
    Operation *next;
    Marker awaited;
    Work *work; // or NULL
};

CUstream sim_newest_stream;

CUstream sim_new_stream(CUcontext context, bool blocking) {
    CUstream stream = sim_new_handle("stream", sizeof *stream, context);
    stream->blocking = blocking;
    stream->older = sim_newest_stream;
    return sim_newest_stream = stream;
}

CUresult sim_resolve_stream(CUcontext context, CUstream *stream) {
    REQUIRE(*stream != CU_STREAM_PER_THREAD, CUDA_ERROR_NOT_SUPPORTED, "per-thread streams are not modelled");
    if (!*stream || *stream == CU_STREAM_LEGACY) {
        if (!context->legacy_stream)
            context->legacy_stream = sim_new_stream(context, false);
        *stream = context->legacy_stream;
    }
    TRY(sim_check_handle(*stream, "stream"));
    REQUIRE((*stream)->handle.context == context, CUDA_ERROR_INVALID_HANDLE,
            "the stream belongs to device %d, but the call is for device %d",
            (*stream)->handle.context->device, context->device);
    return CUDA_SUCCESS;
}

Marker sim_end_of(CUstream stream) {
    return (Marker){stream, stream->issued, stream->turn, stream->time};
}

static bool is_past(Marker marker) {
    return !marker.stream || marker.stream->done >= marker.count;
}

static void append(CUstream stream, Marker awaited, Work *work) {
    Operation *operation = sim_copy(&(Operation){NULL, awaited, work}, sizeof *operation);
    *(stream->head ? &stream->tail->next : &stream->head) = operation;
    stream->tail = operation;
    stream->issued++;
}

void sim_issue_wait(CUstream stream, Marker marker) {
    if (stream->time < marker.time)
        stream->time = marker.time;
    if (is_past(marker))
        return;
    append(stream, marker, NULL);
    if (stream->turn < marker.turn)
        stream->turn = marker.turn;
}

bool sim_take_turn(CUstream stream) {
    static uint64_t turns;
    Marker *last = &stream->handle.context->last_turn;
    bool follows = is_past(*last) || stream->turn >= last->turn;
    stream->turn = ++turns;
    *last = sim_end_of(stream);
    return follows;
}

bool sim_runs_beside(CUstream stream) {
    for (CUstream other = sim_newest_stream; other; other = other->older)
        if (other->handle.context == stream->handle.context && other->head && other->time > stream->time)
            return true;
    return false;
}

// The legacy stream and the blocking streams of its context wait for each other.
static CUresult add_implicit_waits(CUstream stream) {
    CUcontext context = stream->handle.context;
    if (stream->blocking && context->legacy_stream)
        sim_issue_wait(stream, sim_end_of(context->legacy_stream));
    if (stream != context->legacy_stream)
        return CUDA_SUCCESS;
    for (CUstream other = sim_newest_stream; other; other = other->older) {
        if (other->handle.context != context || !other->blocking)
            continue;
        if (other->capture)
            return sim_spoil_capture(other->capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                                     "the legacy stream is used");
        sim_issue_wait(stream, sim_end_of(other));
    }
    return CUDA_SUCCESS;
}

CUresult sim_enqueue(CUstream stream, Work *work) {
    work->context = stream->handle.context;
    work->call = work->call ? work->call : sim_call;
    TRY(work->context->fault);
    if (stream->capture)
        return sim_capture_work(stream, work);
    TRY(add_implicit_waits(stream));
    Work *copy = sim_copy(work, work->bytes);
    append(stream, (Marker){0}, copy);
    stream->time++;
    sim_counts.launches += !work->captured && !work->is_copy;
    return copy->on_issue ? copy->on_issue(copy, sim_end_of(stream)) : CUDA_SUCCESS;
}

static CUresult run_operation(const Operation *operation) {
    if (!operation->work)
        return sim_advance(operation->awaited);
    const char *caller = sim_call;
    sim_call = operation->work->call;
    CUresult status = operation->work->run(operation->work);
    sim_call = caller;
    return status;
}

CUresult sim_advance(Marker marker) {
    CUstream stream = marker.stream;
    while (!is_past(marker)) {
        REQUIRE(!stream->advancing, CUDA_ERROR_LAUNCH_TIMEOUT,
                "deadlock: ranks wait for each other's collectives in different orders");
        CUcontext context = stream->handle.context;
        Operation *operation = stream->head;
        stream->advancing = true;
        CUresult status = context->fault ? CUDA_SUCCESS : run_operation(operation);
        stream->advancing = false;
        if (status == CUDA_ERROR_NOT_READY)
            return status;
        if (!context->fault)
            context->fault = status;
        stream->head = operation->next;
        stream->done++;
        free(operation->work);
        free(operation);
        if (status == CUDA_ERROR_LAUNCH_TIMEOUT)
            return status;
    }
    return CUDA_SUCCESS;
}

static bool reaches(void *marker) {
    return sim_advance(*(Marker *)marker) != CUDA_ERROR_NOT_READY;
}

static CUresult wait_for(Marker marker) {
    if (!marker.stream)
        return CUDA_SUCCESS;
    CUcontext context = marker.stream->handle.context;
    sim_counts.waits++;
    if (!sim_wait(reaches, &marker))
        context->fault = CUDA_ERROR_LAUNCH_TIMEOUT;
    return context->fault;
}

// The first poll of new work finds it unfinished, and later ones run it.
static CUresult poll(Marker marker) {
    if (!marker.stream)
        return CUDA_SUCCESS;
    bool finished = is_past(marker) || (marker.count <= marker.stream->polled && reaches(&marker));
    marker.stream->polled = marker.stream->issued;
    TRY(marker.stream->handle.context->fault);
    return finished ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

static CUresult observe_stream(CUstream stream, CUresult (*observe)(Marker)) {
    if (stream->capture)
        return sim_spoil_capture(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                                 "the host waits for the stream");
    TRY(sim_check_unsafe_call());
    if (stream == stream->handle.context->legacy_stream)
        TRY(add_implicit_waits(stream));
    return observe(sim_end_of(stream));
}

CUresult sim_synchronize_stream(CUstream stream) {
    return observe_stream(stream, wait_for);
}

CUresult sim_synchronize_context(CUcontext context) {
    for (CUstream stream = sim_newest_stream; stream; stream = stream->older)
        if (stream->handle.context == context)
            wait_for(sim_end_of(stream));
    return context->fault;
}

CUresult cuCtxSynchronize(void) {
    CONTEXT_CALL;
    for (CUstream stream = sim_newest_stream; stream; stream = stream->older)
        if (stream->handle.context == sim_current && stream->capture)
            return sim_synchronize_stream(stream);
    return sim_synchronize_context(sim_current);
}

CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest) {
    CONTEXT_CALL;
    if (least)
        *least = 0;
    if (greatest)
        *greatest = -5;
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    CONTEXT_CALL;
    REQUIRE(flags <= CU_STREAM_NON_BLOCKING, CUDA_ERROR_INVALID_VALUE, "flags %#x are invalid", flags);
    *stream = sim_new_stream(sim_current, flags == CU_STREAM_DEFAULT);
    return CUDA_SUCCESS;
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority) {
    (void)priority; // a hint that promises no order
    return cuStreamCreate(stream, flags);
}

CUresult cuStreamDestroy(CUstream stream) {
    CONTEXT_CALL;
    TRY(sim_check_own_handle(stream, "stream"));
    if (stream->capture)
        sim_spoil_capture(stream->capture, CUDA_SUCCESS, "the stream is destroyed");
    stream->capture = NULL;
    stream->handle.destroyed = true;
    return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
    STREAM_CALL(stream);
    return observe_stream(stream, wait_for);
}

CUresult cuStreamQuery(CUstream stream) {
    STREAM_CALL(stream);
    CUresult state = observe_stream(stream, poll);
    sim_counts.waits += state == CUDA_SUCCESS;
    return state;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    STREAM_CALL(stream);
    TRY(sim_check_handle(event, "event"));
    REQUIRE(!flags, CUDA_ERROR_NOT_SUPPORTED, "flags %#x are not modelled", flags);
    if (stream->capture || event->capture)
        return sim_capture_wait(stream, event);
    TRY(add_implicit_waits(stream));
    sim_issue_wait(stream, event->marker);
    return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    CONTEXT_CALL;
    REQUIRE(!(flags & ~(CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING)), CUDA_ERROR_NOT_SUPPORTED,
            "flags %#x are not modelled", flags);
    *event = sim_new_handle("event", sizeof **event, sim_current);
    (*event)->timed = !(flags & CU_EVENT_DISABLE_TIMING);
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
    CONTEXT_CALL;
    return sim_destroy_own_handle(event, "event");
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    STREAM_CALL(stream);
    TRY(sim_check_own_handle(event, "event"));
    event->recorded = true;
    event->capture = stream->capture;
    if (stream->capture)
        return sim_capture_record(stream, event);
    TRY(add_implicit_waits(stream));
    event->marker = sim_end_of(stream);
    return CUDA_SUCCESS;
}

CUresult cuEventRecordWithFlags(CUevent event, CUstream stream, unsigned flags) {
    if (flags == CU_EVENT_RECORD_DEFAULT)
        return cuEventRecord(event, stream);
    STREAM_CALL(stream);
    TRY(sim_check_own_handle(event, "event"));
    REQUIRE(flags == CU_EVENT_RECORD_EXTERNAL, CUDA_ERROR_INVALID_VALUE, "flags %#x are invalid", flags);
    REQUIRE(stream->capture, CUDA_ERROR_ILLEGAL_STATE, "an external record is outside a capture");
    return sim_capture_external_record(stream, event);
}

static CUresult observe_event(CUevent event, CUresult (*observe)(Marker)) {
    TRY(sim_check_handle(event, "event"));
    if (event->capture)
        return sim_spoil_capture(event->capture, CUDA_ERROR_CAPTURED_EVENT,
                                 "the host waits for an event that was recorded");
    TRY(sim_check_unsafe_call());
    return observe(event->marker);
}

CUresult cuEventSynchronize(CUevent event) {
    CONTEXT_CALL;
    return observe_event(event, wait_for);
}

// An event before a collective may be asked only once, to learn where a stuck device is.
static CUresult poll_event(Marker marker) {
    CUstream stream = marker.stream;
    if (stream && marker.turn < stream->handle.context->last_turn.turn)
        reaches(&marker);
    return poll(marker);
}

CUresult cuEventQuery(CUevent event) {
    CONTEXT_CALL;
    return observe_event(event, poll_event);
}

static CUresult require_past(Marker marker) {
    return is_past(marker) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

// Time is not modelled: each piece of work counts as a microsecond.
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    CONTEXT_CALL;
    TRY(observe_event(start, require_past));
    TRY(observe_event(end, require_past));
    REQUIRE(start->timed && start->recorded && end->timed && end->recorded, CUDA_ERROR_INVALID_HANDLE,
            "both events must have timing and be recorded");
    *milliseconds = ((float)end->marker.time - (float)start->marker.time) / 1000;
    return CUDA_SUCCESS;
}
