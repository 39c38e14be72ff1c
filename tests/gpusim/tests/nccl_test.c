#include "tests/gpusim/tests/rig.h"

#include <math.h>
#include <nccl.h>
#include <pthread.h>
#include <stdlib.h>

enum { RANKS = 3, BLOCK = 10 };

typedef struct {
    CUcontext context;
    CUstream stream;
    ncclComm_t comm;
    float *in, *out; // in[i] is 100 * rank + i
} Rank;

static Rank ranks[RANKS];
static ncclUniqueId id;

static void open_devices(int devices, int first) {
    for (int i = 0; i < RANKS; i++) {
        ranks[i].stream = use_device(first + i % devices);
        OK(cuCtxGetCurrent(&ranks[i].context));
        ranks[i].in = (float *)new_ramp(100.0f * i, 1);
        ranks[i].out = (float *)new_ramp(-1, 0);
    }
}

static Rank *enter(int index) {
    cuCtxSetCurrent(ranks[index].context);
    return &ranks[index];
}

static ncclResult_t connect_ranks(bool blocking) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = blocking;
    OK(ncclGetUniqueId(&id));
    OK(ncclGroupStart());
    for (int i = 0; i < RANKS; i++)
        OK(ncclCommInitRankConfig(&enter(i)->comm, RANKS, id, i, &config));
    return ncclGroupEnd();
}

static void start_ranks(void) {
    open_devices(RANKS, 0);
    OK(connect_ranks(true));
}

static ncclResult_t poll_state(const Rank *rank) {
    ncclResult_t state = ncclSuccess;
    OK(ncclCommGetAsyncError(rank->comm, &state));
    return state;
}

static ncclResult_t sum(const Rank *rank) {
    return ncclAllReduce(rank->in, rank->out, BLOCK, ncclFloat32, ncclSum, rank->comm, rank->stream);
}

static const float *result_of(int index) {
    return download((CUdeviceptr)enter(index)->out, ranks[index].stream);
}

static void *run_rank(void *argument) {
    Rank *rank = argument;
    int index = (int)(rank - ranks);
    float *out = rank->out;
    bool failed =
        cuCtxSetCurrent(rank->context) || ncclCommInitRank(&rank->comm, RANKS, id, index) || sum(rank) ||
        ncclReduceScatter(rank->in, out + BLOCK, BLOCK, ncclFloat32, ncclMax, rank->comm, rank->stream) ||
        ncclAllGather(rank->in, out + 2 * BLOCK, BLOCK, ncclFloat32, rank->comm, rank->stream) ||
        cuStreamSynchronize(rank->stream) || ncclCommFinalize(rank->comm) || ncclCommDestroy(rank->comm);
    return failed ? rank : NULL;
}

TEST(threads_run_every_collective) {
    open_devices(RANKS, 0);
    OK(ncclGetUniqueId(&id));
    pthread_t threads[RANKS];
    for (int i = 0; i < RANKS; i++)
        OK(pthread_create(&threads[i], NULL, run_rank, &ranks[i]));
    for (int rank = 0; rank < RANKS; rank++) {
        void *failed = NULL;
        OK(pthread_join(threads[rank], &failed) || failed);
        const float *values = result_of(rank);
        for (int i = 0; i < BLOCK; i++) {
            const int expected[] = {300 + 3 * i, 200 + rank * BLOCK + i, i, 100 + i, 200 + i, -1};
            for (int block = 0; block < COUNT_OF(expected); block++)
                ck_assert_float_eq(values[block * BLOCK + i], expected[block]);
        }
    }
}

static float sum_on_devices(int first_device, size_t count, int place) {
    // The 1 survives only if it is added last.
    static const float terms[RANKS] = {0x1p30f, 1, -0x1p30f};
    open_devices(RANKS, first_device);
    OK(connect_ranks(true));
    OK(ncclGroupStart());
    for (int i = 0; i < RANKS; i++) {
        Rank *rank = enter(i);
        OK(ncclAllReduce((float *)new_ramp(terms[i], 0), rank->out, count, ncclFloat32, ncclSum, rank->comm,
                         rank->stream));
    }
    OK(ncclGroupEnd());
    float sum = result_of(0)[place];
    for (int i = 1; i < RANKS; i++)
        ck_assert_float_eq(result_of(i)[place], sum);
    return sum;
}

