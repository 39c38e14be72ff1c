// The tiled product for one kind of vector unit. The including file first defines TILED_MULTIPLY, the
// function's name, and the constants LANES, TILE_VECTORS, PANEL_STRIPS and STEPS_PER_FETCH.
//
// A tile of C is in registers. Its rows of A are read where they lie and stay in the first-level cache, while
// the strips of a panel of B pass by from the second. Meanwhile the next panel is fetched from memory.
#include "runtime/cpu/eight.h"
#include "runtime/cpu/product.h"

#include <string.h>
#include <sys/param.h>

enum {
    TILE_ROWS = 6,
    STRIP = LANES * TILE_VECTORS,
    PANEL = STRIP * PANEL_STRIPS,
    BLOCK_ROWS = 86 * TILE_ROWS,
    BLOCK_DEPTH = 768,
    LINE = 16,                          // floats in a cache line
    BLOCK_LEADING = BLOCK_DEPTH + LINE, // so that its rows share no set of the cache
};
_Static_assert((BLOCK_DEPTH * PANEL + (BLOCK_ROWS + SQUARE) * BLOCK_LEADING) * sizeof(float) <=
                   TILED_SCRATCH_BYTES,
               "a panel and a block fit in the scratch");

typedef float Vector __attribute__((vector_size(LANES * sizeof(float)), aligned(sizeof(float)), may_alias));

#define INLINED static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

// A part of an operand.
typedef struct {
    const float *start;
    int64_t rows, columns, leading;
    bool transposed;
} Submatrix;

// Walks the cache lines of a part. The lengths are in bytes.
typedef struct {
    uintptr_t next, row_end;
    int64_t rows, stride, length;
} Lookahead;

typedef struct {
    const float *a, *b;
    float *c;
    int64_t a_leading, c_leading, depth;
    bool adds;
    Lookahead ahead;
} Tile;

static Submatrix part_of(Submatrix whole, int64_t row, int64_t column, int64_t most_rows,
                         int64_t most_columns) {
    return (Submatrix){whole.start +
                           (whole.transposed ? column * whole.leading + row : row * whole.leading + column),
                       MIN(most_rows, whole.rows - row), MIN(most_columns, whole.columns - column),
                       whole.leading, whole.transposed};
}

static Lookahead look_at(Submatrix part) {
    uintptr_t start = (uintptr_t)part.start;
    int64_t length = ((part.transposed ? part.rows : part.columns) + LINE - 1) * (int64_t)sizeof(float);
    return (Lookahead){start, start + (uintptr_t)length, part.transposed ? part.columns : part.rows,
                       part.leading * (int64_t)sizeof(float), length};
}

INLINED void fetch_line(Lookahead *ahead) {
    if (ahead->rows == 0)
        return;
    __builtin_prefetch((const void *)ahead->next, 0, 2);
    ahead->next += LINE * sizeof(float);
    if (ahead->next >= ahead->row_end) {
        ahead->row_end += (uintptr_t)ahead->stride;
        ahead->next = ahead->row_end - (uintptr_t)ahead->length;
        ahead->rows--;
    }
}

INLINED void add_step(int rows, int vectors, Vector sums[TILE_ROWS][TILE_VECTORS], const float *a,
                      int64_t a_leading, const Vector *b) {
    UNROLLED for (int row = 0; row < rows; row++) {
        UNROLLED for (int j = 0; j < vectors; j++) sums[row][j] += a[row * a_leading] * b[j];
    }
}

INLINED void multiply_tile(int rows, int vectors, Tile *tile) {
    Vector sums[TILE_ROWS][TILE_VECTORS];
    UNROLLED for (int row = 0; row < rows; row++) {
        UNROLLED for (int j = 0; j < vectors; j++) sums[row][j] = (Vector){0};
    }
    const float *a = tile->a;
    const Vector *b = (const Vector *)tile->b;
    const int64_t a_leading = tile->a_leading;
    int64_t left = tile->depth;
    for (; left >= STEPS_PER_FETCH; left -= STEPS_PER_FETCH) {
        fetch_line(&tile->ahead);
        UNROLLED for (int step = 0; step < STEPS_PER_FETCH; step++, a++, b += TILE_VECTORS)
            add_step(rows, vectors, sums, a, a_leading, b);
    }
    for (; left > 0; left--, a++, b += TILE_VECTORS)
        add_step(rows, vectors, sums, a, a_leading, b);
    float *c = tile->c;
    const int64_t c_leading = tile->c_leading;
    const bool adds = tile->adds;
    UNROLLED for (int row = 0; row < rows; row++, c += c_leading) {
        UNROLLED for (int j = 0; j < vectors; j++) {
            if (adds)
                sums[row][j] += ((Vector *)c)[j];
            ((Vector *)c)[j] = sums[row][j];
        }
    }
}

// A strip is taken whole or half, and the last rows by twos or alone.
#define DEFINE_TILES(rows)                                                \
    static __attribute__((noinline)) void half_tile_##rows(Tile *tile) {  \
        multiply_tile(rows, TILE_VECTORS / 2, tile);                      \
    }                                                                     \
    static __attribute__((noinline)) void whole_tile_##rows(Tile *tile) { \
        multiply_tile(rows, TILE_VECTORS, tile);                          \
    }
