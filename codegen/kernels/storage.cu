
// Floats as they lie in 16-bit buffers. All arithmetic is in float.

struct sc_bf16 {
    unsigned short bits;

    __device__ __forceinline__ sc_bf16(float x) : bits((unsigned short)(sc_bits(sc_round_bf16(x)) >> 16)) {
    }

    __device__ __forceinline__ operator float() const {
        return __uint_as_float((unsigned)bits << 16);
    }
};

// The exponents' biases differ by 112, so a product with 2^112 moves subnormal numbers too.
struct sc_f16 {
    unsigned short bits;

    __device__ __forceinline__ sc_f16(float x) {
        const int moved = sc_bits(sc_round_f16(x) * 0x1p-112f);
        bits = (unsigned short)((moved >> 16 & 0x8000) | (moved >> 13 & 0x7FFF));
    }

    __device__ __forceinline__ operator float() const {
        const unsigned sign = (bits & 0x8000U) << 16, size = (bits & 0x7FFFU) << 13;
        return __uint_as_float(sign | size | (size >= 0x7C00U << 13 ? 0x7F800000U : 0U)) * 0x1p112f;
    }
};
