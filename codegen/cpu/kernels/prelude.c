// The start of every CPU module. The functions have no branches or tables, so loops that call them vectorise.

#include <stdbool.h>

typedef long long i64;

#define SC_INFINITY __builtin_inff()
#define SC_FUNCTION static inline __attribute__((always_inline))
// Copies for each caller's constants would double the time to compile.
#if __has_attribute(noclone)
#define SC_ONE_COPY __attribute__((noinline, noclone))
#else
#define SC_ONE_COPY __attribute__((noinline))
#endif
#define SC_UNROLLED _Pragma("GCC unroll 16")
#define SC_LANES 64
#define SC_MOST_LANES 1024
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

// e^x = 2^(n-1) 2e^r with |r| <= ln(2) / 2, as 2^128 is not a float. The polynomial is a minimax fit, off by
// 3e-9. Below -86.99 the power's bits are 0, so no result is subnormal: those are slow to make.
SC_FUNCTION float sc_exp(float x) {
    const float rounder =
        12582912.0f + 126; // 1.5 * 2^23 leaves an integer in the low bits, here with its bias
    // Clamped by its bits, since gcc would repeat all that follows for each side of a float's comparison.
    const unsigned bits = (unsigned)sc_bits(x), lowest = (unsigned)sc_bits(-87.5f);
    const int floored = (int)(bits < lowest ? bits : lowest), highest = sc_bits(89.0f);
    const float clamped = sc_from_bits(floored < highest ? floored : highest);
    const float shifted = clamped * 1.44269504f + rounder, n = shifted - rounder;
    const float r = clamped - n * 0.693145752f - n * 1.42860677e-6f;
    float twice = 0.00276289345f * r + 0.0167375617f;
    twice = twice * r + 0.0833367854f;
    twice = twice * r + 0.333330393f;
    twice = twice * r + 0.999999881f;
    twice = (twice * r + 2.0f) * r + 2.0f;
    return twice * sc_from_bits((int)((unsigned)sc_bits(shifted) << 23) | -(x != x));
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

// Folds the lanes of a reduction in halves, and combines them with what it had so far.
#define SC_DEFINE_FOLD(name, Type, combined)                                             \
    static SC_ONE_COPY Type sc_fold_##name##_##Type(Type so_far, Type lanes[SC_LANES]) { \
        _Pragma("GCC unroll 6") for (int width = SC_LANES / 2; width > 0; width /= 2) {  \
            SC_EACH_LANE (width) {                                                       \
                const Type a = lanes[lane], b = lanes[lane + width];                     \
                lanes[lane] = (combined);                                                \
            }                                                                            \
        }                                                                                \
        const Type a = so_far, b = lanes[0];                                             \
        return combined;                                                                 \
    }

SC_DEFINE_FOLD(sum, i64, a + b)
SC_DEFINE_FOLD(max, float, (a > b) | (a != a) ? a : b)
SC_DEFINE_FOLD(max, i64, a > b ? a : b)

// The same in registers, since a short row waits for it.
SC_FUNCTION double sc_fold_sum_float(double so_far, const float lanes[SC_LANES]) {
    typedef float Eight __attribute__((vector_size(32), aligned(4), may_alias));
    const Eight *v = (const Eight *)lanes;
    const Eight sum = ((v[0] + v[4]) + (v[2] + v[6])) + ((v[1] + v[5]) + (v[3] + v[7]));
    return so_far + (((sum[0] + sum[4]) + (sum[2] + sum[6])) + ((sum[1] + sum[5]) + (sum[3] + sum[7])));
}
