// Fills a rank's parameters on several threads. The bits are those of rank_load.
#pragma once

#include "runtime/rank.h"

typedef VEC(ParameterSource) ParameterSources;

typedef struct {
    int threads;
    bool device_converts; // its load_converter has succeeded
} LoadingMeans;

// Whether enough bytes change their type to be worth the device's converter.
bool loading_wants_converter(const ParameterSources *sources);
// It ends early, and throws, if another member of the team or another process of the job has failed.
void rank_load_in_parallel(Rank *rank, Member *member, const ParameterSources *sources, LoadingMeans means);
