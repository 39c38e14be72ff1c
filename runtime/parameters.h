// Where the values of parameters come from: a file, the seed, or for a mask the weight that it ranks.
#pragma once

#include "runtime/comm/job.h"
#include "runtime/formulas.h"

typedef struct ParameterSource {
    const Port *port;
    Extents extents;
    const StoredTensor *tensor; // NULL if the port's initializer gives the values
    uint64_t key;               // to draw by
    // A mask of the largest elements: the weight, and the least key that it keeps. Of blocks: the mask
    // itself.
    const struct ParameterSource *ranked;
    int64_t least_key;
    const float *mask;
} ParameterSource;

// A source for each of the executable's parameters, by any rank's evaluation; one that has no buffer stays
// zeroed. `weights` may be NULL; if training `resumes` from them, they are no teacher's. Throws if a tensor
// is missing or does not fit.
ParameterSource *find_parameter_sources(Context *context, const Evaluation *evaluation,
                                        const TensorSet *weights, bool resumes, uint64_t seed);
// Ranks the weights of the masks that no file holds, or holds for another ratio. `job` may be NULL.
void derive_masks(Context *context, ParameterSource *sources, int count, Job *job);

// As tensor_read. A packed weight gives its codes. Threads may read at once, each with its own context.
void parameter_read(Context *context, const ParameterSource *source, const Selection *selection,
                    int64_t first, int64_t count, void *values);

// As parameter_read, in the order in which the device holds the piece.
void parameter_read_for_device(Context *context, const ParameterSource *source, const Selection *selection,
                               int64_t first, int64_t count, void *values);

// The shape of a packed weight in a file, where each row of 4-bit codes takes whole bytes.
Extents packed_extents(Extents extents, int bits);
// Packs floats that are codes, in place, and gives the bytes.
int64_t pack_codes(void *values, int64_t count, int bits);
// Turns what parameter_read gives into what the device stores, in place.
void port_pack(const Port *port, void *values, int64_t count);
// That so many elements take on the device.
int64_t port_bytes(const Port *port, int64_t count);

// Whether port_pack has nothing to do.
static inline bool port_is_as_computed(const Port *port) {
    return !port->bits && port->stored == dtype_computed(port->declared);
}

// ranking.c: the largest entries of a whole matrix, found on the host in bounded memory. The order is that of
// ops/mask.c, and no rank's share of the matrix enters it.

typedef struct {
    const ParameterSource *scores;
    int axis; // among equal scores, the one that is earlier along this axis wins, and then along the other
    bool by_magnitude;
    Job *job; // is told of progress, unless it is NULL
} Ranking;

// Larger for a better score, and different for each row-major index.
int64_t score_key(const Ranking *ranking, float score, int64_t index);
// Exactly `keep` keys are at least this.
int64_t least_kept_key(Context *context, const Ranking *ranking, int64_t keep);
// Of equal stretches of the axis: 1 for the `keep` with the largest sums of magnitudes, else 0.
const float *largest_blocks(Context *context, const Ranking *ranking, int64_t blocks, int64_t keep);

int64_t count_nonzero(Context *context, const ParameterSource *mask);
