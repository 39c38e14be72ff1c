// Writes events in the Trace Event Format, which Perfetto and chrome://tracing read.
#include "runtime/trace/state.h"

#include <inttypes.h>

#define COLLECTION "the collection of the trace"

enum { FLUSHED_BYTES = 1 << 16 };

// What the events of a step have in common, as JSON.
typedef struct {
    const char *type, *site, *layer;
} StepLabels;

// What rank 0 must know of a rank before it writes.
typedef struct {
    int64_t event_count;
    double first_start;
} RankSummary;

typedef struct {
    Context *context;
    NewFile *file;
    const Executable *executable;
    double origin; // times are written since then
    Text pending;
    const char *separator;
    StepLabels *labels; // by step
} ChromeFile;

static const char *quoted(Context *context, const char *text) {
    return json_text(context, json_lenient_string(context, text), JSON_ENCODE_ANY);
}

static const StepLabels *labels_of(const ChromeFile *file, const TraceEvent *event) {
    Context *context = file->context;
    const Step *step = &file->executable->steps.items[event->step];
    StepLabels *labels = &file->labels[event->step];
    if (!labels->site) {
        labels->type = quoted(context, step_type(file->executable, step));
        labels->site = quoted(context, step->site);
        labels->layer = quoted(context, step->layer);
    }
    return labels;
}

static void flush(ChromeFile *file) {
    new_file_write(file->file, file->pending.bytes, file->pending.length);
    file->pending.length = 0;
}

static void start_event(ChromeFile *file, char phase, int rank, int stream) {
    if (file->pending.length > FLUSHED_BYTES)
        flush(file);
    text_printf(&file->pending, "%s\n{\"ph\": \"%c\", \"pid\": %d, \"tid\": %d", file->separator, phase, rank,
                stream);
    file->separator = ",";
}

static void add_microseconds(ChromeFile *file, const char *key, long long nanoseconds) {
    text_printf(&file->pending, ", \"%s\": %lld.%03lld", key, nanoseconds / 1000, nanoseconds % 1000);
}

static long long nanoseconds_at(const ChromeFile *file, double seconds) {
    return llround(fmax(seconds - file->origin, 0) * 1e9);
}

static void add_event(ChromeFile *file, int rank, const TraceEvent *event) {
    const Step *step = &file->executable->steps.items[event->step];
    const StepLabels *labels = labels_of(file, event);
    long long start = nanoseconds_at(file, event->timing.start);
    start_event(file, 'X', rank, event->timing.stream);
    add_microseconds(file, "ts", start);
    add_microseconds(file, "dur", nanoseconds_at(file, fmax(event->timing.start, event->timing.end)) - start);
    text_printf(&file->pending, ", \"name\": %.*s", (int)strlen(labels->type) - 1, labels->type);
    trace_add_shape(&file->pending, step, &event->shape);
    text_printf(&file->pending,
                "\", \"cat\": \"%s\", \"args\": {\"site\": %s, \"layer\": %s, \"bytes\": %.0f, "
                "\"flops\": %.0f, \"run\": %" PRId64 ", \"routine\": \"%s\"}}",
                step_is_collective(step) ? "collective" : STEP_INFO[step->kind].name, labels->site,
                labels->layer, event->work.bytes, event->work.flops, event->run,
                routine_title(event->routine));
}

static void name_track(ChromeFile *file, int rank, int stream, const char *kind, const char *name) {
    start_event(file, 'M', rank, stream);
    text_printf(&file->pending, ", \"name\": \"%s\", \"args\": {\"name\": \"%s\"}}", kind, name);
}

static void add_rank(ChromeFile *file, int rank, const TraceEvent *events, int64_t count) {
    static const char *const stream_names[STREAMS] = {"compute", "collectives"};
    bool is_named[STREAMS] = {false};
    name_track(file, rank, 0, "process_name", format_string(file->context, "rank %d", rank));
    for (const TraceEvent *event = events; event < events + count; event++) {
        int stream = event->timing.stream;
        if (event->step < 0 || event->step >= file->executable->steps.count || stream < 0 ||
            stream >= STREAMS || (unsigned)event->routine >= ROUTINES)
            throw_error(file->context, "the trace of rank %d is damaged", rank);
        if (!is_named[stream])
            name_track(file, rank, stream, "thread_name", stream_names[stream]);
        is_named[stream] = true;
        add_event(file, rank, event);
    }
}

static const RankSummary *summarize(Context *context, const Recorder *recorders, Job *job) {
    int count = job ? 1 : mesh_ranks(recorders->executable->mesh);
    RankSummary *own = NEW_ARRAY(context, RankSummary, count);
    for (int i = 0; i < count; i++)
        own[i] = (RankSummary){recorders[i].event_count,
                               recorders[i].event_count ? recorders[i].events[0].timing.start : INFINITY};
    return job_share(context, job, own, (size_t)count * sizeof *own, COLLECTION);
}

static const TraceEvent *receive_events(Context *context, Job *job, int rank, int64_t count) {
    TraceEvent *events = NEW_ARRAY(context, TraceEvent, count);
    job_receive(context, job, rank, events, count * (int64_t)sizeof *events, COLLECTION);
    return events;
}

void trace_write(Context *context, const char *path, const Recorder *recorders, Job *job) {
    const RankSummary *summaries = summarize(context, recorders, job);
    if (job_rank(job) != 0) {
        job_send(context, job, recorders->events, recorders->event_count * (int64_t)sizeof(TraceEvent),
                 COLLECTION);
        return;
    }
    const Executable *executable = recorders->executable;
    ChromeFile file = {context,
                       new_file_open(context, path),
                       executable,
                       .origin = INFINITY,
                       .pending.context = context,
                       .separator = "",
                       .labels = NEW_ARRAY(context, StepLabels, executable->steps.count)};
    for (int rank = 0; rank < mesh_ranks(executable->mesh); rank++)
        file.origin = fmin(file.origin, summaries[rank].first_start);
    text_add(&file.pending, "{\"traceEvents\": [");
    Context *work = NULL;
    for (int rank = 0; rank < mesh_ranks(executable->mesh); rank++) {
        int64_t count = summaries[rank].event_count;
        add_rank(&file, rank,
                 job && rank ? receive_events(context_renew(context, &work), job, rank, count)
                             : recorders[rank].events,
                 count);
        job_note_progress(job);
    }
    text_add(&file.pending, "\n]}\n");
    flush(&file);
    new_file_commit(file.file);
}
