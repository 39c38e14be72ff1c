// A part of an operand, of floats or of codes, and its copies in f32. All is inline, as in eight.h.
#pragma once

#include "runtime/cpu/eight.h"
#include "runtime/cpu/product.h"

#include <sys/param.h>

typedef enum {
    FORMAT_F32 = DTYPE_F32,
    FORMAT_BF16 = DTYPE_BF16,
    FORMAT_F16 = DTYPE_F16,
    FORMAT_CODES_8,
    FORMAT_CODES_4,
} Format;

// As WITH_CONSTANT_TYPE.
#define WITH_CONSTANT_FORMAT(format, function, ...)                       \
    ((format) == FORMAT_CODES_8   ? function(FORMAT_CODES_8, __VA_ARGS__) \
     : (format) == FORMAT_CODES_4 ? function(FORMAT_CODES_4, __VA_ARGS__) \
     : (format) == FORMAT_BF16    ? function(FORMAT_BF16, __VA_ARGS__)    \
     : (format) == FORMAT_F16     ? function(FORMAT_F16, __VA_ARGS__)     \
                                  : function(FORMAT_F32, __VA_ARGS__))

INLINED bool is_codes(Format format) {
    return format >= FORMAT_CODES_8;
}

INLINED int64_t format_bits(Format format) {
    return format == FORMAT_F32 ? 32 : format == FORMAT_CODES_8 ? 8 : format == FORMAT_CODES_4 ? 4 : 16;
}

// The byte that holds the element, or its start.
INLINED const char *byte_of(Format format, const void *start, int64_t index) {
    return (const char *)start + (format == FORMAT_CODES_4 ? index >> 1 : index * (format_bits(format) / 8));
}

// Codes are given as they are, without their zero and scale.
INLINED float load_element(Format format, const void *start, int64_t index) {
    const signed char *place = (const signed char *)byte_of(format, start, index);
    if (format == FORMAT_CODES_4)
        return (float)((signed char)((unsigned)*place << (index & 1 ? 0 : 4)) >> 4);
    return format == FORMAT_CODES_8 ? (float)*place : load_one((DType)format, place);
}

typedef uint32_t Word __attribute__((aligned(1), may_alias));

INLINED Eight eight_of_word(uint32_t word) {
    typedef unsigned Words __attribute__((vector_size(sizeof(Eight))));
    typedef int Signed __attribute__((vector_size(sizeof(Eight))));
    return __builtin_convertvector((Signed)(word << (Words){28, 24, 20, 16, 12, 8, 4, 0}) >> 28, Eight);
}

INLINED Eight load_elements(Format format, const void *start, int64_t index) {
    const char *place = byte_of(format, start, index);
    if (!is_codes(format))
        return load_eight((DType)format, place);
    if (format == FORMAT_CODES_4)
        return eight_of_word(index & 1 ? *(const Word *)(place + 1) << 4 | (unsigned char)*place >> 4
                                       : *(const Word *)place);
#ifdef __AVX2__
    return (Eight)_mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64((const void *)place)));
#else
    typedef signed char Bytes8 __attribute__((vector_size(SQUARE), aligned(1), may_alias));
    return __builtin_convertvector(*(const Bytes8 *)place, Eight);
#endif
}

typedef struct {
    const void *start;
    Format format;
    int64_t rows, columns, leading;
    bool transposed;
    int64_t first; // its first element's index from `start`
    Codes codes;
    int64_t skipped; // of each stored row, before the part
} Submatrix;

static inline Submatrix operand_a(const Product *p) {
    return (Submatrix){p->a, (Format)p->a_dtype, p->m, p->k, p->a_leading, .transposed = p->transpose_a};
}

static inline Submatrix operand_b(const Product *p) {
    const Format format = p->codes.bits == 8   ? FORMAT_CODES_8
                          : p->codes.bits == 4 ? FORMAT_CODES_4
                                               : (Format)p->b_dtype;
    return (Submatrix){p->b, format, p->k, p->n, p->b_leading, p->transpose_b, 0, .codes = p->codes};
}

static inline const void *first_byte(Submatrix part) {
    return byte_of(part.format, part.start, part.first);
}

// Those of the stored rows from `row`.
static inline Codes codes_from(Codes codes, int64_t row) {
    if (codes.run) {
        codes.places += row;
    } else if (codes.bits) {
        codes.scales += row;
        codes.zeros += row;
    }
    return codes;
}

static inline Submatrix part_of(Submatrix whole, int64_t row, int64_t column, int64_t most_rows,
                                int64_t most_columns) {
    Submatrix part = whole;
    const int64_t stored_row = whole.transposed ? column : row;
    part.first += stored_row * whole.leading + (whole.transposed ? row : column);
    part.rows = MIN(most_rows, whole.rows - row);
    part.columns = MIN(most_columns, whole.columns - column);
    part.codes = codes_from(whole.codes, stored_row);
    part.skipped += whole.transposed ? row : column;
    return part;
}

static inline Submatrix turned(Submatrix part) {
    Submatrix other = part;
    other.rows = part.columns;
    other.columns = part.rows;
    other.transposed = !part.transposed;
    return other;
}

// The same elements, with the rows as they lie in memory.
static inline Submatrix as_stored(Submatrix part) {
    return part.transposed ? turned(part) : part;
}

