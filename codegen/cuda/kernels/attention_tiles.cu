
// Attention's products in CUDA. A block of four warps owns 16 rows, which are queries or keys, and the rows
// of the other side pass through shared memory 64 at a time. Each warp owns four rows. Its lanes divide the
// passing rows while scoring, and the columns while summing. Wide heads pass a chunk of columns at a time.
constexpr int SC_ATTENTION_WARPS = 4;
constexpr int SC_WARP_ROWS = 4;
constexpr int SC_LANE_ROWS = 2;
constexpr int SC_PASSING_ROWS = SC_LANE_ROWS * SC_WARP;

// A number for each row of a warp, read from shared memory in one instruction.
struct alignas(16) ScPerRow {
    float of[SC_WARP_ROWS];
};

// Element j is for passing row j * 32 + lane.
typedef ScPerRow ScScores[SC_LANE_ROWS];

// NVRTC before 12.3 crashes if this is written out in the alias below.
template <int SIZE, int CHUNK> constexpr int SC_SUM_COUNT = (SIZE + CHUNK - 1) / CHUNK *(CHUNK / SC_WARP);

// Element c is for column c * 32 + lane.
template <int SIZE, int CHUNK> using ScSums = ScPerRow[SC_SUM_COUNT<SIZE, CHUNK>];

// One head's rows, from some row to the last. `count` may be negative.
template <typename T> struct ScRows {
    const T *first;
    i64 stride, count;
};

template <typename T>
SC_FUNCTION ScRows<T> sc_rows(const T *tensor, ScStrides strides, i64 sample, i64 row, i64 end_row, i64 head,
                              int size) {
    return {tensor + sc_head_start(strides, sample, row, head, size), strides.row, end_row - row};
}

// The barriers of the next sc_load_tile come between this and the reads.
template <typename T> SC_FUNCTION void sc_load_own(ScPerRow *own, ScRows<T> rows, int first, int columns) {
    __syncwarp();
#pragma unroll 1
    for (int column = threadIdx.x % SC_WARP; column < columns; column += SC_WARP) {
        ScPerRow numbers;
#pragma unroll
        for (int i = 0; i < SC_WARP_ROWS; i++)
            numbers.of[i] = i < rows.count ? (float)rows.first[i * rows.stride + first + column] : 0.0f;
        own[column] = numbers;
    }
}

// Replaces the tile with `columns` of the rows, and zeros beyond them. Tile rows are CHUNK + 1 apart, which
// puts the rows of a column in different banks.
template <int CHUNK, typename T>
SC_FUNCTION void sc_load_tile(float *tile, ScRows<T> rows, int first, int columns) {
    constexpr int ROW_STEP = SC_ATTENTION_WARPS * SC_WARP / CHUNK;
    const int column = threadIdx.x % CHUNK, first_row = threadIdx.x / CHUNK;
    const int count = column >= columns              ? 0
                      : rows.count < SC_PASSING_ROWS ? (int)rows.count
                                                     : SC_PASSING_ROWS;
    __syncthreads();
#pragma unroll 8
    for (int step = 0; step < SC_PASSING_ROWS / ROW_STEP; step++) {
        const int row = first_row + step * ROW_STEP;
        tile[row * (CHUNK + 1) + column] =
            row < count ? (float)rows.first[row * rows.stride + first + column] : 0.0f;
    }
    __syncthreads();
}

// Adds the products of the warp's rows and the passing ones. If RESIDENT, `own` holds the warp's rows
// already; otherwise it is room for a chunk of them.
template <int SIZE, int CHUNK, bool RESIDENT, typename Own, typename Passing>
SC_FUNCTION void sc_score(ScScores &scores, ScPerRow *own, ScRows<Own> own_rows, float *tile,
                          ScRows<Passing> passing) {
    const int lane = threadIdx.x % SC_WARP;
#pragma unroll 1
    for (int first = 0; first < SIZE; first += CHUNK) {
        const int columns = SIZE - first < CHUNK ? SIZE - first : CHUNK;
        if constexpr (!RESIDENT)
            sc_load_own(own, own_rows, first, columns);
        sc_load_tile<CHUNK>(tile, passing, first, columns);
#pragma unroll 8
        for (int column = 0; column < columns; column++) {
            const ScPerRow numbers = own[(RESIDENT ? first : 0) + column];
#pragma unroll
            for (int j = 0; j < SC_LANE_ROWS; j++) {
                const float other = tile[(j * SC_WARP + lane) * (CHUNK + 1) + column];
#pragma unroll
                for (int i = 0; i < SC_WARP_ROWS; i++)
                    scores[j].of[i] += numbers.of[i] * other;
            }
        }
    }
}

