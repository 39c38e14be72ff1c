#include "tests/gpusim/libraries/board.h"
#include "tests/gpusim/tests/peers.h"

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

// A block ends inside a chunk, and three of them need both of an outbox's chunks twice.
enum { RANKS = 3, BLOCK = CHUNK_BYTES / sizeof(float) + 5, WHOLE = RANKS * BLOCK };
typedef enum { SUM, SCATTER, GATHER, KINDS } Kind;

// In any order, their sum is the last rank's.
static float element(int rank, int i) {
    return rank == 0 ? 1e6f : rank == 1 ? -1e6f : (float)(i % 1001);
}

static ncclResult_t run_in_place(Kind kind, float *whole, float *own, ncclComm_t comm, CUstream stream) {
    return kind == SUM       ? ncclAllReduce(whole, whole, WHOLE, ncclFloat32, ncclSum, comm, stream)
           : kind == SCATTER ? ncclReduceScatter(whole, own, BLOCK, ncclFloat32, ncclSum, comm, stream)
                             : ncclAllGather(own, whole, BLOCK, ncclFloat32, comm, stream);
}

static void run_long_collective(Peer *peer) {
    static float values[WHOLE];
    Kind kind = peer->variant;
    ncclComm_t comm = NULL;
    open_device(peer);
    OK(ncclCommInitRank(&comm, RANKS, peer_ids[0], peer->rank));
    for (int i = 0; i < WHOLE; i++)
        values[i] = element(peer->rank, i);
    CUdeviceptr whole = 0;
    OK(cuMemAlloc(&whole, sizeof values) || cuMemcpyHtoDAsync(whole, values, sizeof values, peer->stream));
    OK(run_in_place(kind, (float *)whole, (float *)whole + peer->rank * BLOCK, comm, peer->stream));
    OK(cuMemcpyDtoHAsync(values, whole, sizeof values, peer->stream) || cuStreamSynchronize(peer->stream));
    int wrong = 0;
    for (int i = 0; i < WHOLE; i++) {
        bool untouched = kind == SCATTER && i / BLOCK != peer->rank;
        wrong += values[i] != element(untouched ? peer->rank : kind == GATHER ? i / BLOCK : RANKS - 1, i);
    }
    ck_assert_int_eq(wrong, 0);
    OK(ncclCommFinalize(comm) || ncclCommDestroy(comm));
}

TEST(processes_run_every_collective_in_chunks) {
    run_peers(RANKS, run_long_collective, _i);
}

static void sum_while_the_others_are_busy(Peer *peer) {
    ncclComm_t comm = join_all(peer);
    CUdeviceptr in = (CUdeviceptr)peer->in;
    accumulate(peer->stream, in, in);
    enqueue_sum(peer, comm);
    accumulate(peer->stream, in, in);
    if (!peer->rank)
        ck_assert_float_eq(first_result(peer), 600);
    meet_peers();
    if (peer->rank)
        ck_assert_float_eq(download(in, new_stream())[0], 200 * peer->rank);
    ck_assert_float_eq(first_result(peer), 600);
}

TEST(a_process_that_makes_no_call_runs_what_its_peers_need_and_no_more) {
    run_peers(RANKS, sum_while_the_others_are_busy, 0);
}