DEFINE_TILES(1)
DEFINE_TILES(2)
DEFINE_TILES(6)
static void (*const TILE_KERNELS[][2])(Tile *) = {
    [1] = {half_tile_1, whole_tile_1}, [2] = {half_tile_2, whole_tile_2}, [6] = {half_tile_6, whole_tile_6}};

static void multiply_strip(Tile *tile, int rows, int64_t columns) {
    void (*kernel)(Tile *) = TILE_KERNELS[rows][columns > STRIP / 2];
    float *c = tile->c;
    const int64_t c_leading = tile->c_leading;
    if (columns % (STRIP / 2) == 0) {
        for (int row = 0; row < rows; row++)
            for (int64_t column = 0; column < columns + LINE - 1; column += LINE)
                __builtin_prefetch(c + row * c_leading + MIN(column, columns - 1), 1);
        kernel(tile);
        return;
    }
    float edge[TILE_ROWS][STRIP] = {0};
    for (int row = 0; row < rows && tile->adds; row++)
        memcpy(edge[row], c + row * c_leading, (size_t)columns * sizeof(float));
    tile->c = edge[0];
    tile->c_leading = STRIP;
    kernel(tile);
    tile->c_leading = c_leading;
    for (int row = 0; row < rows; row++)
        memcpy(c + row * c_leading, edge[row], (size_t)columns * sizeof(float));
}

// Each strip's rows follow one another. The last strip is filled with zeros.
static void pack_panel(float *panel, Submatrix b) {
    const int64_t whole = b.columns / STRIP * STRIP;
    if (whole < b.columns)
        memset(panel + whole * b.rows, 0, (size_t)b.rows * STRIP * sizeof(float));
    for (int64_t column = 0; column < b.columns && b.transposed; column += STRIP)
        transpose_into(panel + column * b.rows, STRIP, b.start + column * b.leading, b.leading,
                       MIN(STRIP, b.columns - column), b.rows);
    for (int64_t row = 0; row < b.rows && !b.transposed; row++) {
        const float *from = b.start + row * b.leading;
        float *to = panel + row * STRIP;
        for (int64_t column = 0; column < whole; column += STRIP) {
            UNROLLED for (int j = 0; j < TILE_VECTORS; j++)((Vector *)(to + column * b.rows))[j] =
                ((const Vector *)(from + column))[j];
        }
        if (whole < b.columns)
            memcpy(to + whole * b.rows, from + whole, (size_t)(b.columns - whole) * sizeof(float));
    }
}

// A block of A, by the rows of B from `first`.
typedef struct {
    Submatrix a, b;
    int64_t first;
    float *c;
    int64_t c_leading;
    bool adds;
} PackedBlock;

// After the last panel comes the first of the following rows.
static Submatrix panel_of(const PackedBlock *block, int64_t index) {
    const int64_t depth = block->a.columns;
    return index * PANEL < block->b.columns
               ? part_of(block->b, block->first, index * PANEL, depth, PANEL)
               : part_of(block->b, (block->first + depth) % block->b.rows, 0, depth, PANEL);
}

static void multiply_panel(const void *argument, int index, float *packed) {
    const PackedBlock *block = argument;
    const Submatrix a = block->a, panel = panel_of(block, index);
    pack_panel(packed, panel);
    Tile tile = {.a_leading = a.leading,
                 .c_leading = block->c_leading,
                 .depth = a.columns,
                 .adds = block->adds,
                 .ahead = look_at(panel_of(block, index + 1))};
    for (int64_t row = 0, rows; row < a.rows; row += rows) {
        rows = a.rows - row >= TILE_ROWS ? TILE_ROWS : MIN(a.rows - row, 2);
        tile.a = a.start + row * a.leading;
        for (int64_t column = 0; column < panel.columns; column += STRIP) {
            tile.b = packed + column * tile.depth;
            tile.c = block->c + row * tile.c_leading + (int64_t)index * PANEL + column;
            multiply_strip(&tile, (int)rows, MIN(STRIP, panel.columns - column));
        }
    }
}

// The largest of the fewest near-equal parts, in whole units.
static int64_t even_part(int64_t whole, int64_t most, int64_t unit) {
    return roundup(howmany(whole, howmany(whole, most)), unit);
}

void TILED_MULTIPLY(const Product *product, float *scratch, Offer *offer) {
    const Submatrix a = {product->a, product->m, product->k, product->a_leading, product->transpose_a};
    const Submatrix b = {product->b, product->k, product->n, product->b_leading, product->transpose_b};
    const int64_t block_rows = even_part(a.rows, BLOCK_ROWS, TILE_ROWS),
                  depth = even_part(b.rows, BLOCK_DEPTH, LINE);
    float *turned = scratch + (int64_t)BLOCK_DEPTH * PANEL;
    for (int64_t row = 0; row < a.rows; row += block_rows) {
        for (int64_t first = 0; first < b.rows; first += depth) {
            Submatrix block = part_of(a, row, first, block_rows, depth);
            if (block.transposed) {
                transpose_into(turned, BLOCK_LEADING, block.start, block.leading, block.columns, block.rows);
                block = (Submatrix){turned, block.rows, block.columns, BLOCK_LEADING, false};
            }
            offer_run(offer, (int)howmany(b.columns, PANEL), multiply_panel,
                      &(PackedBlock){block, b, first, product->c + row * product->c_leading,
                                     product->c_leading, product->adds || first > 0},
                      scratch);
        }
    }
}
