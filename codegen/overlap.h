// Hides collectives behind computation, on a device that can do both at once.
#ifndef SHARDC_CODEGEN_OVERLAP_H
#define SHARDC_CODEGEN_OVERLAP_H

#include "program/executable.h"

// Reorders the steps from `first_step` on, which are one segment, and says by when each collective must end.
void overlap_collectives(Context *context, Executable *executable, int first_step);

#endif
