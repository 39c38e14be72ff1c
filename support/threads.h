// Threads, signals and clocks.
#pragma once

#include <signal.h>
#include <time.h>

// threads.c: the cores that threads may run on, and the signals that they take.

// The cores that this process may run on.
int available_cores(void);

// Gives the mask to restore. Threads that start meanwhile leave requests to stop to the program's own.
sigset_t block_interrupts(void);

// They keep the program's handlers across a call to a library that changes them, and nothing may throw
// between the two. Such calls may overlap on several threads.
void signal_handlers_save(void);
void signal_handlers_restore(void);

double monotonic_seconds(void);
// The processor time that the calling thread has used.
double thread_seconds(void);

struct timespec timespec_of(double seconds);
void sleep_seconds(double seconds);
