#include "support/threads.h"

#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

int available_cores(void) {
    cpu_set_t cores;
    return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores)
                                                           : (int)sysconf(_SC_NPROCESSORS_ONLN);
}

sigset_t block_interrupts(void) {
    sigset_t interrupts, usual;
    sigemptyset(&interrupts);
    sigaddset(&interrupts, SIGINT);
    sigaddset(&interrupts, SIGTERM);
    sigaddset(&interrupts, SIGHUP);
    sigaddset(&interrupts, SIGALRM);
    pthread_sigmask(SIG_BLOCK, &interrupts, &usual);
    return usual;
}

// Those that NVRTC, Open MPI or its transports take. The program's other threads may change the rest
// meanwhile.
static const int NUMBERS[] = {SIGABRT, SIGBUS, SIGFPE, SIGHUP, SIGILL, SIGINT, SIGSEGV, SIGTERM, SIGXFSZ};

enum { KEPT_SIGNALS = sizeof NUMBERS / sizeof NUMBERS[0] };

static struct {
    pthread_mutex_t lock;
    int calls; // in progress
    struct sigaction actions[KEPT_SIGNALS];
} kept = {PTHREAD_MUTEX_INITIALIZER, .calls = 0};

// Only the first of overlapping calls saves them, since a later one could find a library's.
void signal_handlers_save(void) {
    pthread_mutex_lock(&kept.lock);
    for (int i = 0; i < KEPT_SIGNALS && kept.calls == 0; i++)
        sigaction(NUMBERS[i], NULL, &kept.actions[i]);
    kept.calls++;
    pthread_mutex_unlock(&kept.lock);
}

void signal_handlers_restore(void) {
    pthread_mutex_lock(&kept.lock);
    for (int i = 0; i < KEPT_SIGNALS; i++)
        sigaction(NUMBERS[i], &kept.actions[i], NULL);
    kept.calls--;
    pthread_mutex_unlock(&kept.lock);
}

static double seconds_on(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

double monotonic_seconds(void) {
    return seconds_on(CLOCK_MONOTONIC);
}

double thread_seconds(void) {
    return seconds_on(CLOCK_THREAD_CPUTIME_ID);
}

struct timespec timespec_of(double seconds) {
    return (struct timespec){(time_t)seconds, (long)((seconds - floor(seconds)) * 1e9)};
}

void sleep_seconds(double seconds) {
    struct timespec nap = timespec_of(fmax(seconds, 0));
    nanosleep(&nap, NULL);
}
