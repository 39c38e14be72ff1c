// Conversions between f32, bf16 and f16. The host and the GPU compile this one text, so that both give the
// same bits. It therefore includes nothing, and keeps NaNs out of arithmetic, where a GPU would drop their
// payloads.

#ifdef __cplusplus
#define FLOAT_FUNCTION __device__ inline
#else
#define FLOAT_FUNCTION static inline
#endif

typedef union {
    float value;
    unsigned bits;
} FloatBits;

FLOAT_FUNCTION float float_of_bits(unsigned bits) {
    FloatBits both;
    both.bits = bits;
    return both.value;
}

FLOAT_FUNCTION unsigned bits_of_float(float value) {
    FloatBits both;
    both.value = value;
    return both.bits;
}

// The rest take and give an f32 as its bits, and choose by masks, so that loops over them are vectorised.

FLOAT_FUNCTION unsigned choose_bits(int condition, unsigned if_true, unsigned if_false) {
    unsigned mask = -(unsigned)condition;
    return (mask & if_true) | (~mask & if_false);
}

FLOAT_FUNCTION int magnitude_bits(unsigned bits) {
    return (int)(bits & 0x7FFFFFFF);
}

FLOAT_FUNCTION int is_nan_bits(unsigned bits) {
    return magnitude_bits(bits) > 0x7F800000;
}

FLOAT_FUNCTION unsigned widened_f16(unsigned half) {
    int magnitude = (int)(half & 0x7FFF);
    unsigned normal =
        (((unsigned)magnitude << 13) + ((127 - 15) << 23)) | choose_bits(magnitude >= 0x7C00, 0x7F800000, 0);
    return choose_bits(magnitude < 0x0400, bits_of_float((float)magnitude * 0x1p-24F), normal) |
           (half & 0x8000) << 16;
}

// To the nearest, with ties to even. A carry moves into the exponent, as it should.
FLOAT_FUNCTION unsigned without_low_bits(unsigned bits, int dropped) {
    unsigned low = (1U << dropped) - 1, rounded = bits + low / 2 + (bits >> dropped & 1);
    return choose_bits(is_nan_bits(bits), bits | 0x00400000, rounded) & ~low;
}

FLOAT_FUNCTION unsigned rounded_to_bf16(unsigned bits) {
    return without_low_bits(bits, 16);
}

FLOAT_FUNCTION unsigned rounded_to_f16(unsigned bits) {
    int magnitude = magnitude_bits(bits);
    // Floats next to 0.5 are 2^-24 apart, as f16's subnormals are.
    unsigned subnormal = bits_of_float((float_of_bits((unsigned)magnitude) + 0.5F) - 0.5F);
    int overflows = (int)(magnitude >= (int)bits_of_float(65520)) & !is_nan_bits(bits);
    unsigned normal = choose_bits(overflows, 0x7F800000, without_low_bits((unsigned)magnitude, 13));
    return choose_bits(magnitude < (int)bits_of_float(0x1p-14F), subnormal, normal) | (bits & 0x80000000);
}

// The exponents' biases differ by 112, so a product with 2^-112 moves subnormal numbers too.
FLOAT_FUNCTION unsigned short f16_of_rounded(unsigned bits) {
    unsigned moved = choose_bits(is_nan_bits(bits), bits, bits_of_float(float_of_bits(bits) * 0x1p-112F));
    return (unsigned short)((moved >> 16 & 0x8000) | (moved >> 13 & 0x7FFF));
}
