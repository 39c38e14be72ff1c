// Joins a job and leaves it, and knows where its ranks are.
#include "runtime/comm/job_state.h"

#include <sched.h>
#include <stdlib.h>
#include <unistd.h>
#include <xxhash.h>

static const double LONGEST_BEAT = 0.2, BEATS_IN_TIMEOUT = 25, TICKS_IN_BEAT = 4;

static void release_messages(void *resource) {
    Job *job = resource;
    for (int rank = 0; rank < job->placing.size; rank++) {
        queue_clear(&job->peers[rank].parts);
        free(job->peers[rank].error);
    }
}

static RankLocation own_location(void) {
    RankLocation own = {0};
    gethostname(own.host, sizeof own.host - 1);
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof cores, &cores) == 0)
        own.cores = XXH3_64bits(&cores, sizeof cores);
    return own;
}

static bool share_machine(const Job *job, int rank, int other) {
    return strncmp(job_host(job, rank), job_host(job, other), HOST_BYTES) == 0;
}

static void open_link(Job *job) {
    Context *context = job->context;
    const Placing *placing = &job->placing;
    if (placing->root.host) {
        job->link = tcp_link_open(context, placing, job->patience);
    } else {
        mark_arrival(context, placing);
        job->mpi = mpi_load(context);
        mpi_start(context, job->mpi, placing);
        job->link = mpi_link_open(context, job->mpi);
    }
    EACH_PEER (rank, job) {
        job->peers[rank].has_arrived = !is_root(job) || job->mpi;
        job->peers[rank].heard_at = job->clock;
    }
}

static void share_locations(Context *context, Job *job) {
    RankLocation own = own_location();
    job->locations = job_share(context, job, &own, sizeof own, "the start of the job");
    int earlier_neighbours = 0;
    for (int rank = 0; rank < job->placing.rank; rank++)
        earlier_neighbours += share_machine(job, rank, job->placing.rank);
    if (job->placing.local_rank == NOT_GIVEN)
        job->placing.local_rank = earlier_neighbours;
    Text facts = {.context = context};
    add_fact(&facts, "the version of shardc", "%s", SHARDC_VERSION);
    job_agree(context, job, &facts, "the start of the job");
}

Job *job_join(Context *context, const Placing *placing, double timeout, Watchdog watchdog) {
    double beat = fmin(timeout / BEATS_IN_TIMEOUT, LONGEST_BEAT);
    Job *job = NEW(context, Job);
    *job = (Job){
        .placing = *placing,
        .timeout = timeout,
        // The rest is for the news to spread, and for the grace.
        .patience = timeout - 2 * grace_seconds(timeout),
        .beat = beat,
        .tick = beat / TICKS_IN_BEAT,
        .watchdog = watchdog,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .context = context,
        .peers = NEW_ARRAY(context, Peer, placing->size),
        .erred_at = INFINITY,
        .status_lock = PTHREAD_MUTEX_INITIALIZER,
        .meeting = "the start of the job",
    };
    defer(context, release_messages, job);
    job_start_timekeeper(job);
    open_link(job);
    share_locations(context, job);
    job_start_poller(job);
    return job;
}

// Each side reads up to the other's last message, so that none is lost or left in MPI.
static void take_leave(Job *job, void *argument UNUSED) {
    int staying = 0;
    EACH_PEER (rank, job) {
        job->link->send(job->link, message_create(job->context, rank, 0));
        staying += !job->peers[rank].has_left;
    }
    for (double start = monotonic_seconds(); staying || job->link->unsent;) {
        Message *message = job->link->receive(job->link);
        double waited = monotonic_seconds() - start;
        if (message && !message->length && !job->peers[message->peer].has_left) {
            job->peers[message->peer].has_left = true;
            staying--;
        } else if (!message && (staying || job->link->unsent)) {
            job->link->pause(job->link, waited, job->tick);
        }
        free(message);
        if (waited > grace_seconds(job->timeout))
            break;
    }
    if (job->mpi)
        mpi_finish(job->mpi);
}

void job_leave(Context *context, Job *job) {
    if (!job)
        return;
    background_stop(&job->poller);
    job_meet(context, job, "the end of the job");
    job->has_left = true;
    job_run_locked(job, take_leave, NULL);
}

static void load_mpi(Job *job, void *argument UNUSED) {
    job->mpi = mpi_load(job->context);
}

const Mpi *job_mpi(Context *context, Job *job) {
    if (job->mpi)
        return job->mpi;
    if (!job->placing.has_mpi)
        throw_error(context,
                    "CPU processes need MPI, and %s gives them none; start them with mpirun or "
                    "srun --mpi=pmix, or run one process, whose ranks are threads",
                    job->placing.launcher);
    // An error here is the caller's, which all ranks may share.
    mpi_load(context);
    job_run_locked(job, load_mpi, NULL);
    job_meet(context, job, "the start of MPI");
    // Not under the lock, since the start blocks, and the poller must go on meanwhile.
    job->waiting = true;
    mpi_start(context, job->mpi, &job->placing);
    job->waiting = false;
    return job->mpi;
}

int job_rank(const Job *job) {
    return job ? job->placing.rank : 0;
}

int job_size(const Job *job) {
    return job ? job->placing.size : 1;
}

const Placing *job_placing(const Job *job) {
    return &job->placing;
}

const char *job_host(const Job *job, int rank) {
    return job->locations[rank].host;
}

int job_node(const Job *job, int rank) {
    int first = 0;
    while (job && !share_machine(job, first, rank))
        first++;
    return first;
}

bool job_is_neighbour(const Job *job, int rank) {
    return !job || share_machine(job, rank, job->placing.rank);
}

int job_core_sharers(const Job *job) {
    if (!job)
        return 1;
    int count = 0;
    for (int rank = 0; rank < job->placing.size; rank++)
        count += job_is_neighbour(job, rank) &&
                 job->locations[rank].cores == job->locations[job->placing.rank].cores;
    return count;
}

const char *job_describe(Context *context, const Job *job) {
    int machines = 0;
    for (int rank = 0; rank < job->placing.size; rank++)
        machines += job_node(job, rank) == rank;
    return format_string(context, "%d processes under %s, on %d machine%s", job->placing.size,
                         job->placing.launcher, machines, machines == 1 ? "" : "s");
}
