
// Attention of one query for each sequence, over a cache. An item is a part of a sequence's keys, for all
// heads: so it reads memory from front to back, and once however many heads share it. A second kernel joins
// the parts. Only a sequence's length decides its parts, and so its bits.

#define SC_BLOCK 16 // keys
#define SC_LEAST_PART 48
#define SC_MOST_PARTS 32
#define SC_STREAMS 4

// A number for each key of a block.
typedef union {
    ScVector vectors[SC_BLOCK / SC_WIDTH];
    float lanes[SC_BLOCK];
} ScBlock;

// A power of two, which threads share evenly.
SC_FUNCTION i64 sc_part_count(i64 keys) {
    i64 parts = 1;
    while (parts < SC_MOST_PARTS && keys >= 2 * parts * SC_LEAST_PART)
        parts *= 2;
    return parts;
}

// A row is read in pairs of vectors. Of bf16, they hold the even and the odd elements, which take an
// instruction each.
#define SC_PAIR (2 * SC_WIDTH)

SC_FUNCTION ScVector sc_load_half(int type, const void *row, i64 pair, int half) {
    typedef unsigned Words __attribute__((vector_size(sizeof(ScVector)), aligned(2), may_alias));
    if (type != SC_BF16)
        return sc_load_vector(type, row, (2 * pair + half) * SC_WIDTH);
    const Words words = ((const Words *)row)[pair];
    return half ? (ScVector)(words & 0xFFFF0000U) : (ScVector)(words << 16);
}

SC_FUNCTION i64 sc_pairs(int size) {
    return (size + SC_PAIR - 1) / SC_PAIR;
}

// Rows of one head, and the places in the cache that are being fetched meanwhile.
typedef struct {
    const char *first;
    i64 stride; // in bytes
    unsigned long ahead[SC_STREAMS];
} ScCacheRows;

// `count` rows of whole pairs: where they lie, or else in `room` with zeros after the `filled` ones.
SC_FUNCTION void sc_whole_rows(ScCacheRows *rows, ScVector *room, int type, const void *first, i64 stride,
                               i64 filled, i64 count, int size) {
    const bool is_whole = filled == count && size % SC_PAIR == 0;
    rows->first = is_whole ? first : room;
    rows->stride = (is_whole ? stride : sc_pairs(size) * SC_PAIR) * sc_bytes(type);
    if (is_whole)
        return;
    __builtin_memset(room, 0, count * rows->stride);
#pragma GCC unroll 1
    for (i64 row = 0; row < filled; row++)
        __builtin_memcpy((char *)room + row * rows->stride, sc_element(type, first, row * stride),
                         (i64)size * sc_bytes(type));
}

// The next block is fetched in streams, which memory serves faster than one: two halves of its keys, and two
// of its values.
SC_FUNCTION void sc_fetch_after(ScCacheRows *rows, int type, const ScAttention *call, const void *keys,
                                const void *values) {
    SC_UNROLLED
    for (int i = 0; i < SC_STREAMS; i++)
        rows->ahead[i] = (unsigned long)(i % 2 ? values : keys) + (SC_BLOCK + i / 2 * SC_BLOCK / 2) *
                                                                      (i % 2 ? call->v.row : call->k.row) *
                                                                      sc_bytes(type);
}

// The pace is even: all heads of a group read the same pairs, and each fetches its share.
SC_FUNCTION void sc_fetch_for(ScCacheRows *rows, int type, i64 pairs, i64 group) {
    const i64 bytes = (pairs * SC_PAIR * sc_bytes(type) + SC_STREAMS * group - 1) / (SC_STREAMS * group);
    SC_UNROLLED
    for (int i = 0; i < SC_STREAMS; i++) {
        SC_UNROLLED
        for (i64 line = 0; line < bytes; line += 64)
            __builtin_prefetch((const void *)(rows->ahead[i] + line));
        rows->ahead[i] += bytes;
    }
}

