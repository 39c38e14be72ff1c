// Checks that the ranks agree on their collectives, and that no step races with one.
#ifndef SHARDC_PROGRAM_VERIFY_H
#define SHARDC_PROGRAM_VERIFY_H

#include "program/executable.h"

// The first step that breaks a rule and the rule, as a text; or NULL.
const char *find_faulty_step(Context *context, const Executable *executable);

#endif
