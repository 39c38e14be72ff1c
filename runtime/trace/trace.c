#include "runtime/trace/state.h"

#include "runtime/host_memory.h"

#include <inttypes.h>

struct Trace {
    Context *context;
    Context *saving; // lasts until the next save
    Job *job;
    const char *path;
    Recorder *recorders;
    int recorder_count;
};

Trace *trace_create(Context *context, const Executable *executable, Job *job, const char *path) {
    double origin = monotonic_seconds();
    if (job_rank(job) == 0)
        file_require_writable(context, path);
    int ranks = mesh_ranks(executable->mesh), local_ranks = job ? 1 : ranks;
    Trace *trace = NEW(context, Trace);
    *trace = (Trace){context, .job = job, .path = format_string(context, "%s", path),
                     .recorders = NEW_ARRAY(context, Recorder, local_ranks), .recorder_count = local_ranks};
    for (Recorder *recorder = trace->recorders; recorder < trace->recorders + local_ranks; recorder++) {
        *recorder = (Recorder){executable, origin, .most_events = MOST_TRACE_EVENTS / ranks};
        // Only the pages in use cost memory.
        recorder->events = host_allocate(context, recorder->most_events * (int64_t)sizeof(TraceEvent));
        for (Warmth warmth = 0; warmth < WARMTHS; warmth++)
            recorder->totals[warmth] = NEW_ARRAY(context, StepTotal, executable->steps.count);
    }
    return trace;
}

Recorder *trace_recorder(const Trace *trace, int index) {
    return &trace->recorders[index];
}

void trace_set_cache_use(Trace *trace, double share) {
    for (int i = 0; trace && i < trace->recorder_count; i++)
        trace->recorders[i].cache_use = share;
}

const char *trace_save(Trace *trace) {
    Context *saving = context_renew(trace->context, &trace->saving), *writing = context_scope(saving);
    trace_write(writing, trace->path, trace->recorders, trace->job);
    context_destroy(writing);
    if (job_rank(trace->job) != 0)
        return "";
    const Recorder *first = trace->recorders;
    if (first->is_full)
        notify(saving,
               "a trace holds at most %d events, so %s has only the first %" PRId64 " of %" PRId64
               " executions; the table counts them all",
               MOST_TRACE_EVENTS, trace->path, first->kept_runs, first->runs);
    return trace_table(saving, first);
}
