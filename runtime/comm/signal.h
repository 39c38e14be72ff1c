// Waiting, above all on a counter: threads spin briefly, then sleep.
#ifndef SHARDC_RUNTIME_COMM_SIGNAL_H
#define SHARDC_RUNTIME_COMM_SIGNAL_H

#include "support/clock.h"

#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

typedef struct {
    atomic_uint count, sleepers;
} Signal;

void signal_raise(Signal *signal);
// Until the count differs from `seen`; false after `timeout` seconds, which may be INFINITY.
// Spinning helps only while every thread has a core of its own.
bool signal_wait(Signal *signal, unsigned seen, bool spin, double timeout);

// A thread that repeats something until it is stopped, and leaves interrupts to the program's own threads.
typedef struct {
    pthread_t thread;
    Signal stop;
    bool runs;
} BackgroundThread;

// Gives pthread_create's error, or 0.
int background_start(BackgroundThread *background, void *(*run)(void *), void *argument);
// Its sleep between two turns. False once it is to stop.
bool background_sleep(BackgroundThread *background, double seconds);
// Waits for its end, if it runs. This suits `defer`.
void background_stop(void *background);

// Between two looks at something that another process or a GPU will change.
void pause_polling(double waited);

// The last resort against a hang, for when a failure cannot be returned.
typedef struct {
    void (*handler)(void *user, const char *message); // it should end the process; NULL waits for ever
    void *user;
} Watchdog;

// The time to unwind after a failure.
static inline double grace_seconds(double timeout) {
    return fmin(timeout / 8, 5);
}

#endif
