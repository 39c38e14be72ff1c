// A program on its devices, with its weights, ready to run again and again.
#ifndef SHARDC_RUNTIME_SESSION_H
#define SHARDC_RUNTIME_SESSION_H

#include "runtime/rank.h"
#include "runtime/trace/trace.h"

// Ranks of one process.
enum { MAX_LOCAL_RANKS = 256 };

typedef struct {
    SESSION_ROWS(OPTION_FIELD)
    Job *job; // NULL if all ranks are in this process
    Watchdog watchdog;
    bool needs_all_outputs;   // of a run: none may be left out with an optional input
    const TensorSet *weights; // NULL to draw them from the seed
    // Of a checkpoint, checked to fit; its weights are then not rounded to their declared types. NULL for
    // zeros.
    const TensorSet *moments;
    Batching batching; // zeroed unless it trains
} SessionOptions;

extern const Option SESSION_OPTIONS[];

typedef struct Session Session;
typedef void RankTask(Rank *rank, Member *member, void *argument);

// The executable and the weights must outlive the context. Training reads the weights only when first bound.
Session *session_create(Context *context, const Executable *executable, SessionOptions options);
// If the dims are new, plans and allocates memory. The first time, it also opens the devices and loads the
// kernels and the weights.
void session_bind(Session *session, const int64_t *dims);
// The next bind allocates the cache anew. Until this is called, the dims that size the cache must not change.
void session_forget_cache(Session *session);
// NULL if this process has no such rank. It is zeroed until the session is bound.
const Rank *session_rank(const Session *session, int index);
// Of the first rank in this process.
const Evaluation *session_evaluation(const Session *session);
Job *session_job(const Session *session);
// NULL unless the options ask for one.
Trace *session_trace(const Session *session);
// Runs `task` on the thread of every rank that a bound session has in this process, and waits.
void session_on_ranks(Session *session, RankTask *task, void *argument);

// Throws if the host's memory is too small for a run with these dims. Allocates no tensor.
void require_room_to_run(Context *context, const Executable *executable, const int64_t *dims);

#endif
