
// Two ways for a decoding block to go through a part of a cache, KEYS rows in each round. Both have:
//
//   fetch(cache, first, from, end)  loads those rows of the round at `first` that are in [from, end)
//   take_queries(first, count)      of neighbouring heads
//   attend(cache, first, end)       adds the round to an online softmax
//   hand_over(sums, scales)         gives the warp's result for each head

// Of some keys: their largest score, and the sum of their weights, which are relative to that.
struct alignas(8) ScPartScale {
    float largest, total;
};

// A KV head's rows, from the first of a part.
template <typename K, typename V> struct ScCachePart {
    const K *k;
    const V *v;
    i64 k_stride, v_stride;
    const float *mask; // or null

    __device__ __forceinline__ bool shows(int key, int end) const {
        return key < end && (!mask || mask[key] != 0.0f);
    }
};

// LANES lanes share a row, and each has PACKS packs of WIDTH elements of it.
template <int SIZE, int PACK_WIDTH> struct ScRowShare {
    static constexpr int WIDTH = PACK_WIDTH, ALL = SIZE / WIDTH;
    static constexpr int LANES = ALL > 16 ? 32 : ALL > 8 ? 16 : ALL > 4 ? 8 : 4;
    static constexpr int PACKS = (ALL + LANES - 1) / LANES;
    float of[PACKS][WIDTH];

    SC_FUNCTION int column(int pack) {
        return (pack * LANES + threadIdx.x % LANES) * WIDTH;
    }

    // Zeros beyond the row's `size`.
    template <typename T> __device__ __forceinline__ void load(const T *row, int size) {
        SC_EACH (pack, PACKS)
            if (column(pack) < size)
                sc_load_pack<SC_PAST_L1>(of[pack], row + column(pack));
    }
};

#define SC_EACH_SHARED(Share, pack, i) \
    SC_EACH (pack, Share::PACKS)       \
        SC_EACH (i, Share::WIDTH)

// What a thread has summed for a query head.
template <typename Share> struct ScRunning {
    float largest = SC_NO_SCORE, total = 0.0f;
    Share sums = {};

    __device__ __forceinline__ void raise_to(float peak) {
        const float decay = sc_exp(largest - peak);
        largest = peak;
        total *= decay;
        SC_EACH_SHARED (Share, pack, i)
            sums.of[pack][i] *= decay;
    }

    // A NaN loses the maximum, but still reaches the total.
    template <int ROWS>
    __device__ __forceinline__ void attend(const Share &query, const Share (&keys)[ROWS],
                                           const Share (&values)[ROWS], const bool (&shown)[ROWS],
                                           float scale) {
        float scores[ROWS], peak = largest;
        SC_EACH (row, ROWS) {
            float product = 0.0f;
            SC_EACH_SHARED (Share, pack, i)
                product += query.of[pack][i] * keys[row].of[pack][i];
            product = sc_warp_reduce<false, Share::LANES>(product);
            scores[row] = shown[row] ? product * scale : -SC_INFINITY;
            peak = fmaxf(peak, scores[row]);
        }
        raise_to(peak);
        SC_EACH (row, ROWS) {
            const float weight = sc_exp(scores[row] - peak);
            total += weight;
            SC_EACH_SHARED (Share, pack, i)
                sums.of[pack][i] += weight * values[row].of[pack][i];
        }
    }

    __device__ __forceinline__ void join_warp() {
        raise_to(sc_warp_reduce<true>(largest));
        SC_UNROLLED
        for (int distance = Share::LANES; distance < SC_WARP; distance *= 2) {
            total += __shfl_xor_sync(0xffffffffu, total, distance);
            SC_EACH_SHARED (Share, pack, i)
                sums.of[pack][i] += __shfl_xor_sync(0xffffffffu, sums.of[pack][i], distance);
        }
    }
};

