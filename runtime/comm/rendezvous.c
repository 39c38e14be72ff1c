#include "runtime/comm/job_state.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netdb.h>
#include <poll.h>
#include <unistd.h>
#include <xxhash.h>

// Below the ports that Linux gives to outgoing connections, and those that launchers take by default.
enum { FIRST_DERIVED_PORT = 20000, DERIVED_RANGE = 9000, DERIVED_PORTS = 4 };
static const double FIRST_GREETING_SECONDS = 0.2, SHORTEST_PAUSE = 0.01, LONGEST_PAUSE = 1;

typedef union {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} SocketAddress;

typedef struct {
    Context *context;
    const Placing *placing;
    double start, deadline;
    Ints ports;
    VEC(SocketAddress) addresses;
    const char *obstacle; // what a rank has met that was not its root, or NULL
    bool has_noted_delay;
} RootSearch;

Greeting greeting_of(const Placing *placing, int64_t rank) {
    return (Greeting){
        "shardc/1", XXH3_64bits_withSeed(placing->identity, strlen(placing->identity), (uint64_t)rank), rank};
}

static void pause_search(RootSearch *search) {
    double now = monotonic_seconds();
    if (!search->has_noted_delay && now - search->start > ABSENCE_NOTED_AFTER) {
        notify(search->context, "rank %d is still looking for %s'%.200s'", search->placing->rank,
               search->addresses.count ? "rank 0 at " : "the address of ", search->placing->root.host);
        search->has_noted_delay = true;
    }
    sleep_seconds(
        fmin(fmin(fmax((now - search->start) / 10, SHORTEST_PAUSE), LONGEST_PAUSE), search->deadline - now));
}

static void free_addresses(void *addresses) {
    freeaddrinfo(addresses);
}

// A cluster's name server may learn of a host only after its job has started.
static void resolve(RootSearch *search) {
    const char *host = search->placing->root.host;
    struct addrinfo *found = NULL;
    for (int failure;
         (failure = getaddrinfo(host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found));) {
        if (monotonic_seconds() >= search->deadline)
            throw_error(search->context, "rank %d cannot find '%.200s', the host of rank 0: %s",
                        search->placing->rank, host, gai_strerror(failure));
        pause_search(search);
    }
    defer(search->context, free_addresses, found);
    for (const struct addrinfo *each = found; each; each = each->ai_next) {
        SocketAddress address = {0};
        memcpy(&address, each->ai_addr, each->ai_addrlen);
        VEC_PUSH(search->context, &search->addresses, address);
    }
}

static RootSearch start_search(Context *context, const Placing *placing, double patience) {
    RootSearch search = {context, placing, .start = monotonic_seconds()};
    search.deadline = search.start + patience;
    if (placing->root.port != NOT_GIVEN)
        VEC_PUSH(context, &search.ports, placing->root.port);
    for (int i = 1; i <= DERIVED_PORTS; i++)
        VEC_PUSH(context, &search.ports,
                 FIRST_DERIVED_PORT + (int)(greeting_of(placing, -i).proof % DERIVED_RANGE));
    resolve(&search);
    return search;
}

static const char *search_text(const RootSearch *search) {
    Context *context = search->context;
    Names ports = {0};
    VEC_EACH (port, &search->ports)
        VEC_PUSH(context, &ports, format_string(context, "%d", *port));
    return format_string(context, "%.200s, port %s", search->placing->root.host,
                         one_of_names(context, &ports));
}

// Gives the address's length.
static socklen_t set_port(SocketAddress *address, int port) {
    bool is_v4 = address->any.sa_family == AF_INET;
    *(is_v4 ? &address->v4.sin_port : &address->v6.sin6_port) = htons((uint16_t)port);
    return is_v4 ? sizeof address->v4 : sizeof address->v6;
}

