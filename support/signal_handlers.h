// Keeps the program's signal handlers across a call to a library that changes them.
#ifndef SHARDC_SUPPORT_SIGNAL_HANDLERS_H
#define SHARDC_SUPPORT_SIGNAL_HANDLERS_H

#include <signal.h>

enum { KEPT_SIGNALS = 9 };

typedef struct {
    struct sigaction actions[KEPT_SIGNALS];
} SignalHandlers;

// Nothing may throw between the two. Threads take turns, since one could otherwise save the handlers that a
// library has installed for another.
SignalHandlers signal_handlers_save(void);
void signal_handlers_restore(const SignalHandlers *saved);

#endif
