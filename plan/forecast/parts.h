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
} Share;

void forecast_memory(Context *context, const Evaluation *evaluation, RankForecast *forecast);
// The collectives and the times.
void forecast_timeline(Context *context, const Evaluation *evaluation, Share share, RankForecast *forecast);
// Of a step that has the device, or the communication stream, to itself.
double step_seconds(const Evaluation *evaluation, Share share, const Step *step, const int64_t *sizes);

#endif
