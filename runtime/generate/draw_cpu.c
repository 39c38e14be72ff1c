// The phases of sampling on the host, where one thread has an item to itself.
#include "runtime/device.h"

#include "runtime/io/float_bits.h"
#include "runtime/philox.h"

#include <math.h>

#define DRAW_FUNCTION static inline
#define DRAW_UNROLLED
#define SHARED_ARRAY(type, name, count) type name[count]

enum { LANE = 0, LANES = 1, WARP_LANES = 1, LEADS_WARP = true };

static inline void lanes_meet(void) {
}

static inline DrawCandidate from_other_lane(DrawCandidate own, int distance UNUSED) {
    return own;
}

static inline long long warp_sum(long long own) {
    return own;
}

static inline long long warp_largest(long long own) {
    return own;
}

static inline void count_among_lanes(unsigned *count) {
    ++*count;
}

// NOLINTBEGIN(readability-non-const-parameter): the builtins write through them.
static inline void add_to(long long *sum, long long term) {
    __atomic_fetch_add(sum, term, __ATOMIC_RELAXED);
}

static inline void raise_to(long long *largest, long long value) {
    long long seen = __atomic_load_n(largest, __ATOMIC_RELAXED);
    while (seen < value &&
           !__atomic_compare_exchange_n(largest, &seen, value, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
        continue;
}
// NOLINTEND(readability-non-const-parameter)

#include "runtime/generate/draw_phases.h"

void draw_on_host(const DrawLaunch *launch, int64_t first, int64_t end) {
#define FUNCTION_ROW(name, function, item) [name] = (function),
    static void (*const FUNCTIONS[DRAW_PHASES])(const Draw *, long long) = {DRAW_PHASE_TABLE(FUNCTION_ROW)};
    for (int64_t item = first; item < end; item++)
        FUNCTIONS[launch->phase](&launch->draw, item);
}
