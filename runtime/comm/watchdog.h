// The last resort against a hang, for when a failure cannot be returned.
#ifndef SHARDC_RUNTIME_COMM_WATCHDOG_H
#define SHARDC_RUNTIME_COMM_WATCHDOG_H

#include <math.h>

typedef struct {
    void (*bark)(void *user, const char *message); // it should end the process; NULL waits for ever
    void *user;
} Watchdog;

// The time to unwind after a failure.
static inline double grace_seconds(double timeout) {
    return fmin(timeout / 8, 5);
}

#endif
