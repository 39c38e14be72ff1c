// Makes the library's calls for memory, files, threads and processes fail. The linker sends them here first.
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    const char *function; // such as "calloc"
    int stretch;          // the count of inject_start calls so far
    int thread;           // in the order of their creation, so that a point does not depend on the scheduler
    int64_t call;         // on that thread
    uint64_t place;       // equal for calls that are likely to come from the same code
} Point;

typedef enum {
    FAULT_NONE,
    FAULT_ONCE,
    FAULT_LASTING,     // that function then fails on all threads, to the end of the stretch
    FAULT_INTERRUPTED, // every call that can be interrupted is, and reads and writes are short
} Fault;

// Starts the counts again. `at` is for the faults that have a point.
void inject_plan(Fault fault, Point at);
// Calls are counted, and may fail, only between these two.
void inject_start(void);
void inject_stop(void);
bool inject_has_struck(void);
// The calls since the last plan, if that was FAULT_NONE.
const Point *inject_points(int *count);

// Blocks of memory and threads that have not been given back.
int64_t inject_live_blocks(void);
int inject_live_threads(void);
