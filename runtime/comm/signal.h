// A counter that threads wait on: they spin briefly, then sleep.
#ifndef SHARDC_RUNTIME_COMM_SIGNAL_H
#define SHARDC_RUNTIME_COMM_SIGNAL_H

#include <stdatomic.h>
#include <stdbool.h>

typedef struct {
    atomic_uint count, sleepers;
} Signal;

void signal_raise(Signal *signal);
// Until the count differs from `seen`; false after `timeout` seconds, which may be INFINITY.
// Spinning helps only while every thread has a core of its own.
bool signal_wait(Signal *signal, unsigned seen, bool spin, double timeout);

// The cores that this process may run on.
int available_cores(void);

#endif
