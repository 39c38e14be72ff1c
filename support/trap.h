// context_try in its two halves, for a caller that calls setjmp itself.
#ifndef SHARDC_SUPPORT_TRAP_H
#define SHARDC_SUPPORT_TRAP_H

#include "support/context.h"

#include <locale.h>
#include <setjmp.h>

typedef struct {
    jmp_buf jump, *outer;
    locale_t host_locale;
} Trap;

// Until it is removed, throws go to `jump`, which the caller sets next, and the locale is "C".
void trap_install(Context *context, Trap *trap);
// `has_thrown` says whether setjmp returned a second time.
Status trap_remove(Context *context, const Trap *trap, bool has_thrown);

#endif
