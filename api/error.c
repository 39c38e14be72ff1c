#include "api/internal.h"

#include <stdlib.h>

struct shardc_error {
    int status;
    const char *message;
};

static const shardc_error OUT_OF_MEMORY = {SHARDC_FAILED, "error: out of memory"};

const char *shardc_version(void) {
    return SHARDC_VERSION;
}

shardc_error *attempt(Context *context, void (*body)(Context *, void *), void *argument) {
    Status status = context_try(context, body, argument);
    if (status == STATUS_OK)
        return NULL;
    size_t bytes = strlen(context_message(context)) + 1;
    shardc_error *error = malloc(sizeof *error + bytes);
    if (!error)
        return (shardc_error *)&OUT_OF_MEMORY;
    *error = (shardc_error){status == STATUS_USAGE ? SHARDC_BAD_USAGE : SHARDC_FAILED,
                            memcpy(error + 1, context_message(context), bytes)};
    return error;
}

shardc_error *attempt_new(NoticeHandler *handler, void *user, void (*body)(Context *, void *),
                          void *argument) {
    Context *context = context_create(handler, user);
    shardc_error *error = context ? attempt(context, body, argument) : (shardc_error *)&OUT_OF_MEMORY;
    if (error)
        context_destroy(context);
    return error;
}

typedef struct {
    Job *job;
    void (*body)(Context *, void *);
    void *argument;
} Teamwork;

static void work_together(Context *context, void *argument) {
    const Teamwork *work = argument;
    Status status = context_try(context, work->body, work->argument);
    if (status == STATUS_OK)
        return;
    const char *message = context_message(context);
    throw_message(context, status,
                  job_share_error(work->job, message) ? message : job_explain(context, work->job, message));
}

shardc_error *attempt_together(Job *job, Context *context, void (*body)(Context *, void *), void *argument) {
    return attempt(context, work_together, &(Teamwork){job, body, argument});
}

shardc_error *attempt_new_together(const shardc_model *model, void (*body)(Context *, void *),
                                   void *argument) {
    const Settings *settings = &model->settings;
    return attempt_new(settings->on_notice, settings->user, work_together,
                       &(Teamwork){settings->session.job, body, argument});
}

shardc_error *attempt_briefly(void (*body)(Context *, void *), void *argument) {
    Context *context = context_create(NULL, NULL);
    shardc_error *error = context ? attempt(context, body, argument) : (shardc_error *)&OUT_OF_MEMORY;
    context_destroy(context);
    return error;
}

static void release_error(void *error) {
    shardc_error_free(error);
}

void rethrow(Context *context, shardc_error *error) {
    if (!error)
        return;
    defer(context, release_error, error);
    throw_message(context, error->status == SHARDC_BAD_USAGE ? STATUS_USAGE : STATUS_FAILED, error->message);
}

int shardc_error_status(const shardc_error *error) {
    return error->status;
}

const char *shardc_error_message(const shardc_error *error) {
    return error->message;
}

void shardc_error_free(shardc_error *error) {
    if (error != &OUT_OF_MEMORY)
        free(error);
}
