// What a session's ranks have executed and when, as a Chrome trace and as a table.
#ifndef SHARDC_RUNTIME_TRACE_TRACE_H
#define SHARDC_RUNTIME_TRACE_TRACE_H

#include "runtime/trace/recorder.h"

// Of all ranks together. Later executions count only in the table.
enum { MOST_TRACE_EVENTS = 1 << 20 };

typedef struct Trace Trace;

// Throws if `path` cannot be written. `job` may be NULL; if not, its ranks have just met, so that their
// clocks start together.
Trace *trace_create(Context *context, const Executable *executable, Job *job, const char *path);
// By the rank's index in this process.
Recorder *trace_recorder(const Trace *trace, int index);
// The share of the cache that attention reads in the next executions. The trace may be NULL.
void trace_set_cache_use(Trace *trace, double share);
// While the ranks are idle. Gives the table, which lasts until the next call. All processes of a job call it,
// and only rank 0 writes and gets a table.
const char *trace_save(Trace *trace);

#endif
