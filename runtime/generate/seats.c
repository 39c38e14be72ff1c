// Which row of the cache holds which sequence. Rows keep their contents from one request to the next, and the
// running sequences are kept in the first rows.
#include "runtime/generate/state.h"

#include <stdlib.h>
#include <sys/param.h>

// A prompt is compared with the sequence that had its index, and with those of the first seats. Many prompts
// share their first id, which is not worth its copies.
enum { MOST_COMPARED_SEATS = 256, LEAST_BORROWED = 2, NO_SEAT = -1 };

// A sequence's claim on what a seat holds.
typedef struct {
    Sequence *sequence;
    int source; // unless it reuses nothing
    int64_t reused;
    int seat; // its own
} Claim;

typedef VEC(RowMove) RowMoves;

void seats_forget(Generator *generator) {
    context_destroy(generator->cache.context);
    generator->cache = (Cache){0};
}

Seat *seat_in_row(const Generator *generator, int64_t rows, int64_t row) {
    int group = 0;
    for (int64_t length; row >= (length = distribute(rows, generator->groups, group).length); group++)
        row -= length;
    return &generator->cache.seats[row * generator->groups + group];
}

void seat_advance(Generator *generator, Seat *seat, int64_t end) {
    while (seat->held.count < end)
        VEC_PUSH(generator->cache.context, &seat->held, seat->sequence->ids.items[seat->held.count]);
}

static int64_t common_prefix(const Seat *seat, const Ids *prompt) {
    int64_t common = 0, most = MIN(seat->held.count, prompt->count);
    while (common < most && seat->held.items[common] == prompt->items[common])
        common++;
    return common;
}

// The last id is always computed, for its logits. `own` had the sequence's index in the last request.
static Claim find_claim(const Generator *generator, Sequence *sequence, int own) {
    const Cache *cache = &generator->cache;
    const Ids *prompt = &sequence->ids;
    Claim claim = {sequence, own, .reused = own == NO_SEAT ? 0 : common_prefix(&cache->seats[own], prompt)};
    // Passes of other shapes round otherwise, so a repeated request is computed as it was before.
    if (claim.reused == prompt->count && claim.reused == cache->seats[own].prompt_count &&
        generator->settings.seed == cache->seed)
        return (Claim){sequence, own, .reused = cache->seats[own].reused};
    for (int i = 0; i < MIN(cache->rows, MOST_COMPARED_SEATS) && generator->moves_rows; i++) {
        int64_t common = common_prefix(&cache->seats[i], prompt);
        if (common >= claim.reused + LEAST_BORROWED)
            claim = (Claim){sequence, i, .reused = common};
    }
    claim.reused = MIN(claim.reused, prompt->count - 1);
    return claim;
}

static Claim *find_claims(Context *context, const Generator *generator) {
    const Cache *cache = &generator->cache;
    int *own = NEW_ARRAY(context, int, generator->count);
    for (int i = 0; i < generator->count; i++)
        own[i] = NO_SEAT;
    for (int i = 0; i < cache->rows; i++)
        if (cache->seats[i].prompt_count && cache->seats[i].index < generator->count)
            own[cache->seats[i].index] = i;
    bool reuses = !generator->settings.forbids_reuse;
    Claim *claims = NEW_ARRAY(context, Claim, generator->count);
    for (int i = 0; i < generator->count; i++) {
        Sequence *sequence = &generator->sequences[i];
        claims[i] = reuses ? find_claim(generator, sequence, own[i]) : (Claim){.sequence = sequence};
    }
    return claims;
}

static int descending(int64_t left, int64_t right, const Claim *a, const Claim *b) {
    return left != right ? (left < right) - (left > right) : a->sequence->index - b->sequence->index;
}

static int by_reused(const void *left, const void *right) {
    const Claim *a = left, *b = right;
    return descending(a->reused, b->reused, a, b);
}

static int by_lacking(const void *left, const void *right) {
    const Claim *a = left, *b = right;
    return descending(a->sequence->ids.count - a->reused, b->sequence->ids.count - b->reused, a, b);
}

// Each group gets its share of the sequences. A claim goes to the group of its source while that has room,
// and the others go round. Within a group, those that lack most sit first.
static void choose_seats(Context *context, const Generator *generator, Claim *claims) {
    int count = generator->count, groups = generator->groups;
    int *room = NEW_ARRAY(context, int, groups), *taken = NEW_ARRAY(context, int, groups);
    for (int group = 0; group < groups; group++)
        room[group] = (int)distribute(count, groups, group).length;
    qsort(claims, (size_t)count, sizeof *claims, by_reused);
    for (Claim *claim = claims; claim < claims + count && claim->reused; claim++) {
        int *left = &room[claim->source % groups];
        claim->reused = *left ? claim->reused : 0;
        *left -= *left > 0;
    }
    qsort(claims, (size_t)count, sizeof *claims, by_lacking);
    int turn = 0;
    for (Claim *claim = claims; claim < claims + count; claim++) {
        while (!claim->reused && !room[turn % groups])
            turn++;
        int group = (claim->reused ? claim->source : turn++) % groups;
        room[group] -= !claim->reused;
        claim->seat = taken[group]++ * groups + group;
    }
}

