// Weights [rows, width] of 8-bit or 4-bit codes, in two's complement and without padding; of two codes in a
// byte, the first is the low half. An item is SC_PACKED_ROWS rows.
#define SC_PACKED_ROWS 8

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