// Of a part that is not transposed.
INLINED float value_at(Format format, const Submatrix *part, int64_t row, int64_t column) {
    const float element = load_element(format, part->start, part->first + row * part->leading + column);
    return is_codes(format) ? (element - part->codes.zeros[row]) * part->codes.scales[row] : element;
}

INLINED Eight values_at(Format format, const Submatrix *part, int64_t row, int64_t column) {
    const Eight elements = load_elements(format, part->start, part->first + row * part->leading + column);
    if (!is_codes(format))
        return elements;
    return (elements - part->codes.zeros[row]) * part->codes.scales[row];
}

INLINED void copy_turned(Format format, float *to, int64_t to_leading, Submatrix from) {
    const int64_t whole_rows = from.rows / SQUARE * SQUARE, whole_columns = from.columns / SQUARE * SQUARE;
    // Two squares fill whole cache lines of the copy.
    for (int64_t first = 0; first < whole_rows; first += 2 * (int64_t)SQUARE)
        for (int64_t column = 0; column < whole_columns; column += SQUARE)
            for (int64_t row = first; row < MIN(first + 2 * (int64_t)SQUARE, whole_rows); row += SQUARE) {
                Eight square[SQUARE];
                UNROLLED for (int i = 0; i < SQUARE; i++) square[i] =
                    values_at(format, &from, row + i, column);
                store_turned(to + column * to_leading + row, to_leading, square);
            }
    for (int64_t row = 0; row < from.rows; row++)
        for (int64_t column = row < whole_rows ? whole_columns : 0; column < from.columns; column++)
            to[column * to_leading + row] = value_at(format, &from, row, column);
}

INLINED void copy_straight(Format format, float *to, int64_t to_leading, Submatrix from) {
    for (int64_t row = 0; row < from.rows; row++, to += to_leading) {
        int64_t column = 0;
        for (; column + SQUARE <= from.columns; column += SQUARE)
            *(Eight *)(to + column) = values_at(format, &from, row, column);
        for (; column < from.columns; column++)
            to[column] = value_at(format, &from, row, column);
    }
}

// A vector may reach into the next run, which then writes over it.
INLINED void copy_runs_of(Format format, float *restrict to, int64_t to_leading, Submatrix from) {
    const Codes codes = from.codes;
    for (int64_t row = 0; row < from.rows; row++, to += to_leading) {
        const int64_t place = codes.places[row] + from.skipped, first = from.first + row * from.leading;
        for (int64_t run = place / codes.run, column = 0; column < from.columns; run++) {
            const int64_t end = MIN((run + 1) * codes.run - place, from.columns);
            const int64_t vectors_end = MIN(end, from.columns - SQUARE + 1);
            const float zero = codes.zeros[run], scale = codes.scales[run];
            const char *bytes = byte_of(format, from.start, first + column);
            if (format == FORMAT_CODES_4 && (first + column) % 2)
                for (; column < vectors_end; column += SQUARE, bytes += format_bits(format))
                    *(Eight *)(to + column) = (load_elements(format, bytes, 1) - zero) * scale;
            for (; column < vectors_end; column += SQUARE, bytes += format_bits(format))
                *(Eight *)(to + column) = (load_elements(format, bytes, 0) - zero) * scale;
            for (; column < end; column++)
                to[column] = (load_element(format, from.start, first + column) - zero) * scale;
            column = end;
        }
    }
}

static inline void copy_runs(float *to, int64_t to_leading, Submatrix from) {
    if (from.format == FORMAT_CODES_8)
        copy_runs_of(FORMAT_CODES_8, to, to_leading, from);
    else
        copy_runs_of(FORMAT_CODES_4, to, to_leading, from);
}

static inline void copy_runs_turned(float *to, int64_t to_leading, Submatrix from) {
    enum { ROWS = 2 * SQUARE, COLUMNS = 272 };
    float piece[ROWS * COLUMNS];
    for (int64_t row = 0; row < from.rows; row += ROWS)
        for (int64_t column = 0; column < from.columns; column += COLUMNS) {
            const Submatrix part = part_of(from, row, column, ROWS, COLUMNS);
            copy_runs(piece, COLUMNS, part);
            copy_turned(FORMAT_F32, to + column * to_leading + row, to_leading,
                        (Submatrix){piece, FORMAT_F32, part.rows, part.columns, .leading = COLUMNS});
        }
}

// Gives the copy, which is not transposed.
static inline Submatrix copy_to_floats(float *to, int64_t to_leading, Submatrix part) {
    if (part.codes.run)
        (part.transposed ? copy_runs_turned : copy_runs)(to, to_leading, as_stored(part));
    else if (part.transposed)
        WITH_CONSTANT_FORMAT(part.format, copy_turned, to, to_leading, turned(part));
    else
        WITH_CONSTANT_FORMAT(part.format, copy_straight, to, to_leading, part);
    return (Submatrix){to, FORMAT_F32, part.rows, part.columns, .leading = to_leading};
}

static inline void store_rounded(DType dtype, void *to, int64_t to_leading, const float *from,
                                 int64_t from_leading, int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; row++)
        WITH_CONSTANT_TYPE(dtype, narrow_row, element_at(dtype, to, row * to_leading),
                           from + row * from_leading, columns);
}
