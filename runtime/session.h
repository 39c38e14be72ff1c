// A program on its devices, with its weights, ready to run again and again.
//
// A run has three parts, because results belong to another context than the session:
// session_bind and session_execute throw to the session's, session_results to the one it is given.
#ifndef SHARDC_RUNTIME_SESSION_H
#define SHARDC_RUNTIME_SESSION_H

#include "codegen/executable.h"
#include "runtime/io/tensors.h"

// Ranks of one process.
enum { MAX_LOCAL_RANKS = 256 };

typedef struct {
    int threads; // 0 for every core
    double timeout;
    uint64_t seed;
    int64_t step; // of a run, for its dropout masks
    bool per_rank;
    bool isolate_buffers;
    const TensorSet *weights; // NULL to draw them from the seed
} SessionOptions;

typedef struct Session Session;
typedef struct Results Results;

// The executable and the weights must outlive the context.
Session *session_create(Context *context, const Executable *executable, SessionOptions options);
// Checks the inputs. If their sizes are new, plans and allocates memory. The first time, it also opens the
// devices and loads the kernels and the weights.
void session_bind(Session *session, const TensorSet *inputs);
// Adds the tensors that a run will fill to `set`.
Results *session_results(Context *context, const Session *session, TensorSet *set);
void session_execute(Session *session, const TensorSet *inputs, const Results *results);

// Throws if the host's memory is too small for a run with these dims. Allocates no tensor.
void require_room_to_run(Context *context, const Executable *executable, const int64_t *dims);
// What a rank holds for the sizes last bound.
int64_t session_planned_bytes(const Session *session, int rank);

#endif
