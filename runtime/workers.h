// Threads for long work on the host, such as reading files, whose tasks may throw.
#pragma once

#include "support/context.h"

typedef struct Workers Workers;
// `context` is the worker's own, and lasts as long as the workers.
typedef void WorkerTask(Context *context, void *argument, int worker);

// How many of `threads` it pays to start for so many bytes.
int workers_worth(int threads, int64_t bytes);
// The first worker is the thread that runs them. The others end with the context.
Workers *workers_create(Context *context, int count);
// Runs the task once on each, and waits for all. Then it throws the error of the first that had one.
void workers_run(Workers *workers, WorkerTask *task, void *argument);
