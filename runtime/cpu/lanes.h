// The vectors of one kind of vector unit. The including file first defines LANES, as 8 or 16. Without the
// unit's instructions, the same values come from plain C.
#pragma once

#include "runtime/cpu/submatrix.h"

typedef float Vector __attribute__((vector_size(LANES * sizeof(float)), aligned(sizeof(float)), may_alias));
typedef int Integers __attribute__((vector_size(sizeof(Vector)), aligned(1), may_alias));

enum { LINE_BYTES = 64 };

// These hide a value's origin from the compiler, which then keeps it in a register and its steps in order.
#define KEEP_NUMBER(number) __asm__("" : "+r"(number))
#if defined(__AVX512F__) || (defined(__AVX2__) && LANES == 8)
#define KEEP_VECTOR(vector) __asm__ volatile("" : "+v"(vector))
#else
#define KEEP_VECTOR(vector) (void)0
#endif

// Codes are given as they are, without their zero and scale.
INLINED Vector load_vector(Format format, const void *place) {
#if LANES == 8
    return load_elements(format, place, 0);
#elif defined(__AVX512BW__)
    switch (format) {
    case FORMAT_BF16:
        return (Vector)_mm512_slli_epi32(_mm512_cvtepu16_epi32(_mm256_loadu_si256(place)), 16);
    case FORMAT_F16:
        return (Vector)_mm512_cvtph_ps(_mm256_loadu_si256(place));
    case FORMAT_CODES_8:
        return (Vector)_mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128(place)));
    case FORMAT_CODES_4: {
        const __m512i words = _mm512_mask_set1_epi32(_mm512_set1_epi32((int)((const Word *)place)[0]), 0xFF00,
                                                     (int)((const Word *)place)[1]);
        const Integers shifts = {28, 24, 20, 16, 12, 8, 4, 0, 28, 24, 20, 16, 12, 8, 4, 0};
        return (Vector)_mm512_cvtepi32_ps(_mm512_srai_epi32(_mm512_sllv_epi32(words, (__m512i)shifts), 28));
    }
    default:
        return *(const Vector *)place;
    }
#else
    const Eight halves[] = {load_elements(format, place, 0), load_elements(format, place, SQUARE)};
    return *(const Vector *)halves;
#endif
}

INLINED Eight folded(Vector vector) {
    const Eight *halves = (const Eight *)&vector;
    Eight sum = halves[0];
    for (int i = 1; i < LANES / SQUARE; i++)
        sum += halves[i];
    return sum;
}

INLINED float total_of(Vector vector) {
    const Eight lanes = folded(vector);
    return ((lanes[0] + lanes[4]) + (lanes[2] + lanes[6])) + ((lanes[1] + lanes[5]) + (lanes[3] + lanes[7]));
}
