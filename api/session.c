#include "api/internal.h"

#include "runtime/run.h"

struct shardc_session {
    Context *context;
    Runner *runner;
    bool overwrites;
};

typedef struct {
    shardc_model *model;
    const shardc_tensors *weights;
    const Executable *executable;
    SessionOptions options;
    shardc_session *session;
} Creation;

typedef struct {
    Runner *runner;
    const TensorSet *inputs;
    TensorSet *outputs;
    const Results *results;
} Running;

static void compile(Context *context, void *argument) {
    (void)context;
    Creation *creation = argument;
    creation->executable = model_runnable(creation->model);
    creation->options = model_session_options(creation->model, creation->weights);
    model_report_schedule(creation->model, creation->executable, creation->options.step);
    creation->options.needs_all_outputs = creation->model->settings.fetch.count > 0;
}

static void create(Context *context, void *argument) {
    Creation *creation = argument;
    shardc_session created = {context, runner_create(context, creation->executable, creation->options),
                              creation->model->settings.overwrites};
    creation->session = duplicate(context, &created, 1, sizeof created);
}

shardc_error *shardc_session_create(shardc_model *model, const shardc_tensors *weights,
                                    shardc_session **session) {
    Creation creation = {model, .weights = weights};
    shardc_error *error = attempt_together(model->settings.session.job, model->context, compile, &creation);
    if (!error)
        error = attempt_new_together(model, create, &creation);
    *session = creation.session;
    return error;
}

static void bind_inputs(Context *context, void *argument) {
    (void)context;
    const Running *running = argument;
    run_bind(running->runner, running->inputs);
}

static void make_results(Context *context, void *argument) {
    Running *running = argument;
    running->results = run_results(context, running->runner, running->outputs);
}

static void execute(Context *context, void *argument) {
    (void)context;
    const Running *running = argument;
    run_execute(running->runner, running->results);
}

shardc_error *shardc_session_run(shardc_session *session, const shardc_tensors *inputs,
                                 shardc_tensors **outputs) {
    shardc_error *error = shardc_tensors_create(outputs);
    if (error)
        return error;
    (*outputs)->are_outputs = true;
    (*outputs)->overwrites = session->overwrites;
    // A model may have no inputs, and the outputs are an empty collection until they are bound.
    Running running = {session->runner, (inputs ? inputs : *outputs)->set, (*outputs)->set, NULL};
    Job *job = session_job(runner_session(session->runner));
    error = attempt_together(job, session->context, bind_inputs, &running);
    if (!error)
        error = attempt_together(job, (*outputs)->context, make_results, &running);
    if (!error)
        error = attempt_together(job, session->context, execute, &running);
    if (error) {
        shardc_tensors_free(*outputs);
        *outputs = NULL;
    }
    return error;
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

typedef struct {
    Session *session;
    const char *table;
} TraceSaving;

static void save_trace(Context *context, void *argument) {
    TraceSaving *saving = argument;
    if (!session_trace(saving->session))
        throw_usage(context, "saving a trace needs --trace FILE");
    saving->table = trace_save(session_trace(saving->session));
}

shardc_error *save_trace_of(Context *context, Session *session, const char **table) {
    TraceSaving saving = {session, NULL};
    shardc_error *error = attempt_together(session_job(session), context, save_trace, &saving);
    if (table)
        *table = saving.table;
    return error;
}

shardc_error *shardc_session_save_trace(shardc_session *session, const char **table) {
    return save_trace_of(session->context, runner_session(session->runner), table);
}

void shardc_session_free(shardc_session *session) {
    if (session)
        context_destroy(session->context);
}
