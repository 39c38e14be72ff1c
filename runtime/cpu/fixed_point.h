// Dot products of one row of A with codes, in integers, which take fewer instructions than floats. The row
// becomes whole numbers of 31 bits, each in two halves, and their sums are exact.
#pragma once

#include "runtime/cpu/lanes.h"

#include <math.h>

typedef short Shorts __attribute__((vector_size(sizeof(Vector)), aligned(1), may_alias));
typedef unsigned short UnsignedShorts __attribute__((vector_size(sizeof(Vector))));

// A vector of B holds a block of codes, and a shift gives the same code of each of its 16-bit words. These
// are the elements of A that meet them.
enum { WORDS = 2 * LANES, WORD_BITS = 16 };

typedef struct {
    short low[WORDS], high[WORDS];
} Halves;

typedef struct {
    const Halves *halves; // NULL if the row has no such form
    float unit;
} FixedPoint;

// The unit is 2^-30 of the largest element, or half that. That is finer than sums in f32 are, unless the
// largest elements are far above the rest and meet weights of 0. So one in CROWD of the elements other than 0
// must be within a factor of 2^SPREAD of the largest.
enum { FIXED_BITS = 30, CROWD = 16, SPREAD = 9 };

// Zeros follow the row, to the end of its last block.
INLINED FixedPoint to_fixed_point(Format format, void *room, const float *restrict row, int64_t count) {
    const int64_t codes = WORD_BITS / format_bits(format);
    count = roundup(count, codes * WORDS);
    int largest = 0, near = 0, present = 0;
    for (int64_t i = 0; i < count; i++)
        largest = MAX(largest, magnitude_bits(bits_of_float(row[i])));
    for (int64_t i = 0; i < count; i++) {
        near += magnitude_bits(bits_of_float(row[i])) >= largest - (SPREAD << 23);
        present += row[i] != 0;
    }
    // An exponent of 255 is not finite, and a low one has no unit among the normal floats.
    const int exponent = largest >> 23;
    if (exponent == 255 || exponent <= FIXED_BITS || (int64_t)near * CROWD < present)
        return (FixedPoint){0};
    const float unit = float_of_bits((unsigned)(exponent + 1 - FIXED_BITS) << 23), units = 1 / unit;
    for (Halves *restrict halves = room; count > 0;
         count -= codes * WORDS, row += codes * WORDS, halves += codes)
        for (int word = 0; word < WORDS; word++)
            UNROLLED for (int code = 0; code < codes; code++) {
                const int whole = (int)__builtin_rintf(row[word * codes + code] * units);
                halves[code].low[word] = (short)whole;
                halves[code].high[word] = (short)((whole + 0x8000) >> 16);
            }
    return (FixedPoint){room, unit};
}

// Adds the products of neighbours.
INLINED Integers add_pairs(Integers sums, Shorts a, Shorts b) {
#if LANES == 16 && defined(__AVX512BW__)
    sums += (Integers)_mm512_madd_epi16((__m512i)a, (__m512i)b);
#elif LANES == 8 && defined(__AVX2__)
    sums += (Integers)_mm256_madd_epi16((__m256i)a, (__m256i)b);
#else
    for (int i = 0; i < LANES; i++)
        sums[i] += a[2 * i] * b[2 * i] + a[2 * i + 1] * b[2 * i + 1];
#endif
    KEEP_VECTOR(sums);
    return sums;
}

// No sum of so many products overflows.
enum { MOST_FIXED_ELEMENTS = 2048 };

// Takes the elements from `first`, which starts a block, to `end`, for SQUARE rows of B. The sums are in
// units. Half of the rows are taken at a time, while what comes next of the other half is fetched.
INLINED void add_fixed_dots(Format format, FixedPoint a, int64_t first, int64_t end, const char *const *rows,
                            Vector *sums) {
    enum { TOGETHER = SQUARE / 2 };
    const int bits = (int)format_bits(format), codes = WORD_BITS / bits;
    const int64_t start = first * bits / 8, stop = end * bits / 8;
    UNROLLED for (int band = 0; band < SQUARE; band += TOGETHER) {
        const char *own[TOGETHER];
        uintptr_t next[TOGETHER];
        UNROLLED for (int i = 0; i < TOGETHER; i++) {
            own[i] = rows[band + i];
            next[i] = (uintptr_t)rows[(band + i) ^ TOGETHER] + (uintptr_t)(band ? stop - start : 0);
        }
        Integers low[TOGETHER] = {0}, high[TOGETHER] = {0};
        const Halves *halves = a.halves + first / WORDS;
        for (int64_t offset = start; offset < stop; offset += (int64_t)sizeof(Shorts), halves += codes) {
            KEEP_NUMBER(offset);
            UNROLLED for (int i = 0; i < TOGETHER; i++) {
                __builtin_prefetch((const void *)(next[i] + (uintptr_t)offset));
                UnsignedShorts words = (UnsignedShorts) * (const Shorts *)(own[i] + offset);
                KEEP_VECTOR(words);
                UNROLLED for (int code = 0; code < codes; code++) {
                    const Shorts b =
                        (Shorts)(words << (WORD_BITS - bits - bits * code)) >> (WORD_BITS - bits);
                    low[i] = add_pairs(low[i], b, *(const Shorts *)halves[code].low);
                    high[i] = add_pairs(high[i], b, *(const Shorts *)halves[code].high);
                }
            }
        }
        UNROLLED for (int i = 0; i < TOGETHER; i++) {
            Vector sum =
                __builtin_convertvector(high[i], Vector) * 0x1p16F + __builtin_convertvector(low[i], Vector);
            if (first > 0)
                sum += sums[band + i];
            sums[band + i] = sum;
        }
    }
}
