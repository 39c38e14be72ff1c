// The tiled product for one kind of vector unit. The including file first defines TILED_MULTIPLY, the
// function's name, and the constants LANES, TILE_VECTORS, PANEL_STRIPS and STEPS_PER_FETCH.
//
// A tile of C is in registers. Its rows of A are read where they lie and stay in the first-level cache, while
// the strips of a panel of B pass by from the second. Meanwhile the next panel is fetched from memory.
#include "runtime/cpu/lanes.h"

enum {
    TILE_ROWS = 6,
    STRIP = LANES * TILE_VECTORS,
    PANEL = STRIP * PANEL_STRIPS,
    BLOCK_ROWS = 86 * TILE_ROWS,
    BLOCK_DEPTH = 768,
    LINE = 16,                          // floats in a cache line
    BLOCK_LEADING = BLOCK_DEPTH + LINE, // so that its rows share no set of the cache
    TOTALS_LEADING = 15 * 64,           // whole panels
    // The scratch holds a panel, a copy of a block of A, and the sums so far for a C of 16 bits.
    BLOCK_START = BLOCK_DEPTH * PANEL,
    TOTALS_START = BLOCK_START + BLOCK_ROWS * BLOCK_LEADING,
};
_Static_assert((TOTALS_START + BLOCK_ROWS * TOTALS_LEADING) * sizeof(float) <= TILED_SCRATCH_BYTES,
               "all fit in the scratch");

// Walks the cache lines of a part. The lengths are in bytes.
typedef struct {
    uintptr_t next, row_end;
    int64_t rows, stride, length;
    int64_t lines; // at a time
} Lookahead;

typedef struct {
    const float *a, *b;
    float *c;
    int64_t a_leading, c_leading, depth;
    bool adds;
    Lookahead ahead;
} Tile;

// The walk ends within so many fetches, if a few lines at a time are enough for that.
static Lookahead look_at(Submatrix part, int64_t fetches) {
    enum { MOST_LINES = 4 };
    const Submatrix stored = as_stored(part);
    const uintptr_t start = (uintptr_t)first_byte(part);
    const int64_t bits = format_bits(part.format), length = (stored.columns - 1) * bits / 8 + LINE_BYTES;
    const int64_t lines = howmany(stored.rows * howmany(length, LINE_BYTES), MAX(fetches, 1));
    return (Lookahead){start,  start + (uintptr_t)length, stored.rows, part.leading * bits / 8,
                       length, MIN(lines, MOST_LINES)};
}

INLINED void fetch_lines(Lookahead *ahead) {
    if (__builtin_expect(ahead->rows <= 0, true))
        return;
    for (int64_t i = ahead->lines; i > 0; i--) {
        __builtin_prefetch((const void *)ahead->next, 0, 2);
        ahead->next += LINE_BYTES;
        if (ahead->next >= ahead->row_end) {
            ahead->row_end += (uintptr_t)ahead->stride;
            ahead->next = ahead->row_end - (uintptr_t)ahead->length;
            ahead->rows--;
        }
    }
}

INLINED void add_step(int rows, int vectors, Vector sums[TILE_ROWS][TILE_VECTORS], const float *a,
                      int64_t a_leading, const Vector *b) {
    UNROLLED for (int row = 0; row < rows; row++) {
        UNROLLED for (int j = 0; j < vectors; j++) {
            Vector sum = sums[row][j] + a[row * a_leading] * b[j];
            KEEP_VECTOR(sum);
            sums[row][j] = sum;
        }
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
        fetch_lines(&tile->ahead);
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

// A strip is taken whole or half.
#define DEFINE_TILES(rows)                                                \
    static __attribute__((noinline)) void half_tile_##rows(Tile *tile) {  \
        multiply_tile(rows, TILE_VECTORS / 2, tile);                      \
    }                                                                     \
    static __attribute__((noinline)) void whole_tile_##rows(Tile *tile) { \
        multiply_tile(rows, TILE_VECTORS, tile);                          \
    }
DEFINE_TILES(1)
DEFINE_TILES(2)
DEFINE_TILES(3)
DEFINE_TILES(4)
DEFINE_TILES(5)
DEFINE_TILES(6)
#define TILES(rows) [rows] = {half_tile_##rows, whole_tile_##rows}
static void (*const TILE_KERNELS[][2])(Tile *) = {TILES(1), TILES(2), TILES(3), TILES(4), TILES(5), TILES(6)};

// Where the sums of a block go: C itself, or the totals.
typedef struct {
    void *start;
    DType dtype;
    int64_t leading;
} Destination;

static Destination moved(Destination to, int64_t row, int64_t column) {
    return (Destination){element_at(to.dtype, to.start, row * to.leading + column), to.dtype, to.leading};
}

