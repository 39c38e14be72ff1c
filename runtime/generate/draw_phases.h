// Chooses the next id of each text from logits that are spread over ranks, and prepares the next step.
//
// Each id waits an exponential time at the rate of its weight, and the first to arrive wins. Unlike a walk
// along the cumulative weights, this lets rounding matter only where the first two nearly tie.
//
// Top-k and top-p admit only the likeliest ids, up to an end that would take a sort to find. But wherever
// that lies, the winner has arrived before every likelier id. About ln(vocabulary) ids have, and they are the
// candidates. The ranks pool theirs, and add up what is likelier than each. The soonest that is admitted
// wins.
//
// The host and the GPU compile this one text. It follows runtime/philox.h, runtime/io/float_bits.h, draw.h
// and what draw_cpu.c and runtime/cuda/draw_lanes.cu each define: the LANES that share an item, and the ways
// in which they and their warps meet.

// A seed's tokens depend on the length of the blocks that share random numbers.
enum { BLOCK_IDS = 64, CHUNK_BLOCKS = DRAW_CHUNK_IDS / BLOCK_IDS + 1, ID_BITS = 31, LAST_ID = 0x7fffffff };

#define INFINITE_FLOAT float_of_bits(0x7f800000)
// NOLINTNEXTLINE(bugprone-macro-parentheses): a declarator cannot be parenthesised.
#define SC_EACH_SHARED(index, count) for (int index = LANE; (index) < (count); (index) += LANES)

// Larger for a larger logit, and largest for NaN.
DRAW_FUNCTION unsigned order_of(float logit) {
    unsigned bits = bits_of_float(logit), magnitude = bits & 0x7fffffff;
    return choose_bits(magnitude > 0x7f800000, ~0U,
                       choose_bits(bits > 0x80000000, ~bits, magnitude | 0x80000000));
}

DRAW_FUNCTION float logit_of(unsigned order) {
    return float_of_bits(order >> 31 ? order & 0x7fffffff : ~order);
}

// Of those with at least that order. Comparing with it is quicker than finding orders.
DRAW_FUNCTION float least_logit(unsigned order) {
    return order < order_of(-INFINITE_FLOAT) ? -INFINITE_FLOAT : logit_of(order);
}

// The lower id wins a tie.
DRAW_FUNCTION Standing standing_of(unsigned order, int id) {
    return (Standing)order << ID_BITS | (LAST_ID - id);
}

DRAW_FUNCTION unsigned order_at(Standing standing) {
    return (unsigned)(standing >> ID_BITS);
}

DRAW_FUNCTION int id_at(Standing standing) {
    return LAST_ID - (int)(standing & LAST_ID);
}

DRAW_FUNCTION float largest_logit(const Draw *draw, long long row) {
    return logit_of(order_at(draw->likeliest[row]));
}

DRAW_FUNCTION bool is_running(const Draw *draw, long long row) {
    return draw->states[draw->first_row + row].left > 0;
}

DRAW_FUNCTION bool has_winner(const Draw *draw, long long row) {
    return is_running(draw, row) && (bits_of_float(largest_logit(draw, row)) & 0x7fffffff) < 0x7f800000;
}

// Relative to the likeliest id's.
DRAW_FUNCTION float weight_of(float logit, float largest, double temperature) {
    return expf((float)(((double)logit - largest) / temperature));
}

DRAW_FUNCTION long long whole_weight(const DrawSettings *settings, float logit, float largest) {
    return (long long)(weight_of(logit, largest, settings->temperature) * settings->weight_scale);
}

// One chunk of one of the rank's rows.
typedef struct {
    long long row;
    int first_id, count, column;
    bool is_first;
    const float *logits;
    const unsigned *seen;
    float penalty;
} DrawItem;

DRAW_FUNCTION DrawItem item_at(const Draw *draw, long long index) {
    long long row = index / draw->chunk_count, number = index % draw->chunk_count;
    DrawChunk chunk = draw->chunks[number];
    DrawItem item = {row,
                     chunk.first_id,
                     chunk.count,
                     chunk.column,
                     number == 0,
                     draw->logits + row * draw->columns + chunk.column,
                     draw->seen + row * draw->seen_words,
                     draw->settings->penalty};
    return item;
}

DRAW_FUNCTION float penalized_logit(const DrawItem *item, int index) {
    float logit = item->logits[index];
    int id = item->first_id + index;
    if (item->penalty == 0 || !(item->seen[id >> 5] >> (id & 31) & 1))
        return logit;
    return logit < 0 ? logit * item->penalty : logit / item->penalty;
}

