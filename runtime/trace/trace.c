#include "runtime/trace/state.h"

#include "runtime/host_memory.h"
#include "support/file.h"

#include <inttypes.h>
#include <math.h>

#define COLLECTION "the collection of the trace"

struct Trace {
    Context *context;
    Context *saving; // lasts until the next save
    const Executable *executable;
    Job *job;
    const char *path;
    Recorder *recorders;
};

// What rank 0 must know of a rank before it writes.
typedef struct {
    int64_t event_count;
    double first_start;
} RankSummary;

Trace *trace_create(Context *context, const Executable *executable, Job *job, const char *path) {
    double origin = monotonic_seconds();
    if (job_rank(job) == 0)
        file_require_writable(context, path);
    int ranks = mesh_ranks(executable->mesh), local_ranks = job ? 1 : ranks;
    Trace *trace = NEW(context, Trace);
    *trace = (Trace){context,
                     NULL,
                     executable,
                     job,
                     format_string(context, "%s", path),
                     NEW_ARRAY(context, Recorder, local_ranks)};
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
    for (int i = 0; trace && i < (trace->job ? 1 : mesh_ranks(trace->executable->mesh)); i++)
        trace->recorders[i].cache_use = share;
}

void trace_add_shape(Text *text, const Step *step, const ProductShape *shape) {
    const int64_t *sizes = shape->sizes;
    if (sizes[MATMUL_BATCH] == 0)
        return;
    text_add(text, " ");
    if (sizes[MATMUL_BATCH] > 1)
        text_printf(text, "%" PRId64 "*", sizes[MATMUL_BATCH]);
    text_printf(text, "%" PRId64 "x%" PRId64 "x%" PRId64 " %c%c", sizes[MATMUL_M], sizes[MATMUL_N],
                sizes[MATMUL_K], step->matmul.transpose_a ? 'T' : 'N', step->matmul.transpose_b ? 'T' : 'N');
}

static RankSummary summarize(const Recorder *recorder) {
    return (RankSummary){recorder->event_count,
                         recorder->event_count ? recorder->events[0].timing.start : INFINITY};
}

static const RankSummary *summarize_all(const Trace *trace) {
    RankSummary own = summarize(trace->recorders);
    if (trace->job)
        return job_share(trace->saving, trace->job, &own, sizeof own, COLLECTION);
    RankSummary *summaries = NEW_ARRAY(trace->saving, RankSummary, mesh_ranks(trace->executable->mesh));
    for (int rank = 0; rank < mesh_ranks(trace->executable->mesh); rank++)
        summaries[rank] = summarize(&trace->recorders[rank]);
    return summaries;
}

static const TraceEvent *events_of(Context *context, const Trace *trace, int rank, int64_t count) {
    if (!trace->job || rank == 0)
        return trace->recorders[rank].events;
    TraceEvent *events = NEW_ARRAY(context, TraceEvent, count);
    job_receive(context, trace->job, rank, events, count * (int64_t)sizeof *events, COLLECTION);
    return events;
}

static void write_file(Context *context, const Trace *trace) {
    const RankSummary *summaries = summarize_all(trace);
    const Recorder *own = trace->recorders;
    if (job_rank(trace->job) != 0) {
        job_send(context, trace->job, own->events, own->event_count * (int64_t)sizeof *own->events,
                 COLLECTION);
        return;
    }
    int ranks = mesh_ranks(trace->executable->mesh);
    double origin = INFINITY;
    for (int rank = 0; rank < ranks; rank++)
        origin = fmin(origin, summaries[rank].first_start);
    ChromeFile *file = chrome_open(context, trace->path, trace->executable, origin);
    Context *work = NULL;
    for (int rank = 0; rank < ranks; rank++) {
        int64_t count = summaries[rank].event_count;
        chrome_add_rank(file, rank, events_of(context_renew(context, &work), trace, rank, count), count);
        job_note_progress(trace->job);
    }
    chrome_commit(file);
}

const char *trace_save(Trace *trace) {
    Context *saving = context_renew(trace->context, &trace->saving), *writing = context_scope(saving);
    write_file(writing, trace);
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
