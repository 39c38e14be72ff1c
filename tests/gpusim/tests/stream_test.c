#include "tests/gpusim/tests/rig.h"

#include <math.h>
#include <pthread.h>

TEST(a_missing_wait_gives_a_wrong_answer) {
    CUstream producer = use_device(0), consumer = new_stream();
    CUdeviceptr array = new_ramp(0, 0), ones = new_ramp(1, 0);
    accumulate(producer, array, ones);
    ck_assert_float_eq(download(array, consumer)[0], 0);
    order_streams(producer, consumer);
    accumulate(producer, array, ones);
    ck_assert_float_eq(download(array, consumer)[0], 1);
    OK(cuCtxSynchronize());
    ck_assert_float_eq(download(array, consumer)[0], 2);
}

TEST(default_streams_are_refused) {
    use_device(0);
    REFUSED(cuStreamCreate(&(CUstream){NULL}, CU_STREAM_DEFAULT), CUDA_ERROR_NOT_SUPPORTED, "not modelled");
    REFUSED(cuMemsetD8Async(new_ramp(0, 0), 0, 1, NULL), CUDA_ERROR_NOT_SUPPORTED, "default streams");
}

TEST(a_kernel_reaches_mapped_memory_when_its_event_is_awaited) {
    CUstream stream = use_device(0);
    float *mapped = NULL;
    CUevent first = NULL;
    OK(cuMemHostAlloc((void **)&mapped, 2 * BYTES, CU_MEMHOSTALLOC_DEVICEMAP));
    OK(cuEventCreate(&first, 0));
    OK(launch("sum_block", 1, COUNT, stream, (uintptr_t)mapped, new_ramp(1, 0)));
    OK(cuEventRecord(first, stream));
    OK(launch("sum_block", 1, COUNT, stream, (uintptr_t)(mapped + COUNT), (uintptr_t)mapped));
    ck_assert(isnan(mapped[0]));
    OK(cuEventSynchronize(first));
    ck_assert(mapped[0] == COUNT && isnan(mapped[COUNT]));
    OK(cuStreamSynchronize(stream));
    ck_assert_float_eq(mapped[COUNT], COUNT * COUNT);
}

TEST(pinned_memory_is_used_late_and_pageable_memory_at_once) {
    CUstream stream = use_device(0);
    CUdeviceptr array = new_ramp(0, 0);
    float *pinned = NULL, pageable = 1;
    OK(cuMemHostAlloc((void **)&pinned, 3 * sizeof(float), 0));
    pinned[2] = 1;
    OK(cuMemcpyHtoDAsync(array, &pageable, sizeof(float), stream));
    OK(cuMemcpyHtoDAsync(array + sizeof(float), &pinned[2], sizeof(float), stream));
    OK(cuMemcpyDtoHAsync(pinned, array, 2 * sizeof(float), stream));
    pageable = pinned[2] = 2;
    ck_assert(isnan(pinned[0]));
    ck_assert_int_eq(cuStreamQuery(stream), CUDA_ERROR_NOT_READY);
    OK(cuStreamQuery(stream));
    ck_assert_float_eq(pinned[0], 1);
    ck_assert_float_eq(pinned[1], pageable);
}

TEST(events_finish_when_polled) {
    CUstream stream = use_device(0);
    CUdeviceptr array = new_ramp(1, 0);
    CUevent start = new_event(), end = new_event();
    OK(cuEventQuery(end));
    OK(cuEventRecord(start, stream));
    accumulate(stream, array, array);
    OK(cuEventRecord(end, stream));
    float milliseconds = 0;
    ck_assert_int_eq(cuEventElapsedTime(&milliseconds, start, end), CUDA_ERROR_NOT_READY);
    ck_assert_int_eq(cuEventQuery(end), CUDA_ERROR_NOT_READY);
    OK(cuEventQuery(end));
    OK(cuEventElapsedTime(&milliseconds, start, end));
    ck_assert_float_eq(download(array, new_stream())[0], 2);
    OK(cuEventDestroy(end));
    REFUSED(cuEventQuery(end), CUDA_ERROR_INVALID_HANDLE, "the event was destroyed");
}

TEST(polling_an_event_runs_only_what_it_follows_however_much_is_added) {
    CUstream stream = use_device(0);
    CUdeviceptr array = new_ramp(1, 0);
    CUevent event = new_event();
    accumulate(stream, array, array);
    OK(cuEventRecord(event, stream));
    ck_assert_int_eq(cuEventQuery(event), CUDA_ERROR_NOT_READY);
    accumulate(stream, array, array);
    OK(cuEventQuery(event));
    ck_assert_float_eq(download(array, new_stream())[0], 2);
}

static CUstream begin_capture(CUstream stream, CUstreamCaptureMode mode) {
    kernel("accumulate");
    OK(cuStreamBeginCapture(stream, mode));
    return stream;
}

// With _i = 1, the side stream is joined only after its result is read.
TEST(a_graph_keeps_the_captured_order_and_no_more) {
    CUstream stream = use_device(0), side = new_stream();
    CUdeviceptr ones = new_ramp(1, 0), count = new_ramp(0, 0), total = new_ramp(0, 0);
    order_streams(begin_capture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL), side);
    accumulate(side, count, ones);
    if (!_i)
        order_streams(side, stream);
    accumulate(stream, total, count);
    order_streams(side, stream);
    CUgraph graph = NULL;
    CUgraphExec executable = NULL;
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuGraphInstantiate(&executable, graph, 0));
    OK(cuGraphDestroy(graph));
    OK(cuCtxSynchronize());
    ck_assert_float_eq(download(count, stream)[0], 0);
    for (int i = 0; i < 3; i++)
        OK(cuGraphLaunch(executable, stream));
    ck_assert_float_eq(download(total, stream)[0], _i ? 0 + 1 + 2 : 1 + 2 + 3);

    OK(cuMemFree(ones));
    OK(cuGraphLaunch(executable, stream));
    REFUSED(cuStreamSynchronize(stream), CUDA_ERROR_ILLEGAL_ADDRESS, "freed memory");
}

