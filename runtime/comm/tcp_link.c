// A link of TCP connections. The root listens only until every rank has one.
#include "runtime/comm/job_state.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

// Callers that have not greeted yet, beyond one for each rank. The oldest gives way to the next.
enum { SPARE_CALLERS = 16 };

typedef struct {
    int descriptor; // -1 if there is none
    size_t received;
    Greeting greeting; // of a caller
    uint64_t length;   // of the next message
    Message *incoming;
    MessageQueue outgoing;
    bool awaits_room;
} Connection;

typedef struct {
    JobLink link;
    Context *context;
    const Placing *placing;
    int events;
    Connection listener, *peers, *callers;
    int caller_count, next_caller, admitted;
    bool *was_admitted;
} Tcp;

static void hang_up(Tcp *tcp, Connection *connection) {
    if (connection->descriptor >= 0) {
        // A child that is being started shares the socket for a moment, which would keep it in the set.
        epoll_ctl(tcp->events, EPOLL_CTL_DEL, connection->descriptor, NULL);
        close(connection->descriptor);
    }
    free(connection->incoming);
    for (const Message *message = connection->outgoing.first; message; message = message->next)
        tcp->link.unsent--;
    queue_clear(&connection->outgoing);
    *connection = (Connection){.descriptor = -1};
}

static void stop_listening(Tcp *tcp) {
    hang_up(tcp, &tcp->listener);
    for (int i = 0; i < tcp->caller_count; i++)
        hang_up(tcp, &tcp->callers[i]);
}

static void close_link(void *resource) {
    Tcp *tcp = resource;
    stop_listening(tcp);
    for (int i = 0; i < tcp->placing->size; i++)
        hang_up(tcp, &tcp->peers[i]);
    close(tcp->events);
}

static void watch(Tcp *tcp, Connection *connection, int operation) {
    struct epoll_event event = {EPOLLIN | (connection->awaits_room ? EPOLLOUT : 0), {.ptr = connection}};
    if (epoll_ctl(tcp->events, operation, connection->descriptor, &event) != 0)
        throw_error(tcp->context, "cannot watch a connection between ranks: %m");
}

static void adopt(Tcp *tcp, Connection *connection, int descriptor) {
    connection->descriptor = descriptor;
    setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    watch(tcp, connection, EPOLL_CTL_ADD);
}

// After an error, messages are dropped. Reading reports the end, once it has given all that came before.
static void flush(Tcp *tcp, Connection *connection) {
    for (Message *message; (message = connection->outgoing.first);) {
        size_t left = sizeof message->length + message->length - message->moved;
        ssize_t count =
            send(connection->descriptor, (char *)message + offsetof(Message, length) + message->moved, left,
                 MSG_NOSIGNAL);
        if (count < 0 && errno == EAGAIN)
            break;
        if (count >= 0 && (size_t)count < left) {
            message->moved += (size_t)count;
        } else {
            free(queue_take(&connection->outgoing, NULL));
            tcp->link.unsent--;
        }
    }
    if (connection->descriptor >= 0 && connection->awaits_room != (connection->outgoing.first != NULL)) {
        connection->awaits_room = !connection->awaits_room;
        watch(tcp, connection, EPOLL_CTL_MOD);
    }
}

static void send_message(JobLink *link, Message *message) {
    Tcp *tcp = (Tcp *)link;
    queue_push(&tcp->peers[message->peer].outgoing, message);
    link->unsent++;
    flush(tcp, &tcp->peers[message->peer]);
}

// Whether all `length` bytes have come. It hangs up at the end of the stream.
static bool fill(Tcp *tcp, Connection *connection, void *bytes, size_t length) {
    while (connection->received < length) {
        ssize_t count = recv(connection->descriptor, (char *)bytes + connection->received,
                             length - connection->received, 0);
        if (count <= 0) {
            if (count == 0 || errno != EAGAIN)
                hang_up(tcp, connection);
            return false;
        }
        connection->received += (size_t)count;
    }
    connection->received = 0;
    return true;
}

