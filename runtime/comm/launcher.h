// What a launcher's environment tells a process about its place in a job.
#ifndef SHARDC_RUNTIME_COMM_LAUNCHER_H
#define SHARDC_RUNTIME_COMM_LAUNCHER_H

#include "support/context.h"

enum { MAX_PROCESSES = 4096, NOT_GIVEN = -1 };

typedef struct {
    const char *host; // NULL if there is none
    int port;         // or NOT_GIVEN
} Endpoint;

typedef struct {
    const char *launcher; // such as "torchrun"
    int rank, size;
    int local_rank, local_size, gpu; // each may be NOT_GIVEN
    Endpoint root;                   // where rank 0 listens; without a host, the ranks meet through MPI
    bool has_mpi;
    const char *identity;    // equal for the ranks of a job, and as far as can be told different for others
    const char *node_folder; // that the launcher removes when the job ends, or NULL
} Placing;

// Whether it is "auto", "none" or a launcher's name.
bool launcher_is_known(const char *name);
// False unless the text is HOST, HOST:PORT or [HOST]:PORT.
bool parse_endpoint(Context *context, const char *text, Endpoint *endpoint);
// `launcher` may be NULL for "auto". `root`, if it has a host, replaces the launcher's address. Without a
// launcher, the size is 1.
Placing launcher_read(Context *context, const char *launcher, Endpoint root);

#endif
