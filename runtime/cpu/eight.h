// Eight floats at any address as a vector, from and to any type of float, and transposes by such vectors. All
// is inline, so that it uses the vector unit that the including file is compiled for.
#pragma once

#include "ir/dtype.h"
#include "runtime/io/float_bits.h"

#include <string.h>

#ifdef __AVX2__
#include <immintrin.h>
#endif

#pragma GCC diagnostic ignored "-Wpsabi" // no vector is passed between files

// Without optimisation, each copy would keep the code for every constant.
#ifdef __OPTIMIZE__
#define INLINED static inline __attribute__((always_inline))
#else
#define INLINED static inline
#endif
#define UNROLLED _Pragma("GCC unroll 16")

// Calls an inline function with a constant for its first argument, so that its loops do not ask for the type.
#define WITH_CONSTANT_TYPE(dtype, function, ...)                 \
    ((dtype) == DTYPE_F32    ? function(DTYPE_F32, __VA_ARGS__)  \
     : (dtype) == DTYPE_BF16 ? function(DTYPE_BF16, __VA_ARGS__) \
                             : function(DTYPE_F16, __VA_ARGS__))

typedef float Eight __attribute__((vector_size(8 * sizeof(float)), aligned(sizeof(float)), may_alias));

// Indices from 8 pick from `b`.
#ifdef __clang__
#define SHUFFLE __builtin_shufflevector
#else
#define SHUFFLE(a, b, ...) \
    __builtin_shuffle(a, b, (int __attribute__((vector_size(sizeof(Eight))))){__VA_ARGS__})
#endif

enum { SQUARE = 8 };

INLINED int64_t bytes_of(DType dtype, int64_t count) {
    return count * (dtype == DTYPE_F32 ? 4 : 2);
}

INLINED void *element_at(DType dtype, const void *start, int64_t index) {
    return (char *)start + bytes_of(dtype, index);
}

INLINED float load_one(DType dtype, const void *place) {
    if (dtype == DTYPE_F32)
        return *(const float *)place;
    const unsigned bits = *(const uint16_t *)place;
    return float_of_bits(dtype == DTYPE_BF16 ? bits << 16 : widened_f16(bits));
}

INLINED Eight load_eight(DType dtype, const void *place) {
    if (dtype == DTYPE_F32)
        return *(const Eight *)place;
#if defined(__AVX2__) && defined(__F16C__)
    const __m128i bits = _mm_loadu_si128(place);
    return dtype == DTYPE_BF16 ? (Eight)_mm256_slli_epi32(_mm256_cvtepu16_epi32(bits), 16)
                               : (Eight)_mm256_cvtph_ps(bits);
#else
    Eight values;
    for (int i = 0; i < SQUARE; i++)
        values[i] = load_one(dtype, element_at(dtype, place, i));
    return values;
#endif
}

INLINED void widen_row(DType dtype, float *to, const void *from, int64_t count) {
    int64_t i = 0;
    for (; i + SQUARE <= count; i += SQUARE)
        *(Eight *)(to + i) = load_eight(dtype, element_at(dtype, from, i));
    for (; i < count; i++)
        to[i] = load_one(dtype, element_at(dtype, from, i));
}

INLINED void narrow_row(DType dtype, void *restrict to, const float *restrict from, int64_t count) {
    if (dtype == DTYPE_F32) {
        memcpy(to, from, (size_t)count * sizeof(float));
        return;
    }
    for (int64_t i = 0; i < count; i++) {
        const unsigned bits = bits_of_float(from[i]);
        ((uint16_t *)to)[i] = dtype == DTYPE_BF16 ? (uint16_t)(rounded_to_bf16(bits) >> 16)
                                                  : f16_of_rounded(rounded_to_f16(bits));
    }
}

// Stores the square's columns as rows.
INLINED void store_turned(float *to, int64_t to_leading, const Eight *square) {
    Eight pairs[SQUARE], fours[SQUARE];
#pragma GCC unroll 4
    for (int i = 0; i < SQUARE; i += 2) {
        pairs[i] = SHUFFLE(square[i], square[i + 1], 0, 8, 1, 9, 4, 12, 5, 13);
        pairs[i + 1] = SHUFFLE(square[i], square[i + 1], 2, 10, 3, 11, 6, 14, 7, 15);
    }
#pragma GCC unroll 4
    for (int i = 0; i < SQUARE; i += 2) {
        Eight a = pairs[i / 4 * 4 + i % 4 / 2], b = pairs[i / 4 * 4 + i % 4 / 2 + 2];
        fours[i] = SHUFFLE(a, b, 0, 1, 8, 9, 4, 5, 12, 13);
        fours[i + 1] = SHUFFLE(a, b, 2, 3, 10, 11, 6, 7, 14, 15);
    }
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++) {
        *(Eight *)(to + i * to_leading) = SHUFFLE(fours[i], fours[i + 4], 0, 1, 2, 3, 8, 9, 10, 11);
        *(Eight *)(to + (i + 4) * to_leading) = SHUFFLE(fours[i], fours[i + 4], 4, 5, 6, 7, 12, 13, 14, 15);
    }
}
