// The two threads that keep a job alive, and end it, whatever the rank's own is doing.
#include "runtime/comm/job_state.h"
#include "support/interrupts.h"

#include <string.h>

static bool ticks(const Job *job, JobThread *thread) {
    return !signal_wait(&thread->stop, 0, false, job->tick);
}

static void poll_once(Context *context, void *job) {
    (void)context;
    job_poll(job);
}

static void *poll_periodically(void *argument) {
    Job *job = argument;
    while (ticks(job, &job->poller))
        job_run_locked(job, poll_once, job);
    return NULL;
}

static void fail_as_stuck(Context *context, void *argument) {
    Job *job = argument;
    const Placing *placing = &job->placing;
    bool starts_mpi = !placing->root.host && job->position == 0;
    job_fail(job,
             starts_mpi
                 ? format_string(context,
                                 "error: %s never arrived within %.3g seconds; --timeout allows more",
                                 roll_call_absentee(context, placing), job->clock)
                 : format_string(context,
                                 "error: a call to MPI or the network has not returned for %.3g seconds%s",
                                 job->clock - job->polled_at,
                                 is_hurried(job) ? ", as after a death, which the launcher reports" : ""));
}

static void bark(Context *context, void *argument) {
    Job *job = argument;
    job->watchdog.bark(job->watchdog.user, job_failure_text(context, job));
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
    for (double before = monotonic_seconds(); ticks(job, &job->timekeeper);) {
        double now = monotonic_seconds();
        advance_clock(job, now - before);
        before = now;
        if (!is_stuck(job) && !is_out_of_grace(job))
            continue;
        Context *context = context_create(NULL, NULL);
        if (context)
            context_try(context, fail_as_stuck, job);
        if (job->watchdog.bark && (!context || context_try(context, bark, job) != STATUS_OK))
            job->watchdog.bark(job->watchdog.user, "error: out of memory");
        context_destroy(context);
        break;
    }
    return NULL;
}

void job_stop_thread(void *thread) {
    JobThread *stopped = thread;
    signal_raise(&stopped->stop);
    if (stopped->runs)
        pthread_join(stopped->thread, NULL);
    stopped->runs = false;
}

static void start_thread(Job *job, JobThread *thread, void *(*run)(void *)) {
    defer(job->context, job_stop_thread, thread);
    sigset_t usual = block_interrupts();
    int failure = pthread_create(&thread->thread, NULL, run, job);
    pthread_sigmask(SIG_SETMASK, &usual, NULL);
    if (failure)
        throw_error(job->context, "cannot start a thread: %s", strerror(failure));
    thread->runs = true;
}

void job_start_timekeeper(Job *job) {
    start_thread(job, &job->timekeeper, keep_time);
}

void job_start_poller(Job *job) {
    start_thread(job, &job->poller, poll_periodically);
}
