// Decides that a job has failed, and says why.
#include "runtime/comm/job_state.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <xxhash.h>

enum { NOBODY = -1, NAMED_ABSENTEES = 8, ERROR_ROOM = FAILURE_BYTES - 2 * HOST_BYTES };
// mpirun kills a process a second after asking it to end.
static const double HURRY_SECONDS = 2;

const char *rank_text(Context *context, const Job *job, int rank) {
    return job->locations ? format_string(context, "rank %d (%s)", rank, job_host(job, rank))
                          : format_string(context, "rank %d", rank);
}

static void set_reached(Job *job, char *place, const char *text) {
    pthread_mutex_lock(&job->status_lock);
    job->meeting[0] = '\0';
    *(char *)mempcpy(place, text, strnlen(text, PURPOSE_BYTES - 1)) = '\0';
    pthread_mutex_unlock(&job->status_lock);
    job->activity++;
}

void job_note_meeting(Job *job, const char *purpose) {
    set_reached(job, job->meeting, purpose);
}

void job_reach(Job *job, const char *collective) {
    if (!job)
        return;
    job->position++;
    set_reached(job, job->collective, collective);
}

void job_set_waiting(Job *job, bool waiting) {
    if (job)
        job->waiting = waiting;
}

void job_note_progress(Job *job) {
    if (job)
        job->activity++;
}

void job_hurry(Job *job) {
    if (job)
        job->hurried_until = job->clock + HURRY_SECONDS;
}

bool job_has_failed(const Job *job) {
    return job && job->failed;
}

const char *job_failure_text(Context *context, Job *job) {
    char text[FAILURE_BYTES + 3 * PURPOSE_BYTES];
    pthread_mutex_lock(&job->status_lock);
    snprintf(text, sizeof text, "%s\nnote: rank %d had reached %s%s%s", job->failure, job->placing.rank,
             job->meeting, job->meeting[0] && job->collective[0] ? ", after " : "", job->collective);
    double frozen_seconds = job->failed_at - job->resumed_at < job->timeout ? job->frozen_seconds : 0;
    pthread_mutex_unlock(&job->status_lock);
    return frozen_seconds > job->patience
               ? format_string(
                     context,
                     "%s\nnote: it was itself frozen for %.3g seconds, so the others may have given up", text,
                     frozen_seconds)
               : format_string(context, "%s", text);
}

const char *job_explain(Context *context, Job *job, const char *message) {
    if (starts_with(message, job->failure))
        return message;
    const char *explained = job_failure_text(context, job);
    bool is_cause = strncmp(job->failure, message, strnlen(message, ERROR_ROOM)) == 0;
    return is_cause ? explained : format_string(context, "%s\n%s", explained, message);
}

void job_require_alive(Context *context, Job *job) {
    if (job_has_failed(job))
        throw_message(context, STATUS_FAILED, job_failure_text(context, job));
}

void job_fail(Job *job, const char *failure) {
    pthread_mutex_lock(&job->status_lock);
    if (!job->failed) {
        snprintf(job->failure, sizeof job->failure, "%s", failure);
        job->failed_at = job->clock;
        job->failed = true;
    }
    pthread_mutex_unlock(&job->status_lock);
}

static void announce_failure(Job *job, const char *failure) {
    EACH_PEER (rank, job)
        if (!job->peers[rank].has_left)
            job_post(job, rank, MESSAGE_FAILURE, failure, (Bytes){0});
    // Not for long, since what is queued for a frozen rank never leaves.
    double start = monotonic_seconds();
    while (job->link->unsent && monotonic_seconds() - start < job->tick)
        free(job->link->receive(job->link));
}