// The tile's C holds the sums so far, if it adds. They go to `to`, which is the same place if it is of f32.
static void multiply_strip(Tile *tile, int rows, int64_t columns, Destination to) {
    void (*kernel)(Tile *) = TILE_KERNELS[rows][columns > STRIP / 2];
    float *c = tile->c;
    const int64_t c_leading = tile->c_leading;
    for (int row = 0; row < rows; row++)
        for (int64_t column = 0; column < columns + LINE - 1; column += LINE)
            __builtin_prefetch(moved(to, row, MIN(column, columns - 1)).start, 1);
    if (columns % (STRIP / 2) == 0 && to.dtype == DTYPE_F32) {
        kernel(tile);
        return;
    }
    float edge[TILE_ROWS][STRIP];
    if (tile->adds && columns < STRIP)
        memset(edge, 0, sizeof edge);
    for (int row = 0; row < rows && tile->adds; row++)
        widen_row(DTYPE_F32, edge[row], c + row * c_leading, columns);
    tile->c = edge[0];
    tile->c_leading = STRIP;
    kernel(tile);
    tile->c_leading = c_leading;
    if (columns == STRIP && to.dtype == DTYPE_BF16) // as constants, for the usual case
        for (int row = 0; row < rows; row++)
            narrow_row(DTYPE_BF16, moved(to, row, 0).start, edge[row], STRIP);
    else
        store_rounded(to.dtype, to.start, to.leading, edge[0], STRIP, rows, columns);
}

INLINED void pack_rows(DType dtype, float *panel, Submatrix b, int64_t columns) {
    for (int64_t row = 0; row < b.rows; row++)
        for (int64_t column = 0; column < columns; column += STRIP)
            widen_row(dtype, panel + column * b.rows + row * STRIP,
                      element_at(dtype, first_byte(b), row * b.leading + column), STRIP);
}

// Each strip's rows follow one another. The last strip is filled with zeros.
static void pack_panel(float *panel, Submatrix b) {
    const int64_t whole = b.columns / STRIP * STRIP;
    if (whole < b.columns)
        memset(panel + whole * b.rows, 0, (size_t)b.rows * STRIP * sizeof(float));
    if (!b.transposed)
        WITH_CONSTANT_TYPE((DType)b.format, pack_rows, panel, b, whole);
    for (int64_t column = b.transposed ? 0 : whole; column < b.columns; column += STRIP)
        copy_to_floats(panel + column * b.rows, STRIP, part_of(b, 0, column, b.rows, STRIP));
}

// A block of A, by the rows of B from `first`.
typedef struct {
    Submatrix a, b;
    int64_t first;
    Destination totals, to;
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
                 .c_leading = block->totals.leading,
                 .depth = a.columns,
                 .adds = block->adds,
                 .ahead = look_at(panel_of(block, index + 1),
                                  howmany(a.rows, TILE_ROWS) * PANEL_STRIPS * (a.columns / STEPS_PER_FETCH))};
    for (int64_t row = 0, rows; row < a.rows; row += rows) {
        // A tile of few rows has too few sums to keep the unit busy, so the last ones are made alike.
        rows = howmany(a.rows - row, howmany(a.rows - row, TILE_ROWS));
        tile.a = (const float *)first_byte(a) + row * a.leading;
        for (int64_t column = 0; column < panel.columns; column += STRIP) {
            tile.b = packed + column * tile.depth;
            const int64_t place = (int64_t)index * PANEL + column;
            tile.c = moved(block->totals, row, place).start;
            multiply_strip(&tile, (int)rows, MIN(STRIP, panel.columns - column),
                           moved(block->to, row, place));
        }
    }
}

// The largest of the fewest near-equal parts, in whole units.
static int64_t even_part(int64_t whole, int64_t most, int64_t unit) {
    return roundup(howmany(whole, howmany(whole, most)), unit);
}

// A has the rows of one block.
static void multiply_blocks(Submatrix a, Submatrix b, Destination c, bool adds, float *scratch,
                            Offer *offer) {
    const int64_t depth = even_part(b.rows, BLOCK_DEPTH, LINE);
    const bool needs_totals = c.dtype != DTYPE_F32 && depth < b.rows;
    const Destination totals =
        needs_totals ? (Destination){scratch + TOTALS_START, DTYPE_F32, TOTALS_LEADING} : c;
    const int64_t columns = needs_totals ? TOTALS_LEADING : b.columns;
    for (int64_t column = 0; column < b.columns; column += columns) {
        const Submatrix stretch = part_of(b, 0, column, b.rows, columns);
        for (int64_t first = 0; first < b.rows; first += depth) {
            Submatrix block = part_of(a, 0, first, a.rows, depth);
            if (block.transposed || block.format != FORMAT_F32)
                block = copy_to_floats(scratch + BLOCK_START, BLOCK_LEADING, block);
            const Destination to = first + depth < b.rows ? totals : moved(c, 0, column);
            offer_run(offer, (int)howmany(stretch.columns, PANEL), multiply_panel,
                      &(PackedBlock){block, stretch, first, totals, to, adds || first > 0}, scratch);
        }
    }
}

void TILED_MULTIPLY(const Product *product, float *scratch, Offer *offer) {
    const Submatrix a = operand_a(product);
    const Destination c = {product->c, product->c_dtype, product->c_leading};
    const int64_t rows = even_part(a.rows, BLOCK_ROWS, TILE_ROWS);
    for (int64_t row = 0; row < a.rows; row += rows)
        multiply_blocks(part_of(a, row, 0, rows, a.columns), operand_b(product), moved(c, row, 0),
                        product->adds, scratch, offer);
}