TEST(the_order_of_a_sum_follows_the_communicator_the_count_and_the_place) {
    float sum = sum_on_devices(0, 2, 0);
    ck_assert_float_eq(sum_on_devices(0, 2, 0), sum);
    ck_assert_float_ne(sum_on_devices(1, 2, 0), sum);
    ck_assert_float_ne(sum_on_devices(RANKS, 2, 0), sum);
    ck_assert_float_ne(sum_on_devices(0, 1, 0), sum);
    ck_assert_float_ne(sum_on_devices(0, 2, 1), sum);
}

TEST(an_algorithm_takes_memory_on_first_use_and_keeps_it) {
    start_ranks();
    size_t before = 0, after = 0, total = 0;
    OK(cuMemGetInfo(&before, &total));
    CUdeviceptr rest = 0;
    Rank *rank = enter(RANKS - 1);
    OK(cuMemAlloc(&rest, before));
    REFUSED(sum(rank), ncclUnhandledCudaError, "the first use of an algorithm");
    OK(cuMemFree(rest));
    OK(sum(rank));
    OK(sum(rank));
    OK(cuMemGetInfo(&after, &total));
    ck_assert_uint_eq(before - after, total / 256);
    OK(ncclCommAbort(rank->comm));
    OK(cuMemGetInfo(&after, &total));
    ck_assert_uint_eq(after, before);
}

TEST(max_drops_a_nan_and_integers_sum_in_place) {
    start_ranks();
    OK(ncclGroupStart());
    for (int i = 0; i < RANKS; i++) {
        Rank *rank = enter(i);
        struct {
            float real;
            int64_t integer;
        } values = {i == _i ? NAN : 5, 0x7fffffffL + i};
        OK(cuMemcpyHtoDAsync((CUdeviceptr)rank->out, &values, sizeof values, rank->stream));
        OK(ncclAllReduce(rank->out, rank->out, 1, ncclFloat32, ncclMax, rank->comm, rank->stream));
        OK(ncclAllReduce(rank->out + 2, rank->out + 2, 1, ncclInt64, ncclSum, rank->comm, rank->stream));
    }
    OK(ncclGroupEnd());
    const float *values = result_of(_i);
    ck_assert_float_eq(values[0], 5);
    ck_assert_mem_eq(values + 2, &(int64_t){3 * 0x7fffffffL + 3}, sizeof(int64_t));
}

TEST(a_non_blocking_communicator_must_be_polled) {
    open_devices(RANKS, 0);
    ck_assert_int_eq(connect_ranks(false), ncclInProgress);
    for (int i = 0; i < RANKS; i++) {
        REFUSED(sum(&ranks[i]), ncclInvalidArgument, "before ncclCommGetAsyncError");
        ck_assert_int_eq(poll_state(&ranks[i]), ncclInProgress);
        OK(poll_state(&ranks[i]));
        ck_assert_int_eq(sum(&ranks[i]), ncclInProgress);
        ck_assert_float_eq(result_of(i)[0], -1);
        ck_assert_int_eq(poll_state(&ranks[i]), ncclInProgress);
        OK(poll_state(&ranks[i]));
    }
    ck_assert_float_eq(result_of(0)[0], 300);
}

TEST(ranks_cannot_share_a_device) {
    open_devices(2, 0);
    REFUSED(connect_ranks(true), ncclInvalidUsage, "ranks 0 and 2 are both on device 0");
    assert_contains(ncclGetLastError(ranks[1].comm), "duplicate GPU");
}

TEST(a_process_with_several_gpus_may_not_replay_collectives) {
    start_ranks();
    Rank *rank = enter(0);
    CUgraph graph = NULL;
    CUgraphExec executable = NULL;
    OK(cuStreamBeginCapture(rank->stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL) || sum(rank));
    OK(cuStreamEndCapture(rank->stream, &graph) || cuGraphInstantiate(&executable, graph, 0));
    REFUSED(cuGraphLaunch(executable, rank->stream), CUDA_ERROR_INVALID_VALUE, "several GPUs");
}

