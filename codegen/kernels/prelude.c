// The start of every CPU module. The functions have no branches or tables, so loops that call them vectorise.

#include <stdbool.h>

typedef long long i64;

#define SC_INFINITY __builtin_inff()
#define SC_FUNCTION static inline __attribute__((always_inline))
#define SC_UNROLLED _Pragma("GCC unroll 16")
#define SC_LANES 64
#define SC_EACH_LANE(count) _Pragma("omp simd") for (i64 lane = 0; lane < (count); lane++)

SC_FUNCTION i64 sc_least(i64 a, i64 b) {
    return a < b ? a : b;
}

typedef union {
    float number;
    int bits;
} ScFloat;

SC_FUNCTION int sc_bits(float number) {
    return (ScFloat){.number = number}.bits;
}

SC_FUNCTION float sc_from_bits(int bits) {
    return (ScFloat){.bits = bits}.number;
}

// e^x = 2^n e^r with |r| <= ln(2) / 2. Results too small to be normal are 0, since those are slow to make.
SC_FUNCTION float sc_exp(float x) {
    const float lowest = -87.3f,
                rounder = 12582912.0f; // 1.5 * 2^23: adding it leaves an integer in the low bits
    const float clamped = x < lowest ? lowest : x > 89.0f ? 89.0f : x;
    const float shifted = clamped * 1.44269504f + rounder, n = shifted - rounder;
    const float r = clamped - n * 0.693145752f - n * 1.42860677e-6f;
    float series = 1.0f / 5040;
    series = series * r + 1.0f / 720;
    series = series * r + 1.0f / 120;
    series = series * r + 1.0f / 24;
    series = series * r + 1.0f / 6;
    series = series * r + 0.5f;
    series = (series * r + 1.0f) * r + 1.0f;
    // In two factors, as 2^128 is not a float.
    const int power = (sc_bits(shifted) & 0x7FFFFF) - 0x400000, half = power >> 1;
    const float result = series * sc_from_bits((int)((unsigned)(half + 127) << 23)) *
                         sc_from_bits((int)((unsigned)(power - half + 127) << 23));
    return x < lowest ? 0.0f : result;
}

// x = 2^n m with m near 1, and ln(m) = 2 atanh((m - 1) / (m + 1)).
SC_FUNCTION float sc_log(float x) {
    const bool tiny = x < 1.17549435e-38f;
    const int offset = (sc_bits(tiny ? x * 8388608.0f : x) & 0x7FFFFFFF) - 0x3F3504F3;
    const float n = (float)(offset >> 23) - (tiny ? 23.0f : 0.0f);
    const float m = sc_from_bits((offset & 0x7FFFFF) + 0x3F3504F3);
    const float s = (m - 1.0f) / (m + 1.0f), z = s * s;
    const float series = (((2.0f / 9 * z + 2.0f / 7) * z + 2.0f / 5) * z + 2.0f / 3) * z * s + 2.0f * s;
    const float result = n * 0.693145752f + (n * 1.42860677e-6f + series);
    const float special = x == 0.0f ? -SC_INFINITY : x < 0.0f ? __builtin_nanf("") : x;
    return (x > 0.0f) & (x < SC_INFINITY) ? result : special;
}

// Near 0 the closed form cancels, so the series takes over.
SC_FUNCTION float sc_tanh(float x) {
    const float size = __builtin_fabsf(x), z = x * x;
    const float near = (((62.0f / 2835 * z - 17.0f / 315) * z + 2.0f / 15) * z - 1.0f / 3) * z * size + size;
    const float far = 1.0f - 2.0f / (sc_exp(2.0f * size) + 1.0f);
    return __builtin_copysignf(size < 0.3f ? near : far, x);
}

// Formula 7.1.26 of Abramowitz and Stegun, off by 1.5e-7 at most; near 0, the series.
SC_FUNCTION float sc_erf(float x) {
    const float size = __builtin_fabsf(x), z = x * x, t = 1.0f / (1.0f + 0.3275911f * size);
    const float near =
        1.12837917f *
        ((((((z / 9360 - 1.0f / 1320) * z + 1.0f / 216) * z - 1.0f / 42) * z + 0.1f) * z - 1.0f / 3) * z *
             size +
         size);
    const float tail =
        ((((1.061405429f * t - 1.453152027f) * t + 1.421413741f) * t - 0.284496736f) * t + 0.254829592f) * t;
    return __builtin_copysignf(size < 0.6f ? near : 1.0f - tail * sc_exp(-z), x);
}

#define sc_rint(x) __builtin_rintf(x)
#define sc_sqrt(x) __builtin_sqrtf(x)
#define sc_rsqrt(x) (1.0f / __builtin_sqrtf(x))
// Only rope's small table needs these.
#define sc_sin(x) __builtin_sinf(x)
#define sc_cos(x) __builtin_cosf(x)
#define sc_pow(x, y) __builtin_pow(x, y)

SC_FUNCTION float sc_wrap_angle(double radians) {
    const double turn = 6.283185307179586;
    return (float)(radians - turn * __builtin_rint(radians / turn));
}

// Folds the lanes of a reduction in halves.
#define SC_DEFINE_FOLD(name, Type, combined)                                            \
    SC_FUNCTION Type sc_fold_##name##_##Type(Type lanes[SC_LANES]) {                    \
        _Pragma("GCC unroll 6") for (int width = SC_LANES / 2; width > 0; width /= 2) { \
            SC_EACH_LANE (width) {                                                      \
                const Type a = lanes[lane], b = lanes[lane + width];                    \
                lanes[lane] = (combined);                                               \
            }                                                                           \
        }                                                                               \
        return lanes[0];                                                                \
    }

SC_DEFINE_FOLD(sum, double, a + b)
SC_DEFINE_FOLD(sum, i64, a + b)
SC_DEFINE_FOLD(max, float, (a > b) | (a != a) ? a : b)
SC_DEFINE_FOLD(max, i64, a > b ? a : b)
