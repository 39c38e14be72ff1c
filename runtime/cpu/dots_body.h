// Products of a few rows of A with a transposed B, for one kind of vector unit. The including file first
// defines DOTS_MULTIPLY, the function's name, and what lanes.h asks for.
//
// Each result is a dot product along the lanes, so B is read once, where it lies. One core reads memory
// faster from many distant places at once than from one, since each gets its own prefetching. So B is cut
// into bands of rows, and each turn takes a row from every band.
#include "runtime/cpu/fixed_point.h"

enum {
    BANDS = SQUARE,
    MOST_TOGETHER = 6, // rows of A that share the decoding of a vector of B
    STRETCH = 1024,    // of those rows, which stays in the first-level cache
    TURNS = 32,        // whose results are stored together
    PREFETCHED_BYTES = 384,
};

// A row from each band, and rows of A. A kernel adds the products of their elements from `first` to `end` to
// the sums. Meanwhile it fetches the bytes from `ahead` of each row, and moves that by `advance` for each
// cache line's worth of work.
typedef struct {
    const char *rows[BANDS];
    const float *a;
    int64_t a_leading, first, end, ahead, advance;
    Vector sums[MOST_TOGETHER][BANDS];
} Dots;

INLINED void fetch_lines(const char *const *rows, int64_t ahead) {
    UNROLLED for (int band = 0; band < BANDS; band++)
        __builtin_prefetch((const void *)((uintptr_t)rows[band] + (uintptr_t)ahead));
}

INLINED void add_vector(Format format, int bands, int together, Vector sums[][BANDS], const char *const *rows,
                        int64_t offset, const float *a, int64_t a_leading) {
    // The operand with fewer vectors stays in registers while the other passes.
    const bool holds_a = together < bands;
    Vector held[BANDS];
    UNROLLED for (int i = 0; i < MIN(together, bands); i++) {
        Vector vector = load_vector(holds_a ? FORMAT_F32 : format,
                                    holds_a ? (const char *)(a + i * a_leading) : rows[i] + offset);
        KEEP_VECTOR(vector);
        held[i] = vector;
    }
    UNROLLED for (int j = 0; j < MAX(together, bands); j++) {
        Vector passing = load_vector(holds_a ? format : FORMAT_F32,
                                     holds_a ? rows[j] + offset : (const char *)(a + j * a_leading));
        if (together > 1)
            KEEP_VECTOR(passing);
        UNROLLED for (int i = 0; i < MIN(together, bands); i++) {
            Vector sum = sums[holds_a ? i : j][holds_a ? j : i] + held[i] * passing;
            KEEP_VECTOR(sum);
            sums[holds_a ? i : j][holds_a ? j : i] = sum;
        }
    }
}

INLINED void add_dots(Format format, int together, Dots *dots) {
    const int bands = together == 1 ? BANDS : together <= 3 ? 4 : 2;
    const int64_t bits = format_bits(format), bytes = LANES * bits / 8, a_leading = dots->a_leading;
    const int64_t start = dots->first * bits / 8, end = dots->end * bits / 8;
    for (int first = 0; first < BANDS; first += bands) {
        Vector sums[MOST_TOGETHER][BANDS];
        const char *rows[BANDS];
        UNROLLED for (int band = 0; band < bands; band++) {
            rows[band] = dots->rows[first + band];
            UNROLLED for (int i = 0; i < together; i++) sums[i][band] = (Vector){0};
        }
        const float *a = dots->a + dots->first;
        for (int64_t offset = start; offset < end; dots->ahead += dots->advance) {
            fetch_lines(together == 1 ? rows : dots->rows, dots->ahead);
            for (const int64_t stop = MIN(offset + LINE_BYTES * BANDS / bands, end); offset < stop;
                 offset += bytes, a += LANES) {
                KEEP_NUMBER(offset);
                add_vector(format, bands, together, sums, rows, offset, a, a_leading);
            }
        }
        UNROLLED for (int i = 0; i < together * bands; i++) {
            Vector *total = &dots->sums[i / bands][first + i % bands];
            if (start > 0)
                sums[i / bands][i % bands] += *total;
            *total = sums[i / bands][i % bands];
        }
    }
}

#define DEFINE_DOTS(together)                                   \
    static void dots_##together(Format format, Dots *dots) {    \
        WITH_CONSTANT_FORMAT(format, add_dots, together, dots); \
    }
DEFINE_DOTS(1)
DEFINE_DOTS(2)
DEFINE_DOTS(3)
DEFINE_DOTS(4)
DEFINE_DOTS(5)
DEFINE_DOTS(6)
static void (*const DOT_KERNELS[])(Format, Dots *) = {NULL, dots_1, dots_2, dots_3, dots_4, dots_5, dots_6};

