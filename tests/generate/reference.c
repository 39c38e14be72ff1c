// How release 0.1 chose an id from a whole row of logits, with the settings that came later.
#include "tests/generate/reference.h"

#include "runtime/random.h"

#include <stdlib.h>
#include <sys/param.h>

enum { BLOCK_IDS = 64, LANES = 8 };

// A place in the order of likelihood, where the lower id wins a tie.
typedef struct {
    float logit;
    int64_t id;
} RankedId;

static const RankedId LAST_RANKED = {-INFINITY, 0};

typedef struct {
    const float *logits;
    int64_t count, likeliest;
    const float *peaks; // the largest logit of each block
    double temperature;
    uint64_t key;
} Choice;

// Its fixed length and its lack of branches let compilers vectorise it. A NaN exceeds anything.
static bool block_exceeds(const float *logits, float bar) {
    int found = 0;
    for (int i = 0; i < BLOCK_IDS; i++)
        found |= !(logits[i] <= bar);
    return found;
}

// The first id from `id` on that may exceed the bar, which most blocks do not reach.
static int64_t skip_blocks(const float *logits, int64_t id, int64_t count, float bar) {
    while (id % BLOCK_IDS == 0 && id + BLOCK_IDS < count && !block_exceeds(logits + id, bar))
        id += BLOCK_IDS;
    return id;
}

static int64_t likeliest_id(const float *logits, int64_t count) {
    int64_t best = 0;
    float largest = -INFINITY;
    for (int64_t id = 0; id < count; id++) {
        id = skip_blocks(logits, id, count, largest);
        if (logits[id] <= largest)
            continue;
        if (isnan(logits[id]))
            return NO_ID;
        best = id;
        largest = logits[id];
    }
    return isfinite(largest) ? best : NO_ID;
}

static float peak_of(const float *logits, int64_t count) {
    float lanes[LANES], peak = logits[0];
    for (int lane = 0; lane < LANES; lane++)
        lanes[lane] = peak;
    int64_t id = 0;
    for (; id + LANES <= count; id += LANES)
        for (int lane = 0; lane < LANES; lane++)
            lanes[lane] = MAX(lanes[lane], logits[id + lane]);
    for (; id < count; id++)
        peak = MAX(peak, logits[id]);
    for (int lane = 0; lane < LANES; lane++)
        peak = MAX(peak, lanes[lane]);
    return peak;
}

static const float *find_peaks(Context *context, const float *logits, int64_t count) {
    float *peaks = NEW_ARRAY(context, float, howmany(count, BLOCK_IDS));
    for (int64_t first = 0; first < count; first += BLOCK_IDS)
        peaks[first / BLOCK_IDS] = peak_of(logits + first, MIN(count - first, BLOCK_IDS));
    return peaks;
}

static bool precedes(RankedId a, RankedId b) {
    return a.logit > b.logit || (a.logit == b.logit && a.id < b.id);
}

static int likeliest_first(const void *left, const void *right) {
    const RankedId *a = left, *b = right;
    return precedes(*b, *a) - precedes(*a, *b);
}

static RankedId ranked_id(const Choice *draw, int64_t id) {
    return (RankedId){draw->logits[id], id};
}

// Relative to the likeliest id's.
static double weight_of(const Choice *draw, float logit) {
    return expf((float)(((double)logit - draw->logits[draw->likeliest]) / draw->temperature));
}

static int64_t block_end(const Choice *draw, int64_t block) {
    return MIN((block + 1) * BLOCK_IDS, draw->count);
}

// The place that just the `top_k` likeliest ids precede. Sorting a few at a time raises the bar, and most
// blocks then fail it at once.
static RankedId top_k_end(Context *context, const Choice *draw, int64_t top_k) {
    if (top_k == 0 || top_k >= draw->count)
        return LAST_RANKED;
    RankedId *best = NEW_ARRAY(context, RankedId, 2 * top_k + BLOCK_IDS), end = LAST_RANKED;
    int64_t kept = 0, blocks = howmany(draw->count, BLOCK_IDS);
    for (int64_t block = 0; block < blocks; block++) {
        for (int64_t id = block * BLOCK_IDS; draw->peaks[block] > end.logit && id < block_end(draw, block);
             id++)
            if (draw->logits[id] > end.logit)
                best[kept++] = ranked_id(draw, id);
        if (kept >= (block + 1 < blocks ? 2 * top_k : top_k)) {
            qsort(best, (size_t)kept, sizeof *best, likeliest_first);
            kept = top_k;
            end = (RankedId){best[top_k - 1].logit, best[top_k - 1].id + 1};
        }
    }
    return end;
}

