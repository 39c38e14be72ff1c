// What the parts of the stand-in NCCL share. Ranks meet only through a Clique.
#pragma once

#include "tests/gpusim/driver/sim.h"
#include "tests/gpusim/libraries/board.h"

#include <nccl.h>

typedef struct Round Round;
typedef struct Call Call;

// This process's communicators that were made from one unique id.
typedef struct Clique {
    struct Clique *older;
    char name[NAME_BYTES];
    Board *board;
    int file;            // of the board, until the clique is complete
    int size;            // in all processes
    int joined, present; // how many members have come, and have not left
    bool complete, spans_processes;
    ncclComm_t members[MAX_RANKS];
    ncclResult_t error;
    Round *first_round;
} Clique;

typedef enum { IDLE, JOINING, ENQUEUING, FINALIZING } Activity;

struct ncclComm {
    Handle handle;
    ncclComm_t older;
    Clique *clique;
    int rank;
    bool blocking, finalized, aborted, left;
    Activity activity; // anything but IDLE is ncclInProgress
    bool polled;
    int graph_holds;
    int group_count;
    int grouped;         // its calls in the open group
    Call *deferred;      // until it is polled
    Round **next_round;  // the link to the one that its next collective joins
    int64_t issued;      // collectives
    unsigned connected;  // a bit for each algorithm
    size_t buffer_bytes; // of those
    // Between processes only.
    int64_t exchanged; // collectives
    uint64_t steps;    // see exchange.c
    Round **unserved;  // the link to the first that its progress thread has not seen end
};

// A call that waits for the end of its group.
struct Call {
    Call *next;
    ncclComm_t comm;
    CUstream stream;
    Work *work; // NULL if it only waits for the communicator's activity
    int place;  // among the communicator's calls in the group
};

// clique.c
ncclResult_t find_clique(const ncclUniqueId *id, Clique **found);
ncclResult_t take_seat(ncclComm_t comm, int size);
// When they have, it checks and connects them, which may break the clique.
bool all_have_joined(Clique *clique);
void announce_finalized(ncclComm_t comm);
bool all_have_finalized(const Clique *clique);
// After this the communicator must not touch the board.
void leave_clique(ncclComm_t comm);

// communicator.c
extern ncclComm_t newest_comm;
// Requires a live communicator that can take another collective.
ncclResult_t check_usable(ncclComm_t comm);
// Fails every member in this process with the last report.
ncclResult_t break_clique(Clique *clique, ncclResult_t error);

// group.c
// Outside a group, the call is a group of its own.
ncclResult_t add_to_group(ncclComm_t comm, CUstream stream, const Work *work);
// This thread's calls since ncclGroupStart.
const Call *calls_in_group(void);
// An error fails the whole of an open group.
ncclResult_t note_in_group(ncclResult_t result);
void begin_activity(ncclComm_t comm, Activity activity);
// Takes the communicator's activity as far as the other ranks allow. True once it is idle.
bool settles(void *comm);
ncclResult_t issue_deferred(ncclComm_t comm);

// collective.c
// Runs the communicator's collectives as far as the other ranks allow. True if none is left.
bool flush_collectives(ncclComm_t comm);

// progress.c
ncclResult_t start_progress_thread(Clique *clique);
// Whether it has issued a collective between processes that has not ended.
bool owes_chunks(ncclComm_t comm);
