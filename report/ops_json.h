// What `shardc ops --json` prints.
#ifndef SHARDC_REPORT_OPS_JSON_H
#define SHARDC_REPORT_OPS_JSON_H

#include "program/executable.h"

// With the groups and the parameters' shapes of that rank, and the compression that has begun at that step.
const char *ops_json(Context *context, const Executable *executable, const Listing *listing, int rank,
                     int64_t step);

#endif