TEST(each_launch_records_an_external_event) {
    CUstream stream = use_device(0), side = new_stream();
    CUdeviceptr array = new_ramp(1, 0);
    CUevent event = new_event();
    REFUSED(cuEventRecordWithFlags(event, stream, CU_EVENT_RECORD_EXTERNAL), CUDA_ERROR_ILLEGAL_STATE,
            "outside a capture");
    order_streams(begin_capture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL), side);
    OK(cuEventRecordWithFlags(event, side, CU_EVENT_RECORD_EXTERNAL));
    CUgraph graph = NULL;
    REFUSED(cuStreamEndCapture(stream, &graph), CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "not joined");

    accumulate(begin_capture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL), array, array);
    OK(cuEventRecordWithFlags(event, stream, CU_EVENT_RECORD_EXTERNAL));
    CUgraphExec executable = NULL;
    OK(cuStreamEndCapture(stream, &graph) || cuGraphInstantiate(&executable, graph, 0));
    for (int launches = 1; launches <= 2; launches++) {
        OK(cuGraphLaunch(executable, stream));
        ck_assert_int_eq(cuEventQuery(event), CUDA_ERROR_NOT_READY);
        OK(cuEventQuery(event));
        ck_assert_float_eq(download(array, side)[0], 1 << launches);
    }
    OK(cuEventDestroy(event));
    REFUSED(cuGraphLaunch(executable, stream), CUDA_ERROR_INVALID_HANDLE, "the event was destroyed");
}

static void assert_spoiled(CUstream stream) {
    REFUSED(cuStreamEndCapture(stream, &(CUgraph){0}), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "spoiled");
    begin_capture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
}

TEST(an_illegal_call_spoils_a_capture) {
    CUstream stream = use_device(0);
    CUdeviceptr array = new_ramp(0, 0);
    CUevent outside = new_event(), inside = new_event();
    OK(cuEventRecord(outside, stream));
    const CUresult unsupported = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    begin_capture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    REFUSED(cuMemAlloc(&array, 4), unsupported, "cuMemAlloc_v2: this call is not allowed");
    assert_spoiled(stream);
    REFUSED(cuStreamSynchronize(stream), unsupported, "the host waits");
    assert_spoiled(stream);
    REFUSED(cuCtxSynchronize(), unsupported, "the host waits");
    assert_spoiled(stream);
    REFUSED(cuStreamWaitEvent(stream, outside, 0), CUDA_ERROR_STREAM_CAPTURE_ISOLATION, "from outside");
    assert_spoiled(stream);
    OK(cuEventRecord(inside, stream));
    REFUSED(cuEventQuery(inside), CUDA_ERROR_CAPTURED_EVENT, "an event");
    assert_spoiled(stream);

    CUstream side = new_stream();
    order_streams(stream, side);
    accumulate(side, array, array);
    REFUSED(cuStreamEndCapture(side, &(CUgraph){0}), CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, "another stream");
    REFUSED(cuStreamEndCapture(stream, &(CUgraph){0}), CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "not joined");
}

typedef struct {
    CUcontext context;
    CUstream stream;
    CUresult allocating, ending;
} Bystander;

static void *disturb_capture(void *argument) {
    Bystander *bystander = argument;
    cuCtxSetCurrent(bystander->context);
    bystander->allocating = cuMemAlloc(&(CUdeviceptr){0}, 4);
    bystander->ending = cuStreamEndCapture(bystander->stream, &(CUgraph){0});
    return NULL;
}

TEST(the_capture_mode_decides_what_other_threads_may_do) {
    Bystander bystander = {.stream = begin_capture(use_device(0), _i)};
    OK(cuCtxGetCurrent(&bystander.context));
    pthread_t thread;
    OK(pthread_create(&thread, NULL, disturb_capture, &bystander));
    OK(pthread_join(thread, NULL));
    ck_assert_int_eq(bystander.allocating, _i == CU_STREAM_CAPTURE_MODE_GLOBAL
                                               ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED
                                               : CUDA_SUCCESS);
    ck_assert_int_eq(bystander.ending, _i == CU_STREAM_CAPTURE_MODE_RELAXED
                                           ? CUDA_SUCCESS
                                           : CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
}

void add_stream_tests(TCase *tests) {
    tcase_add_test(tests, a_missing_wait_gives_a_wrong_answer);
    tcase_add_test(tests, default_streams_are_refused);
    tcase_add_test(tests, a_kernel_reaches_mapped_memory_when_its_event_is_awaited);
    tcase_add_test(tests, pinned_memory_is_used_late_and_pageable_memory_at_once);
    tcase_add_test(tests, events_finish_when_polled);
    tcase_add_test(tests, polling_an_event_runs_only_what_it_follows_however_much_is_added);
    tcase_add_loop_test(tests, a_graph_keeps_the_captured_order_and_no_more, 0, 2);
    tcase_add_test(tests, each_launch_records_an_external_event);
    tcase_add_test(tests, an_illegal_call_spoils_a_capture);
    tcase_add_loop_test(tests, the_capture_mode_decides_what_other_threads_may_do, 0, 3);
}
