// What the files of a job share: the links between its processes, and its state and protocol.
#pragma once

#include "runtime/comm/job.h"

// link.c: carries a job's messages between rank 0, its root, and each other rank. Once a link is open, no
// call waits for a peer.

enum { ROOT = 0, MAX_MESSAGE_BYTES = 2 << 20 };
// The seconds after which a rank says whom it is waiting for.
enum { ABSENCE_NOTED_AFTER = 15 };

// From malloc, since messages outlive the calls that make them. An empty one is the last from its sender.
typedef struct Message {
    struct Message *next;
    int peer;
    size_t moved;       // by a TCP link so far
    MpiRequest request; // of an MPI link
    uint64_t length;    // TCP sends from here on
    char bytes[];
} Message;

typedef struct {
    Message *first, *last;
} MessageQueue;

Message *message_create(Context *context, int peer, size_t length);
void queue_push(MessageQueue *queue, Message *message);
// Takes out the one after `previous`, or the first if that is NULL. NULL if there is none.
Message *queue_take(MessageQueue *queue, Message *previous);
void queue_clear(MessageQueue *queue);

// It throws to the context that opened it, and closes with that.
typedef struct JobLink {
    void (*send)(struct JobLink *link, Message *message);
    // Moves messages along, and gives the next that has arrived, or NULL.
    Message *(*receive)(struct JobLink *link);
    // Pauses for at most `seconds`. `waited` is how long the caller has been waiting.
    void (*pause)(struct JobLink *link, double waited, double seconds);
    int unsent;
    bool sees_deaths;         // a process that ends gives an empty message
    const char *absence_hint; // why a rank may never arrive, or ""
} JobLink;

// The root listens and returns. Another rank waits up to `patience` seconds for the root to take it.
JobLink *tcp_link_open(Context *context, const Placing *placing, double patience);
JobLink *mpi_link_open(Context *context, const Mpi *mpi);

// rendezvous.c: how ranks find their root over TCP, and know it from another job's.
//
// The launcher may hold the port that it names, or name none, so the root takes the first free one of a few
// that all ranks derive from the job's identity. The root greets first, so that no other service is ever sent
// a byte. A rank answers with its own greeting, and one more byte from the root admits it.

typedef struct {
    char protocol[8];
    uint64_t proof; // of knowing the identity; it differs for each rank
    int64_t rank;
} Greeting;

Greeting greeting_of(const Placing *placing, int64_t rank);

// Gives a socket that does not block. `hint` says why a rank may fail to reach it.
int rendezvous_listen(Context *context, const Placing *placing, double patience, const char **hint);
// Gives the socket of an admitted rank.
int rendezvous_connect(Context *context, const Placing *placing, double patience);

// What the files of a job share.
//
// Ranks talk only to rank 0, the root, which decides when the job has failed; they watch only the root
// itself. The thread that waits in a meeting polls the link, and between meetings a poller thread does. A
// third thread keeps time, and calls the watchdog if those two are stuck. It never touches the link.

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
