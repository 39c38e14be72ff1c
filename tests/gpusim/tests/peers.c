#include "tests/gpusim/tests/peers.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

ncclUniqueId peer_ids[MAX_IDS];

static struct {
    pthread_barrier_t barrier;
    pid_t processes[MAX_PEERS];
    _Atomic int enders;
} * shared;

pid_t process_of(int rank) {
    return shared->processes[rank];
}

void meet_peers(void) {
    pthread_barrier_wait(&shared->barrier);
}

void end_other_peers(const Peer *peer) {
    // Two that killed each other would leave the rest waiting.
    while (shared->enders++)
        pause();
    for (int rank = 0; rank < peer->count; rank++)
        if (rank != peer->rank)
            kill(process_of(rank), SIGKILL);
}

static _Noreturn void be_peer(Peer peer, void (*body)(Peer *)) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    shared->processes[peer.rank] = getpid();
    setenv("CUDA_VISIBLE_DEVICES", format_string(test_context, "%d", peer.rank), 1);
    body(&peer);
    _exit(EXIT_SUCCESS);
}

void run_peers(int count, void (*body)(Peer *), int variant) {
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pthread_barrierattr_t attributes;
    pthread_barrierattr_init(&attributes);
    pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&shared->barrier, &attributes, count);
    for (int id = 0; id < MAX_IDS; id++)
        ck_assert_int_eq(ncclGetUniqueId(&peer_ids[id]), ncclSuccess);
    for (int rank = 0; rank < count; rank++)
        if (!fork())
            be_peer((Peer){.rank = rank, .count = count, .variant = variant}, body);
    // Tests kill peers on purpose. Any other end is a failure that the peer has told Check about.
    for (int status = 0; wait(&status) > 0;)
        if (status && !(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL))
            _exit(EXIT_FAILURE);
    for (int id = 0; id < MAX_IDS; id++)
        ck_assert_int_ne(access(format_string(test_context, "/dev/shm%s", peer_ids[id].internal), F_OK), 0);
}

void open_device(Peer *peer) {
    peer->stream = use_device(0);
    peer->in = (float *)new_ramp(100.0f * peer->rank, 1);
    peer->out = (float *)new_ramp(-1, 0);
}

ncclResult_t settle(ncclComm_t comm) {
    ncclResult_t state = ncclInProgress;
    while (!ncclCommGetAsyncError(comm, &state) && state == ncclInProgress)
        usleep(50);
    return state;
}

ncclResult_t try_to_join(ncclComm_t *comm, int id, int size, int rank) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    ck_assert_int_eq(ncclCommInitRankConfig(comm, size, peer_ids[id], rank, &config), ncclInProgress);
    return settle(*comm);
}

ncclComm_t join_all(Peer *peer) {
    ncclComm_t comm = NULL;
    open_device(peer);
    OK(try_to_join(&comm, 0, peer->count, peer->rank));
    return comm;
}

void enqueue_sum(const Peer *peer, ncclComm_t comm) {
    ncclResult_t result = ncclAllReduce(peer->in, peer->out, 1, ncclFloat32, ncclSum, comm, peer->stream);
    OK(result == ncclInProgress ? settle(comm) : result);
}

float first_result(const Peer *peer) {
    return download((CUdeviceptr)peer->out, peer->stream)[0];
}

CUresult poll_stream(CUstream stream) {
    CUresult status;
    while ((status = cuStreamQuery(stream)) == CUDA_ERROR_NOT_READY)
        usleep(50);
    return status;
}

void assert_stuck(CUstream stream, ncclComm_t comm) {
    CUevent event = new_event();
    OK(cuEventRecord(event, stream));
    for (int i = 0; i < 20; i++) {
        ck_assert_int_eq(cuStreamQuery(stream), CUDA_ERROR_NOT_READY);
        ck_assert_int_eq(cuEventQuery(event), CUDA_ERROR_NOT_READY);
        OK(comm && settle(comm));
        usleep(500);
    }
}
