#include "api/internal.h"

struct shardc_session {
    Context *context;
    Runner *runner;
    bool overwrites;
};

shardc_error *shardc_session_create(shardc_model *model, const shardc_tensors *weights,
                                    shardc_session **session) {
    const Settings *settings = &model->loaded->settings;
    Call call = {.job = settings->session.job};
    SessionSetup setup = {0};
    *session = NULL;
    ATTEMPT (&call, model->loaded->context)
        setup = prepare_run(model->loaded, settings->recipe, set_of(weights));
    ATTEMPT_NEW (&call, settings->on_notice, settings->user) {
        shardc_session created = {call.context, runner_create(call.context, setup.executable, setup.options),
                                  settings->overwrites};
        *session = duplicate(call.context, &created, 1, sizeof created);
    }
    return call.error;
}

shardc_error *shardc_session_run(shardc_session *session, const shardc_tensors *inputs,
                                 shardc_tensors **outputs) {
    Runner *runner = session->runner;
    Call call = {session_job(runner_session(runner)), .error = shardc_tensors_create(outputs)};
    if (call.error)
        return call.error;
    (*outputs)->are_outputs = true;
    (*outputs)->overwrites = session->overwrites;
    const Results *volatile results = NULL;
    // A model may have no inputs, and the outputs are an empty collection until they are bound.
    ATTEMPT (&call, session->context)
        run_bind(runner, (inputs ? inputs : *outputs)->set);
    ATTEMPT (&call, (*outputs)->context)
        results = run_results(call.context, runner, (*outputs)->set);
    ATTEMPT (&call, session->context)
        run_execute(runner, results);
    if (call.error) {
        shardc_tensors_free(*outputs);
        *outputs = NULL;
    }
    return call.error;
}

shardc_usage usage_of(const Session *session, int index) {
    const Rank *rank = session_rank(session, index);
    if (!rank)
        return (shardc_usage){0};
    shardc_usage usage = {0, rank->traffic.collectives, rank->traffic.bytes};
    for (Arena arena = 0; arena < ARENAS; arena++)
        usage.allocated_bytes += rank->allocated[arena];
    return usage;
}

shardc_usage shardc_session_usage(const shardc_session *session, int rank) {
    return usage_of(runner_session(session->runner), rank);
}

shardc_error *save_trace_of(Context *context, Session *session, const char **table) {
    Call call = {.job = session_job(session)};
    const char *volatile saved = NULL;
    ATTEMPT (&call, context) {
        if (!session_trace(session))
            throw_usage(context, "saving a trace needs --trace FILE");
        saved = trace_save(session_trace(session));
    }
    if (table)
        *table = saved;
    return call.error;
}

shardc_error *shardc_session_save_trace(shardc_session *session, const char **table) {
    return save_trace_of(session->context, runner_session(session->runner), table);
}

void shardc_session_free(shardc_session *session) {
    if (session)
        context_destroy(session->context);
}
