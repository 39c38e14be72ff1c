// A link through MPI, for mpirun, which gives no address. shardc then listens on nothing.
#include "runtime/comm/job_state.h"

#include <stdlib.h>

// A rank that has waited this long is idle, and should leave its core to others.
static const double IDLE_AFTER = 0.05, IDLE_PAUSE = 1e-3;

typedef struct {
    JobLink link;
    Context *context;
    const Mpi *mpi;
    MessageQueue sending, receiving;
} MpiLink;

// What is still under way belongs to a failed job. A send cannot be cancelled, and the program's own calls to
// MPI may carry it on, so its memory stays.
static void free_finished(MessageQueue *queue) {
    for (Message *message; (message = queue_take(queue, NULL));)
        if (!message->request)
            free(message);
}

static void close_link(void *resource) {
    MpiLink *link = resource;
    free_finished(&link->sending);
    free_finished(&link->receiving);
}

static void send_message(JobLink *base, Message *message) {
    MpiLink *link = (MpiLink *)base;
    queue_push(&link->sending, message);
    base->unsent++;
    message->request =
        mpi_send(link->context, link->mpi, CHANNEL_JOB, message->peer, message->bytes, (int)message->length);
}

static void release_sent(MpiLink *link) {
    for (Message *previous = NULL, *message; (message = previous ? previous->next : link->sending.first);) {
        if (mpi_is_done(link->context, link->mpi, &message->request)) {
            free(queue_take(&link->sending, previous));
            link->link.unsent--;
        } else {
            previous = message;
        }
    }
}

static bool is_first_from_its_peer(const MessageQueue *queue, const Message *message) {
    const Message *first = queue->first;
    while (first->peer != message->peer)
        first = first->next;
    return first == message;
}

static Message *receive_message(JobLink *base) {
    MpiLink *link = (MpiLink *)base;
    release_sent(link);
    for (int peer, length; mpi_probe(link->context, link->mpi, CHANNEL_JOB, &peer, &length);) {
        Message *message = message_create(link->context, peer, (size_t)length);
        queue_push(&link->receiving, message);
        message->request = mpi_receive(link->context, link->mpi, CHANNEL_JOB, peer, message->bytes, length);
    }
    for (Message *previous = NULL, *message = link->receiving.first; message;
         previous = message, message = message->next)
        if (mpi_is_done(link->context, link->mpi, &message->request) &&
            is_first_from_its_peer(&link->receiving, message))
            return queue_take(&link->receiving, previous);
    return NULL;
}

static void pause_link(JobLink *link UNUSED, double waited, double seconds) {
    if (waited < IDLE_AFTER)
        pause_polling(waited);
    else
        sleep_seconds(fmin(seconds, IDLE_PAUSE));
}

JobLink *mpi_link_open(Context *context, const Mpi *mpi) {
    MpiLink *link = NEW(context, MpiLink);
    *link = (MpiLink){{send_message, receive_message, pause_link, .absence_hint = ""}, context, .mpi = mpi};
    defer(context, close_link, link);
    return &link->link;
}
