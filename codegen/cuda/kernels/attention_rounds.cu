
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
