#include "runtime/cpu/submatrix.h"

#include "support/library.h"
#include "support/text.h"

// The library packs all the columns of a call into memory that it allocates. For a whole vocabulary that is
// tens of megabytes of fresh pages each time.
enum { COLUMNS_PER_CALL = 1536 };
// What is not in f32 passes through the scratch, in square blocks of this side.
enum { SIDE = 512, BLOCK = SIDE * SIDE };
_Static_assert(sizeof(float[3][BLOCK]) <= TILED_SCRATCH_BYTES, "a block of each matrix fits in the scratch");

typedef struct {
    int major, minor, patch;
} OneDnnVersion;

// These two are the same in oneDNN 1 to 3, so the build needs no header.
struct OneDnn {
    int (*dnnl_sgemm)(char transpose_a, char transpose_b, int64_t m, int64_t n, int64_t k, float alpha,
                      const float *a, int64_t a_leading, const float *b, int64_t b_leading, float beta,
                      float *c, int64_t c_leading);
    const OneDnnVersion *(*dnnl_version)(void);
    void (*omp_set_num_threads)(int); // if it is built on OpenMP
    const char *path;
};

const OneDnn *onednn_load(Context *context) {
    static const LibrarySymbol symbols[] = {LIBRARY_SYMBOL(OneDnn, dnnl_sgemm)
                                                LIBRARY_SYMBOL(OneDnn, dnnl_version)};
    static const char *const files[] = {"libdnnl.so.3", "libdnnl.so.2", "libdnnl.so", NULL};
    static const Library library = {
        "oneDNN",
        "the cpu device needs it without AVX2, and for --no-tuning own-matmul: apt install libdnnl-dev",
        files, symbols, COUNT_OF(symbols)};
    OneDnn *onednn = NEW(context, OneDnn);
    onednn->path = library_load(context, &library, onednn);
    *(void **)&onednn->omp_set_num_threads = library_symbol_in_use(onednn->path, "omp_set_num_threads");
    return onednn;
}

const char *onednn_describe(Context *context) {
    const OneDnn *onednn = onednn_load(context);
    const OneDnnVersion *version = onednn->dnnl_version();
    return format_string(context, "%d.%d.%d (%s)", version->major, version->minor, version->patch,
                         onednn->path);
}

static Submatrix widened(Submatrix part, float *block) {
    if (part.dtype != DTYPE_F32) {
        copy_to_floats(block, SIDE, as_stored(part));
        part.start = block;
        part.leading = SIDE;
    }
    return part;
}

static int multiply_floats(const OneDnn *onednn, Submatrix a, Submatrix b, float *c, int64_t c_leading,
                           bool adds, float *scratch) {
    const int64_t depth = a.dtype == DTYPE_F32 && b.dtype == DTYPE_F32 ? a.columns : SIDE;
    int status = 0;
    for (int64_t first = 0; first < a.columns && status == 0; first += depth) {
        const Submatrix left = widened(part_of(a, 0, first, a.rows, depth), scratch),
                        right = widened(part_of(b, first, 0, depth, b.columns), scratch + BLOCK);
        status = onednn->dnnl_sgemm(a.transposed ? 'T' : 'N', b.transposed ? 'T' : 'N', a.rows, b.columns,
                                    left.columns, 1, left.start, left.leading, right.start, right.leading,
                                    adds || first > 0, c, c_leading);
    }
    return status;
}

int onednn_multiply(const OneDnn *onednn, const Product *product, float *scratch) {
    if (onednn->omp_set_num_threads)
        onednn->omp_set_num_threads(1);
    const bool rounds = product->c_dtype != DTYPE_F32;
    const bool in_blocks = rounds || product->a_dtype != DTYPE_F32 || product->b_dtype != DTYPE_F32;
    const int64_t rows = in_blocks ? SIDE : product->m, columns = in_blocks ? SIDE : COLUMNS_PER_CALL;
    for (int64_t row = 0; row < product->m; row += rows)
        for (int64_t column = 0; column < product->n; column += columns) {
            const Submatrix a = part_of(operand_a(product), row, 0, rows, product->k),
                            b = part_of(operand_b(product), 0, column, product->k, columns);
            void *c = element_at(product->c_dtype, product->c, row * product->c_leading + column);
            float *sums = rounds ? scratch + (int64_t)2 * BLOCK : c;
            const int status = multiply_floats(onednn, a, b, sums, rounds ? SIDE : product->c_leading,
                                               product->adds, scratch);
            if (status != 0)
                return status;
            if (rounds)
                store_rounded(product->c_dtype, c, product->c_leading, sums, SIDE, a.rows, b.columns);
        }
    return 0;
}