// The sum of each vector's lanes.
INLINED Eight band_totals(const Vector *sums) {
    Eight pairs[BANDS / 2], fours[2];
    UNROLLED for (int i = 0; i < BANDS / 2; i++) {
        const Eight a = folded(sums[2 * i]), b = folded(sums[2 * i + 1]);
        pairs[i] = SHUFFLE(a, b, 0, 8, 1, 9, 4, 12, 5, 13) + SHUFFLE(a, b, 2, 10, 3, 11, 6, 14, 7, 15);
    }
    UNROLLED for (int i = 0; i < 2; i++) {
        const Eight a = pairs[2 * i], b = pairs[2 * i + 1];
        fours[i] = SHUFFLE(a, b, 0, 1, 8, 9, 4, 5, 12, 13) + SHUFFLE(a, b, 2, 3, 10, 11, 6, 7, 14, 15);
    }
    return SHUFFLE(fours[0], fours[1], 0, 1, 2, 3, 8, 9, 10, 11) +
           SHUFFLE(fours[0], fours[1], 4, 5, 6, 7, 12, 13, 14, 15);
}

// A, with zeros around its rows. A row of B that starts in the middle of a byte is read from the byte's
// start, and has a copy that starts one element later.
typedef struct {
    const Product *product;
    Submatrix b; // as it is stored
    float *a[2];
    int64_t a_leading;
    float totals[MOST_DOT_ROWS]; // of its rows, for the zeros of codes
    FixedPoint fixed[2];
} Staged;

static bool has_half_bytes(Submatrix b) {
    return b.format == FORMAT_CODES_4 && b.leading % 2;
}

static void stage(Staged *staged, float *scratch) {
    const Product *product = staged->product;
    const int64_t leading = staged->a_leading = dots_leading(product->k);
    for (int late = 0; late <= has_half_bytes(staged->b); late++, scratch += product->m * leading) {
        staged->a[late] = scratch;
        for (int64_t i = 0; i < product->m; i++) {
            scratch[i * leading] = 0;
            memset(scratch + i * leading + product->k, 0, (size_t)(leading - product->k) * sizeof(float));
        }
        copy_to_floats(scratch + late, leading, operand_a(product));
        if (product->m == 1 && is_codes(staged->b.format)) {
            staged->fixed[late] =
                staged->b.format == FORMAT_CODES_8
                    ? to_fixed_point(FORMAT_CODES_8, scratch + leading, scratch, product->k)
                    : to_fixed_point(FORMAT_CODES_4, scratch + leading, scratch, product->k + late);
            scratch += leading;
        }
    }
    for (int64_t i = 0; i < product->m && product->codes.bits; i++) {
        Vector sum = {0};
        for (int64_t j = 0; j < product->k; j += LANES)
            sum += *(const Vector *)(staged->a[0] + i * leading + j);
        staged->totals[i] = total_of(sum);
    }
}

// Codes may be read past the end of a row, since A has zeros there. A float there might be a NaN.
static void add_last_floats(Format format, int together, Dots *dots, int64_t k) {
    Vector last[BANDS] = {0};
    const char *rows[BANDS];
    const int64_t first = dots->end, bytes = format_bits(format) / 8;
    for (int band = 0; band < BANDS; band++) {
        rows[band] = dots->rows[band];
        memcpy(&last[band], rows[band] + first * bytes, (size_t)((k - first) * bytes));
        dots->rows[band] = (const char *)((uintptr_t)&last[band] - (uintptr_t)(first * bytes));
    }
    dots->first = first;
    dots->end = first + LANES;
    DOT_KERNELS[together](format, dots);
    memcpy(dots->rows, rows, sizeof rows);
}

INLINED void add_rows(const Staged *staged, Dots *dots, int late, int together) {
    const Format format = staged->b.format;
    const int64_t k = staged->b.columns + late,
                  whole = is_codes(format) ? roundup(k, LANES) : k / LANES * LANES;
    for (dots->end = 0; dots->end < whole;) {
        dots->first = dots->end;
        dots->end = MIN(dots->first + (together == 1 ? MOST_FIXED_ELEMENTS : STRETCH), whole);
        if (staged->fixed[late].halves && format == FORMAT_CODES_8)
            add_fixed_dots(FORMAT_CODES_8, staged->fixed[late], dots->first, dots->end, dots->rows,
                           dots->sums[0]);
        else if (staged->fixed[late].halves)
            add_fixed_dots(FORMAT_CODES_4, staged->fixed[late], dots->first, dots->end, dots->rows,
                           dots->sums[0]);
        else
            DOT_KERNELS[together](format, dots);
    }
    if (whole < k)
        add_last_floats(format, together, dots, k);
}

INLINED void apply_scales(float *restrict sums, const float *scales, const float *zeros, float total,
                          int64_t count) {
    for (int64_t i = 0; i < count; i++)
        sums[i] = (sums[i] - zeros[i] * total) * scales[i];
}

