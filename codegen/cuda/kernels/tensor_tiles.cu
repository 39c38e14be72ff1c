
// Attention's products on tensor cores. A block of four warps owns some rows, which are queries or keys, and
// keeps them in registers. The rows of the other side pass through shared memory, where the next stage
// arrives while the warps work on this one. Every row is 16-bit floats, aligned to 16 bytes. Positions
// are int, since 2^31 such rows fit no GPU.
#if __CUDA_ARCH__ >= 800

constexpr int SC_ATTENTION_THREADS = SC_ATTENTION_WARPS * SC_WARP;

// A lane's share of a warp's matrix. Element [i][j] is in row sc_lane_row(i) and column sc_lane_column(j).
template <int ROWS, int COLUMNS> struct ScSpread { float of[ROWS / 8][COLUMNS / 4]; };

// Likewise in 16 bits, with elements 2j and 2j + 1 in a word.
template <typename T, int ROWS, int COLUMNS> struct ScPairs { unsigned of[ROWS / 8][COLUMNS / 8]; };

SC_FUNCTION int sc_lane_row(int i) {
    return i * 8 + threadIdx.x % SC_WARP / 4;
}

SC_FUNCTION int sc_lane_column(int j) {
    return j / 2 * 8 + threadIdx.x % 4 * 2 + j % 2;
}

template <int ROWS, int SIZE, typename T> SC_FUNCTION ScPairs<T, ROWS, SIZE> sc_load_pairs(ScRows<T> rows) {
    ScPairs<T, ROWS, SIZE> pairs;
    SC_EACH (i, ROWS / 8) {
        const i64 start = sc_lane_row(i) * rows.stride;
        SC_EACH (j, SIZE / 8)
            pairs.of[i][j] = sc_lane_row(i) < rows.count
                                 ? *(const unsigned *)&rows.first[start + sc_lane_column(2 * j)]
                                 : 0U;
    }
    return pairs;
}

// The gradients of such heads do not fit the registers in one piece.
template <int SIZE> constexpr bool SC_IS_WIDE = SIZE > 128;

// Spares registers by keeping a lane's pairs of the last COLUMNS, if that is 32 or more, in shared memory,
// where no other thread reads them. It stores them if `store`, and else fetches them.
template <int COLUMNS, bool DYNAMIC = false, int ROWS, int SIZE, typename T>
SC_FUNCTION void sc_park_pairs(ScPairs<T, ROWS, SIZE> &pairs, bool store) {
    constexpr int PACKS = COLUMNS / 32, KEPT = SIZE / 8 - 4 * PACKS;
    if constexpr (PACKS > 0) {
        typedef ScPack<unsigned, 4> Packs[ROWS / 8][PACKS][SC_ATTENTION_THREADS];
        Packs *parked;
        if constexpr (DYNAMIC) {
            DYNAMIC_SHARED_ARRAY(Packs, room);
            parked = room;
        } else {
            SHARED_ARRAY(Packs, room, 1);
            parked = room;
        }
        SC_EACH (i, ROWS / 8) {
            SC_EACH (j, PACKS) {
                unsigned *own = &pairs.of[i][KEPT + 4 * j];
                if (store)
                    parked[0][i][j][threadIdx.x] = {{own[0], own[1], own[2], own[3]}};
                const ScPack<unsigned, 4> pack = parked[0][i][j][threadIdx.x];
                SC_EACH (word, 4)
                    own[word] = pack.words[word];
            }
        }
    }
}

// For a warp's own queries or keys. Past 176, the stages leave room for this.
template <int ROWS, int SIZE, typename T>
SC_FUNCTION void sc_park_key_side(ScPairs<T, ROWS, SIZE> &pairs, bool store) {
    sc_park_pairs<(SIZE > 176 ? 96 : 0)>(pairs, store);
}

// For their values or gradients of the output. codegen/cuda/attention.c asks for this dynamic memory.
template <int ROWS, int SIZE, typename T>
SC_FUNCTION void sc_park_value_side(ScPairs<T, ROWS, SIZE> &pairs, bool store) {
    sc_park_pairs<2 * (SIZE - (SC_IS_WIDE<SIZE> ? 128 : 80)), SC_IS_WIDE<SIZE>>(pairs, store);
}

template <typename T, int ROWS, int COLUMNS>
SC_FUNCTION ScPairs<T, ROWS, COLUMNS> sc_narrow(const ScSpread<ROWS, COLUMNS> &numbers) {
    ScPairs<T, ROWS, COLUMNS> pairs;
    SC_EACH (i, ROWS / 8)
        SC_EACH (j, COLUMNS / 8)
            pairs.of[i][j] = T::pair(numbers.of[i][2 * j], numbers.of[i][2 * j + 1]);
    return pairs;
}