DRAW_FUNCTION long long counts_start(const Draw *draw, long long level, long long row) {
    return (level * draw->own_rows + row) * DRAW_COUNTS;
}

// Clears what later phases add to.
DRAW_FUNCTION void begin_row(const Draw *draw, long long row) {
    for (int level = 0; level < DRAW_LEVELS && draw->own_counts; level++)
        SC_EACH_SHARED (i, DRAW_COUNTS)
            draw->own_counts[counts_start(draw, level, row) + i] = 0;
    SC_EACH_SHARED (i, draw->own_tallies ? draw->room + 1 : 0) {
        DrawTally none = {0, 0};
        draw->own_tallies[row * (draw->room + 1) + i] = none;
    }
    long long whole_row = draw->first_row + row;
    if (LANE == 0 && draw->host_keys)
        draw->keys[row] = draw->host_keys[draw->states[whole_row].slot * draw->rows + whole_row];
}

// Finds the likeliest id, and keeps the logits from being overwritten by the steps that follow.
DRAW_FUNCTION void draw_scan(const Draw *draw, long long index) {
    DrawItem item = item_at(draw, index);
    if (item.is_first)
        begin_row(draw, item.row);
    if (!is_running(draw, item.row))
        return;
    unsigned top = 0;
    DRAW_UNROLLED SC_EACH_SHARED (i, item.count) {
        unsigned order = order_of(penalized_logit(&item, i));
        top = order > top ? order : top;
    }
    int first = LAST_ID;
    DRAW_UNROLLED SC_EACH_SHARED (i, item.count) {
        int found = (int)choose_bits(order_of(penalized_logit(&item, i)) == top, (unsigned)i, LAST_ID);
        first = found < first ? found : first;
    }
    Standing best = warp_largest(top ? standing_of(top, item.first_id + first) : 0);
    if (LEADS_WARP && best)
        raise_to(&draw->own_likeliest[item.row], best);
    const DrawRow *state = &draw->states[draw->first_row + item.row];
    float *kept = state->kept + state->slot * draw->columns + item.column;
    SC_EACH_SHARED (i, item.count)
        kept[i] = item.logits[i];
}

// What is known of the k-th largest logit.
typedef struct {
    unsigned order; // its leading bits
    long long left; // of the k, those that have these bits too
} KthLogit;

DRAW_FUNCTION void add_nibble(KthLogit *kth, const long long *counts) {
    long long sum = 0, larger = 0;
    unsigned nibble = DRAW_NIBBLE_VALUES - 1;
    for (int i = DRAW_NIBBLE_VALUES - 1; i > 0; i--) {
        sum += counts[i];
        nibble -= sum < kth->left;
        larger = sum < kth->left ? sum : larger;
    }
    kth->order = kth->order << 4 | nibble;
    kth->left -= larger;
}

// Without counts it gives an order that is below any logit's.
DRAW_FUNCTION KthLogit find_kth(const Draw *draw, long long row, long long levels) {
    KthLogit kth = {0, draw->settings->top_k};
    for (int level = 0; level < levels && draw->counts; level++) {
        const long long *counts = draw->counts + counts_start(draw, level, row);
        add_nibble(&kth, counts);
        add_nibble(&kth, counts + DRAW_NIBBLE_VALUES * (1 + kth.order % DRAW_NIBBLE_VALUES));
    }
    return kth;
}

// Top-p's share is of the k likeliest ids, so it needs their end. This counts the values of its next byte.
DRAW_FUNCTION void draw_count(const Draw *draw, long long index) {
    DrawItem item = item_at(draw, index);
    if (!has_winner(draw, item.row))
        return;
    SHARED_ARRAY(unsigned, found, DRAW_BYTE_VALUES);
    SC_EACH_SHARED (value, DRAW_BYTE_VALUES)
        found[value] = 0;
    unsigned leading = find_kth(draw, item.row, draw->level).order;
    int shift = 8 * (DRAW_LEVELS - 1 - (int)draw->level);
    float least = least_logit(leading << shift << 8);
    lanes_meet();
    DRAW_UNROLLED SC_EACH_SHARED (i, item.count) {
        float logit = penalized_logit(&item, i);
        if (logit >= least && order_of(logit) >> shift >> 8 == leading)
            count_among_lanes(&found[(order_of(logit) >> shift) % DRAW_BYTE_VALUES]);
    }
    lanes_meet();
    long long *counts = draw->own_counts + counts_start(draw, draw->level, item.row);
    SC_EACH_SHARED (value, DRAW_BYTE_VALUES) {
        if (found[value]) {
            add_to(&counts[value / DRAW_NIBBLE_VALUES], found[value]);
            add_to(&counts[DRAW_NIBBLE_VALUES + value], found[value]);
        }
    }
}