static void greet_caller(Tcp *tcp) {
    int descriptor = accept4(tcp->listener.descriptor, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (descriptor < 0 && (errno == EMFILE || errno == ENFILE))
        throw_error(tcp->context, "rank 0 needs a connection to each of %d ranks: %m; raise ulimit -n",
                    tcp->placing->size);
    if (descriptor < 0)
        return;
    Connection *caller = &tcp->callers[tcp->next_caller];
    tcp->next_caller = (tcp->next_caller + 1) % tcp->caller_count;
    hang_up(tcp, caller);
    adopt(tcp, caller, descriptor);
    Greeting greeting = greeting_of(tcp->placing, ROOT);
    if (send(descriptor, &greeting, sizeof greeting, MSG_NOSIGNAL) != sizeof greeting)
        hang_up(tcp, caller);
}

static void hear_caller(Tcp *tcp, Connection *caller) {
    if (!fill(tcp, caller, &caller->greeting, sizeof caller->greeting))
        return;
    int64_t rank = caller->greeting.rank;
    Greeting expected = greeting_of(tcp->placing, rank);
    if (rank <= ROOT || rank >= tcp->placing->size || tcp->was_admitted[rank] ||
        memcmp(&caller->greeting, &expected, sizeof expected) != 0 ||
        send(caller->descriptor, "", 1, MSG_NOSIGNAL) != 1) {
        hang_up(tcp, caller);
        return;
    }
    tcp->was_admitted[rank] = true;
    tcp->peers[rank].descriptor = caller->descriptor;
    caller->descriptor = -1;
    watch(tcp, &tcp->peers[rank], EPOLL_CTL_MOD);
    if (++tcp->admitted == tcp->placing->size - 1)
        stop_listening(tcp);
}

static Message *hear_peer(Tcp *tcp, int rank) {
    Connection *peer = &tcp->peers[rank];
    flush(tcp, peer);
    if (!peer->incoming && fill(tcp, peer, &peer->length, sizeof peer->length))
        peer->incoming = message_create(tcp->context, rank, peer->length);
    Message *message = peer->incoming;
    if (message && fill(tcp, peer, message->bytes, message->length)) {
        peer->incoming = NULL;
        return message;
    }
    return peer->descriptor < 0 ? message_create(tcp->context, rank, 0) : NULL;
}

static Message *receive_message(JobLink *link) {
    Tcp *tcp = (Tcp *)link;
    struct epoll_event event;
    // Bounded, so that no stream of callers keeps the root from its other duties.
    for (int turn = 0; turn < tcp->caller_count && epoll_wait(tcp->events, &event, 1, 0) == 1; turn++) {
        Connection *connection = event.data.ptr;
        Message *message = NULL;
        if (connection == &tcp->listener)
            greet_caller(tcp);
        else if (connection >= tcp->callers)
            hear_caller(tcp, connection);
        else if ((message = hear_peer(tcp, (int)(connection - tcp->peers))))
            return message;
    }
    return NULL;
}

static void pause_link(JobLink *link, double waited UNUSED, double seconds) {
    poll(&(struct pollfd){((Tcp *)link)->events, POLLIN, 0}, 1, (int)ceil(1e3 * seconds));
}

JobLink *tcp_link_open(Context *context, const Placing *placing, double patience) {
    int callers = placing->size + SPARE_CALLERS;
    Connection *connections = NEW_ARRAY(context, Connection, placing->size + callers);
    for (int i = 0; i < placing->size + callers; i++)
        connections[i].descriptor = -1;
    Tcp *tcp = NEW(context, Tcp);
    *tcp = (Tcp){
        .link = {send_message, receive_message, pause_link, .sees_deaths = true, .absence_hint = ""},
        .context = context,
        .placing = placing,
        .listener.descriptor = -1,
        .peers = connections,
        .callers = connections + placing->size,
        .caller_count = callers,
        .was_admitted = NEW_ARRAY(context, bool, placing->size),
    };
    tcp->events = epoll_create1(EPOLL_CLOEXEC);
    if (tcp->events < 0)
        throw_error(context, "cannot watch the connections between ranks: %m");
    defer(context, close_link, tcp);
    if (placing->rank == ROOT)
        adopt(tcp, &tcp->listener, rendezvous_listen(context, placing, patience, &tcp->link.absence_hint));
    else
        adopt(tcp, &tcp->peers[ROOT], rendezvous_connect(context, placing, patience));
    return &tcp->link;
}