TEST(collectives_must_agree) {
    start_ranks();
    OK(sum(&ranks[0]));
    Rank *rank = enter(1);
    if (_i == 4)
        OK(cuStreamBeginCapture(rank->stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    ncclResult_t result = (_i == 0 ? ncclReduceScatter : ncclAllReduce)(
        rank->in, rank->out, BLOCK + (_i == 1), _i == 2 ? ncclInt64 : ncclFloat32,
        _i == 3 ? ncclMax : ncclSum, rank->comm, rank->stream);
    if (_i == 4) {
        CUgraph graph = NULL;
        CUgraphExec executable = NULL;
        OK(result || cuStreamEndCapture(rank->stream, &graph) || cuGraphInstantiate(&executable, graph, 0));
        REFUSED(cuGraphLaunch(executable, rank->stream), CUDA_ERROR_INVALID_VALUE, "in a graph where rank 0");
    } else {
        REFUSED(result, ncclInvalidUsage, "collectives differ: rank 1 issues");
    }
    ck_assert_int_eq(poll_state(&ranks[2]), ncclInvalidUsage);
    ck_assert_int_eq(cuStreamSynchronize(enter(0)->stream), CUDA_ERROR_LAUNCH_FAILED);
}

TEST(two_communicators_need_one_order) {
    start_ranks();
    Rank others[RANKS] = {ranks[0], ranks[1], ranks[2]};
    OK(connect_ranks(true));
    for (int i = 0; i < RANKS; i++) {
        OK(sum(i ? &ranks[i] : &others[i]));
        OK(sum(i ? &others[i] : &ranks[i]));
    }
    REFUSED(cuStreamSynchronize(enter(0)->stream), CUDA_ERROR_LAUNCH_TIMEOUT, "deadlock");
}

TEST(collectives_on_a_device_need_a_wait_between_their_streams) {
    start_ranks();
    Rank first = ranks[0];
    OK(connect_ranks(true));
    Rank *second = enter(0);
    second->stream = new_stream();
    OK(sum(&first));
    order_streams(first.stream, second->stream);
    OK(sum(second));
    REFUSED(sum(&first), ncclInvalidUsage, "may run beside an earlier one");
}

static ncclResult_t sum_blocks(const Rank *rank, const float *in, int block) {
    return ncclAllReduce(in, rank->out + block * BLOCK, BLOCK, ncclFloat32, ncclSum, rank->comm,
                         rank->stream);
}

TEST(a_group_in_progress_is_wholly_off_its_stream) {
    open_devices(RANKS, 0);
    ck_assert_int_eq(connect_ranks(false), ncclInProgress);
    for (int i = 0; i < RANKS; i++) {
        while (poll_state(&ranks[i]) == ncclInProgress)
            continue;
        OK(ncclGroupStart() || sum(&ranks[i]) || sum_blocks(&ranks[i], ranks[i].in, 1));
        ck_assert_int_eq(ncclGroupEnd(), ncclInProgress);
        ck_assert_float_eq(result_of(i)[BLOCK], -1);
        while (poll_state(&ranks[i]) == ncclInProgress)
            continue;
    }
    ck_assert_float_eq(result_of(0)[BLOCK], 300);
}

TEST(a_race_inside_a_group_fails_all_of_it) {
    start_ranks();
    const Rank *rank = enter(0);
    // The first reads block 2 and writes block 0. The second reads or writes block 0, or writes block 2.
    const float *const sources[] = {rank->out, rank->in, rank->in};
    const int blocks[] = {1, 0, 2};
    OK(ncclGroupStart() || sum_blocks(rank, rank->out + 2 * BLOCK, 0));
    REFUSED(sum_blocks(rank, sources[_i], blocks[_i]), ncclInvalidArgument, "writes another's buffer");
    ck_assert_int_eq(ncclGroupEnd(), ncclInvalidArgument);
    OK(cuStreamQuery(rank->stream));
    for (int i = 0; i < RANKS; i++)
        OK(sum(&ranks[i]));
    ck_assert_float_eq(result_of(0)[0], 300);
}

TEST(ranks_must_group_their_calls_alike) {
    start_ranks();
    OK(ncclGroupStart() || sum(&ranks[0]) || sum_blocks(&ranks[0], ranks[0].in, 1) || ncclGroupEnd());
    OK(sum(&ranks[1]));
    REFUSED(sum_blocks(&ranks[1], ranks[1].in, 1), ncclInvalidUsage, "as call 0 of a group where rank 0");
}

enum { NO_FAULT, STARTS_EARLY, READS_EARLY, OVERWRITES_EARLY, OVERLAP_FAULTS };

// The rank that is awaited first runs its kernels as early as it may, and the others as late.
TEST(each_missing_wait_around_a_collective_gives_a_wrong_answer) {
    start_ranks();
    CUdeviceptr totals[RANKS];
    for (int i = 0; i < RANKS; i++) {
        Rank aside = *enter(i);
        aside.stream = new_stream();
        CUstream stream = ranks[i].stream;
        CUdeviceptr in = (CUdeviceptr)aside.in, out = (CUdeviceptr)aside.out, ones = new_ramp(1, 0);
        totals[i] = new_ramp(0, 0);
        accumulate(stream, in, ones);
        if (_i != STARTS_EARLY)
            order_streams(stream, aside.stream);
        OK(sum(&aside));
        if (_i == READS_EARLY)
            accumulate(stream, totals[i], out);
        if (_i == OVERWRITES_EARLY)
            accumulate(stream, in, ones);
        order_streams(aside.stream, stream);
        if (_i != READS_EARLY)
            accumulate(stream, totals[i], out);
    }
    const float expected[OVERLAP_FAULTS] = {303, 301, -1, 304};
    ck_assert_float_eq(download(totals[0], enter(0)->stream)[0], expected[_i]);
}

TEST(an_abort_waits_for_other_communicators_unless_grouped_with_theirs) {
    setenv("GPUSIM_TIMEOUT", "0", 1);
    start_ranks();
    Rank idle[] = {ranks[0], ranks[1]};
    OK(connect_ranks(true));
    OK(sum(&ranks[0]) || sum(&ranks[1]));
    OK(ncclGroupStart() || ncclCommAbort(idle[0].comm) || ncclCommAbort(ranks[0].comm) || ncclGroupEnd());
    ck_assert_str_eq(reports(), "");
    REFUSED(ncclCommAbort(idle[1].comm), ncclSuccess, "hangs");
}

TEST(a_missing_rank_hangs_the_others_until_they_abort) {
    setenv("GPUSIM_TIMEOUT", "0", 1);
    start_ranks();
    OK(sum(&ranks[0]));
    OK(sum(&ranks[1]));
    OK(ncclCommAbort(ranks[2].comm));
    for (int i = 0; i < 3; i++)
        ck_assert_int_eq(cuStreamQuery(enter(0)->stream), CUDA_ERROR_NOT_READY);
    OK(ncclCommAbort(ranks[0].comm));
    ck_assert_float_eq(result_of(0)[0], -1);
    REFUSED(sum(&ranks[0]), ncclInvalidArgument, "the communicator was destroyed");
    REFUSED(cuStreamSynchronize(enter(1)->stream), CUDA_ERROR_LAUNCH_TIMEOUT, "hangs");
}

TEST(bad_buffers_are_refused) {
    static float on_host[BLOCK];
    start_ranks();
    Rank rank = ranks[0];
    float *const buffers[] = {on_host, ranks[1].out, rank.out + COUNT - 1, rank.in + 1};
    const char *const reasons[] = {"is host memory", "is memory of device 1", "is out of range",
                                   "not in place"};
    for (int i = 0; i < COUNT_OF(buffers); i++) {
        rank.out = buffers[i];
        REFUSED(sum(&rank), ncclInvalidArgument, reasons[i]);
    }
    REFUSED(ncclAllReduce(rank.in, rank.in, 1, ncclFloat32, ncclProd, rank.comm, rank.stream),
            ncclInvalidArgument, "not modelled");
    rank.stream = ranks[1].stream;
    REFUSED(sum(&rank), ncclInvalidUsage, "the stream belongs to device 1");
}

void add_nccl_tests(TCase *tests) {
    tcase_add_test(tests, threads_run_every_collective);
    tcase_add_test(tests, the_order_of_a_sum_follows_the_communicator_the_count_and_the_place);
    tcase_add_test(tests, an_algorithm_takes_memory_on_first_use_and_keeps_it);
    tcase_add_loop_test(tests, max_drops_a_nan_and_integers_sum_in_place, 0, RANKS);
    tcase_add_test(tests, a_non_blocking_communicator_must_be_polled);
    tcase_add_test(tests, ranks_cannot_share_a_device);
    tcase_add_test(tests, a_process_with_several_gpus_may_not_replay_collectives);
    tcase_add_loop_test(tests, collectives_must_agree, 0, 5);
    tcase_add_test(tests, two_communicators_need_one_order);
    tcase_add_test(tests, collectives_on_a_device_need_a_wait_between_their_streams);
    tcase_add_test(tests, a_group_in_progress_is_wholly_off_its_stream);
    tcase_add_loop_test(tests, a_race_inside_a_group_fails_all_of_it, 0, 3);
    tcase_add_test(tests, ranks_must_group_their_calls_alike);
    tcase_add_loop_test(tests, each_missing_wait_around_a_collective_gives_a_wrong_answer, 0, OVERLAP_FAULTS);
    tcase_add_test(tests, an_abort_waits_for_other_communicators_unless_grouped_with_theirs);
    tcase_add_test(tests, a_missing_rank_hangs_the_others_until_they_abort);
    tcase_add_test(tests, bad_buffers_are_refused);
}
