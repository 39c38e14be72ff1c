// Eight floats at any address as a vector, and transposes by such vectors. All is inline, so that it uses the
// vector unit that the including file is compiled for.
#pragma once

#include <stdint.h>

typedef float Eight __attribute__((vector_size(8 * sizeof(float)), aligned(sizeof(float)), may_alias));

// Indices from 8 pick from `b`.
#ifdef __clang__
#define SHUFFLE __builtin_shufflevector
#else
#define SHUFFLE(a, b, ...) \
    __builtin_shuffle(a, b, (int __attribute__((vector_size(sizeof(Eight))))){__VA_ARGS__})
#endif

enum { SQUARE = 8 };

static inline void transpose_square(float *to, int64_t to_leading, const float *from, int64_t from_leading) {
    Eight pairs[SQUARE], fours[SQUARE];
#pragma GCC unroll 4
    for (int i = 0; i < SQUARE; i += 2) {
        Eight a = *(const Eight *)(from + i * from_leading),
              b = *(const Eight *)(from + (i + 1) * from_leading);
        pairs[i] = SHUFFLE(a, b, 0, 8, 1, 9, 4, 12, 5, 13);
        pairs[i + 1] = SHUFFLE(a, b, 2, 10, 3, 11, 6, 14, 7, 15);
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

// `rows` and `columns` are those of the source.
static inline void transpose_into(float *to, int64_t to_leading, const float *from, int64_t from_leading,
                                  int64_t rows, int64_t columns) {
    const int64_t whole_rows = rows / SQUARE * SQUARE, whole_columns = columns / SQUARE * SQUARE;
    for (int64_t row = 0; row < whole_rows; row += SQUARE)
        for (int64_t column = 0; column < whole_columns; column += SQUARE)
            transpose_square(to + column * to_leading + row, to_leading, from + row * from_leading + column,
                             from_leading);
    for (int64_t row = 0; row < rows; row++)
        for (int64_t column = row < whole_rows ? whole_columns : 0; column < columns; column++)
            to[column * to_leading + row] = from[row * from_leading + column];
}