// Adds the passing rows times their weights, which the lanes exchange through the warp's `board`.
template <int SIZE, int CHUNK, typename T>
SC_FUNCTION void sc_add_weighted(ScSums<SIZE, CHUNK> &sums, const ScScores &weights, ScPerRow *board,
                                 float *tile, ScRows<T> passing) {
    const int lane = threadIdx.x % SC_WARP;
    const int rows = passing.count < SC_PASSING_ROWS ? (int)passing.count : SC_PASSING_ROWS;
    __syncwarp();
#pragma unroll
    for (int j = 0; j < SC_LANE_ROWS; j++)
        board[j * SC_WARP + lane] = weights[j];
#pragma unroll
    for (int first = 0; first < SIZE; first += CHUNK) {
        sc_load_tile<CHUNK>(tile, passing, first, SIZE - first);
#pragma unroll 4
        for (int row = 0; row < rows; row++) {
            const ScPerRow weight = board[row];
#pragma unroll
            for (int offset = 0; offset < CHUNK; offset += SC_WARP) {
                const float value = tile[row * (CHUNK + 1) + offset + lane];
#pragma unroll
                for (int i = 0; i < SC_WARP_ROWS; i++)
                    sums[(first + offset) / SC_WARP].of[i] += weight.of[i] * value;
            }
        }
    }
}

// Writes the first `count` rows of the warp, each times its factor.
template <int SIZE, int CHUNK, typename T>
SC_FUNCTION void sc_store_sums(T *first, i64 stride, i64 count, const ScSums<SIZE, CHUNK> &sums,
                               ScPerRow factors) {
    const int lane = threadIdx.x % SC_WARP;
#pragma unroll
    for (int i = 0; i < SC_WARP_ROWS; i++) {
#pragma unroll
        for (int c = 0; c * SC_WARP < SIZE; c++)
            if (i < count && c * SC_WARP + lane < SIZE)
                first[i * stride + c * SC_WARP + lane] = sums[c].of[i] * factors.of[i];
    }
}

SC_FUNCTION ScPerRow sc_for_all_rows(float number) {
    return {{number, number, number, number}};
}

// What dropout multiplies a weight by.
SC_FUNCTION float sc_dropout_factor(const ScAttention *call, ScDropout dropout, i64 query, i64 key) {
    if (!call->streams)
        return 1.0f;
    const i64 word = sc_random(dropout.key, dropout.step, dropout.first_index + query * call->keys + key);
    return word >= call->threshold ? call->gain : 0.0f;
}

// Among [batch, heads, queries], which is how cuDNN keeps the log-sums.
SC_FUNCTION i64 sc_log_sum_place(const ScAttention *call, i64 sample, i64 query, i64 head) {
    return (sample * call->heads + head) * call->queries + query;
}

SC_FUNCTION bool sc_is_done(const ScAttention *call, i64 sample) {
    return call->done && call->done[sample];
}

// The item of a kernel whose blocks own queries. There are batch * heads * sc_own_tiles(queries).
struct ScQueryItem {
    i64 sample, head, kv_head;
    i64 first_query; // of the warp
    i64 end_key;     // of the block
};

// A warp owns ROWS rows.
template <int ROWS = SC_WARP_ROWS> SC_FUNCTION i64 sc_own_tiles(i64 rows) {
    return (rows + SC_ATTENTION_WARPS * ROWS - 1) / (SC_ATTENTION_WARPS * ROWS);
}

struct ScTile {
    i64 head, index; // the head is among those of all samples
};

// The first tiles of many heads start together, so that no long one is left for the end. More heads would
// leave the cache.
SC_FUNCTION ScTile sc_tile_of(i64 item, i64 heads, i64 tiles) {
    constexpr int TOGETHER = 64;
    const i64 first = item / (tiles * TOGETHER) * TOGETHER, rest = item - first * tiles;
    const i64 count = heads - first < TOGETHER ? heads - first : TOGETHER;
    return {first + rest % count, rest / count};
}

// Late queries see the most keys, so they start first.
template <int ROWS = SC_WARP_ROWS> SC_FUNCTION ScQueryItem sc_query_item(const ScAttention *call, i64 item) {
    const i64 tiles = sc_own_tiles<ROWS>(call->queries);
    const ScTile tile = sc_tile_of(item, call->batch * call->heads, tiles);
    const i64 first = (tiles - 1 - tile.index) * SC_ATTENTION_WARPS * ROWS;
    const i64 head = tile.head % call->heads, sample = tile.head / call->heads;
    return {sample, head, (call->first_head + head) / call->group, first + threadIdx.x / SC_WARP * ROWS,
            sc_end_key(call, sample, first + SC_ATTENTION_WARPS * ROWS)};
}

// Scales the products of the warp's queries and the passing keys, and hides the keys that they do not see.
SC_FUNCTION void sc_hide_keys(ScScores &scores, float scale, const ScAttention *call, ScQueryItem own,
                              i64 first_key) {
#pragma unroll
    for (int j = 0; j < SC_LANE_ROWS; j++) {
        const i64 key = first_key + j * SC_WARP + threadIdx.x % SC_WARP;
        const bool shown = sc_key_is_shown(call, own.sample, key);
#pragma unroll
        for (int i = 0; i < SC_WARP_ROWS; i++) {
            const bool seen =
                shown && (!call->causal || key <= sc_own_key(call, own.sample, own.first_query + i));
            scores[j].of[i] = seen ? scores[j].of[i] * scale : -SC_INFINITY;
        }
    }
}
