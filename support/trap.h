// Catches what a statement throws, where context_try would need a function and a struct of its arguments.
#ifndef SHARDC_SUPPORT_TRAP_H
#define SHARDC_SUPPORT_TRAP_H

#include "support/context.h"

#include <locale.h>
#include <setjmp.h>

// Runs the next statement in the "C" locale. If that throws, an `else` runs, and then whatever follows. The
// statement may return. A local variable that it changes must be volatile to be read after a throw.
#define TRY(context)                                                                      \
    for (Trap trap __attribute__((cleanup(trap_clear))) = {0}; trap_set(&trap, context);) \
        if (setjmp(trap.jump) == 0)

// For a throw that is to be taken as "no". A lack of memory, or a file that is there and cannot be read, is
// no answer, and this throws it on.
void require_answer(Context *context);

typedef struct Trap {
    volatile Status status; // of what it has caught
    struct Trap **current, *outer;
    locale_t host_locale;
    jmp_buf jump;
} Trap;

// Sends the next throw to `jump`, which the caller then sets. It gives false unless the trap is zeroed.
bool trap_set(Trap *trap, Context *context);
// A throw clears it too, and clearing it again does no harm.
void trap_clear(Trap *trap);

#endif
