
// Attention's products on the CPU. A tile of queries or of keys lies across the vector lanes: the other side
// is then read where it is, and no sum crosses lanes.

#define SC_TILE 32

// The registers hold SC_ROWS rows of two vectors.
#define SC_ROWS (SC_WIDTH == 16 ? 8 : SC_WIDTH == 8 ? 6 : 4)
#define SC_VECTORS (SC_TILE / SC_WIDTH)

typedef union {
    ScVector vectors[SC_VECTORS];
    float lanes[SC_TILE];
} ScLanes;

// out[row] is the sum over i of scalars[row * row_stride + i * stride] * terms[i], plus itself if it `adds`.
typedef struct {
    ScLanes *out;
    bool adds;
    const float *scalars;
    i64 row_stride, stride;
    const ScLanes *terms;
    i64 count;
} ScProduct;

SC_FUNCTION void sc_multiply_rows(const ScProduct *product, i64 first_row, int rows, int vectors) {
    const i64 row_stride = product->row_stride, stride = product->stride;
    ScLanes *out = product->out + first_row;
#pragma GCC unroll 1
    for (int first = 0; first < SC_VECTORS; first += vectors) {
        ScVector sums[SC_ROWS][SC_VECTORS];
        SC_UNROLLED for (int i = 0; i < rows * vectors; i++) sums[i / vectors][i % vectors] =
            product->adds ? out[i / vectors].vectors[first + i % vectors] : (ScVector){0};
        const float *scalars = product->scalars + first_row * row_stride;
        const ScVector *terms = product->terms->vectors + first;
#pragma GCC unroll 2
        for (i64 left = product->count; left > 0; left--, scalars += stride, terms += SC_VECTORS) {
            SC_UNROLLED for (int i = 0; i < rows * vectors; i++) sums[i / vectors][i % vectors] +=
                scalars[i / vectors * row_stride] * terms[i % vectors];
        }
        SC_UNROLLED for (int i = 0; i < rows * vectors; i++) out[i / vectors].vectors[first + i % vectors] =
            sums[i / vectors][i % vectors];
    }
}

static SC_ONE_COPY void sc_multiply(i64 rows, const ScProduct *product) {
    i64 row = 0;
    for (; row + SC_ROWS <= rows; row += SC_ROWS)
        sc_multiply_rows(product, row, SC_ROWS, 2);
    for (; row + 2 <= rows; row += 2)
        sc_multiply_rows(product, row, 2, SC_VECTORS < 4 ? SC_VECTORS : 4);
    if (row < rows)
        sc_multiply_rows(product, row, 1, SC_VECTORS);
}

typedef float ScFour __attribute__((vector_size(16), aligned(4), may_alias));

#ifdef __clang__
#define SC_SHUFFLE __builtin_shufflevector
#else
#define SC_SHUFFLE(a, b, ...) \
    __builtin_shuffle(a, b, (int __attribute__((vector_size(sizeof(a))))){__VA_ARGS__})
#endif

SC_FUNCTION void sc_transpose_square(float *to, i64 to_stride, const float *from, i64 from_stride,
                                     float factor) {
    ScFour rows[4], pairs[4];
    SC_UNROLLED for (int i = 0; i < 4; i++) rows[i] = factor * *(const ScFour *)(from + i * from_stride);
    SC_UNROLLED for (int i = 0; i < 4; i += 2) {
        pairs[i] = SC_SHUFFLE(rows[i], rows[i + 1], 0, 4, 1, 5);
        pairs[i + 1] = SC_SHUFFLE(rows[i], rows[i + 1], 2, 6, 3, 7);
    }
    SC_UNROLLED for (int i = 0; i < 2; i++) {
        *(ScFour *)(to + 2 * i * to_stride) = SC_SHUFFLE(pairs[i], pairs[i + 2], 0, 1, 4, 5);
        *(ScFour *)(to + (2 * i + 1) * to_stride) = SC_SHUFFLE(pairs[i], pairs[i + 2], 2, 3, 6, 7);
    }
}

// Scales as it goes. `rows` and `columns` are those of the source.
static SC_ONE_COPY void sc_transpose(float *to, i64 to_stride, const float *from, i64 from_stride, i64 rows,
                                     i64 columns, float factor) {
    const i64 whole_rows = rows / 4 * 4, whole_columns = columns / 4 * 4;
    for (i64 row = 0; row < whole_rows; row += 4)
        for (i64 column = 0; column < whole_columns; column += 4)
            sc_transpose_square(to + column * to_stride + row, to_stride, from + row * from_stride + column,
                                from_stride, factor);
    for (i64 row = 0; row < rows; row++)
        for (i64 column = row < whole_rows ? whole_columns : 0; column < columns; column++)
            to[column * to_stride + row] = factor * from[row * from_stride + column];
}

// Lays `count` rows across the lanes, with zeros after them.
SC_FUNCTION void sc_rows_to_lanes(ScLanes *features, int size, const float *rows, i64 stride, i64 count,
                                  float factor) {
    if (count < SC_TILE)
        __builtin_memset(features, 0, (unsigned long)size * sizeof *features);
    sc_transpose((float *)features, SC_TILE, rows, stride, count, size, factor);
}

SC_FUNCTION void sc_lanes_to_rows(float *rows, i64 stride, i64 count, const ScLanes *features, int size) {
    sc_transpose(rows, stride, (const float *)features, SC_TILE, size, count, 1.0f);
}

typedef struct {
    const float *first;
    i64 stride;
} ScRows;

// Rows as f32: where they lie, or else widened into `room`.
SC_FUNCTION ScRows sc_widened(ScVector *room, int type, const void *elements, i64 start, i64 stride,
                              i64 count, int size) {
    if (type == SC_F32)
        return (ScRows){(const float *)elements + start, stride};
    for (i64 row = 0; row < count; row++)
        sc_load_row(room + row * sc_vectors(size), type, sc_element(type, elements, start + row * stride),
                    size);
    return (ScRows){(const float *)room, (i64)sc_vectors(size) * SC_WIDTH};
}

// Bit j of kept[i] is set if dropout keeps key first_key + j for query first_query + i. One Philox block
// serves four keys; a row that starts inside a block needs one more.
static SC_ONE_COPY void sc_draw_kept(unsigned kept[SC_TILE], const ScAttention *call, ScDropout dropout,
                                     i64 first_query, i64 first_key) {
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
