// Weights [rows, width] of 8-bit or 4-bit codes, in two's complement and without padding; of two codes in a
// byte, the first is the low half. An item is SC_PACKED_ROWS rows, and each has half a warp, so that the
// halves share their loads of a vector.
constexpr int SC_PACKED_ROWS = 8, SC_ROW_LANES = SC_WARP / 2;

// With its sign bit flipped, a code is the low bits of a float near 2^23. A conversion would be slower.
template <int BITS> SC_FUNCTION float sc_code_in(unsigned word, int index) {
    constexpr unsigned SIGN = 1U << (BITS - 1);
    return __uint_as_float((word >> BITS * index & (2 * SIGN - 1)) ^ (0x4B000000U | SIGN)) - (0x1p23f + SIGN);
}

// COUNT codes, from a multiple of that.
template <int BITS, int COUNT> struct ScCodes {
    static constexpr int IN_WORD = 32 / BITS, WORDS = (COUNT + IN_WORD - 1) / IN_WORD;
    ScPack<unsigned, WORDS> pack;
    int skipped;

    __device__ __forceinline__ ScCodes(const void *codes, i64 first)
        : skipped(COUNT < IN_WORD ? (int)(first % IN_WORD) : 0) {
        pack.load((const unsigned *)codes + first / IN_WORD);
    }

    __device__ __forceinline__ float operator[](int i) const {
        return sc_code_in<BITS>(pack.words[i / IN_WORD], skipped + i % IN_WORD);
    }
};

// Calls visit(codes, column) for the lane's share of a row.
template <int BITS, int COUNT, typename Visit>
SC_FUNCTION void sc_visit_codes(const void *codes, i64 row, i64 width, Visit visit) {
#pragma unroll 2
    for (i64 column = threadIdx.x % SC_ROW_LANES * COUNT; column < width; column += SC_ROW_LANES * COUNT)
        visit(ScCodes<BITS, COUNT>(codes, row * width + column), column);
}

// A lane takes COUNT codes at a time, which divides the width.
template <int BITS, int COUNT, typename Result>
SC_FUNCTION void sc_packed_rows(const void *codes, const float *scales, const float *zeros, const i64 *ids,
                                Result *results, i64 rows, i64 width, i64 count) {
    // Wider stores would leave gaps between the lanes.
    constexpr int STORED = COUNT * sizeof(Result) > 16 ? 16 / sizeof(Result) : COUNT;
    for (i64 i = (i64)blockIdx.x * SC_PACKED_ROWS + threadIdx.x / SC_ROW_LANES; i < count;
         i += (i64)gridDim.x * SC_PACKED_ROWS) {
        const i64 row = ids[i];
        if (row < 0 || row >= rows) {
            for (i64 column = threadIdx.x % SC_ROW_LANES; column < width; column += SC_ROW_LANES)
                results[i * width + column] = 0.0f;
            continue;
        }
        const float scale = scales[row], zero = zeros[row];
        sc_visit_codes<BITS, STORED>(codes, row, width, [&](ScCodes<BITS, STORED> own, i64 column) {
            float numbers[STORED];
            SC_EACH (j, STORED)
                numbers[j] = (own[j] - zero) * scale;
            sc_store_pack(results + i * width + column, numbers);
        });
    }
}

// For a few vectors x, which start their buffer. A row stays in the cache from the first to the last.
template <int BITS, int COUNT, typename Operand, typename Result>
SC_FUNCTION void sc_packed_matmul(const void *codes, const float *scales, const float *zeros,
                                  const Operand *x, Result *results, i64 rows, i64 width, i64 count) {
    for (i64 first = (i64)blockIdx.x * SC_PACKED_ROWS; first < rows;
         first += (i64)gridDim.x * SC_PACKED_ROWS) {
        // Lanes past the last row repeat it, since the whole warp reduces.
        const i64 wanted = first + threadIdx.x / SC_ROW_LANES, row = min(wanted, rows - 1);
        const float scale = scales[row], zero = zeros[row];
#pragma unroll 1
        for (i64 i = 0; i < count; i++) {
            float dot = 0.0f;
            sc_visit_codes<BITS, COUNT>(codes, row, width, [&](ScCodes<BITS, COUNT> own, i64 column) {
                float numbers[COUNT];
                sc_load_pack(numbers, x + i * width + column);
                SC_EACH (j, COUNT)
                    dot += numbers[j] * (own[j] - zero);
            });
            dot = sc_warp_reduce<false, SC_ROW_LANES>(dot);
            if (threadIdx.x % SC_ROW_LANES == 0 && wanted == row)
                results[i * rows + row] = dot * scale;
        }
    }
}
