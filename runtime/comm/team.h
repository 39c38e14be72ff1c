// Threads that wait for each other.
#pragma once

#include "support/context.h"
#include "support/threads.h"

#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

// signal.c: waiting, above all on a counter: threads spin briefly, then sleep.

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

// team.c: the ranks of one process: a thread each, and the means to meet.

typedef struct Team Team;

typedef struct {
    Team *team;
    Context *context; // the rank's own; destroyed on its thread when the team ends
    int index, count;
} Member;

// Surrounds each task, and the end of the threads, on the thread that asks for it.
typedef struct {
    void (*enter)(void *user, bool ends_team);
    void (*leave)(void *user, bool goes_on); // false after a failed task, and after the end
    void *user;
} Gate;

// The threads end with the context. A rank that keeps the others waiting for `timeout` seconds is an error.
Team *team_create(Context *context, int count, double timeout);
// It is called if, after an error, a rank's thread is still stuck when the grace is over.
void team_set_watchdog(Team *team, Watchdog watchdog);
void team_set_gate(Team *team, Gate gate);
// Runs `task` on every rank's thread and waits. If any throws, the others throw at their next barrier,
// and the error that started it is thrown here.
void team_run(Team *team, void (*task)(Member *member, void *argument), void *argument);
// Meanwhile runs `own_task`, unless it is NULL, on this thread. That is no rank and meets none, but fails as
// one does, and its context lasts until the ranks' have ended.
void team_run_beside(Team *team, void (*task)(Member *member, void *argument),
                     void (*own_task)(Member *caller, void *argument), void *argument);

// `purpose` names the wait in an error.
void team_barrier(Member *member, const char *purpose);
// A barrier that also returns every rank's pointer, by rank. The list is valid until this rank's
// second next exchange. What a pointer refers to must outlive a throw on its rank.
void *const *team_exchange(Member *member, void *mine, const char *purpose);
// For a rank that polls something else: whether another has thrown.
bool team_has_failed(const Team *team);
// Gives up because another rank has thrown, without hiding that rank's error.
_Noreturn void team_abandon(Member *member);
double team_timeout(const Team *team);
