#include "support/threads.h"

#include <math.h>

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
