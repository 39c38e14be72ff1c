// What the files of a generator share.
#pragma once

#include "runtime/generate/sampler.h"

typedef struct {
    Ids ids;           // the prompt, then the new ones but for the last
    int index;         // among the prompts
    int64_t new_count; // of the ids that it has been given
    int64_t chosen;    // its last new id, or NO_ID if its logits were not finite
    bool ended;
} Sequence;

// A row of the cache. Seats go to the groups along dp in turn, and a pass of n rows takes the first n.
typedef struct {
    Ids held;           // the ids whose keys and values it holds; later positions hold junk
    Sequence *sequence; // NULL if it is idle
    // Of the last sequence that it was given.
    int index;
    int64_t prompt_count, reused;
} Seat;

typedef struct {
    Context *context; // owns the seats
    Seat *seats;
    int rows; // 0 if there is no cache yet
    int64_t capacity;
    int64_t pass_tokens; // that a group has the work memory for
    uint64_t seed;       // of the last request
} Cache;

// One execution of the program.
typedef struct {
    int64_t rows, length;
    bool chooses; // it ends with the last id of every running sequence, and so gives their next ids
} ForwardPass;

// A stretch of a sequence, as one row of the input.
typedef struct {
    Sequence *sequence; // NULL for an idle row, which is all padding
    int64_t start;
    int64_t padding; // the id for positions past its end
} InputRow;

struct Generator {
    Context *context;
    Context *request, *call; // each lasts until the next
    const Executable *executable;
    Runner *runner;
    Sampler *sampler;
    const Port *input;
    int64_t vocabulary;
    int groups;      // along dp, that share the sequences
    bool moves_rows; // of the cache
    bool has_shrinking_batch;
    Cache cache;

    GenerateSettings settings;
    Sequence *sequences;
    int count, running;
    int64_t steps;
    int64_t *dims;
    int64_t rows, fixed_length; // of the input with all sequences; the length is 0 if it is free
    int64_t positions;          // that the longest sequence may come to take
    PositionCounts counts;
    int64_t decoded_rows; // of the last pass that chose ids
};

static inline bool is_cached(const Generator *generator) {
    return generator->executable->decoding == DECODING_CACHED;
}

static inline bool seat_is_running(const Seat *seat) {
    return seat->sequence && !seat->sequence->ended;
}

static inline Ids copy_ids(Context *context, const Ids *ids) {
    return (Ids){duplicate(context, ids->items, (size_t)ids->count, sizeof(int64_t)), ids->count, ids->count};
}

// request.c

// Checks and copies the settings and the prompts, and finds the rows and the positions that they need.
void request_take(Generator *generator, const GenerateSettings *settings, const Ids *prompts);
// Throws on all processes of a job unless they have the same prompts.
void request_agree(const Generator *generator);
// Gives the dims of such a pass, which last until the next call.
const int64_t *set_dims(const Generator *generator, int64_t rows, int64_t length, int64_t capacity);
// Whether a pass over a whole cache of that size meets the model's conditions. It sets the dims.
bool model_allows(const Generator *generator, int64_t rows, int64_t positions);
const char *prompt_name(const Generator *generator, int index);

// cache_room.c

// Whether the cache has room for the request.
bool cache_fits(const Generator *generator);
// Gives the device a cache that has, and the generator its size, but no seats. True if the old one is still
// there to copy from, which it tries if `wants_old`.
bool cache_resize(Generator *generator, bool wants_old);

// seats.c

// Gives each sequence a seat, with as much of its prompt as the cache can supply.
void seats_assign(Generator *generator);
// Whether swapping seats would make the next pass smaller, now that sequences have ended.
bool seats_can_close_up(const Generator *generator);
void seats_close_up(Generator *generator);
// After a failure, nothing is known of the cache.
void seats_forget(Generator *generator);
// The seat in that row of a pass.
Seat *seat_in_row(const Generator *generator, int64_t rows, int64_t row);
// Notes that the seat holds its sequence's ids up to `end`.
void seat_advance(Generator *generator, Seat *seat, int64_t end);

// schedule.c

// The rows of a pass that takes at least so many seats.
int64_t pass_rows(const Generator *generator, int64_t seats);
// With all rows of the cache, a pass of this length needs as much work memory as any.
int64_t largest_pass_length(const Generator *generator);
// No pass goes past this position.
int64_t pass_reach(const Generator *generator);
ForwardPass next_pass(const Generator *generator);

// pass.c

// `rows` has an item for each of the pass's.
void run_rows(Generator *generator, const InputRow *rows, ForwardPass pass);
// Runs passes over the cache, up to the one that chooses the ids.
void extend_from_cache(Generator *generator);

// recompute.c

// Gives each running sequence its id, without a cache.
void recompute_each(Generator *generator);