// Writes row sc_lane_row(i) times a factor, if it is among the first `count`.
template <int ROWS, int SIZE, typename T>
SC_FUNCTION void sc_store_row(T *first, i64 stride, i64 count, const ScSpread<ROWS, SIZE> &sums, int i,
                              float factor) {
    if (sc_lane_row(i) >= count)
        return;
    SC_EACH (j, SIZE / 8) {
        const float pair[] = {sums.of[i][2 * j] * factor, sums.of[i][2 * j + 1] * factor};
        sc_store_pack(first + sc_lane_row(i) * stride + sc_lane_column(2 * j), pair);
    }
}

// The padding makes a row an odd multiple of 16 bytes, which puts eight rows in different banks.
template <typename T, int SIZE> struct alignas(16) ScSharedRow { T of[SIZE + 8]; };

// Adds `left` times the matrix of the shared rows, or times its transpose.
template <bool TRANSPOSE, int ROWS, int INNER, int COLUMNS, typename T, int SIZE>
SC_FUNCTION void sc_multiply(ScSpread<ROWS, COLUMNS> &sums, const ScPairs<T, ROWS, INNER> &left,
                             const ScSharedRow<T, SIZE> *right) {
    const int lane = threadIdx.x % SC_WARP, inner = lane / 8 % 2 * 8, column = lane / 16 * 8;
    SC_EACH (k, INNER / 16) {
        SC_EACH (n, COLUMNS / 16) {
            unsigned pairs[4];
            sc_load_matrices<!TRANSPOSE>(pairs, TRANSPOSE
                                                    ? &right[16 * n + column + lane % 8].of[16 * k + inner]
                                                    : &right[16 * k + inner + lane % 8].of[16 * n + column]);
            SC_EACH (m, ROWS / 16)
                SC_EACH (half, 2)
                    sc_mma<T>(&sums.of[2 * m][4 * n + 2 * half], &sums.of[2 * m + 1][4 * n + 2 * half],
                              &left.of[2 * m][2 * k], &left.of[2 * m + 1][2 * k], &pairs[2 * half]);
        }
    }
}

// What a block with OWN rows to a warp needs of some passing rows. Those past the last are zeros.
template <typename T, int SIZE, int OWN> struct ScStage {
    static constexpr int ROWS = SIZE <= 64 ? 64 : SIZE <= 176 ? 32 : 16; // two stages fit 48 KiB
    ScSharedRow<T, SIZE> key_side[ROWS], value_side[ROWS];     // k and v, or q and the output's gradient
    float notes[2][ROWS];                                      // the mask, or the log-sum and delta
    unsigned short kept[SC_ATTENTION_WARPS * OWN * ROWS / 16]; // by dropout: a bit for each query and key
};

template <int ROWS, typename T, int SIZE>
SC_FUNCTION void sc_fetch_rows(ScSharedRow<T, SIZE> (&shared)[ROWS], ScRows<T> rows) {
    // Eight lanes with adjacent pieces of a row write to different banks.
    constexpr int LANES = SIZE == 128 ? 16 : 8, AT_ONCE = SC_ATTENTION_THREADS / LANES, SPAN = LANES * 8;
    const int row = threadIdx.x / LANES, column = threadIdx.x % LANES * 8;
    const int count = (int)rows.count - row;
    const T *source = rows.first + (row * rows.stride + column);
    SC_EACH (i, ROWS / AT_ONCE)
        SC_EACH (j, (SIZE + SPAN - 1) / SPAN)
            if (j < SIZE / SPAN || column < SIZE % SPAN)
                sc_start_copy<16>(&shared[row + i * AT_ONCE].of[column + j * SPAN],
                                  source + i * AT_ONCE * rows.stride + j * SPAN, i * AT_ONCE < count);
}

template <int ROWS> SC_FUNCTION void sc_fetch_notes(float (&shared)[ROWS], ScRows<float> notes) {
    if (threadIdx.x < ROWS)
        sc_start_copy<4>(&shared[threadIdx.x], notes.first + threadIdx.x * notes.stride,
                         (int)threadIdx.x < (int)notes.count);
}

