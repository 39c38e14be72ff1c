#include "api/internal.h"

#include <stdlib.h>

struct shardc_error {
    int status;
    const char *message;
};

static const shardc_error OUT_OF_MEMORY = {SHARDC_FAILED, "error: out of memory"};

static shardc_error *error_create(Status status, const char *message) {
    size_t bytes = strlen(message) + 1;
    shardc_error *error = malloc(sizeof *error + bytes);
    if (!error)
        return (shardc_error *)&OUT_OF_MEMORY;
    *error = (shardc_error){status == STATUS_USAGE ? SHARDC_BAD_USAGE : SHARDC_FAILED,
                            memcpy(error + 1, message, bytes)};
    return error;
}

static void release_contexts(Call *call) {
    context_destroy(call->scratch);
    if (call->afterwards == DESTROY_CONTEXT || (call->afterwards == KEEP_UNLESS_FAILED && call->error))
        context_destroy(call->context);
    call->context = call->scratch = NULL;
}

void call_enter(Call *call, Context *context) {
    call->context = context;
    call->trap = (Trap){0};
    if (!context && !call->error)
        call->error = (shardc_error *)&OUT_OF_MEMORY;
    if (call->error)
        release_contexts(call);
    else
        trap_set(&call->trap, context);
}

// Throws the last error again, or the job's verdict on it if the other processes have not had it too.
static void share_error(Context *context, void *job) {
    const char *message = context_message(context);
    throw_message(context, STATUS_FAILED,
                  job_share_error(job, message) ? message : job_explain(context, job, message));
}

void call_leave(Call *call) {
    trap_clear(&call->trap);
    if (call->trap.status != STATUS_OK) {
        context_try(call->context, share_error, call->job);
        call->error = error_create(call->trap.status, context_message(call->context));
    }
    release_contexts(call);
}

Context *call_scratch(Call *call) {
    return call->scratch = context_child(call->context);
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
