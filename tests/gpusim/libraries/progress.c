// A GPU runs its collectives whatever its host is doing. Streams here are lazy, so for each clique that spans
// processes a thread runs them as far as another process asks, and no further.
#include "tests/gpusim/libraries/collective.h"

#include <pthread.h>
#include <signal.h>
#include <string.h>

bool owes_chunks(ncclComm_t comm) {
    return comm->clique->spans_processes && !comm->left && comm->exchanged < comm->issued;
}

static bool is_awaited(ncclComm_t comm) {
    uint64_t posted = outbox_of(comm->clique, comm->rank)->posted;
    for (int rank = 0; rank < comm->clique->size; rank++)
        if (outbox_of(comm->clique, rank)->posted > posted)
            return true;
    return false;
}

static void serve_peers(ncclComm_t comm) {
    while (owes_chunks(comm) && comm->unserved != comm->next_round && is_awaited(comm)) {
        Round *round = *comm->unserved;
        if (sim_advance(round->parts[comm->rank].end) == CUDA_ERROR_NOT_READY)
            return;
        comm->unserved = &round->next;
    }
}

// News on one board may free the way for another's collective. Unlocking wakes this process's waiters too.
static bool serve_while_present(const Clique *clique) {
    LOCKED_CALL;
    for (ncclComm_t comm = newest_comm; comm; comm = comm->older)
        serve_peers(comm);
    return clique->present;
}

static void *make_progress(void *argument) {
    const Clique *clique = argument;
    Board *board = clique->board;
    for (uint32_t heard = board->bell; serve_while_present(clique); heard = board->bell)
        board_listen(board, heard);
    board_close(board);
    return NULL;
}

ncclResult_t start_progress_thread(Clique *clique) {
    // The application's signals are for its own threads.
    sigset_t blocked, previous;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    pthread_t thread;
    int error = pthread_create(&thread, NULL, make_progress, clique);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    REQUIRE(!error, ncclSystemError, "cannot start a thread: %s", strerror(error));
    pthread_detach(thread);
    return ncclSuccess;
}
