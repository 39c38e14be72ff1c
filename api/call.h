// Turns what the layers below throw into the errors of the public API.
#ifndef SHARDC_API_CALL_H
#define SHARDC_API_CALL_H

#include "include/shardc.h"
#include "runtime/comm/job.h"
#include "support/trap.h"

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

#endif
