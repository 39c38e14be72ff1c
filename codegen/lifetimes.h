#ifndef SHARDC_CODEGEN_LIFETIMES_H
#define SHARDC_CODEGEN_LIFETIMES_H

#include "program/executable.h"

// Once the steps from `first_step` on, which are one segment, have been moved or merged.
void renew_lifetimes(Executable *executable, int first_step);

#endif
