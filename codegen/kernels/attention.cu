// Attention with an online softmax. A block of four warps takes 16 queries, and passes over the keys
// 64 at a time. Each warp owns four queries. Its lanes divide the keys while scoring, and the columns
// while weighting the values. Wide heads pass through shared memory a chunk of columns at a time.
constexpr int SC_ATTENTION_WARPS = 4;
constexpr int SC_WARP_QUERIES = 4;
constexpr int SC_TILE_QUERIES = SC_ATTENTION_WARPS * SC_WARP_QUERIES;
constexpr int SC_LANE_KEYS = 2;
constexpr int SC_TILE_KEYS = SC_LANE_KEYS * SC_WARP;

// A number for each query of a warp, read from shared memory in one instruction.
struct alignas(16) sc_per_query {
    float of[SC_WARP_QUERIES];
};

// Replaces the tile with `rows` by `columns` of the source, and zeros beyond them. Tile rows are
// CHUNK + 1 apart, which puts the rows of a column in different banks.
template <int CHUNK>
SC_FUNCTION void sc_load_tile(float *tile, const float *source, i64 row_stride, int rows, int columns) {
    constexpr int ROW_STEP = SC_ATTENTION_WARPS * SC_WARP / CHUNK;
    const int column = threadIdx.x % CHUNK, first_row = threadIdx.x / CHUNK;
    __syncthreads();
#pragma unroll 8
    for (int step = 0; step < SC_TILE_KEYS / ROW_STEP; step++) {
        const int row = first_row + step * ROW_STEP;
        const bool inside = row < rows && column < columns;
        tile[row * (CHUNK + 1) + column] = inside ? source[row * row_stride + column] : 0.0f;
    }
    __syncthreads();
}

template <int KEY_SIZE, int CHUNK>
SC_FUNCTION void sc_score_keys(sc_per_query (&scores)[SC_LANE_KEYS], const sc_per_query *queries, float *tile,
                               const float *k, i64 row_stride, int rows) {
    const int lane = threadIdx.x % SC_WARP;
#pragma unroll 1
    for (int first = 0; first < KEY_SIZE; first += CHUNK) {
        const int columns = KEY_SIZE - first < CHUNK ? KEY_SIZE - first : CHUNK;
        sc_load_tile<CHUNK>(tile, k + first, row_stride, rows, columns);
#pragma unroll 8
        for (int column = 0; column < columns; column++) {
            const sc_per_query query = queries[first + column];
#pragma unroll
            for (int j = 0; j < SC_LANE_KEYS; j++) {
                const float key = tile[(j * SC_WARP + lane) * (CHUNK + 1) + column];
#pragma unroll
                for (int i = 0; i < SC_WARP_QUERIES; i++)
                    scores[j].of[i] += query.of[i] * key;
            }
        }
    }
}

// Turns scores into weights relative to the largest score so far, and rescales what was summed
// relative to the previous largest. `total` covers this lane's keys alone.
template <int LANE_COLUMNS>
SC_FUNCTION void sc_weigh_scores(sc_per_query (&scores)[SC_LANE_KEYS], sc_per_query &largest,
                                 sc_per_query &total, sc_per_query (&sums)[LANE_COLUMNS]) {
#pragma unroll
    for (int i = 0; i < SC_WARP_QUERIES; i++) {
        float peak = largest.of[i];
#pragma unroll
        for (int j = 0; j < SC_LANE_KEYS; j++)
            peak = sc_combine<true>(peak, scores[j].of[i]);
        peak = sc_warp_reduce<true>(peak);
        const float shift = peak == -SC_INFINITY ? 0.0f : peak;
        const float decay = sc_exp(largest.of[i] - shift);
        largest.of[i] = peak;
        total.of[i] *= decay;
#pragma unroll
        for (int j = 0; j < SC_LANE_KEYS; j++) {
            scores[j].of[i] = sc_exp(scores[j].of[i] - shift);
            total.of[i] += scores[j].of[i];
        }
#pragma unroll
        for (int c = 0; c < LANE_COLUMNS; c++)
            sums[c].of[i] *= decay;
    }
}

// sums[c] belongs to column c * 32 + lane.
template <int VALUE_SIZE, int CHUNK, int LANE_COLUMNS>
SC_FUNCTION void sc_add_values(sc_per_query (&sums)[LANE_COLUMNS], const sc_per_query *weights, float *tile,
                               const float *v, i64 row_stride, int rows) {
    const int lane = threadIdx.x % SC_WARP;
#pragma unroll
    for (int first = 0; first < VALUE_SIZE; first += CHUNK) {
        sc_load_tile<CHUNK>(tile, v + first, row_stride, rows, VALUE_SIZE - first);
#pragma unroll 4
        for (int row = 0; row < rows; row++) {
            const sc_per_query weight = weights[row];
#pragma unroll
            for (int offset = 0; offset < CHUNK; offset += SC_WARP) {
                const float value = tile[row * (CHUNK + 1) + offset + lane];
#pragma unroll
                for (int i = 0; i < SC_WARP_QUERIES; i++)
                    sums[(first + offset) / SC_WARP].of[i] += weight.of[i] * value;
            }
        }
    }
}

