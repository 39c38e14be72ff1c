// The parts of a forecast, each for the rank of an evaluation.
#ifndef SHARDC_PLAN_FORECAST_PARTS_H
#define SHARDC_PLAN_FORECAST_PARTS_H

#include "plan/forecast/forecast.h"

// What one rank has of the machine.
typedef struct {
    const Machine *machine;
    int threads;     // its own; 1 on a GPU
    int all_threads; // of the ranks that share the cores with it
    double cached;   // the part of their memory that the cache holds
} MachineShare;

void forecast_memory(Context *context, const Evaluation *evaluation, RankForecast *forecast);
// Fills in the collectives and the times.
void forecast_timeline(Context *context, const Evaluation *evaluation, MachineShare share,
                       RankForecast *forecast);
// The time of a step that has the device, or the communication stream, to itself.
double step_seconds(const Evaluation *evaluation, MachineShare share, const Step *step, const int64_t *sizes);

#endif
