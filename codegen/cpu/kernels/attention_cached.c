
// Attention of one query for each sequence, over a cache. An item is a part of a sequence's keys, for all
// heads: so it reads memory from front to back, and once however many heads share it. A second kernel joins
// the parts. Only a sequence's length decides its parts, and so its bits.

#define SC_BLOCK 16 // keys
#define SC_LEAST_PART 48
#define SC_MOST_PARTS 32
#define SC_CACHE_AHEAD_BYTES 1024

// A number for each key of a block.
typedef union {
    ScVector vectors[SC_BLOCK / SC_WIDTH];
    float lanes[SC_BLOCK];
} ScBlock;

// A head's running softmax.
typedef struct {
    ScBlock weights, totals;
    float largest, rescale;
} ScSoftmax;

// A power of two, which threads share evenly.
SC_FUNCTION i64 sc_part_count(i64 keys) {
    i64 parts = 1;
    while (parts < SC_MOST_PARTS && keys >= 2 * parts * SC_LEAST_PART)
        parts *= 2;
    return parts;
}

// One head of `count` rows, and zeros after them. Meanwhile its share of the next block is fetched.
SC_FUNCTION void sc_load_block(ScVector *block, int type, const void *rows, i64 stride, i64 count, i64 head,
                               int size) {
    const i64 bytes = (i64)size * sc_bytes(type), vectors = sc_vectors(size);
    unsigned long ahead =
        (unsigned long)rows + SC_BLOCK * (stride * sc_bytes(type) + head * bytes) + SC_CACHE_AHEAD_BYTES;
    for (i64 key = 0; key < count; key++, ahead += bytes) {
        for (i64 line = 0; line < bytes; line += 64)
            __builtin_prefetch((const void *)(ahead + line));
        sc_load_row(block + key * vectors, type, sc_element(type, rows, key * stride + head * size), size);
    }
    if (count < SC_BLOCK)
        __builtin_memset(block + count * vectors, 0, (SC_BLOCK - count) * vectors * sizeof *block);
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
#define SC_FOLD_PAIRS(sums, bit)                                            \
    SC_UNROLLED for (int i = 0; i < (bit); i++)(sums)[i] =                  \
        SC_SHUFFLE((sums)[i], (sums)[i + (bit)], SC_INDICES(SC_OWN, bit)) + \
        SC_SHUFFLE((sums)[i], (sums)[i + (bit)], SC_INDICES(SC_ACROSS, bit))

// The query's products with SC_WIDTH keys.
SC_FUNCTION ScVector sc_dots(const ScVector *query, const ScVector *keys, i64 vectors) {
    ScVector sums[SC_WIDTH];
    SC_UNROLLED for (int key = 0; key < SC_WIDTH; key++) sums[key] = query[0] * keys[key * vectors];
#pragma GCC unroll 1
    for (i64 i = 1; i < vectors; i++) {
        SC_UNROLLED for (int key = 0; key < SC_WIDTH; key++) sums[key] += query[i] * keys[key * vectors + i];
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

// Turns a block's scores into weights. The heads go side by side, since each step waits for the last.
static SC_ONE_COPY void sc_weigh_block(ScSoftmax *restrict heads, i64 count, const ScBlock *shown,
                                       float scale) {
    for (ScSoftmax *head = heads; head < heads + count; head++) {
        float *scores = head->weights.lanes, largest = head->largest;
#pragma omp simd reduction(max : largest)
        for (int key = 0; key < SC_BLOCK; key++) {
            scores[key] = shown->lanes[key] != 0.0f ? scores[key] * scale : -SC_INFINITY;
            largest = scores[key] > largest ? scores[key] : largest;
        }
        head->rescale = head->largest - largest;
        head->largest = largest;
    }
    for (ScSoftmax *head = heads; head < heads + count; head++) {
        const float largest = head->largest, rescale = head->rescale = sc_exp(head->rescale);
        SC_EACH_LANE (SC_BLOCK) {
            head->weights.lanes[lane] = sc_exp(head->weights.lanes[lane] - largest);
            head->totals.lanes[lane] = head->totals.lanes[lane] * rescale + head->weights.lanes[lane];
        }
    }
}

SC_FUNCTION void sc_mix_block(ScVector *restrict mixed, const ScSoftmax *head, const ScVector *values,
                              i64 vectors) {
#pragma GCC unroll 1
    for (i64 first = 0; first < vectors; first += 8) {
        const i64 count = sc_least(8, vectors - first);
        ScVector sums[8];
        SC_UNROLLED for (int i = 0; i < 8; i++) sums[i] =
            i < count ? mixed[first + i] * head->rescale : (ScVector){0};
#pragma GCC unroll 2
        for (int key = 0; key < SC_BLOCK; key++) {
            SC_UNROLLED for (int i = 0; i < 8; i++) if (i < count) sums[i] +=
                head->weights.lanes[key] * values[key * vectors + first + i];
        }
        SC_UNROLLED for (int i = 0; i < 8; i++) if (i < count) mixed[first + i] = sums[i];
    }
}

// For each head, `mixed` gets the weighted values in whole vectors, and `sums` the largest score and the
// total weight.
SC_FUNCTION void sc_attend_part(int key_size, int value_size, int type, const ScAttention *call, i64 sample,
                                i64 first, i64 end, const void *q, const void *k, const void *v,
                                ScVector *mixed, float *sums) {
    const i64 heads = call->heads, key_vectors = sc_vectors(key_size), value_vectors = sc_vectors(value_size);
    ScVector queries[heads * key_vectors], keys[SC_BLOCK * key_vectors], values[SC_BLOCK * value_vectors];
    ScSoftmax softmax[heads];
    for (i64 head = 0; head < heads; head++) {
        sc_load_row(queries + head * key_vectors, type,
                    sc_element(type, q, sc_head_start(call->q, sample, 0, head, key_size)), key_size);
        // A finite start, so that a query that has seen no key yet subtracts no infinities.
        softmax[head] = (ScSoftmax){.largest = -3.40282347e38f};
    }
    __builtin_memset(mixed, 0, heads * value_vectors * sizeof *mixed);
    for (; first < end; first += SC_BLOCK) {
        const i64 count = sc_least(SC_BLOCK, end - first);
        ScBlock shown;
        for (i64 key = 0; key < SC_BLOCK; key++)
            shown.lanes[key] = key < count && sc_key_is_shown(call, sample, first + key);
#pragma GCC unroll 1
        for (i64 own = 0; own < call->kv_heads; own++) {
            sc_load_block(keys, type, sc_element(type, k, sc_head_start(call->k, sample, first, 0, 0)),
                          call->k.row, count, own, key_size);
#pragma GCC unroll 1
            for (i64 head = sc_first_reader(call, own); head < sc_first_reader(call, own + 1); head++)
                for (int i = 0; i < SC_BLOCK / SC_WIDTH; i++)
                    softmax[head].weights.vectors[i] =
                        sc_dots(queries + head * key_vectors, keys + i * key_vectors * SC_WIDTH, key_vectors);
        }
        sc_weigh_block(softmax, heads, &shown, sc_rsqrt((float)key_size));
#pragma GCC unroll 1
        for (i64 own = 0; own < call->kv_heads; own++) {
            sc_load_block(values, type, sc_element(type, v, sc_head_start(call->v, sample, first, 0, 0)),
                          call->v.row, count, own, value_size);
#pragma GCC unroll 1
            for (i64 head = sc_first_reader(call, own); head < sc_first_reader(call, own + 1); head++)
                sc_mix_block(mixed + head * value_vectors, &softmax[head], values, value_vectors);
        }
    }
    for (i64 head = 0; head < heads; head++) {
        float total = 0.0f;
        for (int key = 0; key < SC_BLOCK; key++)
            total += softmax[head].totals.lanes[key];
        sums[2 * head] = softmax[head].largest;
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
                       (ScVector *)mixed + place * sc_vectors(value_size), sums + 2 * place);
    }
}

// An item is a head of a sequence.
SC_FUNCTION void sc_join_parts(int size, int out_type, i64 first_item, i64 end_item, const ScAttention *call,
                               const float *mixed, const float *sums, void *out, float *log_sum, i64 slots) {
    const i64 heads = call->heads, row = (i64)sc_vectors(size) * SC_WIDTH;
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
                joined[lane] += weight * mixed[place * row + lane];
        }
        const float share = total == 0.0f ? 0.0f : 1.0f / total;
        SC_EACH_LANE (size)
            sc_store(out_type, out, item * size + lane, joined[lane] * share);
        log_sum[item] = sc_log_sum(largest, total);
    }
}
