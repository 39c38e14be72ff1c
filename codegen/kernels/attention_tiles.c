
// Attention's products on the CPU. A tile of queries or of keys lies across the vector lanes: the other side
// is then read where it is, and no sum crosses lanes.

#define SC_TILE 32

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
#define SC_VECTORS (SC_TILE * 4 / SC_VECTOR_BYTES)

typedef float ScVector __attribute__((vector_size(SC_VECTOR_BYTES)));

typedef union {
    ScVector vectors[SC_VECTORS];
    float lanes[SC_TILE];
} ScLanes;

// out[row] += sum over i of scalars[row * row_stride + i * stride] * terms[i], for `rows` rows in registers.
SC_FUNCTION void sc_accumulate_rows(int rows, ScLanes *out, const float *scalars, i64 row_stride, i64 stride,
                                    const ScLanes *terms, i64 count) {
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

static __attribute__((noinline)) void sc_accumulate(i64 rows, ScLanes *out, const float *scalars,
                                                    i64 row_stride, i64 stride, const ScLanes *terms,
                                                    i64 count) {
    i64 row = 0;
    for (; row + SC_ROWS <= rows; row += SC_ROWS)
        sc_accumulate_rows(SC_ROWS, out + row, scalars + row * row_stride, row_stride, stride, terms, count);
    for (; row < rows; row++)
        sc_accumulate_rows(1, out + row, scalars + row * row_stride, row_stride, stride, terms, count);
}

// Lays `count` rows across the lanes, with zeros after them.
static __attribute__((noinline)) void sc_rows_to_lanes(ScLanes *features, int size, const float *rows,
                                                       i64 stride, i64 count, float factor) {
    for (i64 lane = 0; lane < SC_TILE; lane++)
        for (int feature = 0; feature < size; feature++)
            features[feature].lanes[lane] = lane < count ? factor * rows[lane * stride + feature] : 0.0f;
}

static __attribute__((noinline)) void sc_lanes_to_rows(float *rows, i64 stride, i64 count,
                                                       const ScLanes *features, int size) {
    for (i64 lane = 0; lane < count; lane++)
        for (int feature = 0; feature < size; feature++)
            rows[lane * stride + feature] = features[feature].lanes[lane];
}

// Bit j of kept[i] is set if dropout keeps key first_key + j for query first_query + i. One Philox block
// serves four keys; a row that starts inside a block needs one more.
static __attribute__((noinline)) void sc_draw_kept(unsigned kept[SC_TILE], const ScAttention *call,
                                                   ScDropout dropout, i64 first_query, i64 first_key) {
    const i64 keys = call->keys, threshold = call->threshold;
    const i64 first = dropout.first_index + first_query * keys + first_key;
    const int blocks = SC_TILE / 4 + ((first | keys) % 4 != 0);
    i64 bits[SC_TILE] = {0};
    for (int block = 0; block < blocks; block++) {
        SC_EACH_LANE (SC_TILE) {
            const ScWords words = sc_philox(dropout.key, dropout.step, ((first + lane * keys) >> 2) + block);
            const i64 four = (i64)(words.w0 >= threshold) | (i64)(words.w1 >= threshold) << 1 |
                             (i64)(words.w2 >= threshold) << 2 | (i64)(words.w3 >= threshold) << 3;
            bits[lane] |= four << 4 * block;
        }
    }
    for (i64 lane = 0; lane < SC_TILE; lane++)
        kept[lane] = (unsigned)(bits[lane] >> ((first + lane * keys) & 3));
}