// Fills `kept` for queries with KEYS keys each. Neighbouring keys share a run of Philox.
template <int KEYS, int COUNT>
SC_FUNCTION void sc_draw_kept(unsigned short (&kept)[COUNT], const ScAttention *call, ScDropout dropout,
                              i64 first_query, i64 first_key) {
    if (!call->streams)
        return;
#pragma unroll 1
    for (int i = threadIdx.x; i < COUNT; i += SC_ATTENTION_THREADS) {
        const i64 index =
            dropout.first_index + (first_query + i * 16 / KEYS) * call->keys + first_key + i * 16 % KEYS;
        const int skipped = (int)(index & 3);
        unsigned bits = 0;
#pragma unroll 1
        for (int bit = 0; bit < skipped + 16; bit += 4) {
            const ScWords words = sc_philox(dropout.key, dropout.step, (index + bit) >> 2);
            bits |= ((words.w0 >= call->threshold) | (words.w1 >= call->threshold) << 1 |
                     (words.w2 >= call->threshold) << 2 | (words.w3 >= call->threshold) << 3)
                    << bit;
        }
        kept[i] = (unsigned short)(bits >> skipped);
    }
}

template <int KEYS>
SC_FUNCTION bool sc_is_kept(const ScAttention *call, const unsigned short *kept, int query, int key) {
    return !call->streams || kept[query * (KEYS / 16) + key / 16] >> key % 16 & 1;
}

// Calls fetch(stage, row) for each stage of the rows from `first` to `end`, and when that has arrived,
// work(stage, row, offset) for each STEP of its rows, where `row` is at `offset` in the stage.
template <typename Stage, int STEP, typename Fetch, typename Work>
SC_FUNCTION void sc_pass_rows(int first, int end, Fetch fetch, Work work) {
    static_assert(Stage::ROWS % STEP == 0, "a stage holds whole steps");
    SHARED_ARRAY(Stage, stages, 2);
    int turn = 0;
#pragma unroll 1
    for (int row = first - Stage::ROWS; row < end; row += Stage::ROWS, turn ^= 1) {
        sc_finish_copies();
        __syncthreads();
        if (row + Stage::ROWS < end)
            fetch(stages[turn ^ 1], row + Stage::ROWS);
        if (row < first)
            continue;
#pragma unroll 1
        for (int offset = 0; offset < Stage::ROWS; offset += STEP)
            work(stages[turn], row + offset, offset);
    }
}

// Takes the keys past a block of queries, with ROWS to a warp. For each STEP of them that the warp may see,
// it calls work(scores, stage, offset) with their products, which are minus infinity where a key is hidden.
// If PARKS, it spares registers at the cost of reading shared memory.
template <int STEP, bool PARKS, int ROWS, int SIZE, typename T, typename Work>
SC_FUNCTION void sc_pass_keys(const ScAttention *call, ScQueryItem own, ScPairs<T, ROWS, SIZE> &queries,
                              const T *k, const T *v, Work work) {
    typedef ScStage<T, SIZE, ROWS> Stage;
    const ScDropout dropout = sc_head_dropout(call, own.sample, own.head);
    const int own_key = (int)sc_own_key(call, own.sample, own.first_query);
    if constexpr (PARKS)
        sc_park_key_side(queries, true);
    const auto fetch = [&](Stage &stage, int key) {
        sc_fetch_rows(stage.key_side, sc_rows(k, call->k, own.sample, key, own.end_key, own.kv_head, SIZE));
        sc_fetch_rows(stage.value_side, sc_rows(v, call->v, own.sample, key, own.end_key, own.kv_head, SIZE));
        if (call->mask)
            sc_fetch_notes(stage.notes[0],
                           {call->mask + own.sample * call->keys + key, 1, own.end_key - key});
        sc_draw_kept<Stage::ROWS>(stage.kept, call, dropout, own.first_query - threadIdx.x / SC_WARP * ROWS,
                                  key);
    };
    sc_pass_rows<Stage, STEP>(0, (int)own.end_key, fetch, [&](const Stage &stage, int key, int offset) {
        const int count = (int)own.end_key - key;
        const int lead = call->causal ? own_key - key : STEP;
        if (count <= 0 || lead + ROWS <= 0)
            return;
        ScSpread<ROWS, STEP> scores = {};
        if constexpr (PARKS)
            sc_park_key_side(queries, false);
        sc_multiply<true>(scores, queries, &stage.key_side[offset]);
        if (count < STEP || lead < STEP - 1) {
            SC_EACH (j, STEP / 4)
                SC_EACH (i, ROWS / 8)
                    if (sc_lane_column(j) >= count || sc_lane_column(j) > lead + sc_lane_row(i))
                        scores.of[i][j] = -SC_INFINITY;
        }
        if (call->mask) {
            SC_EACH (j, STEP / 4)
                SC_EACH (i, ROWS / 8)
                    if (stage.notes[0][offset + sc_lane_column(j)] == 0.0f)
                        scores.of[i][j] = -SC_INFINITY;
        }
        work(scores, stage, offset);
    });
}

#endif
