// Weights [rows, width] of 8-bit or 4-bit codes, in two's complement and without padding; of two codes in a
// byte, the first is the low half. An item is SC_PACKED_ROWS rows.
#define SC_PACKED_ROWS 8
#define SC_PACKED_LANES 16
#define SC_PREFETCHED_CODES 256

typedef float ScFloats __attribute__((vector_size(4 * SC_PACKED_LANES), aligned(4), may_alias));
typedef int ScInts __attribute__((vector_size(4 * SC_PACKED_LANES)));

SC_FUNCTION int sc_low_code(int byte) {
    return (int)((unsigned)byte << 28) >> 28;
}

SC_FUNCTION float sc_code(const int bits, const signed char *codes, i64 index) {
    if (bits == 8)
        return codes[index];
    return (float)(index & 1 ? codes[index >> 1] >> 4 : sc_low_code(codes[index >> 1]));
}

SC_FUNCTION void sc_packed_rows(i64 first_item, i64 end_item, const int bits, const void *words,
                                const float *scales, const float *zeros, const i64 *ids,
                                float *restrict results, i64 rows, i64 width, i64 count) {
    const signed char *codes = words;
    for (i64 i = first_item * SC_PACKED_ROWS; i < sc_least(end_item * SC_PACKED_ROWS, count); i++) {
        const i64 row = ids[i], start = row * width;
        float *result = results + i * width;
        if (row < 0 || row >= rows) {
            SC_EACH_LANE (width)
                result[lane] = 0;
            continue;
        }
        const float scale = scales[row], zero = zeros[row];
        const i64 pairs = bits == 4 && start % 2 == 0 ? width / 2 : 0;
        SC_EACH_LANE (pairs) {
            const int byte =
                codes[start / 2 + lane]; // NOLINT(bugprone-signed-char-misuse): codes have a sign
            result[2 * lane] = ((float)sc_low_code(byte) - zero) * scale;
            result[2 * lane + 1] = ((float)(byte >> 4) - zero) * scale;
        }
        for (i64 column = 2 * pairs; column < width; column++)
            result[column] = (sc_code(bits, codes, start + column) - zero) * scale;
    }
}

SC_FUNCTION float sc_total(const ScFloats *lanes) {
    float quarters[4];
    for (int i = 0; i < 4; i++)
        quarters[i] = ((*lanes)[i] + (*lanes)[i + 4]) + ((*lanes)[i + 8] + (*lanes)[i + 12]);
    return (quarters[0] + quarters[2]) + (quarters[1] + quarters[3]);
}

// The products of x with `count` rows of codes, `step` rows apart. Distant rows each get their own
// prefetching.
SC_FUNCTION void sc_packed_dots(const int bits, const int count, const signed char *codes, i64 step,
                                const float *x, i64 row, i64 width, float *dots) {
    const int taken = SC_PACKED_LANES * 8 / bits;
    const i64 vectorised = bits == 8 || width % 2 == 0 ? width - width % taken : 0;
    ScFloats sums[SC_PACKED_ROWS] = {0};
    for (i64 column = 0; column < vectorised; column += taken) {
        ScFloats first = *(const ScFloats *)(x + column), second = first;
        if (bits == 4) {
            SC_EACH_LANE (SC_PACKED_LANES) {
                first[lane] = x[column + 2 * lane];
                second[lane] = x[column + 2 * lane + 1];
            }
        }
        SC_UNROLLED
        for (int band = 0; band < count; band++) {
            const signed char *bytes = codes + ((row + band * step) * width + column) * bits / 8;
            __builtin_prefetch(bytes + SC_PREFETCHED_CODES);
            ScInts wide;
            SC_EACH_LANE (SC_PACKED_LANES)
                wide[lane] = bytes[lane]; // NOLINT(bugprone-signed-char-misuse)
            if (bits == 4) {
                sums[band] += second * __builtin_convertvector(wide >> 4, ScFloats);
                wide = ((wide & 15) ^ 8) - 8;
            }
            sums[band] += first * __builtin_convertvector(wide, ScFloats);
        }
    }
    SC_UNROLLED
    for (int band = 0; band < count; band++) {
        dots[band] = sc_total(&sums[band]);
        for (i64 column = vectorised; column < width; column++)
            dots[band] += x[column] * sc_code(bits, codes, (row + band * step) * width + column);
    }
}

// For at most SC_FEW_VECTORS vectors x.
#define SC_FEW_VECTORS 16

SC_FUNCTION void sc_packed_matmul(i64 first_item, i64 end_item, const int bits, const void *codes,
                                  const float *scales, const float *zeros, const float *x,
                                  float *restrict results, i64 rows, i64 width, i64 count) {
    float totals[SC_FEW_VECTORS];
    for (i64 i = 0; i < count; i++) {
        ScFloats lanes = {0};
        i64 column = 0;
        for (; column + SC_PACKED_LANES <= width; column += SC_PACKED_LANES)
            lanes += *(const ScFloats *)(x + i * width + column);
        for (totals[i] = sc_total(&lanes); column < width; column++)
            totals[i] += x[i * width + column];
    }
    const i64 first = first_item * SC_PACKED_ROWS, end = sc_least(end_item * SC_PACKED_ROWS, rows);
    const i64 step = (end - first) / SC_PACKED_ROWS;
    for (i64 row = first; row < end; row++) {
        // The rows that do not fill the bands come last, one by one.
        row = row == first + step ? first + step * SC_PACKED_ROWS : row;
        const int bands = row < first + step ? SC_PACKED_ROWS : row < end;
        for (i64 i = 0; i < count && bands; i++) {
            float dots[SC_PACKED_ROWS];
            if (bands == 1)
                sc_packed_dots(bits, 1, codes, 0, x + i * width, row, width, dots);
            else
                sc_packed_dots(bits, SC_PACKED_ROWS, codes, step, x + i * width, row, width, dots);
            for (i64 band = 0, own = row; band < bands; band++, own += step)
                results[i * rows + own] = (dots[band] - zeros[own] * totals[i]) * scales[own];
        }
    }
}
