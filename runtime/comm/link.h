// Carries a job's messages between rank 0, its root, and each other rank. Once a link is open, no call waits
// for a peer.
#ifndef SHARDC_RUNTIME_COMM_LINK_H
#define SHARDC_RUNTIME_COMM_LINK_H

#include "runtime/comm/launcher.h"
#include "runtime/comm/mpi.h"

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

#endif
