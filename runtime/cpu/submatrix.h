// A part of an operand, of any type, and its copies in f32. All is inline, as in eight.h.
#pragma once

#include "runtime/cpu/eight.h"
#include "runtime/cpu/product.h"

#include <sys/param.h>

typedef struct {
    const void *start;
    DType dtype;
    int64_t rows, columns, leading;
    bool transposed;
} Submatrix;

static inline Submatrix operand_a(const Product *p) {
    return (Submatrix){p->a, p->a_dtype, p->m, p->k, p->a_leading, p->transpose_a};
}

static inline Submatrix operand_b(const Product *p) {
    return (Submatrix){p->b, p->b_dtype, p->k, p->n, p->b_leading, p->transpose_b};
}

static inline Submatrix part_of(Submatrix whole, int64_t row, int64_t column, int64_t most_rows,
                                int64_t most_columns) {
    Submatrix part = whole;
    part.start = element_at(whole.dtype, whole.start,
                            whole.transposed ? column * whole.leading + row : row * whole.leading + column);
    part.rows = MIN(most_rows, whole.rows - row);
    part.columns = MIN(most_columns, whole.columns - column);
    return part;
}

// The same elements, with the rows as they lie in memory.
static inline Submatrix as_stored(Submatrix part) {
    return part.transposed ? (Submatrix){part.start, part.dtype, part.columns, part.rows, part.leading, false}
                           : part;
}

INLINED void copy_turned(DType dtype, float *to, int64_t to_leading, Submatrix from) {
    const int64_t whole_rows = from.rows / SQUARE * SQUARE, whole_columns = from.columns / SQUARE * SQUARE;
    for (int64_t row = 0; row < whole_rows; row += SQUARE)
        for (int64_t column = 0; column < whole_columns; column += SQUARE) {
            Eight square[SQUARE];
            UNROLLED for (int i = 0; i < SQUARE; i++) square[i] =
                load_eight(dtype, element_at(dtype, from.start, (row + i) * from.leading + column));
            store_turned(to + column * to_leading + row, to_leading, square);
        }
    for (int64_t row = 0; row < from.rows; row++)
        for (int64_t column = row < whole_rows ? whole_columns : 0; column < from.columns; column++)
            to[column * to_leading + row] =
                load_one(dtype, element_at(dtype, from.start, row * from.leading + column));
}

INLINED void copy_of_type(DType dtype, float *to, int64_t to_leading, Submatrix part) {
    if (part.transposed)
        copy_turned(dtype, to, to_leading, as_stored(part));
    for (int64_t row = 0; row < part.rows && !part.transposed; row++)
        widen_row(dtype, to + row * to_leading, element_at(dtype, part.start, row * part.leading),
                  part.columns);
}

// Gives the copy, which is not transposed.
static inline Submatrix copy_to_floats(float *to, int64_t to_leading, Submatrix part) {
    WITH_CONSTANT_TYPE(part.dtype, copy_of_type, to, to_leading, part);
    return (Submatrix){to, DTYPE_F32, part.rows, part.columns, to_leading, false};
}

static inline void store_rounded(DType dtype, void *to, int64_t to_leading, const float *from,
                                 int64_t from_leading, int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; row++)
        WITH_CONSTANT_TYPE(dtype, narrow_row, element_at(dtype, to, row * to_leading),
                           from + row * from_leading, columns);
}
