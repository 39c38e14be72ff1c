// Reads what `plan` reports.
#pragma once

#include "support/json.h"
#include "tests/models/run.h"

const char *plan_of(shardc_model *model, const char *format);
json_t *report_of(shardc_model *model);
// The only group that has the rank.
json_t *group_of(const json_t *report, int rank);
// At a path such as "memory.parameters".
double number_at(const json_t *object, const char *path);
