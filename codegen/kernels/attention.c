
// Attention with a running softmax. An item is one head's tile of queries, which lie across the vector
// lanes: keys and values are then read where they are, and no sum crosses lanes.

#define SC_QUERIES 32
#define SC_KEYS 64

#if defined(__AVX512F__)
#define SC_VECTOR_BYTES 64
#define SC_ROWS 8
#elif defined(__AVX__)
#define SC_VECTOR_BYTES 32
#define SC_ROWS 2
#else
#define SC_VECTOR_BYTES 16
#define SC_ROWS 1
#endif
#define SC_VECTORS (SC_QUERIES * 4 / SC_VECTOR_BYTES)

typedef float ScVector __attribute__((vector_size(SC_VECTOR_BYTES)));

// A number for each query of the tile.
typedef union {
    ScVector vectors[SC_VECTORS];
    float lanes[SC_QUERIES];
} ScQueries;

// out[row] += sum over i of scalars[row * row_stride + i * stride] * terms[i], for `rows` rows in registers.
SC_FUNCTION void sc_accumulate_rows(int rows, ScQueries *out, const float *scalars, i64 row_stride,
                                    i64 stride, const ScQueries *terms, i64 count) {
    ScVector sums[SC_ROWS][SC_VECTORS];
    for (int row = 0; row < rows; row++)
        for (int j = 0; j < SC_VECTORS; j++)
            sums[row][j] = out[row].vectors[j];
    for (i64 i = 0; i < count; i++) {
#pragma GCC unroll 8
        for (int row = 0; row < rows; row++) {
#pragma GCC unroll 8
            for (int j = 0; j < SC_VECTORS; j++)
                sums[row][j] += scalars[row * row_stride + i * stride] * terms[i].vectors[j];
        }
    }
    for (int row = 0; row < rows; row++)
        for (int j = 0; j < SC_VECTORS; j++)
            out[row].vectors[j] = sums[row][j];
}

static __attribute__((noinline)) void sc_accumulate(i64 rows, ScQueries *out, const float *scalars,
                                                    i64 row_stride, i64 stride, const ScQueries *terms,
                                                    i64 count) {
    i64 row = 0;
    for (; row + SC_ROWS <= rows; row += SC_ROWS)
        sc_accumulate_rows(SC_ROWS, out + row, scalars + row * row_stride, row_stride, stride, terms, count);
    for (; row < rows; row++)
        sc_accumulate_rows(1, out + row, scalars + row * row_stride, row_stride, stride, terms, count);
}

// Turns a tile's scores into weights, and rescales what the earlier tiles left.
// Lanes before `first_seeing + key` do not see that key.
static __attribute__((noinline)) void sc_weigh(ScQueries *scores, i64 keys, i64 first_seeing,
                                               const float *mask, ScQueries *largest, ScQueries *total,
                                               ScQueries *mixed, int value_size) {
    ScQueries now = *largest, rescale;
    for (i64 key = 0; key < keys; key++) {
        const int hidden = mask && mask[key] == 0   ? SC_QUERIES
                           : first_seeing + key < 0 ? 0
                                                    : (int)(first_seeing + key);
#pragma omp simd
        for (int lane = 0; lane < SC_QUERIES; lane++) {
            const float score = lane < hidden ? -SC_INFINITY : scores[key].lanes[lane];
            scores[key].lanes[lane] = score;
            now.lanes[lane] = score > now.lanes[lane] ? score : now.lanes[lane];
        }
    }
    SC_EACH_LANE (SC_QUERIES) {
        rescale.lanes[lane] = sc_exp(largest->lanes[lane] - now.lanes[lane]);
        total->lanes[lane] *= rescale.lanes[lane];
    }
    for (i64 key = 0; key < keys; key++) {
        SC_EACH_LANE (SC_QUERIES) {
            scores[key].lanes[lane] = sc_exp(scores[key].lanes[lane] - now.lanes[lane]);
            total->lanes[lane] += scores[key].lanes[lane];
        }
    }
    for (int feature = 0; feature < value_size; feature++)
        for (int j = 0; j < SC_VECTORS; j++)
            mixed[feature].vectors[j] *= rescale.vectors[j];
    *largest = now;
}

SC_FUNCTION void sc_attention(int key_size, int value_size, bool causal, bool masked, i64 first_item,
                              i64 end_item, const float *q, const float *k, const float *v, const float *mask,
                              float *out, i64 batch, i64 heads, i64 queries, i64 keys, i64 group,
                              i64 first_head, i64 q_batch_stride, i64 q_row_stride, i64 k_batch_stride,
                              i64 k_row_stride, i64 v_batch_stride, i64 v_row_stride) {
    (void)batch;
    const i64 tiles = (queries + SC_QUERIES - 1) / SC_QUERIES;
    const float scale = 1.0f / __builtin_sqrtf((float)key_size);
    ScQueries query[key_size], mixed[value_size], scores[SC_KEYS], largest, total;
    for (i64 item = first_item; item < end_item; item++) {
        const i64 first = item % tiles * SC_QUERIES, head = item / tiles % heads,
                  sample = item / tiles / heads;
        const i64 count = sc_least(SC_QUERIES, queries - first), kv_head = (first_head + head) / group;
        const float *own_q = q + sample * q_batch_stride + first * q_row_stride + head * key_size;
        const float *own_k = k + sample * k_batch_stride + kv_head * key_size;
        const float *own_v = v + sample * v_batch_stride + kv_head * value_size;
        for (i64 lane = 0; lane < SC_QUERIES; lane++)
            for (int feature = 0; feature < key_size; feature++)
                query[feature].lanes[lane] =
                    lane < count ? scale * own_q[lane * q_row_stride + feature] : 0.0f;
        __builtin_memset(mixed, 0, sizeof mixed);
        // A finite start, so that a query that has seen no key yet subtracts no infinities.
        SC_EACH_LANE (SC_QUERIES)
            largest.lanes[lane] = -3.40282347e38f, total.lanes[lane] = 0.0f;

        const i64 seen = causal ? sc_least(keys, first + count) : keys;
        for (i64 key = 0; key < seen; key += SC_KEYS) {
            const i64 tile = sc_least(SC_KEYS, seen - key);
            __builtin_memset(scores, 0, (unsigned long)tile * sizeof *scores);
            sc_accumulate(tile, scores, own_k + key * k_row_stride, k_row_stride, 1, query, key_size);
            sc_weigh(scores, tile, causal ? key - first : -SC_KEYS, masked ? mask + sample * keys + key : 0,
                     &largest, &total, mixed, value_size);
            sc_accumulate(value_size, mixed, own_v + key * v_row_stride, 1, v_row_stride, scores, tile);
        }

        float *own_out = out + ((sample * queries + first) * heads + head) * value_size;
        for (i64 lane = 0; lane < count; lane++) {
            const float share = total.lanes[lane] == 0.0f ? 0.0f : 1.0f / total.lanes[lane];
            for (int feature = 0; feature < value_size; feature++)
                own_out[lane * heads * value_size + feature] = mixed[feature].lanes[lane] * share;
        }
    }
}