DRAW_FUNCTION DrawCandidate no_candidate(void) {
    DrawCandidate none = {0, INFINITE_FLOAT};
    return none;
}

DRAW_FUNCTION DrawCandidate sooner(DrawCandidate a, DrawCandidate b) {
    return a.time < b.time || (a.time == b.time && a.standing > b.standing) ? a : b;
}

DRAW_FUNCTION DrawCandidate soonest_of_lanes(DrawCandidate own) {
    SHARED_ARRAY(DrawCandidate, by_warp, LANES / WARP_LANES);
    for (int distance = WARP_LANES / 2; distance > 0; distance /= 2)
        own = sooner(own, from_other_lane(own, distance));
    if (LEADS_WARP)
        by_warp[LANE / WARP_LANES] = own;
    lanes_meet();
    for (int warp = 0; warp < LANES / WARP_LANES; warp++)
        own = sooner(own, by_warp[warp]);
    lanes_meet();
    return own;
}

// Lists of ids in any order. One that is not full ends with no id.
typedef struct {
    const DrawCandidate *first;
    long long count, stride;
    int length, step;
} CandidateLists;

// Lists the soonest of them, then the soonest that is likelier than that one, and so on.
DRAW_FUNCTION void list_candidates(CandidateLists lists, DrawCandidate *result, long long room) {
    Standing end = 0;
    for (int rank = 0; rank < room; rank++) {
        DrawCandidate soonest = no_candidate();
        SC_EACH_SHARED (list, lists.count) {
            const DrawCandidate *entries = lists.first + list * lists.stride;
            for (int i = 0; i < lists.length && entries[i * lists.step].standing; i++)
                if (entries[i * lists.step].standing > end)
                    soonest = sooner(soonest, entries[i * lists.step]);
        }
        soonest = soonest_of_lanes(soonest);
        if (LANE == 0)
            result[rank] = soonest;
        end = soonest.standing;
        if (!end)
            return;
    }
}

// The least of a block's exponential numbers is drawn first. It belongs to any of the ids, and the others
// exceed it by exponential numbers again. Negative counters are the blocks'.
typedef struct {
    double least;
    int luckiest;
} RaceBlock;

DRAW_FUNCTION double exponential(unsigned long long key, long long counter) {
    return -log(philox_fraction(key, counter));
}

DRAW_FUNCTION RaceBlock race_block(unsigned long long key, int block) {
    RaceBlock drawn = {exponential(key, -1 - 2LL * block) / BLOCK_IDS,
                       block * BLOCK_IDS + (int)(philox_fraction(key, -2 - 2LL * block) * BLOCK_IDS)};
    return drawn;
}

// At the weight 1.
DRAW_FUNCTION double waiting_time(unsigned long long key, const RaceBlock *block, int id) {
    return block->least + (id == block->luckiest ? 0 : exponential(key, id));
}

// An id whose time is known early, and which rules others out.
typedef struct {
    double log_time; // at the weight 1
    float logit;     // -infinity for no id
} Pacer;

// The pacers are the luckiest id of each of the chunk's blocks, and after them the likeliest of all.
DRAW_FUNCTION void draw_pacers(const Draw *draw, const DrawItem *item, int count, RaceBlock *blocks,
                               Pacer *pacers, float lowest) {
    unsigned long long key = draw->keys[item->row];
    int likeliest = id_at(draw->likeliest[item->row]);
    SC_EACH_SHARED (i, count + 1) {
        RaceBlock block = race_block(key, i < count ? item->first_id / BLOCK_IDS + i : likeliest / BLOCK_IDS);
        int index = block.luckiest - item->first_id;
        float logit = i == count                          ? largest_logit(draw, item->row)
                      : index >= 0 && index < item->count ? penalized_logit(item, index)
                                                          : -INFINITE_FLOAT;
        blocks[i] = block;
        pacers[i].log_time = log(waiting_time(key, &block, i < count ? block.luckiest : likeliest));
        pacers[i].logit = logit < lowest ? -INFINITE_FLOAT : logit;
    }
}

