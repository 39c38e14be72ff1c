// Chooses the shape of the next pass. Seats are in order of the ids that they lack, so the batch shrinks as
// prompts are done, and short prompts do not wait through a long one's passes.
#include "runtime/generate/schedule.h"

#include "runtime/generate/state.h"

#include <sys/param.h>

// Counts of tokens are those of one group along dp.
typedef struct {
    int64_t tokens;      // of a pass that keeps the device busy
    int64_t free_tokens; // of padding, which cost less than another pass
    // New shapes cost a GPU more than padding does, so there a pass's tokens are rounded up to a multiple of
    // this, and to one of a few sizes for each doubling; else 0.
    int64_t token_unit;
} Pacing;

static const Pacing PACINGS[TARGET_COUNT] = {[TARGET_CPU] = {1024, 32, 0}, [TARGET_CUDA] = {8192, 256, 32}};

// With more rows than the first, a pass grows: attention and the head would take over if rows got shorter.
enum { MOST_SHARING_ROWS = 64, MOST_EXACT_ROWS = 8, ROW_SIZES = 4, LENGTH_SIZES = 8, PADDING_SHARE = 8 };

int64_t usual_pass_tokens(Target target) {
    return PACINGS[target].tokens;
}

int64_t usual_pass_length(Target target, int64_t texts) {
    return PACINGS[target].tokens / MIN(MAX(texts, 1), MOST_SHARING_ROWS);
}

int64_t usual_largest_length(Target target, int64_t texts) {
    return howmany(PACINGS[target].tokens, MIN(MAX(texts, 1), MOST_SHARING_ROWS));
}

static const Pacing *pacing_of(const Generator *generator) {
    return &PACINGS[generator->executable->target];
}

// Up to a multiple of `unit` that is one of so many sizes for each doubling.
static int64_t round_coarsely(int64_t count, int64_t unit, int sizes) {
    while (unit * sizes * 2 < count)
        unit *= 2;
    return roundup(count, unit);
}

int64_t pass_rows(const Generator *generator, int64_t seats) {
    int64_t each = howmany(seats, generator->groups);
    if (!generator->has_shrinking_batch)
        return generator->cache.rows;
    if (!pacing_of(generator)->token_unit || each <= MOST_EXACT_ROWS)
        return seats;
    return MIN(round_coarsely(each, 1, ROW_SIZES) * generator->groups, generator->cache.rows);
}

static int64_t sharing_rows(const Generator *generator, int64_t rows) {
    return MIN(howmany(rows, generator->groups), MOST_SHARING_ROWS);
}

// Rounded up, so that no pass of fewer rows has more tokens.
int64_t largest_pass_length(const Generator *generator) {
    const Cache *cache = &generator->cache;
    return MIN(howmany(cache->pass_tokens, sharing_rows(generator, cache->rows)), cache->capacity);
}

// An id that the program computes from a position of padding could be out of range, and is checked.
int64_t pass_reach(const Generator *generator) {
    if (!executable_checks_computed_ids(generator->executable))
        return generator->cache.capacity;
    int64_t longest = 0;
    for (int i = 0; i < generator->count; i++)
        longest = MAX(longest, generator->sequences[i].ids.count);
    return longest;
}

// Of its sequence's ids, without the last `spared`.
static int64_t lacking(const Seat *seat, int spared) {
    return seat_is_running(seat) ? seat->sequence->ids.count - spared - seat->held.count : 0;
}

// The least pass that leaves no seat lacking any.
static ForwardPass whole_pass(const Generator *generator, int spared) {
    ForwardPass pass = {.chooses = !spared};
    for (int i = 0; i < generator->cache.rows; i++) {
        int64_t count = lacking(&generator->cache.seats[i], spared);
        pass.rows = count ? i + 1 : pass.rows;
        pass.length = MAX(pass.length, count);
    }
    pass.rows = pass_rows(generator, pass.rows);
    return pass;
}

// Whether a shorter pass, and a smaller one after it, would be quicker.
static bool is_wasteful(const Generator *generator, int64_t length, int spared) {
    int64_t useful = 0, padding = 0;
    for (int i = 0; i < generator->cache.rows && generator->has_shrinking_batch; i++) {
        int64_t count = MIN(lacking(&generator->cache.seats[i], spared), length);
        useful += count;
        padding += count ? length - count : 0;
    }
    return padding > pacing_of(generator)->free_tokens + useful / PADDING_SHARE;
}

static int64_t longest_thrifty_length(const Generator *generator, int64_t most) {
    int64_t least = 1;
    while (least < most) {
        int64_t middle = (least + most + 1) / 2;
        if (is_wasteful(generator, middle, 1))
            most = middle - 1;
        else
            least = middle;
    }
    return least;
}

static int64_t most_length(const Generator *generator, ForwardPass pass) {
    return MAX(generator->cache.pass_tokens / sharing_rows(generator, pass.rows), 1);
}

static ForwardPass rounded(const Generator *generator, ForwardPass pass) {
    int64_t unit = pacing_of(generator)->token_unit;
    if (!unit || pass.length == 1)
        return pass;
    for (int64_t rows = howmany(pass.rows, generator->groups); rows > 1 && unit > 1; rows /= 2)
        unit /= 2;
    int64_t most = MIN(most_length(generator, pass), pass_reach(generator));
    pass.length = MIN(round_coarsely(pass.length, unit, LENGTH_SIZES), most);
    return pass;
}

// All sequences get their logits from one pass. If their prompts cannot end together, that takes only the
// last id of each.
ForwardPass next_pass(const Generator *generator) {
    ForwardPass last = whole_pass(generator, 0);
    if (last.length <= most_length(generator, last) && !is_wasteful(generator, last.length, 0))
        return rounded(generator, last);
    ForwardPass pass = whole_pass(generator, 1);
    // Near-equal parts spare a prompt a tiny last one.
    int64_t parts = MAX(howmany(last.length, most_length(generator, pass)), 1);
    int64_t part = howmany(last.length, parts);
    pass.length = longest_thrifty_length(generator, MIN(pass.length, part));
    return rounded(generator, pass);
}
