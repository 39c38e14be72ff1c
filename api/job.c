#include "api/internal.h"

struct shardc_job {
    Context *context; // the job's threads use it too, so each call has its own
    Job *job;
};

typedef struct {
    Settings *settings;
    Context *context;
    shardc_job *handle;
} Joining;

typedef struct {
    Job *job;
    unsigned flags;
} Vote;

static void join(Context *context, void *argument) {
    Joining *joining = argument;
    const Settings *settings = joining->settings;
    if (settings->session.job)
        throw_usage(context, "these options have joined a job already");
    joining->context = context;
    Placing placing = launcher_read(context, settings->launcher, settings_copy(context, settings).hub);
    if (placing.size == 1)
        return;
    shardc_job *handle = NEW(context, shardc_job);
    *handle = (shardc_job){
        context, job_join(context, &placing, settings->session.timeout, settings->session.watchdog)};
    joining->handle = handle;
}

shardc_error *shardc_job_join(shardc_options *options, shardc_job **job) {
    Settings *settings = &options->settings;
    Joining joining = {.settings = settings};
    shardc_error *error = attempt_new(settings->on_notice, settings->user, join, &joining);
    *job = joining.handle;
    if (*job)
        settings->session.job = (*job)->job;
    else if (!error)
        context_destroy(joining.context);
    return error;
}

static Job *job_of(const shardc_job *job) {
    return job ? job->job : NULL;
}

int shardc_job_rank(const shardc_job *job) {
    return job_rank(job_of(job));
}

int shardc_job_size(const shardc_job *job) {
    return job_size(job_of(job));
}

int shardc_job_leads_machine(const shardc_job *job) {
    return job_node(job_of(job), shardc_job_rank(job)) == shardc_job_rank(job);
}

static void vote(Context *context, void *argument) {
    Vote *call = argument;
    call->flags = job_any(context, call->job, call->flags, "the pause between two calls");
}

shardc_error *shardc_job_any(shardc_job *job, unsigned *flags) {
    Vote call = {job_of(job), *flags};
    shardc_error *error = job ? attempt_briefly(vote, &call) : NULL;
    *flags = call.flags;
    return error;
}

int shardc_job_report(shardc_job *job, const char *message) {
    return job_share_error(job_of(job), message);
}

void shardc_job_hurry(shardc_job *job) {
    job_hurry(job_of(job));
}

static void leave(Context *context, void *job) {
    job_leave(context, job);
}

shardc_error *shardc_job_leave(shardc_job *job) {
    if (!job)
        return NULL;
    shardc_error *error = attempt_briefly(leave, job->job);
    context_destroy(job->context);
    return error;
}
