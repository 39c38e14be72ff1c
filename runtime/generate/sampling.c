#include "runtime/generate/sampling.h"

#include "runtime/random.h"

#include <math.h>
#include <stdlib.h>

enum { BLOCK_IDS = 64 };

typedef struct {
    int64_t id;
    float logit;
    double weight; // relative to the likeliest id's
} Candidate;

typedef struct {
    Candidate *items;
    int64_t count;
} Candidates;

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

static int likeliest_first(const void *left, const void *right) {
    const Candidate *a = left, *b = right;
    if (a->logit != b->logit)
        return a->logit > b->logit ? -1 : 1;
    return a->id < b->id ? -1 : a->id > b->id;
}

static void keep_likeliest(Candidates *candidates, int64_t most) {
    qsort(candidates->items, (size_t)candidates->count, sizeof(Candidate), likeliest_first);
    candidates->count = candidates->count < most ? candidates->count : most;
}

// Sorting a few at a time raises the bar, and most ids then fail it at once.
static Candidates top_ids(Context *context, const float *logits, int64_t count, int64_t top_k) {
    bool cuts = top_k > 0 && top_k < count;
    Candidates candidates = {NEW_ARRAY(context, Candidate, cuts ? 2 * top_k : count), 0};
    float bar = -INFINITY;
    for (int64_t id = 0; id < count; id++) {
        id = skip_blocks(logits, id, count, bar);
        if (logits[id] > bar)
            candidates.items[candidates.count++] = (Candidate){id, logits[id], 0};
        if (cuts && candidates.count == 2 * top_k) {
            keep_likeliest(&candidates, top_k);
            bar = candidates.items[top_k - 1].logit;
        }
    }
    if (cuts)
        keep_likeliest(&candidates, top_k);
    return candidates;
}

// The fewest of the likeliest ids whose share reaches top_p.
static void keep_nucleus(Candidates *candidates, double top_p) {
    double total = 0;
    for (int64_t i = 0; i < candidates->count; i++)
        total += candidates->items[i].weight;
    // Ids below this weigh less together than what may be left out, so they need no sorting.
    double negligible = (1 - top_p) * total / (double)candidates->count, sum = 0;
    int64_t kept = 0;
    for (int64_t i = 0; i < candidates->count; i++)
        if (candidates->items[i].weight >= negligible)
            candidates->items[kept++] = candidates->items[i];
    candidates->count = kept;
    keep_likeliest(candidates, kept);
    for (candidates->count = 0; candidates->count < kept && sum < top_p * total; candidates->count++)
        sum += candidates->items[candidates->count].weight;
}

// Each id waits an exponential time at the rate of its weight, and the first to arrive wins. Unlike a walk
// along the cumulative weights, this lets rounding matter only where the first two nearly tie, so the choice
// is the same on every mesh.
static int64_t race(const Candidates *candidates, uint64_t key) {
    int64_t winner = NO_ID;
    double soonest = INFINITY;
    for (const Candidate *each = candidates->items; each < candidates->items + candidates->count; each++) {
        double uniform = random_fraction(key, each->id);
        // The wait is at least 1 - uniform, which rules most ids out without a logarithm.
        double wait = 1 - uniform < soonest * each->weight ? -log(uniform) / each->weight : INFINITY;
        if (wait < soonest) {
            soonest = wait;
            winner = each->id;
        }
    }
    return winner;
}

int64_t sample_id(Context *context, const Sampling *sampling, const float *logits, int64_t count,
                  uint64_t key) {
    int64_t likeliest = likeliest_id(logits, count);
    if (likeliest == NO_ID || sampling->temperature == 0)
        return likeliest;
    Context *work = context_child(context);
    Candidates candidates = top_ids(work, logits, count, sampling->top_k);
    for (Candidate *each = candidates.items; each < candidates.items + candidates.count; each++)
        each->weight = exp(((double)each->logit - logits[likeliest]) / sampling->temperature);
    if (sampling->top_p < 1)
        keep_nucleus(&candidates, sampling->top_p);
    int64_t id = race(&candidates, key);
    context_destroy(work);
    return id;
}
