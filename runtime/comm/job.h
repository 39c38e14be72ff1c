// The processes of a job: their launcher, MPI, and what they do together.
#pragma once

#include "runtime/comm/team.h"
#include "support/text.h"

// launcher.c: what a launcher's environment tells a process about its place in a job.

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

// mpi.c: Open MPI, loaded at run time. A build without its headers has the same functions, which say so.
//
// Only the start and the end block. Two threads may use it at once, each on its own channel.

typedef struct Mpi Mpi;
typedef void *MpiRequest; // NULL once it is done
typedef enum { CHANNEL_JOB, CHANNEL_TENSORS } MpiChannel;

// For `doctor`: gives a line, or throws with the way to get it.
const char *mpi_describe(Context *context);
Mpi *mpi_load(Context *context);
// Waits for all ranks. A process can start MPI only once; it is left alone if the program has started it.
void mpi_start(Context *context, Mpi *mpi, const Placing *placing);
void mpi_finish(const Mpi *mpi);

// Messages between two ranks on one channel keep their order.
MpiRequest mpi_send(Context *context, const Mpi *mpi, MpiChannel channel, int peer, const void *bytes,
                    int length);
MpiRequest mpi_receive(Context *context, const Mpi *mpi, MpiChannel channel, int peer, void *bytes,
                       int length);
bool mpi_is_done(Context *context, const Mpi *mpi, MpiRequest *request);
// Whether a message waits for mpi_receive.
bool mpi_probe(Context *context, const Mpi *mpi, MpiChannel channel, int *peer, int *length);

// job.c: the processes that a launcher has started together, one for each rank.
//
// Every rank makes the same calls in the same order, one thread at a time. `purpose` names the occasion in
// errors, such as "the start of step 7". A call throws once the job has failed: a rank has died, is silent,
// keeps the others waiting, or has had an error that the others have not.
//
// A process that runs alone has no job. All but job_join accept NULL, unless they say otherwise.

typedef struct Job Job;

enum { JOB_CHUNK_BYTES = 1 << 20 };

// Waits for all ranks. The context becomes the job's own, and ends it.
Job *job_join(Context *context, const Placing *placing, double timeout, Watchdog watchdog);
// Waits for all ranks, and takes leave of them. Without this, the end of the context is a death.
void job_leave(Context *context, Job *job);

int job_rank(const Job *job);
int job_size(const Job *job);
// The lowest rank on the same machine as `rank`.
int job_node(const Job *job, int rank);
// Whether that rank is on this machine.
bool job_is_neighbour(const Job *job, int rank);
// The ranks on this machine that may run on the same cores as this one.
int job_core_sharers(const Job *job);
// These four need a job. A job's placing always has a local rank.
const Placing *job_placing(const Job *job);
const char *job_host(const Job *job, int rank);
// Such as "4 processes under mpirun, on 2 machines".
const char *job_describe(Context *context, const Job *job);
// Starts MPI when it is first needed, and throws under a launcher that has none.
const Mpi *job_mpi(Context *context, Job *job);

// Meetings

void job_meet(Context *context, Job *job, const char *purpose);
// The bits that any rank has set.
unsigned job_any(Context *context, Job *job, unsigned flags, const char *purpose);
// Every rank's record, by rank. Together they take at most JOB_CHUNK_BYTES.
void *job_share(Context *context, Job *job, const void *mine, size_t bytes, const char *purpose);
// Gives every rank the data of rank 0.
void job_broadcast(Context *context, Job *job, void *data, int64_t bytes, const char *purpose);

// `name` completes "the ranks differ in", such as "--seed".
void add_fact(Text *facts, const char *name, const char *format, ...) PRINTF_LIKE(3);
// Throws on all ranks unless their facts are equal, naming a rank and what differs.
void job_agree(Context *context, Job *job, const Text *facts, const char *purpose);

// Between one rank and rank 0, which alone take part. They need a job.
void job_send(Context *context, Job *job, const void *data, int64_t bytes, const char *purpose);
void job_receive(Context *context, Job *job, int sender, void *data, int64_t bytes, const char *purpose);

// For devices

// Counts a collective that this rank has reached, such as "the c_allgather at model.sg:3:5".
void job_reach(Job *job, const char *collective);
// Whether this rank now depends on others. If all stand still while one does, the job fails.
void job_set_waiting(Job *job, bool waiting);
// Tells the ranks that wait for this one that it is getting on.
void job_note_progress(Job *job);
bool job_has_failed(const Job *job);
void job_require_alive(Context *context, Job *job);

// Errors

// Tells the others of an error, and waits to learn whether all have had the same. Then it gives true, and the
// job goes on. Otherwise the job has failed.
bool job_share_error(Job *job, const char *message);
// For a failed job: what this rank should say of its own error, which may only be a consequence.
const char *job_explain(Context *context, Job *job, const char *message);
// Safe in a signal handler. The launcher is ending this process, perhaps because a rank has died, so there is
// no time left to wait for a silent one.
void job_hurry(Job *job);
