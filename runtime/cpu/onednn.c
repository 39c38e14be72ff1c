#include "runtime/cpu/product.h"

#include "support/library.h"
#include "support/text.h"

#include <sys/param.h>

// The library packs all the columns of a call into memory that it allocates. For a whole vocabulary that is
// tens of megabytes of fresh pages each time.
enum { COLUMNS_PER_CALL = 1536 };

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

int onednn_multiply(const OneDnn *onednn, const Product *product) {
    if (onednn->omp_set_num_threads)
        onednn->omp_set_num_threads(1);
    int status = 0;
    for (int64_t column = 0; column < product->n && status == 0; column += COLUMNS_PER_CALL)
        status = onednn->dnnl_sgemm(
            product->transpose_a ? 'T' : 'N', product->transpose_b ? 'T' : 'N', product->m,
            MIN(COLUMNS_PER_CALL, product->n - column), product->k, 1, product->a, product->a_leading,
            product->b + column * (product->transpose_b ? product->b_leading : 1), product->b_leading,
            product->adds, product->c + column, product->c_leading);
    return status;
}
