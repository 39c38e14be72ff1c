// Weights [rows, width] of 8-bit or 4-bit codes, in two's complement and without padding; of two codes in a
// byte, the first is the low half. An item is SC_PACKED_ROWS rows, and each has a warp.
constexpr int SC_PACKED_ROWS = 8;

template <int BITS> SC_FUNCTION float sc_code_in(unsigned word, int index) {
    return (float)((int)(word << (32 - BITS - BITS * index)) >> (32 - BITS));
}

template <int BITS> SC_FUNCTION float sc_code(const unsigned *words, i64 index) {
    return sc_code_in<BITS>(words[index / (32 / BITS)], (int)(index % (32 / BITS)));
}

SC_FUNCTION i64 sc_first_row(void) {
    return (i64)blockIdx.x * SC_PACKED_ROWS + threadIdx.x / SC_WARP;
}

template <int BITS, typename Result>
SC_FUNCTION void sc_packed_rows(const void *codes, const float *scales, const float *zeros, const i64 *ids,
                                Result *results, i64 rows, i64 width, i64 count) {
    for (i64 i = sc_first_row(); i < count; i += (i64)gridDim.x * SC_PACKED_ROWS) {
        const i64 row = ids[i];
        const bool exists = row >= 0 && row < rows;
        const float scale = exists ? scales[row] : 0, zero = exists ? zeros[row] : 0;
        for (i64 column = threadIdx.x % SC_WARP; column < width; column += SC_WARP)
            results[i * width + column] =
                exists ? (sc_code<BITS>((const unsigned *)codes, row * width + column) - zero) * scale : 0.0f;
    }
}

// A lane's share of the product of x with a row. Where rows start at whole words, it takes a word at a time.
template <int BITS, typename Operand>
SC_FUNCTION float sc_packed_dot(const unsigned *words, i64 row, float zero, const Operand *x, i64 width) {
    constexpr int CODES = 32 / BITS;
    const int lane = threadIdx.x % SC_WARP;
    float sum = 0;
    if (width % CODES != 0) {
        for (i64 column = lane; column < width; column += SC_WARP)
            sum += (float)x[column] * (sc_code<BITS>(words, row * width + column) - zero);
        return sum;
    }
#pragma unroll 4
    for (i64 at = lane; at < width / CODES; at += SC_WARP) {
        const unsigned word = words[row * (width / CODES) + at];
        float numbers[CODES];
        sc_load_pack(numbers, x + at * CODES);
        SC_EACH (i, CODES)
            sum += numbers[i] * (sc_code_in<BITS>(word, i) - zero);
    }
    return sum;
}

// For a few vectors x, which start their buffer. A row stays in the cache from the first to the last.
template <int BITS, typename Operand, typename Result>
SC_FUNCTION void sc_packed_matmul(const void *codes, const float *scales, const float *zeros,
                                  const Operand *x, Result *results, i64 rows, i64 width, i64 count) {
    for (i64 row = sc_first_row(); row < rows; row += (i64)gridDim.x * SC_PACKED_ROWS) {
#pragma unroll 1
        for (i64 i = 0; i < count; i++) {
            const float dot = sc_warp_reduce<false>(
                sc_packed_dot<BITS>((const unsigned *)codes, row, zeros[row], x + i * width, width));
            if (threadIdx.x % SC_WARP == 0)
                results[i * rows + row] = dot * scales[row];
        }
    }
}