// Lane `i` of `a` if it lacks the bit, or else of `b`; and the lane that lies across that bit from it.
#define SC_OWN(i, bit) ((i) & (bit) ? SC_WIDTH + (i) : (i))
#define SC_ACROSS(i, bit) (SC_OWN(i, bit) ^ (bit))
#define SC_FOUR(f, i, bit) f(i, bit), f((i) + 1, bit), f((i) + 2, bit), f((i) + 3, bit)
#if SC_WIDTH == 4
#define SC_INDICES(f, bit) SC_FOUR(f, 0, bit)
#elif SC_WIDTH == 8
#define SC_INDICES(f, bit) SC_FOUR(f, 0, bit), SC_FOUR(f, 4, bit)
#else
#define SC_INDICES(f, bit) SC_FOUR(f, 0, bit), SC_FOUR(f, 4, bit), SC_FOUR(f, 8, bit), SC_FOUR(f, 12, bit)
#endif
#define SC_FOLDED(a, b, bit) \
    (SC_SHUFFLE(a, b, SC_INDICES(SC_OWN, bit)) + SC_SHUFFLE(a, b, SC_INDICES(SC_ACROSS, bit)))
#define SC_FOLD_PAIRS(sums, bit) \
    SC_UNROLLED for (int i = 0; i < (bit); i++)(sums)[i] = SC_FOLDED((sums)[i], (sums)[i + (bit)], bit)

// The query's products with SC_WIDTH keys from `first`.
SC_FUNCTION ScVector sc_dots(int type, const ScVector *query, ScCacheRows *keys, i64 first, i64 pairs,
                             i64 group) {
    ScVector sums[SC_WIDTH];
    SC_UNROLLED for (int key = 0; key < SC_WIDTH; key++) sums[key] = (ScVector){0};
#pragma GCC unroll 1
    for (i64 pair = 0; pair < pairs; pair++) {
        sc_fetch_for(keys, type, SC_WIDTH, group);
        SC_UNROLLED
        for (int key = 0; key < SC_WIDTH; key++) {
            const char *row = keys->first + (first + key) * keys->stride;
            sums[key] += query[2 * pair] * sc_load_half(type, row, pair, 0);
            sums[key] += query[2 * pair + 1] * sc_load_half(type, row, pair, 1);
        }
    }
#if SC_WIDTH > 8
    SC_FOLD_PAIRS(sums, 8);
#endif
#if SC_WIDTH > 4
    SC_FOLD_PAIRS(sums, 4);
#endif
    SC_FOLD_PAIRS(sums, 2);
    SC_FOLD_PAIRS(sums, 1);
    return sums[0];
}

// Turns each head's scores into weights, and gives what its earlier sums are to be scaled by.
static SC_ONE_COPY void sc_weigh_block(ScBlock *restrict scores, float *restrict largest,
                                       float *restrict rescales, ScBlock *restrict totals, i64 heads,
                                       ScBlock shown, float scale) {
    for (i64 head = 0; head < heads; head++) {
        ScBlock own;
        float now = largest[head];
        SC_EACH_LANE (SC_BLOCK)
            own.lanes[lane] = shown.lanes[lane] != 0.0f ? scores[head].lanes[lane] * scale : -SC_INFINITY;
#pragma omp simd reduction(max : now)
        for (int key = 0; key < SC_BLOCK; key++)
            now = own.lanes[key] > now ? own.lanes[key] : now;
        for (int i = 0; i < SC_BLOCK / SC_WIDTH; i++)
            scores[head].vectors[i] = own.vectors[i] - now;
        rescales[head] = largest[head] - now;
        largest[head] = now;
    }
    SC_EACH_LANE (heads)
        rescales[lane] = sc_exp(rescales[lane]);
    for (i64 head = 0; head < heads; head++) {
        SC_EACH_LANE (SC_BLOCK) {
            const float weight = scores[head].lanes[lane] = sc_exp(scores[head].lanes[lane]);
            totals[head].lanes[lane] = totals[head].lanes[lane] * rescales[head] + weight;
        }
    }
}

