// The CUDA device beside other threads that use the driver, on the simulator.
#include "tests/cuda/steps.h"
#include "tests/gpusim/counts.h"
#include "tests/harness.h"

#include <cuda.h>
#include <pthread.h>

static CUcontext use_gpu(CUdevice gpu) {
    CUcontext context = NULL;
    ck_assert(!cuInit(0) && !cuDevicePrimaryCtxRetain(&context, gpu) && !cuCtxSetCurrent(context));
    return context;
}

static void take_maximum(RigRank *rank, const void *unused) {
    (void)unused;
    DevicePointer addresses[] = {rig_put(rank, &(float){-(float)rank->member->index - 1}, 4, 0),
                                 rig_blank(rank, 4, 0)};
    int64_t sizes[] = {1};
    RIG_STEP(rank, (Step){.kind = STEP_ALLREDUCE_MAX}, addresses, sizes);
    require_close(rank->context, "the maximum", 0, *(float *)rig_fetch(rank, addresses[1], 4), -1, 0);
}

// The ranks are on GPUs 0 and 1, so the caller's context is one of theirs, or another.
TEST(the_caller_keeps_its_context_and_its_capture) {
    CUcontext own = use_gpu(2 * _i), current = NULL;
    CUstream stream = NULL;
    ck_assert(!cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING) &&
              !cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    Context *context = context_child(test_context);
    rig_run(rig_open(context, (RigSetup){.ranks = 2}), take_maximum, NULL);
    ck_assert(!cuCtxGetCurrent(&current) && current == own);
    context_destroy(context);
    ck_assert(!cuCtxGetCurrent(&current) && current == own);
    ck_assert_int_eq(cuStreamEndCapture(stream, &(CUgraph){NULL}), CUDA_SUCCESS);
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    ck_assert(!cuThreadExchangeStreamCaptureMode(&mode) && mode == CU_STREAM_CAPTURE_MODE_GLOBAL);
}

static void *wait_for_the_gpu(void *unused) {
    use_gpu(0);
    cuCtxSynchronize();
    return unused;
}

typedef struct {
    RigRank *rank;
    const Command *commands[2];
    int disturbed_before; // a command's index, or 2 for the end
} Sequence;

static void queue_sequence(Context *context, void *argument) {
    (void)context;
    const Sequence *sequence = argument;
    for (int i = 0; i <= COUNT_OF(sequence->commands); i++) {
        pthread_t thread;
        if (i == sequence->disturbed_before)
            ck_assert(!pthread_create(&thread, NULL, wait_for_the_gpu, NULL) && !pthread_join(thread, NULL));
        if (i < COUNT_OF(sequence->commands))
            sequence->rank->kind->execute(sequence->rank->device, sequence->commands[i]);
    }
}

static void record_beside_a_wait(RigRank *rank, const void *disturbed_before) {
    DevicePointer number = rig_put(rank, (int64_t[]){3, 0}, 16, 0), copy = number + 8;
    Sequence sequence = {
        rank,
        {rig_prepare(rank, (Step){.kind = STEP_KERNEL}, (DevicePointer[]){number, number, number}, 3,
                     (int64_t[]){1, 1, 1, false}, 4),
         rig_prepare(rank, (Step){.kind = STEP_ALLGATHER, .dtype = DTYPE_I64},
                     (DevicePointer[]){number, copy}, 2, (int64_t[]){1}, 1)},
        *(const int *)disturbed_before};
    ck_assert_ptr_null(rank->kind->record(rank->device, rank->context, queue_sequence, &sequence));
    sequence.disturbed_before = -1;
    queue_sequence(rank->context, &sequence);
    ck_assert_int_eq(*(int64_t *)rig_fetch(rank, copy, 8), 6);
}

TEST(a_spoiled_capture_leaves_plain_launches) {
    rig_run(open_collectives(test_context, (RigSetup){0}), record_beside_a_wait, &_i);
    assert_contains(notices(), "graph was spoiled");
}

// A launch can block, and then keep another rank from making the NCCL call that it waits for.
TEST(no_kernel_comes_between_the_ranks_nccl_calls) {
    Rig *rig = rig_open(test_context, (RigSetup){.ranks = 3});
    for (int round = 0; round < 10; round++)
        rig_run(rig, take_maximum, NULL);
    SimCounts counts = take_sim_counts();
    ck_assert_int_ge(counts.launches, 10 * 3 * 3);
    ck_assert_int_eq(counts.kernels_amid_collectives, 0);
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, the_caller_keeps_its_context_and_its_capture, 0, 2);
    tcase_add_loop_test(tests, a_spoiled_capture_leaves_plain_launches, 0, 3);
    tcase_add_test(tests, no_kernel_comes_between_the_ranks_nccl_calls);
}
