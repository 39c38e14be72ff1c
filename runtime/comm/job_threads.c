// The two threads that keep a job alive, and end it, whatever the rank's own is doing.
#include "runtime/comm/job_state.h"

static void poll_once(Job *job, void *argument UNUSED) {
    job_poll(job);
}

static void *poll_periodically(void *argument) {
    Job *job = argument;
    while (background_sleep(&job->poller, job->tick))
        job_run_locked(job, poll_once, NULL);
    return NULL;
}

static void fail_as_stuck(Context *context, Job *job) {
    const Placing *placing = &job->placing;
    bool starts_mpi = !placing->root.host && job->position == 0;
    job_fail(job,
             starts_mpi
                 ? format_string(context,
                                 "error: %s never arrived within %.3g seconds; --timeout allows more",
                                 find_unmarked_rank(context, placing), job->clock)
                 : format_string(context,
                                 "error: a call to MPI or the network has not returned for %.3g seconds%s",
                                 job->clock - job->polled_at,
                                 is_hurried(job) ? ", as after a death, which the launcher reports" : ""));
}

// The job's own context belongs to the thread that is stuck.
static void give_up(Job *job) {
    Context *context = context_create(NULL, NULL);
    const char *volatile message = "error: out of memory";
    if (context) {
        TRY (context) {
            if (!job->failed)
                fail_as_stuck(context, job);
            message = job_failure_text(context, job);
        }
    }
    if (job->watchdog.handler)
        job->watchdog.handler(job->watchdog.user, message);
    context_destroy(context);
}

static bool is_out_of_grace(Job *job) {
    double grace = is_hurried(job) ? job->beat : grace_seconds(job->timeout);
    pthread_mutex_lock(&job->status_lock);
    bool is_out = job->failed && !job->has_left && job->clock - job->failed_at > grace;
    pthread_mutex_unlock(&job->status_lock);
    return is_out;
}

static bool is_stuck(const Job *job) {
    bool may_block = !job->placing.root.host && !job->has_left;
    return job->clock - job->polled_at > (may_block && is_hurried(job)
                                              ? FEW_BEATS * job->beat
                                              : job->patience + grace_seconds(job->timeout));
}

static void advance_clock(Job *job, double seconds) {
    double longest = grace_seconds(job->timeout);
    pthread_mutex_lock(&job->status_lock);
    job->clock = job->clock + fmin(seconds, longest);
    if (seconds > longest) {
        job->resumed_at = job->clock;
        job->frozen_seconds = seconds;
    }
    pthread_mutex_unlock(&job->status_lock);
}

static void *keep_time(void *argument) {
    Job *job = argument;
    for (double before = monotonic_seconds(); background_sleep(&job->timekeeper, job->tick);) {
        double now = monotonic_seconds();
        advance_clock(job, now - before);
        before = now;
        if (is_stuck(job) || is_out_of_grace(job)) {
            give_up(job);
            break;
        }
    }
    return NULL;
}

static void start_thread(Job *job, BackgroundThread *thread, void *(*run)(void *)) {
    defer(job->context, background_stop, thread);
    int failure = background_start(thread, run, job);
    if (failure)
        throw_error(job->context, "cannot start a thread: %s", strerror(failure));
}

void job_start_timekeeper(Job *job) {
    start_thread(job, &job->timekeeper, keep_time);
}

void job_start_poller(Job *job) {
    start_thread(job, &job->poller, poll_periodically);
}
