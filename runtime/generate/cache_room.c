// Chooses the size of the cache and of the largest pass: with room to spare where the memory allows, since a
// new cache means new commands.
#include "runtime/generate/state.h"

#include <sys/param.h>

// Over all rows. A cache has half as many positions again as are needed, and at least these.
enum { LEAST_SPARE_POSITIONS = 512, CAPACITY_UNIT = 16 };

typedef struct {
    int64_t rows, capacity;
} CacheSize;

// A cache whose rows cannot move is laid out by the batch.
bool cache_fits(const Generator *generator) {
    const Cache *cache = &generator->cache;
    return generator->positions <= cache->capacity &&
           (generator->has_shrinking_batch ? generator->rows <= cache->rows : generator->rows == cache->rows);
}

static int64_t within_context(const Generator *generator, int64_t positions) {
    VEC_EACH (condition, &generator->executable->conditions)
        positions = condition->most ? MIN(positions, condition->most) : positions;
    return MAX(positions, generator->positions);
}

// Requests of two shapes may take turns, so it also covers the old size unless that costs much.
static CacheSize ample_size(const Generator *generator) {
    const Cache *old = &generator->cache;
    int64_t spare = MAX(generator->positions / 2, LEAST_SPARE_POSITIONS / generator->rows);
    CacheSize own = {generator->rows,
                     within_context(generator, roundup(generator->positions + spare, CAPACITY_UNIT))};
    CacheSize both = {MAX(own.rows, old->rows), MAX(own.capacity, old->capacity)};
    bool is_cheap = both.rows * both.capacity <= 2 * (own.rows * own.capacity + old->rows * old->capacity);
    return generator->has_shrinking_batch && is_cheap ? both : own;
}

// Binds the dims of decoding, which are needed anyway. It throws if no smaller pass is left to try.
static bool try_size(Generator *generator, CacheSize size, bool keeps_old, bool is_least) {
    Session *session = generator_session(generator);
    generator->cache.rows = (int)size.rows;
    generator->cache.capacity = size.capacity;
    int64_t length = largest_pass_length(generator);
    session_resize_cache(session, set_dims(generator, size.rows, length, size.capacity), keeps_old);
    const int64_t *dims = set_dims(generator, pass_rows(generator, generator->count), 1, size.capacity);
    if (!is_least || length > 1)
        return session_bind_if_room(session, dims);
    session_bind(session, dims);
    return true;
}

bool cache_resize(Generator *generator, bool wants_old) {
    Cache *cache = &generator->cache;
    CacheSize ample = ample_size(generator), exact = {generator->rows, generator->positions};
    cache->pass_tokens = usual_pass_tokens(generator->executable->target);
    if (!generator->settings.forbids_reuse && model_allows(generator, ample.rows, ample.capacity) &&
        try_size(generator, ample, wants_old, false))
        return wants_old;
    if (wants_old && try_size(generator, exact, true, false))
        return true;
    while (!try_size(generator, exact, false, true))
        for (int64_t length = largest_pass_length(generator); largest_pass_length(generator) == length;)
            cache->pass_tokens /= 2;
    return false;
}