// Adds the weighted values to `count` pairs from `first`, which are at most SC_MIXED_PAIRS.
#define SC_MIXED_PAIRS 4
SC_FUNCTION void sc_mix_pairs(int type, ScVector *mixed, float rescale, const ScBlock *weights,
                              ScCacheRows *values, i64 first, i64 count, i64 group) {
    const int run = group > 1 ? 4 : 1; // keys, whose share of the fetching is worth cache lines
    ScVector sums[2 * SC_MIXED_PAIRS];
    SC_UNROLLED for (int i = 0; i < 2 * count; i++) sums[i] = mixed[2 * first + i] * rescale;
#pragma GCC unroll 1
    for (int key = 0; key < SC_BLOCK; key++) {
        if (key % run == 0)
            sc_fetch_for(values, type, run * count, group);
        SC_UNROLLED for (int i = 0; i < 2 * count; i++) sums[i] +=
            weights->lanes[key] *
            sc_load_half(type, values->first + key * values->stride, first + i / 2, i % 2);
    }
    SC_UNROLLED for (int i = 0; i < 2 * count; i++) mixed[2 * first + i] = sums[i];
}

// For each head, `results` gets the weighted values, and `sums` the largest score and the total weight.
SC_FUNCTION void sc_attend_part(int key_size, int value_size, int type, const ScAttention *call, i64 sample,
                                i64 first, i64 end, const void *q, const void *k, const void *v,
                                float *results, float *sums) {
    const i64 heads = call->heads, group = call->group, key_pairs = sc_pairs(key_size),
              pairs = sc_pairs(value_size);
    ScVector queries[heads][2 * key_pairs], mixed[heads][2 * pairs];
    ScVector room[2 * SC_BLOCK * (key_pairs > pairs ? key_pairs : pairs)];
    ScBlock weights[heads], totals[heads], shown;
    float largest[heads], rescales[heads];
    ScCacheRows rows;
#pragma GCC unroll 1
    for (i64 head = 0; head < heads; head++) {
        sc_whole_rows(&rows, room, type,
                      sc_element(type, q, sc_head_start(call->q, sample, 0, head, key_size)), 0, 1, 1,
                      key_size);
        for (int i = 0; i < 2 * key_pairs; i++)
            queries[head][i] = sc_load_half(type, rows.first, i / 2, i % 2);
        // A finite start, so that a query that has seen no key yet subtracts no infinities.
        largest[head] = -3.40282347e38f;
    }
    __builtin_memset(mixed, 0, sizeof mixed);
    __builtin_memset(totals, 0, sizeof totals);
    for (; first < end; first += SC_BLOCK) {
        const i64 count = sc_least(SC_BLOCK, end - first);
        const void *keys = sc_element(type, k, sc_head_start(call->k, sample, first, 0, 0));
        const void *values = sc_element(type, v, sc_head_start(call->v, sample, first, 0, 0));
        for (i64 key = 0; key < SC_BLOCK; key++)
            shown.lanes[key] = key < count && sc_key_is_shown(call, sample, first + key);
        sc_fetch_after(&rows, type, call, keys, values);
#pragma GCC unroll 1
        for (i64 own = 0; own < call->kv_heads; own++) {
            sc_whole_rows(&rows, room, type, sc_element(type, keys, own * key_size), call->k.row, count,
                          SC_BLOCK, key_size);
#pragma GCC unroll 1
            for (i64 head = sc_first_reader(call, own); head < sc_first_reader(call, own + 1); head++)
#pragma GCC unroll 1
                for (i64 i = 0; i < SC_BLOCK / SC_WIDTH; i++)
                    weights[head].vectors[i] =
                        sc_dots(type, queries[head], &rows, i * SC_WIDTH, key_pairs, group);
        }
        sc_weigh_block(weights, largest, rescales, totals, heads, shown, sc_rsqrt((float)key_size));
#pragma GCC unroll 1
        for (i64 own = 0; own < call->kv_heads; own++) {
            sc_whole_rows(&rows, room, type, sc_element(type, values, own * value_size), call->v.row, count,
                          SC_BLOCK, value_size);
#pragma GCC unroll 1
            for (i64 head = sc_first_reader(call, own); head < sc_first_reader(call, own + 1); head++) {
                const i64 rest = pairs % SC_MIXED_PAIRS;
#pragma GCC unroll 1
                for (i64 pair = 0; pair < pairs - rest; pair += SC_MIXED_PAIRS)
                    sc_mix_pairs(type, mixed[head], rescales[head], &weights[head], &rows, pair,
                                 SC_MIXED_PAIRS, group);
                sc_mix_pairs(type, mixed[head], rescales[head], &weights[head], &rows, pairs - rest, rest,
                             group);
            }
        }
    }
#pragma GCC unroll 1
    for (i64 head = 0; head < heads; head++) {
        float *ordered = (float *)room, total = 0.0f;
        for (i64 pair = 0; pair < pairs && type == SC_BF16; pair++) {
            const float *halves = (const float *)&mixed[head][2 * pair];
            SC_EACH_LANE (SC_WIDTH)
                ordered[pair * SC_PAIR + 2 * lane] = halves[lane],
                                             ordered[pair * SC_PAIR + 2 * lane + 1] = halves[SC_WIDTH + lane];
        }
        __builtin_memcpy(results + head * value_size, type == SC_BF16 ? room : mixed[head],
                         value_size * sizeof(float));
        for (int key = 0; key < SC_BLOCK; key++)
            total += totals[head].lanes[key];
        sums[2 * head] = largest[head];
        sums[2 * head + 1] = total;
    }
}

