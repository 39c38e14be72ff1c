
// Decoding with each cache split into parts, so that even one text keeps a GPU busy. A block attends to a
// part, and the last to finish joins them all in order. The parts follow from the cache's length, which is
// read from memory, and the blocks beyond them do nothing.

constexpr int SC_PART_UNIT = 64; // as in lower_decoding.c

// WIDTH columns of a head, summed over some keys.
template <int WIDTH> struct ScWeighted {
    ScPartScale scale = {SC_NO_SCORE, 0.0f};
    float sums[WIDTH] = {};
};

// Joins piece(0) to piece(count - 1). It loads AT_ONCE of them before it waits for any.
template <int WIDTH, int AT_ONCE, typename Piece>
SC_FUNCTION ScWeighted<WIDTH> sc_join(int count, Piece piece) {
    ScWeighted<WIDTH> joined;
#pragma unroll 1
    for (int first = 0; first < count; first += AT_ONCE) {
        ScWeighted<WIDTH> pieces[AT_ONCE + 1];
        SC_EACH (i, AT_ONCE)
            if (first + i < count)
                pieces[i + 1] = piece(first + i);
        pieces[0] = joined;
        joined = {};
        SC_EACH (i, AT_ONCE + 1)
            joined.scale.largest = fmaxf(joined.scale.largest, pieces[i].scale.largest);
        SC_EACH (i, AT_ONCE + 1) {
            const float decay = sc_exp(pieces[i].scale.largest - joined.scale.largest);
            joined.scale.total += pieces[i].scale.total * decay;
            SC_EACH (column, WIDTH)
                joined.sums[column] += pieces[i].sums[column] * decay;
        }
    }
    return joined;
}

// True for the last of `count` blocks, which then sees what the others wrote. That sets the counter back to
// 0.
SC_FUNCTION bool sc_arrives_last(unsigned *counter, int count) {
    SHARED_ARRAY(bool, is_last, 1);
    __syncthreads();
    if (threadIdx.x == 0) {
        __threadfence();
        is_last[0] = atomicInc(counter, count - 1u) == count - 1u;
        __threadfence();
    }
    __syncthreads();
    return is_last[0];
}

// Where a block's results go. `sums` and `scales` have a row for each head of each item.
template <typename Out> struct ScPartResults {
    Out *out;
    float *log_sum, *sums;
    ScPartScale *scales;
    unsigned *counter;
};

// The rows of a bundle's parts are `bundles` items apart.
template <int WIDTH, typename Rounds, typename Out>
SC_FUNCTION void sc_finish_part(Rounds &rounds, ScPartResults<Out> to, int heads, int part, int parts,
                                unsigned bundles) {
    constexpr int HEADS = Rounds::HEADS, SIZE = Rounds::COLUMNS, WARPS = SC_ATTENTION_WARPS;
    struct alignas(16) WarpResult {
        float sums[HEADS][SIZE];
        ScPartScale scales[HEADS];
    };
    SHARED_ARRAY(WarpResult, by_warp, WARPS);
    const auto write_out = [&](int at, ScWeighted<WIDTH> whole) {
        SC_EACH (i, WIDTH)
            whole.sums[i] = whole.scale.total == 0.0f ? 0.0f : whole.sums[i] / whole.scale.total;
        sc_store_pack(to.out + at, whole.sums);
        if (at % SIZE == 0)
            to.log_sum[at / SIZE] = sc_log_sum(whole.scale.largest, whole.scale.total);
    };
    rounds.hand_over(by_warp[threadIdx.x / SC_WARP].sums, by_warp[threadIdx.x / SC_WARP].scales);
    __syncthreads();
#pragma unroll 1
    for (int at = threadIdx.x * WIDTH; at < heads * SIZE; at += WARPS * SC_WARP * WIDTH) {
        const ScWeighted<WIDTH> own = sc_join<WIDTH, WARPS>(WARPS, [&](int warp) {
            ScWeighted<WIDTH> piece = {by_warp[warp].scales[at / SIZE]};
            SC_EACH (i, WIDTH)
                piece.sums[i] = by_warp[warp].sums[at / SIZE][at % SIZE + i];
            return piece;
        });
        if (parts == 1) {
            write_out(at, own);
            continue;
        }
        sc_store_pack(to.sums + part * bundles * HEADS * SIZE + at, own.sums);
        if (at % SIZE == 0)
            to.scales[part * bundles * HEADS + at / SIZE] = own.scale;
    }
    if (parts > 1 && sc_arrives_last(to.counter, parts)) {
#pragma unroll 1
        for (int at = threadIdx.x * WIDTH; at < heads * SIZE; at += WARPS * SC_WARP * WIDTH) {
            write_out(at, sc_join<WIDTH, 10>(parts, [&](int other) {
                          const float2 scale =
                              __ldcg((const float2 *)to.scales + (other * bundles * HEADS + at / SIZE));
                          ScWeighted<WIDTH> piece = {{scale.x, scale.y}};
                          sc_load_pack<SC_PAST_L1>(piece.sums,
                                                   to.sums + (other * bundles * HEADS * SIZE + at));
                          return piece;
                      }));
        }
    }
    __syncthreads(); // the next item writes again
}

