// Finds processes that wait for each other in a ring, having ordered their communicators differently.
//
// A collective that waits gets a stamp. A device runs one collective at a time, so it tells the peers of its
// other communicators that its next chunk is behind that stamp, and behind all that the absent ranks are
// behind. A collective whose own stamp comes back can never end. Such facts stay true however late they are
// read, so a slow, stopped or dead rank raises no false alarm.
//
// Stamps are times, kept by GPU, and the newest wins: one from a finished collective hides no later ring.
#include "tests/gpusim/libraries/collective.h"

#include <time.h>

typedef struct {
    uint64_t slots[STAMP_SLOTS];
} Stamps;

static uint64_t new_stamp(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * UINT64_C(1000000000) + now.tv_nsec;
}

// GPUs that share a slot can only hide a ring, which then is an ordinary hang.
static int slot_of(CUcontext context) {
    return (int)(8 * sim_settings.node + sim_settings.visible[context->device]) % STAMP_SLOTS;
}

static void add_stamps_if_absent(Stamps *awaited, const Outbox *peer, uint64_t step) {
    Stamps merged;
    for (int slot = 0; slot < STAMP_SLOTS; slot++) {
        uint64_t stamp = peer->behind[slot];
        merged.slots[slot] = stamp > awaited->slots[slot] ? stamp : awaited->slots[slot];
    }
    // Read last: once the peer has posted, its stamps are about a later chunk.
    if (peer->posted <= step)
        *awaited = merged;
}

static void announce_stamps(ncclComm_t comm, const Stamps *awaited) {
    Outbox *outbox = outbox_of(comm->clique, comm->rank);
    bool changed = false;
    for (int slot = 0; slot < STAMP_SLOTS; slot++) {
        if (outbox->behind[slot] >= awaited->slots[slot])
            continue;
        outbox->behind[slot] = awaited->slots[slot];
        changed = true;
    }
    if (changed)
        board_ring(comm->clique->board);
}

CUresult check_for_deadlock(Collective *collective) {
    ncclComm_t comm = collective->comm;
    CUcontext context = collective->work.context;
    if (!collective->stamp)
        collective->stamp = new_stamp();
    Stamps awaited = {0};
    for (int rank = 0; rank < comm->clique->size; rank++)
        add_stamps_if_absent(&awaited, outbox_of(comm->clique, rank), comm->steps);
    uint64_t *own = &awaited.slots[slot_of(context)];
    REQUIRE(*own != collective->stamp, CUDA_ERROR_LAUNCH_TIMEOUT,
            "deadlock: ranks wait for each other's collectives in different orders");
    if (*own < collective->stamp)
        *own = collective->stamp;
    for (ncclComm_t other = newest_comm; other; other = other->older)
        if (other != comm && other->handle.context == context && owes_chunks(other))
            announce_stamps(other, &awaited);
    return CUDA_SUCCESS;
}
