// The skinny products for one kind of vector unit. The including file first defines SKINNY_KERNELS, the
// table's name, and what lanes.h asks for.
#include "runtime/cpu/lanes.h"
#include "runtime/cpu/skinny.h"

enum {
    BANDS = SKINNY_BANDS,
    PAIR = 2 * LANES,
    ADDED_ROWS = 4,        // of A, in one pass over rows of B
    HELD_ROWS = LANES / 4, // whose factors the registers hold
};
_Static_assert((int)PAIR <= LEAST_STREAMED_DEPTH, "a row holds a pair of vectors");

typedef unsigned Words __attribute__((vector_size(sizeof(Vector)), aligned(2), may_alias));

// gcc cannot unroll a loop whose condition has UBSan's checks.
// NOLINTBEGIN(bugprone-macro-parentheses): it declares `index`
#define EACH(index, count) \
    UNROLLED for (int64_t index = 0, index##_end = (count); index < index##_end; index++)
// NOLINTEND(bugprone-macro-parentheses)

INLINED Vector load_at(DType dtype, const void *start, int64_t index) {
    return load_vector((Format)dtype, element_at(dtype, start, index));
}

// One of two vectors that hold a pair's elements. Of bf16, the even and the odd ones take an instruction
// each.
INLINED Vector load_half(DType dtype, const void *start, int64_t index, int64_t half) {
    if (dtype != DTYPE_BF16)
        return load_at(dtype, start, index + half * LANES);
    const Words words = *(const Words *)element_at(dtype, start, index);
    return half ? (Vector)(words & 0xFFFF0000U) : (Vector)(words << 16);
}

// The lanes of that half whose elements are among the pair's last `count`.
INLINED Words last_of_half(DType dtype, int64_t half, int64_t count) {
    Words places;
    EACH (lane, LANES)
        places[lane] = (unsigned)(dtype == DTYPE_BF16 ? 2 * lane + half : half * LANES + lane);
    return (Words)(places >= (unsigned)(PAIR - count));
}

// A row of every band, and the place that is being fetched.
typedef struct {
    const void *rows[BANDS];
    int64_t ahead, pace; // in bytes from the rows, and for each step
    bool is_passing;
} Turn;

// Elements of a row, in at least a cache line.
INLINED int64_t step_of(DType dtype) {
    return MAX(PAIR, LINE_BYTES / bytes_of(dtype, 1));
}

INLINED void prefetch(DType dtype, Turn *turn, int64_t gap) {
    EACH (i, bytes_of(dtype, BANDS * step_of(dtype)) / LINE_BYTES) {
        const void *line =
            (const void *)((uintptr_t)turn->rows[i % BANDS] + turn->ahead + gap + i / BANDS * LINE_BYTES);
        if (turn->is_passing)
            __builtin_prefetch(line, 0, 0);
        else
            __builtin_prefetch(line);
    }
    turn->ahead += turn->pace;
}

// Adds the products of a pair of vectors, or with `masks` of some of their lanes.
INLINED void dot_pair(DType dtype, int count, const void *a, int64_t leading, const Turn *turn, int64_t index,
                      const Words *masks, Vector sums[][BANDS]) {
    EACH (band, BANDS) {
        EACH (half, 2) {
            Vector weights = load_half(dtype, turn->rows[band], index, half);
            weights = masks ? (Vector)((Words)weights & masks[half]) : weights;
            EACH (row, count) {
                const Vector factors = load_half(dtype, a, row * leading + index, half);
                sums[row][band] += (masks ? (Vector)((Words)factors & masks[half]) : factors) * weights;
            }
        }
    }
}

INLINED void dot_tile(DType dtype, int count, const void *a, int64_t leading, int64_t k, Turn *turn,
                      float totals[][BANDS]) {
    Vector sums[MOST_STREAMED_ROWS][BANDS];
    EACH (i, count * (int64_t)BANDS)
        sums[i / BANDS][i % BANDS] = (Vector){0};
    int64_t i = 0;
    for (; i + step_of(dtype) <= k; i += step_of(dtype)) {
        prefetch(dtype, turn, 0);
        EACH (pair, step_of(dtype) / PAIR)
            dot_pair(dtype, count, a, leading, turn, i + pair * PAIR, NULL, sums);
    }
    if (i < k)
        prefetch(dtype, turn, 0);
    // The last pair ends with the row, and leaves out what it has in common with the one before.
    for (; i < k; i += PAIR) {
        const int64_t left = MIN(PAIR, k - i);
        const Words masks[] = {last_of_half(dtype, 0, left), last_of_half(dtype, 1, left)};
        dot_pair(dtype, count, a, leading, turn, i + left - PAIR, masks, sums);
    }
    EACH (each, count * (int64_t)BANDS)
        totals[each / BANDS][each % BANDS] = total_of(sums[each / BANDS][each % BANDS]);
}

INLINED void store_totals(DType dtype, const Product *product, int64_t column, float totals[][BANDS]) {
    for (int64_t row = 0; row < product->m; row++) {
        float rounded[BANDS];
        narrow_row(dtype, rounded, totals[row], BANDS);
        EACH (band, BANDS) {
            const int64_t own = column + band * skinny_turns(product);
            if (own < product->n)
                memcpy(element_at(dtype, product->c, row * product->c_leading + own),
                       element_at(dtype, rounded, band), (size_t)bytes_of(dtype, 1));
        }
    }
}

INLINED void dot_turns(DType dtype, const Product *product, int64_t first, int64_t end,
                       Prefetching prefetching) {
    const int64_t m = product->m, k = product->k, leading = product->a_leading, turns = skinny_turns(product);
    for (int64_t column = first; column < end; column++) {
        Turn turn = {.ahead = prefetching.bytes, bytes_of(dtype, step_of(dtype)), prefetching.is_passing};
        EACH (band, BANDS)
            turn.rows[band] = element_at(dtype, product->b,
                                         MIN(column + band * turns, product->n - 1) * product->b_leading);
        float totals[MOST_STREAMED_ROWS][BANDS];
        if (m == 1)
            dot_tile(dtype, 1, product->a, leading, k, &turn, totals);
        else
            dot_tile(dtype, MOST_STREAMED_ROWS, product->a, leading, k, &turn, totals);
        WITH_CONSTANT_TYPE(product->c_dtype, store_totals, product, column, totals);
    }
}

static void dot_rows(const Product *product, int64_t first, int64_t end, Prefetching prefetching) {
    const Product own = *product; // which no store can change
    WITH_CONSTANT_TYPE(own.b_dtype, dot_turns, &own, first, end, prefetching);
}

// Adds the turn's rows, times their factors, to `vectors` of each row of C.
INLINED void add_vectors(DType dtype, int count, int vectors, const Turn *turn, float factors[][BANDS],
                         int64_t index, float *c, int64_t leading) {
    Vector sums[ADDED_ROWS][2];
    EACH (i, (int64_t)count * vectors)
        sums[i / vectors][i % vectors] =
            *(const Vector *)(c + i / vectors * leading + index + i % vectors * LANES);
    EACH (band, BANDS) {
        EACH (i, (int64_t)count * vectors)
            sums[i / vectors][i % vectors] +=
                factors[i / vectors][band] * load_at(dtype, turn->rows[band], index + i % vectors * LANES);
    }
    EACH (i, (int64_t)count * vectors)
        *(Vector *)(c + i / vectors * leading + index + i % vectors * LANES) = sums[i / vectors][i % vectors];
}

INLINED void add_tile(DType dtype, int count, const Product *product, int64_t first_row, Turn *turn,
                      float all[][BANDS]) {
    const int64_t n = product->n, leading = product->c_leading, width = bytes_of(dtype, n);
    const int64_t gap = bytes_of(dtype, product->b_leading - n);
    float *c = (float *)product->c + first_row * leading, held[HELD_ROWS][BANDS],
          (*factors)[BANDS] = all + first_row;
    // A copy, which no store can change, stays in registers.
    if (count <= HELD_ROWS)
        factors = memcpy(held, factors, (size_t)count * sizeof *held);
    int64_t i = 0;
    for (; i + step_of(dtype) <= n; i += step_of(dtype)) {
        prefetch(dtype, turn, turn->ahead < width ? 0 : gap);
        EACH (pair, step_of(dtype) / PAIR)
            add_vectors(dtype, count, 2, turn, factors, i + pair * PAIR, c, leading);
    }
    if (i < n)
        prefetch(dtype, turn, turn->ahead < width ? 0 : gap);
    for (; i + LANES <= n; i += LANES)
        add_vectors(dtype, count, 1, turn, factors, i, c, leading);
    if (i == n)
        return;
    // C's rows have room for a whole last vector.
    Vector rest[BANDS] = {0};
    Turn last;
    EACH (band, BANDS)
        last.rows[band] =
            memcpy(rest + band, element_at(dtype, turn->rows[band], i), (size_t)bytes_of(dtype, n - i));
    add_vectors(dtype, count, 1, &last, factors, 0, c + i, leading);
}

INLINED void add_turns(DType dtype, const Product *product, Prefetching prefetching) {
    const int64_t m = product->m, k = product->k, turns = howmany(k, BANDS);
    const int64_t width = bytes_of(dtype, product->n), passes = howmany(m, ADDED_ROWS);
    // If A takes several passes over a turn's rows, each fetches a share of the next ones.
    const Turn start = {
        .ahead = (product->n < product->b_leading ? MIN(prefetching.bytes, width) : prefetching.bytes) +
                 (passes > 1 ? width : 0),
        .pace = bytes_of(dtype, step_of(dtype)) / passes,
        .is_passing = prefetching.is_passing && passes == 1};
    for (int64_t first = 0; first < turns; first++) {
        Turn turn = start;
        float factors[MOST_SKINNY_ROWS][BANDS];
        EACH (band, BANDS) {
            const int64_t place = first + band * turns;
            turn.rows[band] =
                place < k ? element_at(dtype, product->b, place * product->b_leading) : skinny_zeros;
            for (int64_t row = 0; row < m; row++)
                factors[row][band] =
                    place < k
                        ? load_one(dtype, element_at(dtype, product->a, row * product->a_leading + place))
                        : 0;
        }
        for (int64_t row = 0; row < m; row += ADDED_ROWS) {
            if (m - row == 1)
                add_tile(dtype, 1, product, row, &turn, factors);
            else if (m - row == 2)
                add_tile(dtype, 2, product, row, &turn, factors);
            else if (m - row == 3)
                add_tile(dtype, 3, product, row, &turn, factors);
            else
                add_tile(dtype, ADDED_ROWS, product, row, &turn, factors);
        }
    }
}

static void add_rows(const Product *product, Prefetching prefetching) {
    const Product own = *product;
    WITH_CONSTANT_TYPE(own.b_dtype, add_turns, &own, prefetching);
}

const SkinnyKernels SKINNY_KERNELS = {dot_rows, add_rows};
