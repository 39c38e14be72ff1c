// Tries each way of prefetching on some products now and then, and keeps the fastest in between.
#include "runtime/cpu/skinny.h"

#include <sys/param.h>

enum {
    LEAST_TIMED_BYTES = 128 << 10,
    TRIALS = 96 * PREFETCHINGS, // some ten tokens
    PERIOD = 1 << 15,
    CACHING_WAYS = 4,
};

// Those that let B pass come last.
static const Prefetching WAYS[PREFETCHINGS] = {{512, false}, {0, false},   {1536, false}, {4096, false},
                                               {512, true},  {1024, true}, {2048, true}};

// A product's own time does not show that it has put its weights out of the cache for the next token.
static int allowed_ways(const PrefetchTuner *tuner) {
    return tuner->highest - tuner->lowest > (uint64_t)tuner->cached_bytes ? PREFETCHINGS : CACHING_WAYS;
}

static int fastest_way(const PrefetchTuner *tuner) {
    int fastest = 0;
    for (int way = 1; way < PREFETCHINGS; way++)
        if (tuner->trials[way] > TRIALS / PREFETCHINGS / 2 &&
            tuner->slowness[way] / tuner->trials[way] < tuner->slowness[fastest] / tuner->trials[fastest])
            fastest = way;
    return fastest;
}

bool prefetching_choose(PrefetchTuner *tuner, const void *b, int64_t bytes, Prefetching *prefetching) {
    *prefetching = WAYS[0];
    if (!tuner || bytes < LEAST_TIMED_BYTES)
        return false;
    tuner->lowest = tuner->lowest ? MIN(tuner->lowest, (uintptr_t)b) : (uintptr_t)b;
    tuner->highest = MAX(tuner->highest, (uintptr_t)b + (uintptr_t)bytes);
    const unsigned turn = tuner->products++ % PERIOD;
    if (turn < TRIALS) {
        // By the golden ratio, so that no way keeps meeting the same layers.
        tuner->chosen = (int)((uint64_t)(turn * 0x9E3779B9U) * (unsigned)allowed_ways(tuner) >> 32);
    } else if (turn == TRIALS) {
        tuner->chosen = fastest_way(tuner);
        memset(tuner->trials, 0, sizeof tuner->trials);
        memset(tuner->slowness, 0, sizeof tuner->slowness);
    }
    *prefetching = WAYS[tuner->chosen];
    return turn < TRIALS;
}

// By the logarithm, in which a product that was interrupted counts for little.
void prefetching_record(PrefetchTuner *tuner, int64_t bytes, double seconds) {
    tuner->trials[tuner->chosen]++;
    tuner->slowness[tuner->chosen] += log(fmax(seconds, 1e-9) / (double)bytes);
}
