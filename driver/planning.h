// Puts a model and its settings to the planner, and takes over the answer.
#ifndef SHARDC_DRIVER_PLANNING_H
#define SHARDC_DRIVER_PLANNING_H

#include "driver/model.h"
#include "plan/planner.h"

// What --for names, or else what the other flags and the model suggest.
Purpose planned_purpose(const LoadedModel *model);
// Of a source or of a compiled program. What the planner has chosen counts as given.
Workload model_workload(LoadedModel *model, Purpose purpose);
PlanningProblem planning_problem(LoadedModel *model);
// Settles the styles, and under --devices the settings. It leaves the model sharded if it had to compile it.
void model_plan(LoadedModel *model);
// Throws if a compiled program exceeds --memory or that of --machine.
void program_require_room(LoadedModel *model);

#endif