// With a lower logit, an id of the block arrives after some pacer that is admitted whenever the id is.
DRAW_FUNCTION float bar_of(const Draw *draw, const Pacer *pacers, int count, int block, float lowest) {
    const double margin = 1e-3; // far more than rounding moves the logarithm of a weight
    double temperature = draw->settings->temperature, least = pacers[block].log_time - margin, bar = lowest;
    double most_gap = draw->tallies ? 0 : INFINITE_FLOAT;
    for (int i = 0; i <= count; i++) {
        double gap = temperature * (least - pacers[i].log_time);
        double beaten = pacers[i].logit + (gap < most_gap ? gap : most_gap);
        bar = beaten > bar ? beaten : bar;
    }
    return (float)bar;
}

// Lists the candidates of a chunk.
DRAW_FUNCTION void draw_race(const Draw *draw, long long index) {
    DrawItem item = item_at(draw, index);
    if (!has_winner(draw, item.row))
        return;
    SHARED_ARRAY(RaceBlock, blocks, CHUNK_BLOCKS + 1);
    SHARED_ARRAY(Pacer, pacers, CHUNK_BLOCKS + 1);
    SHARED_ARRAY(float, bars, CHUNK_BLOCKS);
    SHARED_ARRAY(DrawCandidate, arrivals, DRAW_CHUNK_IDS);
    unsigned skipped = item.first_id % BLOCK_IDS;
    int count = (int)(skipped + item.count + BLOCK_IDS - 1) / BLOCK_IDS, end = LANE;
    float largest = largest_logit(draw, item.row), lowest = (float)(largest + draw->settings->min_p_gap);
    draw_pacers(draw, &item, count, blocks, pacers, lowest);
    lanes_meet();
    SC_EACH_SHARED (block, count)
        bars[block] = bar_of(draw, pacers, count, block, lowest);
    lanes_meet();
    // Apart from the costly work, so that the lanes of a warp mostly do that together.
    SC_EACH_SHARED (i, item.count) {
        float logit = penalized_logit(&item, i);
        if (logit >= bars[(skipped + i) / BLOCK_IDS]) {
            arrivals[end].standing = standing_of(order_of(logit), item.first_id + i);
            end += LANES;
        }
    }
    unsigned long long key = draw->keys[item.row];
    double temperature = draw->settings->temperature;
    SC_EACH_SHARED (i, end) {
        int id = id_at(arrivals[i].standing);
        float weight = weight_of(logit_of(order_at(arrivals[i].standing)), largest, temperature);
        double time = waiting_time(key, &blocks[id / BLOCK_IDS - item.first_id / BLOCK_IDS], id);
        arrivals[i].time = weight > 0 ? time / weight : INFINITE_FLOAT;
    }
    if (end < DRAW_CHUNK_IDS)
        arrivals[end] = no_candidate();
    CandidateLists by_lane = {arrivals, LANES, 1, DRAW_CHUNK_IDS / LANES, LANES};
    list_candidates(by_lane, draw->result + index * draw->room, draw->room);
}

// Lists the candidates of a row, from those of its chunks or of its ranks.
DRAW_FUNCTION void draw_merge(const Draw *draw, long long row) {
    CandidateLists lists = {draw->lists + row * draw->row_stride, draw->list_count, draw->list_stride,
                            (int)draw->room, 1};
    if (has_winner(draw, row))
        list_candidates(lists, draw->result + row * draw->room, draw->room);
}

// False if the lanes of the warp have nothing to add.
DRAW_FUNCTION bool add_tally(DrawTally *sum, DrawTally own) {
    long long count = warp_sum(own.count), weight = warp_sum(own.weight);
    if (LEADS_WARP && count) {
        add_to(&sum->count, count);
        add_to(&sum->weight, weight);
    }
    return count > 0;
}

typedef struct {
    Standing standing;
    long long weight;
} WeighedId;

