// The largest entries of a whole matrix, found on the host in bounded memory. The order is that of
// passes/compress/decompose_mask.c, and no rank's share of the matrix enters it.
#ifndef SHARDC_RUNTIME_RANKING_H
#define SHARDC_RUNTIME_RANKING_H

#include "runtime/parameters.h"

typedef struct {
    const ParameterSource *scores;
    int axis; // among equal scores, the one that is earlier along this axis wins, and then along the other
    bool by_magnitude;
    Job *job; // is told of progress; or NULL
} Ranking;

// Larger for a better score, and different for each row-major index.
int64_t score_key(const Ranking *ranking, float score, int64_t index);
// Exactly `keep` keys are at least this.
int64_t least_kept_key(Context *context, const Ranking *ranking, int64_t keep);
// Of equal stretches of the axis: 1 for the `keep` with the largest sums of magnitudes, else 0.
const float *largest_blocks(Context *context, const Ranking *ranking, int64_t blocks, int64_t keep);

int64_t count_nonzero(Context *context, const ParameterSource *mask);

#endif
