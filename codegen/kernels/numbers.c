
// Random words and 16-bit rounding. This text is both C and CUDA, so the devices agree on every bit.

typedef struct {
    unsigned w0, w1, w2, w3;
} ScWords;

// Philox4x32-10, on the counter (block, step).
SC_FUNCTION ScWords sc_philox(i64 key, i64 step, i64 block) {
    ScWords words = {(unsigned)block, (unsigned)(block >> 32), (unsigned)step, (unsigned)(step >> 32)};
    unsigned low = (unsigned)key, high = (unsigned)(key >> 32);
    SC_UNROLLED
    for (int round = 0; round < 10; round++) {
        const unsigned long long first = 0xD2511F53ULL * words.w0, second = 0xCD9E8D57ULL * words.w2;
        words.w0 = (unsigned)(second >> 32) ^ words.w1 ^ low;
        words.w1 = (unsigned)second;
        words.w2 = (unsigned)(first >> 32) ^ words.w3 ^ high;
        words.w3 = (unsigned)first;
        low += 0x9E3779B9U;
        high += 0xBB67AE85U;
    }
    return words;
}

// From 0 to 2^32 - 1. The index is not negative.
SC_FUNCTION i64 sc_random(i64 key, i64 step, i64 index) {
    const ScWords words = sc_philox(key, step, index >> 2);
    const unsigned odd = 0U - ((unsigned)index & 1U), late = 0U - ((unsigned)index >> 1 & 1U);
    const unsigned early_word = words.w0 ^ ((words.w0 ^ words.w1) & odd);
    const unsigned late_word = words.w2 ^ ((words.w2 ^ words.w3) & odd);
    return early_word ^ ((early_word ^ late_word) & late);
}

// From 0 to 2^32 - 1, and larger for a larger number. The sum makes both zeros one.
SC_FUNCTION i64 sc_order(float x) {
    const unsigned bits = (unsigned)sc_bits(x + 0.0f);
    return bits ^ (bits >> 31 ? 0xFFFFFFFFU : 0x80000000U);
}

// These two round to the nearest, and a tie to even.
SC_FUNCTION float sc_round_bf16(float x) {
    const unsigned bits = (unsigned)sc_bits(x);
    const unsigned rounded = x != x ? bits | 0x400000U : bits + 0x7FFFU + (bits >> 16 & 1U);
    return sc_from_bits((int)(rounded & 0xFFFF0000U));
}

// A sum with 2^13 times the number's power of two has f16's spacing, which stops shrinking at 2^-14.
SC_FUNCTION float sc_round_f16(float x) {
    const int bits = sc_bits(x), power = bits & 0x7F800000, least = 0x38800000, most = 0x47800000;
    const float rounder = sc_from_bits((power < least ? least : power > most ? most : power) + (13 << 23));
    const float size = sc_from_bits(bits & 0x7FFFFFFF) + rounder - rounder;
    return sc_from_bits(sc_bits(size > 65504.0f ? SC_INFINITY : size) | (bits & ~0x7FFFFFFF));
}