// For any types and sizes. A thread has a share of ROWS keys and values.
template <int KEY_SIZE, int VALUE_SIZE, int WIDTH, int HEAD_COUNT> struct ScPlainRounds {
    typedef ScRowShare<(KEY_SIZE > VALUE_SIZE ? KEY_SIZE : VALUE_SIZE), WIDTH> Share;
    static constexpr int HEADS = HEAD_COUNT, COLUMNS = VALUE_SIZE;
    static constexpr int STEP = SC_ATTENTION_WARPS * SC_WARP / Share::LANES;
    static constexpr int ROWS = Share::PACKS * WIDTH > 8 ? 1 : STEP > 16 ? 2 : 4, KEYS = ROWS * STEP;
    Share queries[HEADS] = {}, keys[ROWS] = {}, values[ROWS] = {};
    ScRunning<Share> running[HEADS];

    SC_FUNCTION int key_of(int row) {
        return row * STEP + threadIdx.x / Share::LANES;
    }

    template <typename Cache>
    __device__ __forceinline__ void fetch(const Cache &cache, int first, int from, int end) {
        SC_EACH (row, ROWS) {
            const int key = first + key_of(row);
            if (key >= from)
                keys[row] = values[row] = {};
            if (key >= from && key < end) {
                keys[row].load(cache.k + key * cache.k_stride, KEY_SIZE);
                values[row].load(cache.v + key * cache.v_stride, VALUE_SIZE);
            }
        }
    }

    template <typename Q> __device__ __forceinline__ void take_queries(const Q *first, int count) {
        SC_EACH (head, HEADS)
            if (head < count)
                queries[head].load(first + head * KEY_SIZE, KEY_SIZE);
    }

    template <typename Cache> __device__ __forceinline__ void attend(const Cache &cache, int first, int end) {
        bool shown[ROWS];
        SC_EACH (row, ROWS)
            shown[row] = cache.shows(first + key_of(row), end);
        SC_EACH (head, HEADS)
            running[head].attend(queries[head], keys, values, shown, sc_rsqrt(KEY_SIZE));
    }

    __device__ __forceinline__ void hand_over(float (*sums)[COLUMNS], ScPartScale *scales) {
        const int lane = threadIdx.x % SC_WARP;
        SC_EACH (head, HEADS) {
            running[head].join_warp();
            if (lane == 0)
                scales[head] = {running[head].largest, running[head].total};
            SC_EACH_SHARED (Share, pack, i)
                if (lane < Share::LANES && Share::column(pack) < COLUMNS)
                    sums[head][Share::column(pack) + i] = running[head].sums.of[pack][i];
        }
    }
};

