// How ranks find their root over TCP, and know it from another job's.
//
// The launcher may hold the port that it names, or name none, so the root takes the first free one of a few
// that all ranks derive from the job's identity. The root greets first, so that no other service is ever sent
// a byte. A rank answers with its own greeting, and one more byte from the root admits it.
#ifndef SHARDC_RUNTIME_COMM_RENDEZVOUS_H
#define SHARDC_RUNTIME_COMM_RENDEZVOUS_H

#include "runtime/comm/launcher.h"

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