static double weight_before(const Choice *draw, RankedId end) {
    double sum = 0;
    for (int64_t block = 0; block < howmany(draw->count, BLOCK_IDS); block++)
        for (int64_t id = block * BLOCK_IDS; draw->peaks[block] >= end.logit && id < block_end(draw, block);
             id++)
            if (precedes(ranked_id(draw, id), end))
                sum += weight_of(draw, draw->logits[id]);
    return sum;
}

static double exponential(const Choice *draw, int64_t index) {
    return -log(random_fraction(draw->key, index));
}

typedef struct {
    int64_t id;
    double time;
} Arrival;

static bool may_win(double least, double weight, const Arrival *soonest) {
    return weight > 0 && least < soonest->time * weight;
}

// The least of a block's exponential numbers is drawn first, which rules most blocks out. It belongs to any
// of the ids, and the others exceed it by exponential numbers again. Negative indices are the blocks'.
static void race_block(const Choice *draw, int64_t block, RankedId end, Arrival *soonest) {
    double least = exponential(draw, -1 - 2 * block) / BLOCK_IDS;
    if (!may_win(least, weight_of(draw, draw->peaks[block]), soonest))
        return;
    int64_t luckiest = block * BLOCK_IDS + (int64_t)(random_fraction(draw->key, -2 - 2 * block) * BLOCK_IDS);
    for (int64_t id = block * BLOCK_IDS; id < block_end(draw, block); id++) {
        double weight = precedes(ranked_id(draw, id), end) ? weight_of(draw, draw->logits[id]) : 0;
        if (!may_win(least, weight, soonest))
            continue;
        double time = (least + (id == luckiest ? 0 : exponential(draw, id))) / weight;
        if (time < soonest->time)
            *soonest = (Arrival){id, time};
    }
}

// Each id before `end` waits an exponential time at the rate of its weight, and the first to arrive wins.
// Unlike a walk along the cumulative weights, this lets rounding matter only where the first two nearly tie,
// so the choice is the same on every mesh.
static int64_t race(const Choice *draw, RankedId end) {
    Arrival soonest = {NO_ID, INFINITY};
    int64_t blocks = howmany(draw->count, BLOCK_IDS);
    for (int64_t i = 0; i < blocks; i++) {
        int64_t block = (draw->likeliest / BLOCK_IDS + i) % blocks;
        if (draw->peaks[block] >= end.logit)
            race_block(draw, block, end, &soonest);
    }
    return soonest.id;
}

// The nucleus is the fewest of the likeliest ids whose weight is `enough`. Finding its end would take a
// sort. But a winner outside it rules out all that are less likely too, so few races are needed.
static int64_t race_in_nucleus(const Choice *draw, RankedId end, double enough) {
    int64_t winner = race(draw, end);
    while (winner != draw->likeliest && weight_before(draw, ranked_id(draw, winner)) >= enough)
        winner = race(draw, ranked_id(draw, winner));
    return winner;
}

// The place after the last id whose weight is at least min_p.
static RankedId min_p_end(const Choice *draw, double min_p) {
    return (RankedId){(float)(draw->logits[draw->likeliest] + draw->temperature * log(min_p)), INT64_MAX};
}

static int64_t draw_id(Context *work, const Sampling *sampling, const float *logits, int64_t count,
                       uint64_t key) {
    int64_t likeliest = likeliest_id(logits, count);
    if (likeliest == NO_ID || sampling->temperature == 0)
        return likeliest;
    Choice draw = {logits, count, likeliest, find_peaks(work, logits, count), sampling->temperature, key};
    RankedId top = top_k_end(work, &draw, sampling->top_k), likely = min_p_end(&draw, sampling->min_p);
    RankedId end = precedes(likely, top) ? likely : top;
    // Min-p comes last, so the ids that it drops still count towards top-p's share.
    return sampling->top_p < 1 ? race_in_nucleus(&draw, end, sampling->top_p * weight_before(&draw, top))
                               : race(&draw, end);
}

// An id pays once, however often the text has it.
static const float *penalize(Context *work, const float *logits, int64_t count, const Ids *text,
                             float penalty) {
    float *penalized = duplicate(work, logits, (size_t)count, sizeof *logits);
    VEC_EACH (id, text)
        penalized[*id] = logits[*id] < 0 ? logits[*id] * penalty : logits[*id] / penalty;
    return penalized;
}

int64_t sample_id(Context *context, const Sampling *sampling, const float *logits, int64_t count,
                  const Ids *text, uint64_t key) {
    Context *work = context_child(context);
    if (sampling_penalizes(sampling))
        logits = penalize(work, logits, count, text, (float)sampling->repetition_penalty);
    int64_t id = draw_id(work, sampling, logits, count, key);
    context_destroy(work);
    return id;
}