// A bundle is up to Rounds::HEADS query heads that read one KV head of a sample. An item is a part of a
// bundle's cache, and there are at least as many as bundles. `counters` has a 0 for each bundle, if that has
// room for several parts.
//
// This step has written only the last key and value, so the others may be loaded before the wait.
template <typename Rounds, int KEY_SIZE, int WIDTH, typename Q, typename K, typename V, typename Out>
SC_FUNCTION void sc_attend_parts(const ScAttention *call, const Q *q, const K *k, const V *v, Out *out,
                                 float *log_sum, float *sums, float *scales, unsigned *counters, i64 items) {
    constexpr int HEADS = Rounds::HEADS, SIZE = Rounds::COLUMNS;
    constexpr int UNIT = Rounds::KEYS > SC_PART_UNIT ? Rounds::KEYS : SC_PART_UNIT;
    const unsigned shares = (unsigned)((call->group + HEADS - 1) / HEADS),
                   kv_heads = (unsigned)call->kv_heads;
    const unsigned bundles = (unsigned)call->batch * kv_heads * shares;

    for (unsigned item = blockIdx.x; item < (unsigned)items; item += gridDim.x) {
        const unsigned bundle = item % bundles, kv_head = bundle / shares % kv_heads;
        const unsigned sample = bundle / shares / kv_heads;
        const unsigned first_head = (unsigned)sc_first_reader(call, kv_head) + bundle % shares * HEADS;
        const int heads = (int)min(sc_first_reader(call, kv_head + 1) - first_head, (i64)HEADS);
        const unsigned seen = (unsigned)sc_end_key(call, sample, 1), units = (seen + UNIT - 1) / UNIT;
        const unsigned room = (unsigned)items / bundles, part = item / bundles;
        const unsigned length = max((units + room - 1) / room, 1u) * UNIT;
        const unsigned parts = max((seen + length - 1) / length, 1u), first_key = part * length;
        if (heads <= 0 || part >= parts)
            continue;
        const int count = (int)min(seen - first_key, length), old = count - (part + 1 == parts);
        const ScCachePart<K, V> cache = {k + sc_head_start(call->k, sample, first_key, kv_head, KEY_SIZE),
                                         v + sc_head_start(call->v, sample, first_key, kv_head, SIZE),
                                         call->k.row, call->v.row,
                                         call->mask ? call->mask + sample * call->keys + first_key : nullptr};
        Rounds rounds;
        rounds.fetch(cache, 0, 0, old);
        sc_wait_for_earlier();
        rounds.take_queries(q + sc_head_start(call->q, sample, 0, first_head, KEY_SIZE), heads);
        rounds.fetch(cache, 0, old, count);
#pragma unroll 1
        for (int first = 0;;) {
            rounds.attend(cache, first, count);
            first += Rounds::KEYS;
            if (first >= count)
                break;
            rounds.fetch(cache, first, 0, count);
        }
        const i64 place = sample * (unsigned)call->heads + first_head, row = (i64)bundle * HEADS;
        const ScPartResults<Out> results = {out + place * SIZE, log_sum + place, sums + row * SIZE,
                                            (ScPartScale *)scales + row, counters + bundle};
        sc_finish_part<WIDTH>(rounds, results, heads, part, parts, bundles);
    }
    // Later kernels rely on this one to end after all earlier ones.
    if (blockIdx.x == 0)
        sc_wait_for_earlier();
}
