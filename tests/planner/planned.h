// Models without `shard` lines, and what the planner makes of them.
#pragma once

#include "tests/forecast/reports.h"

// The text of a file in the project, up to its first `shard` line.
const char *unpinned(const char *path);
// The styles of the layers that are not norms, in their order, such as "vocab column row".
const char *styles_of(shardc_model *model);
// The error of opening it, which must have that status.
const char *refusal(int status, const char *text, const char *options);
