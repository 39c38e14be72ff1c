// Unique ids, and how ranks join and leave the clique of one.
#include "tests/gpusim/libraries/clique.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <unistd.h>
#include <xxhash.h>

#define NAME_PREFIX "/gpusim-"

static Clique *newest_clique;

// An id is only the name of a board, so one that is never used leaves nothing behind.
ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
    LOCKED_CALL;
    uint64_t random[2];
    REQUIRE(!getentropy(random, sizeof random), ncclSystemError, "no random numbers: %m");
    *id = (ncclUniqueId){0};
    snprintf(id->internal, NAME_BYTES, NAME_PREFIX "%016lx%016lx", random[0], random[1]);
    return ncclSuccess;
}

ncclResult_t find_clique(const ncclUniqueId *id, Clique **found) {
    const char *name = id->internal;
    REQUIRE(!strncmp(name, NAME_PREFIX, strlen(NAME_PREFIX)) && !name[NAME_BYTES - 1], ncclInvalidArgument,
            "the id is not from ncclGetUniqueId");
    for (*found = newest_clique; *found; *found = (*found)->older)
        if (!strcmp((*found)->name, name))
            return ncclSuccess;
    Clique clique = {.older = newest_clique};
    memcpy(clique.name, name, NAME_BYTES);
    clique.board = board_open(name, &clique.file);
    REQUIRE(clique.board, ncclSystemError, "cannot create /dev/shm%s: %m", name);
    *found = newest_clique = sim_copy(&clique, sizeof clique);
    return ncclSuccess;
}

__attribute__((destructor)) static void remove_unfinished_boards(void) {
    for (const Clique *clique = newest_clique; clique; clique = clique->older)
        if (!clique->complete)
            shm_unlink(clique->name);
}

static uint32_t gpu_of(ncclComm_t comm) {
    return 1 + sim_settings.node * MAX_DEVICES + sim_settings.visible[comm->handle.context->device];
}

// NCCL takes processes with different values for different machines.
static uint64_t host_id(void) {
    const char *id = getenv("NCCL_HOSTID");
    return id ? XXH3_64bits(id, strlen(id)) : 0;
}

ncclResult_t take_seat(ncclComm_t comm, int size) {
    Clique *clique = comm->clique;
    REQUIRE(!clique->complete, ncclInvalidUsage, "all ranks have joined with this id before");
    Board *board = clique->board;
    int agreed = 0;
    REQUIRE(atomic_compare_exchange_strong(&board->size, &agreed, size) || agreed == size, ncclInvalidUsage,
            "rank %d counts %d ranks, and another %d", comm->rank, size, agreed);
    REQUIRE(atomic_compare_exchange_strong(&board->gpus[comm->rank], &(uint32_t){0}, gpu_of(comm)),
            ncclInvalidUsage, "rank %d has joined with this id before", comm->rank);
    board->hosts[comm->rank] = host_id();
    clique->size = size;
    clique->members[comm->rank] = comm;
    clique->joined++;
    clique->present++;
    if (++board->seated == size)
        shm_unlink(clique->name);
    return ncclSuccess;
}

static ncclResult_t check_gpus(const Board *board) {
    for (int rank = 0; rank < board->size; rank++)
        for (int other = 0; other < rank; other++)
            REQUIRE(board->gpus[other] != board->gpus[rank] || board->hosts[other] != board->hosts[rank],
                    ncclInvalidUsage, "duplicate GPU: ranks %d and %d are both on device %u", other, rank,
                    (board->gpus[rank] - 1) % MAX_DEVICES);
    return ncclSuccess;
}

static ncclResult_t connect_ranks(Clique *clique) {
    PASS_ON(check_gpus(clique->board));
    if (clique->joined == clique->size)
        return ncclSuccess;
    REQUIRE(board_add_outboxes(clique->file, clique->size), ncclSystemError, "cannot grow /dev/shm%s: %m",
            clique->name);
    PASS_ON(start_progress_thread(clique));
    clique->spans_processes = true;
    return ncclSuccess;
}

bool all_have_joined(Clique *clique) {
    if (clique->complete || clique->board->seated != clique->size)
        return clique->complete;
    clique->complete = true;
    shm_unlink(clique->name); // in case the last rank died before it could
    ncclResult_t connected = connect_ranks(clique);
    if (connected)
        break_clique(clique, connected);
    close(clique->file);
    return true;
}

static bool is_seated(ncclComm_t comm) {
    return comm->clique->members[comm->rank] == comm;
}

void announce_finalized(ncclComm_t comm) {
    comm->finalized = true;
    if (!is_seated(comm))
        return;
    comm->clique->board->finalized[comm->rank] = true;
    board_ring(comm->clique->board);
}

bool all_have_finalized(const Clique *clique) {
    for (int rank = 0; rank < clique->size; rank++)
        if (!clique->board->finalized[rank])
            return false;
    return true;
}

// An unfinished board stays mapped for threads that come late. A progress thread closes its own.
void leave_clique(ncclComm_t comm) {
    Clique *clique = comm->clique;
    comm->left = true;
    comm->handle.context->allocated -= comm->buffer_bytes;
    if (!clique->complete)
        shm_unlink(clique->name);
    if (!is_seated(comm) || --clique->present || !clique->complete)
        return;
    (clique->spans_processes ? board_ring : board_close)(clique->board);
}