#if __CUDA_ARCH__ < 800
template <int SIZE, int HEADS, typename T> using ScTensorRounds = ScPlainRounds<SIZE, SIZE, 8, HEADS>;
#else
// For 16-bit heads, up to 8 at once. A sum may take its terms in any order, so the 16 bytes that a lane loads
// serve as its share of a tensor core's operand, and nothing passes through shared memory.
//
// A warp has TILES tiles of 8 keys. Lane 4 * row + turn scores head `row` for keys 2 * turn and the next of
// each tile. Those are also the values that it loads, and it sums heads 2 * turn and the next.
template <int SIZE, int HEAD_COUNT, typename T> struct ScTensorRounds {
    typedef ScPack<T, 8> Pack;
    static constexpr int HEADS = HEAD_COUNT, COLUMNS = SIZE;
    static constexpr int KEY_PACKS = (SIZE + 31) / 32, VALUE_PACKS = (SIZE + 63) / 64;
    static constexpr int TILES = SIZE > 64 ? 2 : 4, KEYS = SC_ATTENTION_WARPS * TILES * 8;
    Pack query[KEY_PACKS] = {}, keys[TILES][KEY_PACKS] = {}, values[TILES][2][VALUE_PACKS] = {};
    float largest = SC_NO_SCORE, total = 0.0f;
    float sums[VALUE_PACKS][8][2] = {}; // by column of the pack, and head

    SC_FUNCTION int row() {
        return threadIdx.x % SC_WARP / 4;
    }

    SC_FUNCTION int turn() {
        return threadIdx.x % 4;
    }

    SC_FUNCTION int key_of(int tile, int within) {
        return (threadIdx.x / SC_WARP * TILES + tile) * 8 + within;
    }

    // LANES lanes share the row, and this one is number `place` of them.
    template <int LANES, int PACKS>
    SC_FUNCTION void load(Pack (&packs)[PACKS], const T *first, int place, bool is_there) {
        SC_EACH (pack, PACKS) {
            const int column = (pack * LANES + place) * 8;
            packs[pack] = {};
            if (is_there && ((pack + 1) * LANES * 8 <= SIZE || column < SIZE))
                packs[pack].template load<SC_PAST_L1>(first + column);
        }
    }

    template <typename Cache>
    __device__ __forceinline__ void fetch(const Cache &cache, int first, int from, int end) {
        SC_EACH (tile, TILES) {
            const int key = first + key_of(tile, row());
            if (key >= from)
                load<4>(keys[tile], cache.k + key * cache.k_stride, turn(), key < end);
        }
        SC_EACH (tile, TILES) {
            SC_EACH (i, 2) {
                const int key = first + key_of(tile, 2 * turn() + i);
                if (key >= from)
                    load<8>(values[tile][i], cache.v + key * cache.v_stride, row(), key < end);
            }
        }
    }

    __device__ __forceinline__ void take_queries(const T *first, int count) {
        load<4>(query, first + row() * SIZE, turn(), row() < count);
    }

    // Adds the two tiles from `tile` on. Each of `weights` is a pair.
    __device__ __forceinline__ void add_values(int tile, const unsigned *weights) {
        SC_EACH (pack, VALUE_PACKS) {
            SC_EACH (word, 4) {
                unsigned even[2], odd[2];
                SC_EACH (i, 2) {
                    const unsigned a = values[tile + i][0][pack].words[word];
                    const unsigned b = values[tile + i][1][pack].words[word];
                    even[i] = (a & 0xFFFFU) | b << 16;
                    odd[i] = a >> 16 | (b & 0xFFFF0000U);
                }
                sc_mma<T>(sums[pack][2 * word], sums[pack][2 * word + 1], even, odd, weights);
            }
        }
    }

    // A NaN loses the maximum, but still reaches the total.
    template <typename Cache> __device__ __forceinline__ void attend(const Cache &cache, int first, int end) {
        const unsigned zeros[2] = {};
        float scores[TILES][2] = {}, peak = largest;
        SC_EACH (tile, TILES) {
            float unused[2] = {};
            SC_EACH (pack, KEY_PACKS)
                SC_EACH (half, 2)
                    sc_mma<T>(scores[tile], unused, query[pack].words + 2 * half, zeros,
                              keys[tile][pack].words + 2 * half);
            SC_EACH (i, 2) {
                const bool is_shown = cache.shows(first + key_of(tile, 2 * turn() + i), end);
                scores[tile][i] = is_shown ? scores[tile][i] * sc_rsqrt(SIZE) : -SC_INFINITY;
                peak = fmaxf(peak, scores[tile][i]);
            }
        }
        peak = sc_warp_reduce<true, 4>(peak);
        const float decay = sc_exp(largest - peak);
        largest = peak;
        total *= decay;
        SC_EACH (i, 2) {
            const float own = __shfl_sync(0xffffffffu, decay, 4 * (2 * turn() + i));
            SC_EACH (column, VALUE_PACKS * 8)
                sums[column / 8][column % 8][i] *= own;
        }
        // A weight is the sum of two 16-bit floats, so it is rounded far less than the result.
        unsigned coarse[TILES], fine[TILES];
        SC_EACH (tile, TILES) {
            const float a = sc_exp(scores[tile][0] - peak), b = sc_exp(scores[tile][1] - peak);
            total += a + b;
            coarse[tile] = T::pair(a, b);
            fine[tile] = T::pair(a - T::of_pair(coarse[tile], 0), b - T::of_pair(coarse[tile], 1));
        }
        SC_EACH (two, TILES / 2) {
            add_values(2 * two, coarse + 2 * two);
            add_values(2 * two, fine + 2 * two);
        }
    }

    __device__ __forceinline__ void hand_over(float (*all_sums)[COLUMNS], ScPartScale *scales) {
        const float whole = sc_warp_reduce<false, 4>(total);
        if (turn() == 0 && row() < HEADS)
            scales[row()] = {largest, whole};
        SC_EACH (i, 2) {
            SC_EACH (pack, VALUE_PACKS) {
                const int head = 2 * turn() + i, first = (pack * 8 + row()) * 8;
                if (head < HEADS && first < SIZE)
                    SC_EACH (column, 8)
                        all_sums[head][first + column] = sums[pack][column][i];
            }
        }
    }
};
#endif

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

    for (unsigned item = blockIdx.x; item < items; item += gridDim.x) {
        const unsigned bundle = item % bundles, kv_head = bundle / shares % kv_heads;
        const i64 sample = bundle / shares / kv_heads;
        const i64 first_head = sc_first_reader(call, kv_head) + bundle % shares * HEADS;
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
        const i64 place = sample * call->heads + first_head, row = (i64)bundle * HEADS;
        const ScPartResults<Out> results = {out + place * SIZE, log_sum + place, sums + row * SIZE,
                                            (ScPartScale *)scales + row, counters + bundle};
        sc_finish_part<WIDTH>(rounds, results, heads, part, parts, bundles);
    }
    // Later kernels rely on this one to end after all earlier ones.
    if (blockIdx.x == 0)
        sc_wait_for_earlier();
}