static void swap_seats(Context *context, Seat *seats, int first, int second, RowMoves *moves) {
    int64_t in_first = seats[first].held.count, in_second = seats[second].held.count;
    if (in_first || in_second)
        VEC_PUSH(context, moves,
                 (RowMove){in_first ? first : second, in_first ? second : first, MAX(in_first, in_second),
                           in_first && in_second});
    Seat kept = seats[first];
    seats[first] = seats[second];
    seats[second] = kept;
}

// Swaps each source into the seat of its first claim, and copies it from there for the others.
static RowMoves rearrange(Context *context, const Generator *generator, const Claim *claims) {
    const Cache *cache = &generator->cache;
    int *place = NEW_ARRAY(context, int, cache->rows), *origin = NEW_ARRAY(context, int, cache->rows);
    bool *is_placed = NEW_ARRAY(context, bool, cache->rows);
    for (int i = 0; i < cache->rows; i++)
        place[i] = origin[i] = i;
    RowMoves moves = {0};
    for (const Claim *claim = claims; claim < claims + generator->count; claim++) {
        if (!claim->reused || is_placed[claim->source])
            continue;
        int from = place[claim->source], displaced = origin[claim->seat];
        if (from != claim->seat)
            swap_seats(context, cache->seats, from, claim->seat, &moves);
        origin[place[displaced] = from] = displaced;
        origin[place[claim->source] = claim->seat] = claim->source;
        is_placed[claim->source] = true;
    }
    for (const Claim *claim = claims; claim < claims + generator->count; claim++)
        if (claim->reused && place[claim->source] != claim->seat)
            VEC_PUSH(context, &moves, (RowMove){place[claim->source], claim->seat, claim->reused, false});
    return moves;
}

static RowMoves copy_from_old(Context *context, const Generator *generator, const Claim *claims) {
    RowMoves moves = {0};
    for (const Claim *claim = claims; claim < claims + generator->count; claim++)
        if (claim->reused)
            VEC_PUSH(context, &moves, (RowMove){claim->source, claim->seat, claim->reused, false});
    return moves;
}

// The seats past the request's keep what they hold, unless the cache is new.
static void take_seats(Generator *generator, const Claim *claims, bool is_new) {
    Cache *cache = &generator->cache;
    Context *context = context_child(generator->context);
    Seat *seats = NEW_ARRAY(context, Seat, cache->rows);
    for (int i = generator->count; i < cache->rows && !is_new; i++)
        seats[i].held = copy_ids(context, &cache->seats[i].held);
    context_destroy(cache->context);
    cache->context = context;
    cache->seats = seats;
    cache->seed = generator->settings.seed;
    for (const Claim *claim = claims; claim < claims + generator->count; claim++) {
        Sequence *sequence = claim->sequence;
        seats[claim->seat] =
            (Seat){.sequence = sequence, sequence->index, sequence->ids.count, claim->reused};
        seat_advance(generator, &seats[claim->seat], claim->reused);
        generator->counts.reused += claim->reused;
    }
}

void seats_assign(Generator *generator) {
    Context *work = context_child(generator->request);
    Claim *claims = find_claims(work, generator);
    bool is_new = !cache_fits(generator), wants_old = false;
    for (int i = 0; i < generator->count; i++)
        wants_old |= claims[i].reused > 0 && generator->moves_rows;
    bool is_lost = is_new && !cache_resize(generator, wants_old);
    for (int i = 0; i < generator->count; i++) {
        claims[i].reused = is_lost ? 0 : claims[i].reused;
        claims[i].seat = i;
    }
    if (generator->moves_rows)
        choose_seats(work, generator, claims);
    RowMoves moves = (is_new ? copy_from_old : rearrange)(work, generator, claims);
    session_move_rows(generator_session(generator), moves.items, moves.count);
    take_seats(generator, claims, is_new);
    context_destroy(work);
}

// The rows of a pass if the running sequences sat first in their groups.
static int64_t fewest_rows(const Generator *generator) {
    int64_t seats = 0;
    for (int group = 0; group < generator->groups; group++) {
        int64_t running = 0;
        for (int i = group; i < generator->cache.rows; i += generator->groups)
            running += seat_is_running(&generator->cache.seats[i]);
        seats = MAX(seats, (running - 1) * generator->groups + group + 1);
    }
    return pass_rows(generator, seats);
}

bool seats_can_close_up(const Generator *generator) {
    for (int64_t i = fewest_rows(generator); i < generator->cache.rows; i++)
        if (seat_is_running(&generator->cache.seats[i]))
            return true;
    return false;
}

// An ended sequence changes places with a running one, so that a later request can continue it.
void seats_close_up(Generator *generator) {
    if (!seats_can_close_up(generator))
        return;
    Context *work = context_child(generator->request);
    Seat *seats = generator->cache.seats;
    int rows = (int)fewest_rows(generator), groups = generator->groups;
    RowMoves moves = {0};
    for (int first = rows; first < rows + groups; first++) {
        for (int i = first, idle = first % groups; i < generator->cache.rows; i += groups) {
            if (!seat_is_running(&seats[i]))
                continue;
            while (seat_is_running(&seats[idle]))
                idle += groups;
            if (generator->settings.forbids_reuse)
                seats[idle].held.count = 0;
            swap_seats(work, seats, i, idle, &moves);
        }
    }
    session_move_rows(generator_session(generator), moves.items, moves.count);
    context_destroy(work);
}