// `rows` are the first of each band.
static void store_results(const Staged *staged, int64_t i, const Eight *results, const int64_t *rows,
                          int64_t turns) {
    const Product *product = staged->product;
    float by_band[BANDS][TURNS];
    copy_turned(
        FORMAT_F32, by_band[0], TURNS,
        (Submatrix){results, FORMAT_F32, .rows = roundup(turns, SQUARE), .columns = BANDS, .leading = BANDS});
    for (int band = 0; band < BANDS; band++) {
        const int64_t row = rows[band];
        if (is_codes(staged->b.format))
            apply_scales(by_band[band], staged->b.codes.scales + row, staged->b.codes.zeros + row,
                         staged->totals[i], turns);
        store_rounded(product->c_dtype,
                      element_at(product->c_dtype, product->c, i * product->c_leading + row), 0,
                      by_band[band], 0, 1, turns);
    }
}

// The last bands overlap, so that all have one length.
static void multiply_bands(const Staged *staged, int64_t first_row, int64_t count, int64_t length) {
    const Submatrix b = staged->b;
    const int m = (int)staged->product->m, groups = howmany(m, MOST_TOGETHER), each = m / groups,
              larger = m % groups;
    const int64_t row_bytes = b.leading * format_bits(b.format) / 8;
    const float unit = staged->fixed[0].halves ? staged->fixed[0].unit : 1;
    Eight results[MOST_DOT_ROWS][TURNS];
    memset(results, 0, (size_t)m * sizeof results[0]);
    Dots dots = {.a_leading = staged->a_leading, .advance = howmany(LINE_BYTES, groups)};
    for (int64_t done = 0; done < length; done += TURNS) {
        const int64_t turns = MIN(TURNS, length - done);
        int64_t rows[BANDS];
        for (int band = 0; band < BANDS; band++) {
            rows[band] = first_row + MIN(band * length, count - length) + done;
            dots.rows[band] = byte_of(b.format, b.start, rows[band] * b.leading);
        }
        for (int64_t turn = 0; turn < turns; turn++) {
            const int late = has_half_bytes(b) && turn % 2;
            // Where the work on a row is long, the whole next row is fetched in that time.
            dots.ahead = m == 1 ? PREFETCHED_BYTES : MAX(row_bytes, PREFETCHED_BYTES);
            for (int i = 0, group = 0; i < m; group++) {
                const int together = each + (group < larger);
                dots.a = staged->a[late] + i * staged->a_leading;
                add_rows(staged, &dots, late, together);
                for (int j = 0; j < together; j++)
                    results[i++][turn] = band_totals(dots.sums[j]) * unit;
            }
            for (int band = 0; band < BANDS; band++)
                dots.rows[band] += row_bytes + late;
        }
        for (int i = 0; i < m; i++)
            store_results(staged, i, results[i], rows, turns);
    }
}

static void multiply(const Product *product, float *scratch) {
    Staged staged = {product, .b = as_stored(operand_b(product))};
    // The rows of a turn all start at the same half of a byte.
    const int64_t unit = has_half_bytes(staged.b) ? 2 : 1, count = product->n / unit * unit;
    const int64_t length = roundup(howmany(count, BANDS), unit);
    for (int64_t ahead = 0; ahead < PREFETCHED_BYTES; ahead += LINE_BYTES)
        for (int64_t row = 0; row < count; row += length)
            __builtin_prefetch(
                (const void *)((uintptr_t)byte_of(staged.b.format, product->b, row * product->b_leading) +
                               (uintptr_t)ahead));
    stage(&staged, scratch);
    multiply_bands(&staged, 0, count, length);
    if (count < product->n)
        multiply_bands(&staged, count, 1, 1);
}

// Codes whose scale changes along a row are unpacked, as many rows at a time as the second-level cache holds.
static void multiply_runs(const Product *product, float *scratch) {
    enum { ROOM = TILED_SCRATCH_BYTES / sizeof(float) / 4, CACHED = 1 << 16 };
    const int64_t k = product->k, leading = roundup(k, LANES);
    const int64_t most = MIN(MAX(CACHED / leading / BANDS, 1) * BANDS, ROOM / leading);
    float *unpacked = scratch + (int64_t)3 * ROOM;
    Product part = *product;
    part.b = unpacked;
    part.b_dtype = DTYPE_F32;
    part.b_leading = leading;
    part.codes = (Codes){0};
    for (int64_t row = 0; row < product->n; row += most) {
        part.n = MIN(most, product->n - row);
        part.c = element_at(part.c_dtype, product->c, row);
        copy_runs(unpacked, leading, turned(part_of(operand_b(product), 0, row, k, most)));
        multiply(&part, scratch);
    }
}

void DOTS_MULTIPLY(const Product *product, float *scratch) {
    (product->codes.run ? multiply_runs : multiply)(product, scratch);
}
