#include "tests/gpusim/tests/peers.h"

#include <pthread.h>
#include <stdlib.h>

static ncclComm_t join_with_fault_on_rank_1(Peer *peer, const char *fault) {
    setenv("GPUSIM_FAULT", peer->rank == 1 ? fault : "", 1);
    return join_all(peer);
}

TEST(an_unknown_fault_is_refused) {
    const char *const faults[] = {"wrong-sums", "kernel-hangs", "kernel-hangs:0", "remote-error:x"};
    reports();
    for (int i = 0; i < COUNT_OF(faults); i++) {
        setenv("GPUSIM_FAULT", faults[i], 1);
        REFUSED(cuInit(0), CUDA_ERROR_INVALID_VALUE, "GPUSIM_FAULT is");
    }
}

TEST(a_hung_kernel_holds_only_its_stream) {
    setenv("GPUSIM_FAULT", "kernel-hangs:2", 1);
    setenv("GPUSIM_TIMEOUT", "0", 1);
    CUstream stream = use_device(0), other = new_stream();
    CUdeviceptr array = new_ramp(1, 0);
    accumulate(stream, array, array);
    accumulate(stream, array, array);
    assert_stuck(stream, NULL);
    accumulate(other, array, array);
    ck_assert_float_eq(download(array, other)[0], 4);
    REFUSED(cuStreamSynchronize(stream), CUDA_ERROR_LAUNCH_TIMEOUT, "hangs: a kernel");
}

static void *abort_communicator(void *comm) {
    ncclCommAbort(comm);
    return NULL;
}

static void abort_on_a_thread(Peer *peer) {
    ncclComm_t comm = join_with_fault_on_rank_1(peer, "abort-blocks");
    if (peer->rank == 1)
        enqueue_sum(peer, comm);
    pthread_t thread;
    OK(pthread_create(&thread, NULL, abort_communicator, comm));
    if (peer->rank == 1) {
        assert_stuck(peer->stream, NULL);
        ck_assert_int_ne(pthread_tryjoin_np(thread, NULL), 0);
    } else {
        OK(pthread_join(thread, NULL));
    }
}

TEST(a_blocked_abort_holds_only_its_thread) {
    run_peers(2, abort_on_a_thread, 0);
}

static void sum_wrongly(Peer *peer) {
    enqueue_sum(peer, join_with_fault_on_rank_1(peer, "wrong-sum"));
    ck_assert_float_eq(first_result(peer), peer->rank == 1 ? 100 + 101.0f / 1024 : 100);
    ck_assert_str_eq(reports(), "");
}

TEST(a_wrong_sum_is_silent_and_on_one_rank) {
    run_peers(2, sum_wrongly, 0);
}

static void lose_the_connection(Peer *peer) {
    ncclComm_t comm = join_with_fault_on_rank_1(peer, "remote-error:2");
    enqueue_sum(peer, comm);
    ck_assert_float_eq(first_result(peer), 100);
    enqueue_sum(peer, comm);
    assert_stuck(peer->stream, NULL);
    ck_assert_int_eq(settle(comm), peer->rank == 1 ? ncclRemoteError : ncclSuccess);
    OK(ncclCommAbort(comm) || poll_stream(peer->stream));
}

TEST(a_remote_error_is_asynchronous_and_its_collective_never_ends) {
    run_peers(2, lose_the_connection, 0);
}

void add_injection_tests(TCase *tests) {
    tcase_add_test(tests, an_unknown_fault_is_refused);
    tcase_add_test(tests, a_hung_kernel_holds_only_its_stream);
    tcase_add_test(tests, a_blocked_abort_holds_only_its_thread);
    tcase_add_test(tests, a_wrong_sum_is_silent_and_on_one_rank);
    tcase_add_test(tests, a_remote_error_is_asynchronous_and_its_collective_never_ends);
}
