// Weights [rows, width] of 8-bit or 4-bit codes, in two's complement and without padding; of two codes in a
// byte, the first is the low half. An item is SC_PACKED_ROWS rows.
#define SC_PACKED_ROWS 8
#define SC_PREFETCHED_BYTES 512
#define SC_ARRANGED_FLOATS 16384

#if defined(__AVX512F__)
#define SC_WORDS 16
#elif defined(__AVX2__)
#define SC_WORDS 8
#else
#define SC_WORDS 4
#endif

typedef float ScFloats __attribute__((vector_size(4 * SC_WORDS), may_alias));
typedef int ScCodes __attribute__((vector_size(4 * SC_WORDS)));
typedef unsigned ScPackedWords __attribute__((vector_size(4 * SC_WORDS), aligned(1), may_alias));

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

// A vector of words holds a block of codes, and a shift gives the same code of each word. This puts a stretch
// of x in that order, with zeros to fill the last block, and gives its sum.
SC_FUNCTION float sc_arrange(const int bits, const float *x, i64 length, i64 blocks, ScFloats *arranged) {
    const int codes = 32 / bits;
    ScFloats sums = {0};
    for (i64 i = 0; i < blocks * codes; i++) {
        const i64 first = i / codes * codes * SC_WORDS + i % codes;
        for (int word = 0; word < SC_WORDS; word++)
            arranged[i][word] = first + word * codes < length ? x[first + word * codes] : 0;
        sums += arranged[i];
    }
    float total = 0;
    for (int word = 0; word < SC_WORDS; word++)
        total += sums[word];
    return total;
}

SC_FUNCTION float sc_total(const ScFloats *lanes) {
    typedef float Quarter __attribute__((vector_size(16), may_alias));
    Quarter sum = *(const Quarter *)lanes;
    for (int i = 1; i < SC_WORDS / 4; i++)
        sum += ((const Quarter *)lanes)[i];
    return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}

// The products of an arranged x with `count` rows, `step` bytes apart. The last block may reach into the next
// row, or into the slack after the last.
SC_FUNCTION void sc_packed_dots(const int bits, const int count, const signed char *row, i64 step,
                                const ScFloats *x, i64 blocks, float *dots) {
    ScFloats sums[SC_PACKED_ROWS] = {0};
    for (i64 block = 0; block < blocks; block++, row += sizeof(ScPackedWords), x += 32 / bits) {
        SC_UNROLLED
        for (int band = 0; band < count; band++) {
            __builtin_prefetch(row + band * step + SC_PREFETCHED_BYTES);
            const ScPackedWords words = *(const ScPackedWords *)(row + band * step);
            SC_UNROLLED
            for (int code = 0; code < 32 / bits; code++)
                sums[band] +=
                    x[code] * __builtin_convertvector(
                                  (ScCodes)(words << (32 - bits - bits * code)) >> (32 - bits), ScFloats);
        }
    }
    SC_UNROLLED
    for (int band = 0; band < count; band++)
        dots[band] = sc_total(&sums[band]);
}

// For rows that start in the middle of a byte.
SC_FUNCTION float sc_slow_dot(const int bits, const signed char *codes, i64 start, float zero, const float *x,
                              i64 width) {
    double sum = 0;
    for (i64 column = 0; column < width; column++)
        sum += x[column] * (sc_code(bits, codes, start + column) - zero);
    return (float)sum;
}

#define SC_FEW_VECTORS 16

// For at most SC_FEW_VECTORS vectors x. The rows are read in bands, since distant places each get their own
// prefetching; those that do not fill the bands come last.
SC_FUNCTION void sc_packed_matmul(i64 first_item, i64 end_item, const int bits, const void *words,
                                  const float *scales, const float *zeros, const float *x,
                                  float *restrict results, i64 rows, i64 width, i64 count) {
    const signed char *codes = words;
    const i64 first = first_item * SC_PACKED_ROWS, end = sc_least(end_item * SC_PACKED_ROWS, rows);
    const bool is_ragged = width * bits % 8 != 0;
    for (i64 i = 0; i < count; i++)
        for (i64 row = first; row < end; row++)
            results[i * rows + row] =
                is_ragged
                    ? sc_slow_dot(bits, codes, row * width, zeros[row], x + i * width, width) * scales[row]
                    : 0;
    if (is_ragged || count == 0)
        return;
    ScFloats arranged[SC_ARRANGED_FLOATS / SC_WORDS];
    float totals[SC_FEW_VECTORS], dots[SC_PACKED_ROWS];
    const i64 block = SC_WORDS * 32 / bits, stretch = SC_ARRANGED_FLOATS / count / block * block;
    const i64 step = (end - first) / SC_PACKED_ROWS, row_bytes = width * bits / 8;
    for (i64 column = 0; column < width; column += stretch) {
        const i64 length = sc_least(stretch, width - column), blocks = (length + block - 1) / block;
        for (i64 i = 0; i < count; i++)
            totals[i] =
                sc_arrange(bits, x + i * width + column, length, blocks, arranged + i * stretch / SC_WORDS);
        for (i64 row = first; row < end;
             row = row + 1 == first + step ? first + step * SC_PACKED_ROWS : row + 1) {
            const signed char *start = codes + row * row_bytes + column * bits / 8;
            const int bands = row < first + step ? SC_PACKED_ROWS : 1;
            for (i64 i = 0; i < count; i++) {
                if (bands == 1)
                    sc_packed_dots(bits, 1, start, 0, arranged + i * stretch / SC_WORDS, blocks, dots);
                else
                    sc_packed_dots(bits, SC_PACKED_ROWS, start, step * row_bytes,
                                   arranged + i * stretch / SC_WORDS, blocks, dots);
                for (i64 band = 0, own = row; band < bands; band++, own += step)
                    results[i * rows + own] += (dots[band] - zeros[own] * totals[i]) * scales[own];
            }
        }
    }
}
