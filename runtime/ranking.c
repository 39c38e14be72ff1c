// Finds the largest entries of a matrix, for masks.
#include "runtime/parameters.h"

#include "ir/compression.h"

#include <sys/param.h>

enum { CHUNK = 1 << 16, DIGIT_BITS = 16, KEY_BITS = 32 + PLACE_BITS };

int64_t score_key(const Ranking *ranking, float score, int64_t index) {
    const int64_t *sizes = ranking->scores->extents.sizes;
    int64_t place = ranking->axis == 0 ? index : index % sizes[1] * sizes[0] + index / sizes[1];
    // The sum makes both zeros one.
    score = (ranking->by_magnitude ? fabsf(score) : score) + 0.0F;
    uint32_t bits = 0;
    memcpy(&bits, &score, sizeof bits);
    bits ^= bits >> 31 ? UINT32_MAX : UINT32_C(1) << 31;
    return (int64_t)bits << PLACE_BITS | (~place & ((INT64_C(1) << PLACE_BITS) - 1));
}

// Reads the chunk that starts at `first`, and gives its length.
static int64_t read_chunk(Context *context, const Ranking *ranking, int64_t first, float *chunk) {
    const Extents *extents = &ranking->scores->extents;
    int64_t count = MIN(extents_elements(extents) - first, CHUNK);
    Selection whole = selection_whole(context, extents);
    parameter_read(context, ranking->scores, &whole, first, count, chunk);
    job_note_progress(ranking->job);
    return count;
}

// Each pass over the scores settles one digit. Unless scores are equal at the boundary, two passes do.
int64_t least_kept_key(Context *context, const Ranking *ranking, int64_t keep) {
    int64_t total = extents_elements(&ranking->scores->extents);
    if (keep <= 0 || keep >= total)
        return keep > 0 ? 0 : INT64_MAX;
    Context *work = context_child(context);
    float *chunk = NEW_ARRAY(work, float, CHUNK);
    int64_t *counts = NEW_ARRAY(work, int64_t, 1 << DIGIT_BITS), found = 0;
    for (int open_bits = KEY_BITS; open_bits > 0 && keep > 0;) {
        int shift = MAX(open_bits - DIGIT_BITS, 0);
        memset(counts, 0, sizeof(int64_t) << DIGIT_BITS);
        for (int64_t first = 0; first < total; first += CHUNK) {
            for (int64_t i = 0, count = read_chunk(work, ranking, first, chunk); i < count; i++) {
                int64_t rest = score_key(ranking, chunk[i], first + i) ^ found;
                if (rest >> open_bits == 0)
                    counts[rest >> shift]++;
            }
        }
        int64_t digit = (1 << DIGIT_BITS) - 1;
        for (; digit > 0 && counts[digit] < keep; digit--)
            keep -= counts[digit];
        found |= digit << shift;
        open_bits = counts[digit] == keep ? 0 : shift;
    }
    context_destroy(work);
    return found;
}

const float *largest_blocks(Context *context, const Ranking *ranking, int64_t blocks, int64_t keep) {
    const Extents *extents = &ranking->scores->extents;
    float *mask = NEW_ARRAY(context, float, blocks);
    Context *work = context_child(context);
    float *chunk = NEW_ARRAY(work, float, CHUNK);
    double *sums = NEW_ARRAY(work, double, blocks);
    int64_t width = extents->sizes[1], block = extents->sizes[ranking->axis] / blocks;
    for (int64_t first = 0; first < extents_elements(extents); first += CHUNK)
        for (int64_t i = 0, count = read_chunk(work, ranking, first, chunk); i < count; i++)
            sums[(ranking->axis == 0 ? (first + i) / width : (first + i) % width) / block] += fabsf(chunk[i]);
    for (int64_t i = 0; i < blocks; i++)
        mask[i] = (float)sums[i];
    ParameterSource totals = {
        &(Port){.initializer.kind = INIT_LARGEST_BLOCKS}, {2, {blocks, 1}}, .mask = mask};
    Ranking by_total = {.scores = &totals};
    int64_t least = least_kept_key(work, &by_total, keep);
    for (int64_t i = 0; i < blocks; i++)
        mask[i] = (float)(score_key(&by_total, mask[i], i) >= least);
    context_destroy(work);
    return mask;
}

int64_t count_nonzero(Context *context, const ParameterSource *mask) {
    Context *work = context_child(context);
    float *chunk = NEW_ARRAY(work, float, CHUNK);
    int64_t found = 0;
    for (int64_t first = 0; first < extents_elements(&mask->extents); first += CHUNK)
        for (int64_t i = 0, count = read_chunk(work, &(Ranking){.scores = mask}, first, chunk); i < count;
             i++)
            found += chunk[i] != 0;
    context_destroy(work);
    return found;
}
