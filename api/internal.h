// What the files of the API share: calls, which turn what the layers below throw into errors, and handles.
#pragma once

#include "driver/driver.h"
#include "include/shardc.h"

// One call of a public function. It starts zeroed but for the job.
typedef struct {
    // Set for work that all processes do together. The others then learn of an error before anything is
    // released, since releasing may wait for them.
    Job *job;
    shardc_error *error;
    Context *context; // of the statement that is running
    Context *scratch;
    enum { KEEP_CONTEXT, KEEP_UNLESS_FAILED, DESTROY_CONTEXT } afterwards;
    Trap trap;
} Call;

// Each runs the next statement, unless the call has failed already, and keeps what it throws as the call's
// error. The statement must not be left by return or break.
#define ATTEMPT(call, context) ATTEMPT_IN(call, context, KEEP_CONTEXT)
// In a new context, for a new handle. The context is destroyed if the statement throws.
#define ATTEMPT_NEW(call, on_notice, user) \
    ATTEMPT_IN(call, context_create(on_notice, user), KEEP_UNLESS_FAILED)
// In a context that ends with the statement.
#define ATTEMPT_BRIEFLY(call) ATTEMPT_IN(call, context_create(NULL, NULL), DESTROY_CONTEXT)

#define ATTEMPT_IN(call, in, end)                                                             \
    for ((call)->afterwards = (end), call_enter(call, in); (call)->context; call_leave(call)) \
        if (setjmp((call)->trap.jump) == 0)

void call_enter(Call *call, Context *context);
void call_leave(Call *call);
// A child of the running statement's context, which ends with that statement even if it throws.
Context *call_scratch(Call *call);

// Each handle has a context of its own.
struct shardc_options {
    Context *context;
    Settings settings;
};

struct shardc_tensors {
    Context *context;
    TensorSet *set;
    bool are_outputs, overwrites; // the second is from the options of the run
};

struct shardc_model {
    LoadedModel *loaded;
};

// The set of a collection that is optional: NULL if there is none.
static inline const TensorSet *set_of(const shardc_tensors *tensors) {
    return tensors ? tensors->set : NULL;
}

// The next two serve sessions, trainers and generators alike. `context` is the session's own.
shardc_usage usage_of(const Session *session, int index);
shardc_error *save_trace_of(Context *context, Session *session, const char **table);
