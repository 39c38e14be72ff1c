#include "api/internal.h"

struct shardc_job {
    Context *context; // the job's threads use it too, so each call has its own
    Job *job;
};

// NULL for a process that runs alone.
static shardc_job *join(Context *context, const Settings *settings) {
    if (settings->session.job)
        throw_usage(context, "these options have joined a job already");
    Placing placing = launcher_read(context, settings->launcher, settings_copy(context, settings).hub);
    if (placing.size == 1)
        return NULL;
    shardc_job *job = NEW(context, shardc_job);
    *job = (shardc_job){context,
                        job_join(context, &placing, settings->session.timeout, settings->session.watchdog)};
    return job;
}

shardc_error *shardc_job_join(shardc_options *options, shardc_job **job) {
    Settings *settings = &options->settings;
    Call call = {0};
    *job = NULL;
    ATTEMPT_NEW (&call, settings->on_notice, settings->user) {
        *job = join(call.context, settings);
        if (*job)
            settings->session.job = (*job)->job;
        else
            call.afterwards = DESTROY_CONTEXT;
    }
    return call.error;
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

shardc_error *shardc_job_any(shardc_job *job, unsigned *flags) {
    if (!job)
        return NULL;
    Call call = {0};
    ATTEMPT_BRIEFLY (&call)
        *flags = job_any(call.context, job->job, *flags, "the pause between two calls");
    return call.error;
}

int shardc_job_report(shardc_job *job, const char *message) {
    return job_share_error(job_of(job), message);
}

void shardc_job_hurry(shardc_job *job) {
    job_hurry(job_of(job));
}

shardc_error *shardc_job_leave(shardc_job *job) {
    if (!job)
        return NULL;
    Call call = {0};
    ATTEMPT_BRIEFLY (&call)
        job_leave(call.context, job->job);
    context_destroy(job->context);
    return call.error;
}