static int open_socket(const SocketAddress *address) {
    return socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

// Gives -1, and keeps errno.
static int give_up(int descriptor) {
    int cause = errno;
    if (descriptor >= 0)
        close(descriptor);
    errno = cause;
    return -1;
}

static int try_listening(SocketAddress address, int port) {
    int listener = open_socket(&address);
    bool listens =
        listener >= 0 && setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
        bind(listener, &address.any, set_port(&address, port)) == 0 && listen(listener, MAX_PROCESSES) == 0;
    return listens ? listener : give_up(listener);
}

static bool is_loopback(const SocketAddress *address) {
    return address->any.sa_family == AF_INET ? ntohl(address->v4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET
                                             : IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr);
}

// A name may stand for a loopback address too, which other nodes cannot reach.
int rendezvous_listen(Context *context, const Placing *placing, double patience, const char **hint) {
    RootSearch search = start_search(context, placing, patience);
    for (int loopback = 0; loopback <= 1; loopback++) {
        VEC_EACH (address, &search.addresses) {
            for (int i = 0; i < search.ports.count && is_loopback(address) == loopback; i++) {
                int listener = try_listening(*address, search.ports.items[i]);
                if (listener < 0)
                    continue;
                *hint = format_string(
                    context, " at %.200s, port %d%s", placing->root.host, search.ports.items[i],
                    loopback ? ", which only this machine can reach (--address gives another)" : "");
                return listener;
            }
        }
    }
    const char *cause = strerror(errno);
    throw_error(context, "rank 0 cannot listen at %s: %s; --address HOST:PORT gives another place",
                search_text(&search), cause);
}

static bool read_by(int descriptor, void *bytes, size_t length, double deadline) {
    for (size_t done = 0; done < length;) {
        double left = fmin(deadline - monotonic_seconds(), LONGEST_PAUSE);
        poll(&(struct pollfd){descriptor, POLLIN, 0}, 1, (int)ceil(1e3 * fmax(left, 0)));
        ssize_t count = recv(descriptor, (char *)bytes + done, length - done, 0);
        if (count == 0 || (count < 0 && (errno != EAGAIN || left <= 0)))
            return false;
        done += count > 0 ? (size_t)count : 0;
    }
    return true;
}

static int try_connecting(RootSearch *search, SocketAddress address, int port) {
    const Placing *placing = search->placing;
    // What listens there may never greet, and a busy root may be slow to.
    double now = monotonic_seconds(), limit = now + FIRST_GREETING_SECONDS + (now - search->start) / 4;
    Greeting heard, expected = greeting_of(placing, 0), own = greeting_of(placing, placing->rank);
    int descriptor = open_socket(&address);
    if (descriptor < 0 ||
        (connect(descriptor, &address.any, set_port(&address, port)) != 0 && errno != EINPROGRESS) ||
        !read_by(descriptor, &heard, sizeof heard, fmin(limit, search->deadline)))
        return give_up(descriptor);
    if (memcmp(&heard, &expected, sizeof heard) != 0) {
        if (!search->obstacle && memcmp(heard.protocol, expected.protocol, sizeof heard.protocol) == 0)
            search->obstacle = "another job listens there, or the ranks were told different sizes or job ids";
        return give_up(descriptor);
    }
    if (send(descriptor, &own, sizeof own, MSG_NOSIGNAL) == sizeof own &&
        read_by(descriptor, &(char){0}, 1, search->deadline))
        return descriptor;
    search->obstacle = "a rank 0 there did not admit it, as happens when two processes claim one rank";
    return give_up(descriptor);
}

int rendezvous_connect(Context *context, const Placing *placing, double patience) {
    RootSearch search = start_search(context, placing, patience);
    for (; monotonic_seconds() < search.deadline; pause_search(&search)) {
        VEC_EACH (port, &search.ports) {
            VEC_EACH (address, &search.addresses) {
                int descriptor = try_connecting(&search, *address, *port);
                if (descriptor >= 0)
                    return descriptor;
            }
        }
    }
    throw_error(context,
                "rank 0 never arrived: for %.3g seconds, rank %d of %d under %s looked for it at %s; %s",
                patience, placing->rank, placing->size, placing->launcher, search_text(&search),
                search.obstacle ? search.obstacle : "--timeout allows more, and --launcher none runs alone");
}