// A sequence has room for `slots` parts, and as many items. Its parts are spread evenly over those, each
// sequence's from another start, so that any range of items has its share of the work. The results are
// [batch, slots, heads, ...].
SC_FUNCTION void sc_attention_parts(int key_size, int value_size, int type, i64 first_item, i64 end_item,
                                    const ScAttention *call, const void *q, const void *k, const void *v,
                                    float *mixed, float *sums, i64 slots) {
    for (i64 item = first_item; item < end_item && call->heads > 0; item++) {
        const i64 sample = item % call->batch,
                  slot = (item / call->batch + sample * slots / call->batch) % slots;
        const i64 seen = sc_end_key(call, sample, 1), parts = sc_part_count(seen),
                  part = parts * slot / slots;
        if (part == parts * (slot + 1) / slots)
            continue;
        const i64 blocks = (seen + SC_BLOCK - 1) / SC_BLOCK, place = (sample * slots + part) * call->heads;
        sc_attend_part(key_size, value_size, type, call, sample, blocks * part / parts * SC_BLOCK,
                       sc_least(blocks * (part + 1) / parts * SC_BLOCK, seen), q, k, v,
                       mixed + place * value_size, sums + 2 * place);
    }
}

// An item is a head of a sequence.
SC_FUNCTION void sc_join_parts(int size, int out_type, i64 first_item, i64 end_item, const ScAttention *call,
                               const float *mixed, const float *sums, void *out, float *log_sum, i64 slots) {
    const i64 heads = call->heads;
    for (i64 item = first_item; item < end_item; item++) {
        const i64 sample = item / heads, first = sample * slots * heads + item % heads;
        const i64 parts = sc_part_count(sc_end_key(call, sample, 1));
        float largest = sums[2 * first], total = 0.0f, joined[size];
        for (i64 place = first; place < first + parts * heads; place += heads)
            largest = sums[2 * place] > largest ? sums[2 * place] : largest;
        SC_EACH_LANE (size)
            joined[lane] = 0.0f;
        for (i64 place = first; place < first + parts * heads; place += heads) {
            const float weight = sc_exp(sums[2 * place] - largest);
            total += weight * sums[2 * place + 1];
            SC_EACH_LANE (size)
                joined[lane] += weight * mixed[place * size + lane];
        }
        const float share = total == 0.0f ? 0.0f : 1.0f / total;
        SC_EACH_LANE (size)
            sc_store(out_type, out, item * size + lane, joined[lane] * share);
        log_sum[item] = sc_log_sum(largest, total);
    }
}