// Tallies the ids that are likelier than each candidate, and last all that exceed the k-th largest logit.
DRAW_FUNCTION void draw_weigh(const Draw *draw, long long index) {
    DrawItem item = item_at(draw, index);
    if (!has_winner(draw, item.row))
        return;
    SHARED_ARRAY(WeighedId, held, DRAW_CHUNK_IDS);
    const DrawSettings settings = *draw->settings;
    const DrawCandidate *candidates = draw->candidates + item.row * draw->room;
    DrawTally *tallies = draw->own_tallies + item.row * (draw->room + 1), all = {0, 0};
    unsigned kth = find_kth(draw, item.row, DRAW_LEVELS).order;
    float largest = largest_logit(draw, item.row);
    Standing soonest = candidates[0].standing;
    float least = least_logit(settings.top_p < 1 ? kth : order_at(soonest));
    int end = LANE;
    SC_EACH_SHARED (i, item.count) {
        float logit = penalized_logit(&item, i);
        if (logit < least)
            continue;
        unsigned order = order_of(logit);
        WeighedId id = {standing_of(order, item.first_id + i),
                        settings.top_p < 1 ? whole_weight(&settings, logit, largest) : 0};
        all.count += order > kth;
        all.weight += order > kth ? id.weight : 0;
        held[end] = id;
        end += id.standing > soonest ? LANES : 0;
    }
    add_tally(&tallies[draw->room], all);
    // Each candidate is likelier than the one before, so fewer and fewer ids are held.
    for (int rank = 0; rank < draw->room && candidates[rank].standing; rank++) {
        DrawTally likelier = {0, 0};
        Standing candidate = candidates[rank].standing;
        SC_EACH_SHARED (i, end) {
            WeighedId id = held[i];
            long long stays = id.standing > candidate;
            held[LANE + LANES * likelier.count] = id;
            likelier.count += stays;
            likelier.weight += stays * id.weight;
        }
        end = LANE + LANES * (int)likelier.count;
        if (!add_tally(&tallies[rank], likelier))
            return;
    }
}

// The nucleus is the fewest of the likeliest ids whose share of those that top-k admits reaches top_p.
DRAW_FUNCTION Standing soonest_admitted(const Draw *draw, long long row) {
    const DrawSettings *settings = draw->settings;
    const DrawCandidate *candidates = draw->candidates + row * draw->room;
    const DrawTally *tallies = draw->tallies + row * (draw->room + 1);
    long long total = tallies[draw->room].weight;
    if (draw->counts) {
        KthLogit kth = find_kth(draw, row, DRAW_LEVELS);
        total += kth.left * whole_weight(settings, logit_of(kth.order), largest_logit(draw, row));
    }
    for (int rank = 0; rank < draw->room && candidates[rank].standing; rank++)
        if ((!settings->top_k || tallies[rank].count < settings->top_k) &&
            (settings->top_p >= 1 || (double)tallies[rank].weight < settings->top_p * (double)total))
            return candidates[rank].standing;
    return draw->likeliest[row];
}

DRAW_FUNCTION long long choose_id(const Draw *draw, long long row) {
    if (!has_winner(draw, row))
        return DRAW_FAILED;
    return id_at(draw->tallies      ? soonest_admitted(draw, row)
                 : draw->candidates ? draw->candidates[row * draw->room].standing
                                    : draw->likeliest[row]);
}

// A text that ends keeps its inputs, so the steps that are already queued repeat its last position.
DRAW_FUNCTION void accept_id(const Draw *draw, DrawRow *state, long long id) {
    bool ends = id == DRAW_FAILED;
    for (long long i = 0; i < draw->settings->stop_count; i++)
        ends |= id == draw->stops[i];
    state->left = ends ? 0 : state->left - 1;
    if (state->left > 0) {
        state->inputs[DRAW_INPUT_ID] = id;
        state->inputs[DRAW_INPUT_START]++;
    }
}

// Chooses the id of a row of the whole batch, tells the host, and writes the inputs of the next step. It
// writes all of them, since a step reuses their memory.
DRAW_FUNCTION void draw_settle(const Draw *draw, long long whole_row) {
    long long row = whole_row - draw->first_row;
    bool is_own = row >= 0 && row < draw->own_rows;
    if (LANE != 0)
        return;
    DrawRow state = draw->states[whole_row];
    long long id = !(draw->duties & DRAW_CHOOSES) ? draw->ids[whole_row] : is_own ? choose_id(draw, row) : 0;
    if (!(draw->duties & DRAW_ADVANCES)) {
        draw->own_ids[whole_row] = draw->speaks ? id : 0;
        return;
    }
    draw->host_ids[state.slot * draw->rows + whole_row] = id;
    state.slot = (state.slot + 1) % draw->slots;
    if (state.left > 0)
        accept_id(draw, &state, id);
    draw->states[whole_row] = state;
    if (!is_own)
        return;
    draw->own_likeliest[row] = 0;
    if (state.left > 0 && draw->settings->penalty != 0)
        draw->seen[row * draw->seen_words + (id >> 5)] |= 1U << (id & 31);
    DRAW_UNROLLED for (int i = 0; i < DRAW_MOST_INPUTS; i++) if (draw->inputs[i]) draw->inputs[i][row] =
        state.inputs[i];
}