// The flag comes last: ranks that see it release buffers, which MPI must then no longer touch.
void job_abort(Job *job, const char *format, ...) {
    char failure[FAILURE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(failure, sizeof failure, format, arguments);
    va_end(arguments);
    if (is_root(job)) {
        TRY (job->context)
            announce_failure(job, failure);
    }
    job_fail(job, failure);
}

// MPI's start waits for all ranks and names none, so only these marks can tell which is missing.
static const char *mark_path(Context *context, const Placing *placing, int local_rank) {
    return format_string(context, "%s/shardc-%016" PRIx64 "-%d", placing->node_folder,
                         (uint64_t)XXH3_64bits(placing->identity, strlen(placing->identity)), local_rank);
}

void mark_arrival(Context *context, const Placing *placing) {
    if (!placing->node_folder)
        return;
    int mark =
        open(mark_path(context, placing, placing->local_rank), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (mark >= 0)
        close(mark);
}

const char *find_unmarked_rank(Context *context, const Placing *placing) {
    if (!placing->node_folder || access(mark_path(context, placing, placing->local_rank), F_OK) != 0)
        return "a rank";
    for (int i = 0; i < placing->local_size; i++) {
        if (access(mark_path(context, placing, i), F_OK) == 0)
            continue;
        return placing->local_size == placing->size
                   ? format_string(context, "rank %d", i)
                   : format_string(context, "local rank %d on the machine of rank %d", i, placing->rank);
    }
    return "a rank";
}

// Such as "rank 2, rank 5"; NULL if all have arrived.
static const char *absentees(Job *job) {
    Names absent = {0};
    EACH_PEER (rank, job)
        if (!job->peers[rank].has_arrived)
            VEC_PUSH(job->context, &absent, format_string(job->context, "rank %d", rank));
    return absent.count ? some_names(job->context, &absent, NAMED_ABSENTEES) : NULL;
}

static void check_arrivals(Job *job) {
    bool is_late = job->checked_at > job->patience;
    if (!is_late && (job->has_noted_absence || job->checked_at < ABSENCE_NOTED_AFTER))
        return;
    const char *absent = absentees(job);
    if (absent && is_late)
        job_abort(job,
                  "error: %s never arrived: rank 0 of %d under %s waited %.3g seconds%s; --timeout allows "
                  "more, and --launcher none runs alone",
                  absent, job->placing.size, job->placing.launcher, job->patience, job->link->absence_hint);
    else if (absent)
        notify(job->context, "still waiting for %s, of the %d that %s starts", absent, job->placing.size,
               job->placing.launcher);
    job->has_noted_absence = true;
}

static void check_silence(Job *job, double limit) {
    int quietest = NOBODY;
    EACH_PEER (rank, job)
        if (job->peers[rank].has_arrived &&
            (quietest == NOBODY || job->peers[rank].heard_at < job->peers[quietest].heard_at))
            quietest = rank;
    double silence = quietest == NOBODY ? 0 : job->checked_at - job->peers[quietest].heard_at;
    // A death can block Open MPI's TCP transport in the survivors, which then fall silent too.
    if (silence > limit)
        job_abort(job, "error: %s has been silent for %.3g seconds: it is dead, frozen or cut off%s",
                  rank_text(job->context, job, quietest), silence,
                  is_hurried(job) && !job->link->sees_deaths
                      ? ", or blocked by a death that the launcher reports"
                      : "");
}

static bool is_behind(const MessageHeader *header, const MessageHeader *other) {
    return header->position != other->position ? header->position < other->position
                                               : header->waiting < other->waiting;
}

static void check_standstill(Job *job) {
    Peer *peers = job->peers;
    int last = ROOT, first = ROOT;
    bool any_waits = false;
    for (int rank = 0; rank < job->placing.size; rank++) {
        any_waits |= peers[rank].last.waiting;
        last = is_behind(&peers[rank].last, &peers[last].last) ? rank : last;
        first = is_behind(&peers[first].last, &peers[rank].last) ? rank : first;
    }
    if (!any_waits || isfinite(job->erred_at))
        job->moved_at = job->checked_at;
    if (job->checked_at - job->moved_at <= job->patience)
        return;
    check_silence(job, FEW_BEATS * job->beat);
    if (!job->failed && last == first)
        job_abort(job,
                  "error: all ranks have waited at one point for %.3g seconds, so a GPU or the network may "
                  "be at fault; --timeout allows more",
                  job->patience);
    else if (!job->failed)
        job_abort(job, "error: %s has kept the others waiting for %.3g seconds; --timeout allows more",
                  rank_text(job->context, job, last), job->patience);
}

void job_check_peers(Job *job) {
    check_silence(job, is_hurried(job) && !job->link->sees_deaths ? FEW_BEATS * job->beat : job->patience);
    if (!is_root(job) || job->failed)
        return;
    MessageHeader own = own_header(job, MESSAGE_HEARTBEAT);
    if (own.activity != job->peers[ROOT].last.activity)
        job->moved_at = job->checked_at;
    job->peers[ROOT].last = own;
    if (job->locations)
        check_standstill(job);
    else
        check_arrivals(job);
}

static void resume_all(Job *job) {
    for (int rank = 0; rank < job->placing.size; rank++) {
        free(job->peers[rank].error);
        job->peers[rank].error = NULL;
    }
    job->erred_at = INFINITY;
    job->awaits_resume = false;
    EACH_PEER (rank, job)
        job_post(job, rank, MESSAGE_RESUME, "", (Bytes){0});
}

// The others may be about to have the same error, until one has gone past the place of it.
void job_check_errors(Job *job) {
    Peer *peers = job->peers;
    peers[ROOT].last.position = job->position;
    int culprit = NOBODY;
    for (int rank = 0; rank < job->placing.size; rank++)
        if (peers[rank].error &&
            (culprit == NOBODY || peers[rank].last.position < peers[culprit].last.position))
            culprit = rank;
    const char *error = message_body(peers[culprit].error).data;
    bool all_erred = true, all_alike = true, is_passed = false;
    for (int rank = 0; rank < job->placing.size; rank++) {
        all_erred &= peers[rank].error != NULL;
        all_alike &= peers[rank].error && strcmp(message_body(peers[rank].error).data, error) == 0;
        is_passed |= peers[rank].last.position > peers[culprit].last.position;
    }
    // The library of a rank whose peer has died may be the first to notice.
    bool is_overdue = job->clock - job->erred_at > grace_seconds(job->timeout);
    if (is_overdue)
        check_silence(job, FEW_BEATS * job->beat);
    if (all_alike && !is_passed)
        resume_all(job);
    else if (!job->failed && (all_erred || is_passed || is_overdue))
        job_abort(job, "%.*s\nnote: that error is from %s", ERROR_ROOM, error,
                  rank_text(job->context, job, culprit));
}
