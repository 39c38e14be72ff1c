// What the files of a job share.
//
// Ranks talk only to rank 0, the root, which decides when the job has failed; they watch only the root
// itself. The thread that waits in a meeting polls the link, and between meetings a poller thread does. A
// third thread keeps time, and calls the watchdog if those two are stuck. It never touches the link.
#ifndef SHARDC_RUNTIME_COMM_JOB_STATE_H
#define SHARDC_RUNTIME_COMM_JOB_STATE_H

#include "runtime/comm/job.h"
#include "runtime/comm/link.h"

// A failure's text stays below the size that MPI sends without waiting for the receiver.
enum { HOST_BYTES = 72, PURPOSE_BYTES = 512, FAILURE_BYTES = 3072 };

// Where there is other cause to suspect a rank, this many missing heartbeats are enough.
enum { FEW_BEATS = 3 };

typedef enum {
    MESSAGE_HEARTBEAT,
    MESSAGE_PART,    // a rank's part in a meeting, or the root's answer
    MESSAGE_ERROR,   // to the root
    MESSAGE_RESUME,  // from the root: all have had that error
    MESSAGE_FAILURE, // from the root: the job has failed
} MessageKind;

// The start of every message.
typedef struct {
    uint32_t kind, waiting;
    uint64_t position; // meetings and collectives reached, which ranks count alike
    uint64_t activity; // changes while the rank gets on
} MessageHeader;

typedef struct {
    MessageHeader last;
    double heard_at;
    bool has_arrived, has_left;
    MessageQueue parts;
    Message *error;
} Peer;

typedef struct {
    char host[HOST_BYTES];
    uint64_t cores; // a hash of those it may run on
} RankLocation;

struct Job {
    Placing placing;
    const RankLocation *locations; // by rank; NULL until all have arrived
    double timeout, patience, beat, tick;
    Watchdog watchdog;
    BackgroundThread poller, timekeeper;
    Mpi *mpi;

    pthread_mutex_t lock; // guards the fields up to the empty line
    Context *context;
    JobLink *link;
    Peer *peers; // by rank; the root has itself among them
    double checked_at, beat_at, moved_at, erred_at;
    bool awaits_resume, has_noted_absence;

    _Atomic double clock; // it stands still while the process is suspended
    _Atomic double polled_at, hurried_until;
    atomic_uint_fast64_t position, activity;
    atomic_bool waiting, failed, has_left;

    pthread_mutex_t status_lock; // guards the remaining fields
    char meeting[PURPOSE_BYTES]; // the last, or "" if a collective has followed it
    char collective[PURPOSE_BYTES], failure[FAILURE_BYTES];
    double failed_at;
    double resumed_at, frozen_seconds; // of this process's last suspension
};

static inline bool is_root(const Job *job) {
    return job->placing.rank == ROOT;
}

static inline bool is_hurried(const Job *job) {
    return job->clock < job->hurried_until;
}

// The ranks that this one talks to.
#define EACH_PEER(rank, job) \
    for (int(rank) = is_root(job); (rank) < (is_root(job) ? (job)->placing.size : 1); (rank)++)

static inline Bytes message_body(const Message *message) {
    return (Bytes){message->bytes + sizeof(MessageHeader), message->length - sizeof(MessageHeader)};
}

// job_messages.c. The caller holds the lock, and errors go to the job's context.

MessageHeader own_header(const Job *job, MessageKind kind);
// The body is `text` with its terminator, then `data`.
Message *job_message(Job *job, int peer, MessageKind kind, const char *text, Bytes data);
void job_post(Job *job, int peer, MessageKind kind, const char *text, Bytes data);
// Takes in messages, sends heartbeats, and checks the peers. A failed job is left alone.
void job_poll(Job *job);
// Polls until `is_over`, and gives false if the job fails first.
bool job_wait(Job *job, bool (*is_over)(const Job *job, int rank), int rank);
// Takes the lock and runs `body`. What it throws fails the job.
void job_run_locked(Job *job, void (*body)(Job *, void *), void *argument);

// job_failures.c

// Such as "rank 2 (node7)".
const char *rank_text(Context *context, const Job *job, int rank);
// Fails the job on this rank, unless it has failed already. It needs no lock.
void job_fail(Job *job, const char *failure);
// Fails the job, and on the root tells all ranks. The caller holds the lock.
void job_abort(Job *job, const char *format, ...) PRINTF_LIKE(2);
// With the lock: looks for silent and stalled ranks, and for errors.
void job_check_peers(Job *job);
void job_check_errors(Job *job);
void job_note_meeting(Job *job, const char *purpose);
// Why the job has failed, and where this rank was.
const char *job_failure_text(Context *context, Job *job);
// Before MPI starts, each rank leaves a mark in the launcher's folder.
void mark_arrival(Context *context, const Placing *placing);
// Such as "rank 2"; only the ranks of this machine can be told.
const char *find_unmarked_rank(Context *context, const Placing *placing);

// job_threads.c

// Each thread ends with the job's context.
void job_start_timekeeper(Job *job);
void job_start_poller(Job *job);

#endif
