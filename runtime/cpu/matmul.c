#include "runtime/cpu/matmul.h"

#include "runtime/cpu/skinny.h"
#include "support/library.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <sys/param.h>

// A thread's share is a multiple of this many rows or columns, which suits the library's tiles.
enum { STRIP = 48, MULTIPLY_ADDS_PER_ELEMENT = 32 };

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
    static const Library library = {"oneDNN", "the cpu device needs it for matmuls: apt install libdnnl-dev",
                                    files, symbols, COUNT_OF(symbols)};
    OneDnn *onednn = NEW(context, OneDnn);
    onednn->path = library_load(context, &library, onednn);
    void *handle = dlopen(onednn->path, RTLD_NOW | RTLD_NOLOAD);
    if (handle) {
        *(void **)&onednn->omp_set_num_threads = dlsym(handle, "omp_set_num_threads");
        dlclose(handle);
    }
    return onednn;
}

const char *onednn_describe(Context *context) {
    const OneDnn *onednn = onednn_load(context);
    const OneDnnVersion *version = onednn->dnnl_version();
    return format_string(context, "%d.%d.%d (%s)", version->major, version->minor, version->patch,
                         onednn->path);
}

typedef struct {
    const OneDnn *onednn;
    const Command *command;
    bool by_rows;
    int64_t strips; // of one matrix
    atomic_int status;
} Product;

static void multiply_part(Product *product, int64_t matrix, int64_t start, int64_t end) {
    const Step *step = product->command->step;
    const int64_t *sizes = product->command->sizes;
    int64_t m = sizes[MATMUL_M], n = sizes[MATMUL_N], a_leading = sizes[MATMUL_A_LEADING],
            b_leading = sizes[MATMUL_B_LEADING];
    const float *a = (const float *)product->command->addresses[0] + matrix * sizes[MATMUL_A_STRIDE];
    const float *b = (const float *)product->command->addresses[1] + matrix * sizes[MATMUL_B_STRIDE];
    float *c = (float *)product->command->addresses[2] + matrix * m * n;
    if (product->by_rows) {
        a += start * (step->transpose_a ? 1 : a_leading);
        c += start * n;
        m = MIN(end, m) - start;
    } else {
        b += start * (step->transpose_b ? b_leading : 1);
        c += start;
        n = MIN(end, n) - start;
    }
    if (sizes[MATMUL_M] <= MOST_SKINNY_ROWS && !step->transpose_a) {
        skinny_multiply(&(SkinnyProduct){a, b, c, m, n, sizes[MATMUL_K], a_leading, b_leading,
                                         sizes[MATMUL_N], step->transpose_b});
        return;
    }
    for (int64_t column = 0; column < n; column += COLUMNS_PER_CALL) {
        int status = product->onednn->dnnl_sgemm(step->transpose_a ? 'T' : 'N', step->transpose_b ? 'T' : 'N',
                                                 m, MIN(COLUMNS_PER_CALL, n - column), sizes[MATMUL_K], 1, a,
                                                 a_leading, b + column * (step->transpose_b ? b_leading : 1),
                                                 b_leading, 0, c + column, sizes[MATMUL_N]);
        if (status != 0)
            product->status = status;
    }
}

static void multiply_strips(void *argument, int64_t first, int64_t end) {
    Product *product = argument;
    if (product->onednn->omp_set_num_threads)
        product->onednn->omp_set_num_threads(1);
    while (first < end) {
        int64_t strip = first % product->strips, count = MIN(product->strips - strip, end - first);
        multiply_part(product, first / product->strips, strip * STRIP, (strip + count) * STRIP);
        first += count;
    }
}

// A skinny product is bound by reading its other operand, so it costs as much as a wider one.
Items matmul_items(const int64_t *sizes) {
    int64_t m = sizes[MATMUL_M], n = sizes[MATMUL_N];
    double cost =
        (double)STRIP * (double)sizes[MATMUL_K] * (double)MAX(MIN(m, n), 16) / MULTIPLY_ADDS_PER_ELEMENT;
    return (Items){sizes[MATMUL_BATCH] * howmany(MAX(m, n), STRIP), cost};
}

void cpu_matmul(Context *context, const OneDnn *onednn, Pool *pool, const Command *command) {
    int64_t batch = command->sizes[MATMUL_BATCH], m = command->sizes[MATMUL_M], n = command->sizes[MATMUL_N];
    int64_t k = command->sizes[MATMUL_K];
    if (batch * m * n == 0)
        return;
    if (k == 0) {
        memset((void *)command->addresses[2], 0, (size_t)(batch * m * n) * sizeof(float));
        return;
    }
    Items items = matmul_items(command->sizes);
    Product product = {.onednn = onednn, .command = command, .by_rows = m > n, .strips = items.count / batch};
    pool_deal(pool, items.count, items.cost, multiply_strips, &product);
    if (product.status != 0)
        throw_error(context, "oneDNN's sgemm failed with status %d for the matmul at %s", product.status,
                    command->step->site);
}
