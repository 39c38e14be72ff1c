// Tests whose ranks are processes. The test's own process only starts and awaits them.
#pragma once

#include "tests/gpusim/tests/rig.h"

#include <nccl.h>
#include <sys/types.h>

enum { MAX_PEERS = 4, MAX_IDS = 4 };

typedef struct {
    int rank, count, variant;
    CUstream stream;
    float *in, *out; // in[i] is 100 * rank + i, and out[i] is -1
} Peer;

extern ncclUniqueId peer_ids[MAX_IDS];

// Each process sees only the physical device of its rank. All must return, and leave no board behind.
void run_peers(int count, void (*body)(Peer *), int variant);
pid_t process_of(int rank);
// Waits for all peers without a call to the simulator.
void meet_peers(void);
// Only the first caller survives.
void end_other_peers(const Peer *peer);
void open_device(Peer *peer);
// The first state of the communicator that is not ncclInProgress.
ncclResult_t settle(ncclComm_t comm);
ncclResult_t try_to_join(ncclComm_t *comm, int id, int size, int rank);
// Opens the device, and a non-blocking communicator of all peers.
ncclComm_t join_all(Peer *peer);
// Of the first element.
void enqueue_sum(const Peer *peer, ncclComm_t comm);
float first_result(const Peer *peer);
CUresult poll_stream(CUstream stream);
// Polls for long enough to show that the stream is stuck, with no error anywhere.
void assert_stuck(CUstream stream, ncclComm_t comm);
