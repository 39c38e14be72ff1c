// Waiting, above all on a counter: threads spin briefly, then sleep.
#ifndef SHARDC_RUNTIME_COMM_SIGNAL_H
#define SHARDC_RUNTIME_COMM_SIGNAL_H

#include "support/clock.h"

#include <stdatomic.h>
#include <stdbool.h>

typedef struct {
    atomic_uint count, sleepers;
} Signal;

void signal_raise(Signal *signal);
// Until the count differs from `seen`; false after `timeout` seconds, which may be INFINITY.
// Spinning helps only while every thread has a core of its own.
bool signal_wait(Signal *signal, unsigned seen, bool spin, double timeout);

// Between two looks at something that another process or a GPU will change.
void pause_polling(double waited);

#endif
