// Measures the CPU at hand, for predictions.
#ifndef SHARDC_PLAN_MEASURE_CPU_H
#define SHARDC_PLAN_MEASURE_CPU_H

#include "plan/machine.h"

// The text of a machine file, which also replaces the one in the cache.
const char *measure_cpu(Context *context);
// From the cache, or else measured now. Where that cannot be done, it gives `otherwise` and a notice.
const Machine *measured_cpu(Context *context, const Machine *otherwise);

#endif