static void replay_a_sum(Peer *peer) {
    ncclComm_t comm = join_all(peer);
    CUgraph graph = NULL;
    CUgraphExec executable = NULL;
    peer->out = peer->in;
    OK(cuStreamBeginCapture(peer->stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    enqueue_sum(peer, comm);
    OK(cuStreamEndCapture(peer->stream, &graph) || cuGraphInstantiate(&executable, graph, 0));
    for (int i = 0; i < 3; i++)
        OK(cuGraphLaunch(executable, peer->stream));
    ck_assert_float_eq(first_result(peer), 300 * RANKS * RANKS);
    OK(cuGraphExecDestroy(executable));
    REFUSED(ncclCommAbort(comm), ncclInvalidUsage, "a graph still holds a collective");
    REFUSED(ncclCommFinalize(comm), ncclInvalidUsage, "a graph still holds a collective");
    OK(cuGraphDestroy(graph));
    meet_peers();
    OK(ncclCommAbort(comm));
}

TEST(processes_replay_captured_collectives) {
    run_peers(RANKS, replay_a_sum, 0);
}

static void drive_two_gpus(Peer *process) {
    setenv("CUDA_VISIBLE_DEVICES", process->rank ? "2,3" : "0,1", 1);
    Peer ranks[2];
    ncclComm_t comms[2];
    OK(ncclGroupStart());
    for (int device = 0; device < 2; device++) {
        int rank = 2 * process->rank + device;
        ranks[device].stream = use_device(device);
        ranks[device].in = ranks[device].out = (float *)new_ramp(100.0f * rank, 0);
        OK(ncclCommInitRank(&comms[device], 4, peer_ids[0], rank));
    }
    OK(ncclGroupEnd());
    for (int device = 0; device < 2; device++)
        enqueue_sum(&ranks[device], comms[device]);
    for (int device = 0; device < 2; device++) {
        use_device(device);
        ck_assert_float_eq(first_result(&ranks[device]), 600);
    }
}

TEST(a_process_may_hold_several_ranks) {
    run_peers(2, drive_two_gpus, 0);
}

// On a mesh of two by two. If each does first what its neighbours do last, all four wait in a ring.
static void sum_over_two_axes(Peer *peer) {
    int row = peer->rank / 2, column = peer->rank % 2;
    bool in_a_ring = peer->variant;
    ncclComm_t comms[2];
    open_device(peer);
    OK(try_to_join(&comms[0], row, 2, column) || try_to_join(&comms[1], 2 + column, 2, row));
    peer->out = peer->in;
    for (int i = 0; i < 20; i++)
        enqueue_sum(peer, comms[(i + (in_a_ring && row != column)) % 2]);
    meet_peers(); // or the ring could be found while a rank still enqueues
    if (!in_a_ring) {
        OK(poll_stream(peer->stream));
        ck_assert_float_eq(first_result(peer), 600 << 18);
        return;
    }
    // One rank at least finds the ring, and ends the others.
    CUresult status = poll_stream(peer->stream);
    end_other_peers(peer);
    REFUSED(status, CUDA_ERROR_LAUNCH_TIMEOUT, "deadlock");
}

TEST(processes_need_one_order_of_communicators) {
    run_peers(4, sum_over_two_axes, _i);
}

static void disagree(Peer *peer) {
    ncclComm_t comm = join_all(peer);
    int change = peer->rank == 1 ? peer->variant : -1;
    OK(ncclGroupStart());
    for (int call = 0; call < 2; call++) {
        OK((change == 0 ? ncclReduceScatter : ncclAllReduce)(
            peer->in, peer->out + 8 * call, 1 + (change == 1), change == 2 ? ncclInt64 : ncclFloat32,
            change == 3 ? ncclMax : ncclSum, comm, peer->stream));
        if (change == 4 && !call)
            OK(ncclGroupEnd() != ncclInProgress || settle(comm) || ncclGroupStart());
    }
    ncclGroupEnd();
    settle(comm);
    ck_assert_int_ne(poll_stream(peer->stream), CUDA_SUCCESS);
    REFUSED(settle(comm), ncclInvalidUsage, "collectives differ");
}

TEST(processes_must_agree_on_collectives) {
    run_peers(RANKS, disagree, _i);
}

static void share_a_gpu(Peer *peer) {
    bool on_two_nodes = peer->variant;
    setenv("CUDA_VISIBLE_DEVICES", peer->rank == 1 ? "0" : "5", 1);
    setenv("GPUSIM_NODE", on_two_nodes && peer->rank ? "1" : "0", 1);
    open_device(peer);
    ncclComm_t comm = NULL;
    ncclResult_t result = try_to_join(&comm, 0, RANKS, peer->rank);
    if (on_two_nodes)
        OK(result);
    else
        REFUSED(result, ncclInvalidUsage, "ranks 0 and 2 are both on device 5");
}

TEST(processes_of_one_node_cannot_share_a_gpu) {
    run_peers(RANKS, share_a_gpu, _i);
}

static void join_wrongly(Peer *peer) {
    ncclComm_t comm = NULL;
    open_device(peer);
    REFUSED(ncclCommInitRank(&comm, 2, (ncclUniqueId){0}, 0), ncclInvalidArgument,
            "not from ncclGetUniqueId");
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    if (!peer->rank)
        ck_assert_int_eq(ncclCommInitRankConfig(&comm, 2, peer_ids[0], 0, &config), ncclInProgress);
    meet_peers();
    if (peer->rank && peer->variant)
        REFUSED(try_to_join(&comm, 0, 3, 1), ncclInvalidUsage, "counts 3 ranks, and another 2");
    else if (peer->rank)
        REFUSED(try_to_join(&comm, 0, 2, 0), ncclInvalidUsage, "rank 0 has joined with this id before");
    meet_peers();
    OK(ncclCommAbort(comm));
}

TEST(processes_must_agree_on_their_ranks) {
    run_peers(2, join_wrongly, _i);
}

static void wait_for_an_absent_rank(Peer *peer) {
    ncclComm_t comm = NULL;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    open_device(peer);
    ck_assert_int_eq(ncclCommInitRankConfig(&comm, RANKS, peer_ids[0], peer->rank, &config), ncclInProgress);
    meet_peers();
    for (int i = 0; i < 3; i++) {
        ncclResult_t state = ncclSuccess;
        OK(ncclCommGetAsyncError(comm, &state));
        ck_assert_int_eq(state, ncclInProgress);
    }
    OK(ncclCommAbort(comm));
}

TEST(joining_is_in_progress_until_an_abort_if_a_process_never_comes) {
    run_peers(RANKS - 1, wait_for_an_absent_rank, 0);
}

static void send_signal(int signal) {
    kill(process_of(RANKS - 1), signal);
}

// The last rank is lost at some point of a chain that it never finishes.
static void lose_a_peer(Peer *peer) {
    ncclComm_t comm = join_all(peer);
    bool is_victim = peer->rank == RANKS - 1;
    for (int i = is_victim; i < 100; i++)
        enqueue_sum(peer, comm);
    meet_peers();
    if (is_victim) {
        poll_stream(peer->stream);
        for (;;)
            pause();
    }
    usleep(500 * (peer->variant / 2));
    send_signal(peer->variant % 2 ? SIGSTOP : SIGKILL);
    assert_stuck(peer->stream, comm);
    enqueue_sum(peer, comm);
    OK(ncclCommAbort(comm) || poll_stream(peer->stream));
    ck_assert_str_eq(reports(), "");
    if (!peer->rank)
        send_signal(SIGKILL);
}

TEST(a_killed_or_stopped_process_hangs_its_peers_until_they_abort) {
    run_peers(RANKS, lose_a_peer, _i);
}

enum { EVENTS = 6, LAST_SUM = 2 };

// Rank 1 meets a hung kernel after LAST_SUM, so rank 0 gets into the next sum and no further.
static void record_events_before_sums(Peer *peer) {
    setenv("GPUSIM_FAULT", peer->rank ? "kernel-hangs:4" : "", 1);
    ncclComm_t comm = join_all(peer);
    CUevent events[EVENTS];
    for (int i = 0; i < EVENTS; i++) {
        accumulate(peer->stream, (CUdeviceptr)peer->in, (CUdeviceptr)peer->in);
        OK(cuEventRecord(events[i] = new_event(), peer->stream));
        enqueue_sum(peer, comm);
    }
    int reached = peer->rank ? LAST_SUM : LAST_SUM + 1;
    while (cuEventQuery(events[reached]) == CUDA_ERROR_NOT_READY)
        usleep(50);
    meet_peers();
    assert_stuck(peer->stream, comm);
    for (int i = 0; i < EVENTS; i++)
        ck_assert_int_eq(cuEventQuery(events[i]), i <= reached ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY);
}

TEST(events_tell_which_collective_each_gpu_has_reached) {
    run_peers(2, record_events_before_sums, 0);
}

static void query_once_before_a_stuck_sum(Peer *peer) {
    ncclComm_t comm = join_all(peer);
    if (peer->rank)
        return;
    CUevent before = new_event(), after = new_event();
    accumulate(peer->stream, (CUdeviceptr)peer->in, (CUdeviceptr)peer->in);
    OK(cuEventRecord(before, peer->stream));
    enqueue_sum(peer, comm);
    OK(cuEventRecord(after, peer->stream));
    OK(cuEventQuery(before));
    ck_assert_int_eq(cuEventQuery(after), CUDA_ERROR_NOT_READY);
}

TEST(the_first_query_finds_an_event_before_a_stuck_collective_complete) {
    run_peers(2, query_once_before_a_stuck_sum, 0);
}

void add_process_tests(TCase *tests) {
    tcase_add_loop_test(tests, processes_run_every_collective_in_chunks, 0, KINDS);
    tcase_add_test(tests, a_process_that_makes_no_call_runs_what_its_peers_need_and_no_more);
    tcase_add_test(tests, processes_replay_captured_collectives);
    tcase_add_test(tests, a_process_may_hold_several_ranks);
    tcase_add_loop_test(tests, processes_need_one_order_of_communicators, 0, 2);
    tcase_add_loop_test(tests, processes_must_agree_on_collectives, 0, 5);
    tcase_add_loop_test(tests, processes_of_one_node_cannot_share_a_gpu, 0, 2);
    tcase_add_loop_test(tests, processes_must_agree_on_their_ranks, 0, 2);
    tcase_add_test(tests, joining_is_in_progress_until_an_abort_if_a_process_never_comes);
    tcase_add_loop_test(tests, a_killed_or_stopped_process_hangs_its_peers_until_they_abort, 0, 6);
    tcase_add_test(tests, events_tell_which_collective_each_gpu_has_reached);
    tcase_add_test(tests, the_first_query_finds_an_event_before_a_stuck_collective_complete);
}