// For blocks of 128 threads, which share batch * heads * ceil(queries / 16) items. Query head h reads KV
// head (first_head + h) / group. `mask` is [batch, keys], where 0 hides a key, and `out` is
// [batch, queries, heads * VALUE_SIZE]. A query that sees no key gives zeros.
template <int KEY_SIZE, int VALUE_SIZE, bool CAUSAL, bool MASKED>
SC_FUNCTION void sc_attention(const float *q, const float *k, const float *v, const float *mask, float *out,
                              i64 batch, i64 heads, i64 queries, i64 keys, i64 group, i64 first_head,
                              i64 q_batch_stride, i64 q_row_stride, i64 k_batch_stride, i64 k_row_stride,
                              i64 v_batch_stride, i64 v_row_stride) {
    static_assert(KEY_SIZE >= 1 && KEY_SIZE <= 512 && VALUE_SIZE >= 1 && VALUE_SIZE <= 512,
                  "attention heads have 1 to 512 elements");
    // Past 256, the queries leave no room for the wider tile.
    constexpr int CHUNK = KEY_SIZE > 256 || (KEY_SIZE <= 32 && VALUE_SIZE <= 32) ? 32 : 64;
    constexpr int LANE_COLUMNS = (VALUE_SIZE + CHUNK - 1) / CHUNK * (CHUNK / SC_WARP);
    SHARED_ARRAY(sc_per_query, all_queries, (SC_ATTENTION_WARPS * KEY_SIZE));
    SHARED_ARRAY(sc_per_query, all_weights, (SC_ATTENTION_WARPS * SC_TILE_KEYS));
    SHARED_ARRAY(float, tile, (SC_TILE_KEYS * (CHUNK + 1)));
    // The barriers of sc_load_tile also separate the writes and reads of these two.
    const int lane = threadIdx.x % SC_WARP, warp = threadIdx.x / SC_WARP;
    sc_per_query *const warp_queries = &all_queries[warp * KEY_SIZE];
    sc_per_query *const warp_weights = &all_weights[warp * SC_TILE_KEYS];
    const float scale = sc_rsqrt(KEY_SIZE);
    const i64 tiles = (queries + SC_TILE_QUERIES - 1) / SC_TILE_QUERIES, items = batch * heads * tiles;

    for (i64 item = blockIdx.x; item < items; item += gridDim.x) {
        // Late queries see the most keys, so they start first.
        const i64 tile_query = (tiles - 1 - item % tiles) * SC_TILE_QUERIES;
        const i64 head = item / tiles % heads, sample = item / tiles / heads;
        const i64 kv_head = (first_head + head) / group, first_query = tile_query + warp * SC_WARP_QUERIES;
        const i64 q_start = sample * q_batch_stride + first_query * q_row_stride + head * KEY_SIZE;
        const i64 k_start = sample * k_batch_stride + kv_head * KEY_SIZE;
        const i64 v_start = sample * v_batch_stride + kv_head * VALUE_SIZE;
        const i64 end_key =
            CAUSAL && tile_query + SC_TILE_QUERIES < keys ? tile_query + SC_TILE_QUERIES : keys;

#pragma unroll 1
        for (int column = lane; column < KEY_SIZE; column += SC_WARP) {
            sc_per_query query;
#pragma unroll
            for (int i = 0; i < SC_WARP_QUERIES; i++)
                query.of[i] = first_query + i < queries ? q[q_start + i * q_row_stride + column] : 0.0f;
            warp_queries[column] = query;
        }

        sc_per_query largest = {{-SC_INFINITY, -SC_INFINITY, -SC_INFINITY, -SC_INFINITY}};
        sc_per_query total = {}, sums[LANE_COLUMNS] = {};
        for (i64 first_key = 0; first_key < end_key; first_key += SC_TILE_KEYS) {
            const int rows = end_key - first_key < SC_TILE_KEYS ? (int)(end_key - first_key) : SC_TILE_KEYS;
            sc_per_query scores[SC_LANE_KEYS] = {};
            sc_score_keys<KEY_SIZE, CHUNK>(scores, warp_queries, tile, k + k_start + first_key * k_row_stride,
                                           k_row_stride, rows);
#pragma unroll
            for (int j = 0; j < SC_LANE_KEYS; j++) {
                const i64 key = first_key + j * SC_WARP + lane;
                const bool shown = key < end_key && (!MASKED || mask[sample * keys + key] != 0.0f);
#pragma unroll
                for (int i = 0; i < SC_WARP_QUERIES; i++) {
                    const bool seen = shown && (!CAUSAL || key <= first_query + i);
                    scores[j].of[i] = seen ? scores[j].of[i] * scale : -SC_INFINITY;
                }
            }
            sc_weigh_scores(scores, largest, total, sums);
#pragma unroll
            for (int j = 0; j < SC_LANE_KEYS; j++)
                warp_weights[j * SC_WARP + lane] = scores[j];
            sc_add_values<VALUE_SIZE, CHUNK>(sums, warp_weights, tile, v + v_start + first_key * v_row_stride,
                                             v_row_stride, rows);
        }

#pragma unroll
        for (int i = 0; i < SC_WARP_QUERIES; i++) {
            const float whole = sc_warp_reduce<false>(total.of[i]), inverse = 1.0f / whole;
            const i64 out_start = ((sample * queries + first_query + i) * heads + head) * VALUE_SIZE;
#pragma unroll
            for (int c = 0; c < LANE_COLUMNS; c++)
                if (first_query + i < queries && c * SC_WARP + lane < VALUE_SIZE)
                    out[out_start + c * SC_WARP + lane] = whole == 0.0f ? 0.0f : sums[c].of[i] * inverse;
        }
    }
}
