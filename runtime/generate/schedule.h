// What a plan needs to know of a generator's passes.
#pragma once

#include "program/executable.h"

// The positions of each text in a pass of the prefill, memory allowing, if a group along dp has so many
// texts.
int64_t usual_pass_length(Target target, int64_t texts);
// With all those texts, a pass of this length needs as much work memory as any.
int64_t usual_largest_length(Target target, int64_t texts);
