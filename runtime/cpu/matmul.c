#include "runtime/cpu/cpu.h"

#include "runtime/cpu/eight.h"
#include "runtime/host_memory.h"

#include <sys/param.h>

#ifdef __x86_64__
#include <cpuid.h>
#endif

// A thread's share is a multiple of this many rows or columns, which suits the kernels' tiles.
enum { STRIP = 48, MULTIPLY_ADDS_PER_ELEMENT = 32 };

struct Multiplier {
    const OneDnn *library;
    TiledMultiply *tiled; // if there is no library
    Pool *pool;
    Offer *offer;
    char *scratch; // a stretch for each thread

    const Command *command;
    bool by_rows;
    int64_t strips; // of one matrix
    atomic_int stretches_taken, status;
};

#ifdef __x86_64__
// Older compilers' __builtin_cpu_supports does not know it.
static bool has_f16c(void) {
    unsigned a, b, c, d;
    return __get_cpuid(1, &a, &b, &c, &d) && c & bit_F16C;
}
#endif

static TiledMultiply *own_kernel(void) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl"))
        return tiled_multiply_avx512;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && has_f16c())
        return tiled_multiply_avx2;
#endif
    return NULL;
}

const OneDnn *matmul_library(Context *context, bool wants_own) {
    return wants_own && own_kernel() ? NULL : onednn_load(context);
}

Multiplier *multiplier_create(Context *context, const OneDnn *library, Pool *pool, Offer *offer) {
    Multiplier *multiplier = NEW(context, Multiplier);
    *multiplier =
        (Multiplier){library, own_kernel(), pool, offer,
                     .scratch = host_allocate(context, (int64_t)pool_threads(pool) * TILED_SCRATCH_BYTES)};
    return multiplier;
}

void multiplier_help(Multiplier *multiplier, Offer *other) {
    offer_arrive(multiplier->offer, other, (float *)multiplier->scratch);
}

// The rows or columns from `start` to `end` of one matrix of the batch.
static Product part_of(const Multiplier *multiplier, int64_t matrix, int64_t start, int64_t end) {
    const Command *command = multiplier->command;
    const int64_t *sizes = command->sizes, m = sizes[MATMUL_M], n = sizes[MATMUL_N];
    const DType dtype = command->step->dtype, c_dtype = command->step->result_dtype;
    Product part = {
        .a = element_at(dtype, (const void *)command->addresses[0], matrix * sizes[MATMUL_A_STRIDE]),
        .b = element_at(dtype, (const void *)command->addresses[1], matrix * sizes[MATMUL_B_STRIDE]),
        .c = element_at(c_dtype, (void *)command->addresses[2], matrix * m * n),
        .a_dtype = dtype,
        .b_dtype = dtype,
        .c_dtype = c_dtype,
        .m = m,
        .n = n,
        .k = sizes[MATMUL_K],
        .a_leading = sizes[MATMUL_A_LEADING],
        .b_leading = sizes[MATMUL_B_LEADING],
        .c_leading = n,
        .transpose_a = command->step->matmul.transpose_a,
        .transpose_b = command->step->matmul.transpose_b,
        .adds = matmul_keeps_total(command->step, sizes),
    };
    if (multiplier->by_rows) {
        part.a = element_at(dtype, part.a, start * (part.transpose_a ? 1 : part.a_leading));
        part.c = element_at(c_dtype, part.c, start * n);
        part.m = MIN(end, m) - start;
    } else {
        part.b = element_at(dtype, part.b, start * (part.transpose_b ? part.b_leading : 1));
        part.c = element_at(c_dtype, part.c, start);
        part.n = MIN(end, n) - start;
    }
    return part;
}

static void multiply_strips(void *argument, int64_t first, int64_t end) {
    Multiplier *multiplier = argument;
    float *scratch =
        (float *)(multiplier->scratch + (int64_t)multiplier->stretches_taken++ * TILED_SCRATCH_BYTES);
    for (int64_t count = 0; first < end; first += count) {
        int64_t strip = first % multiplier->strips;
        count = MIN(multiplier->strips - strip, end - first);
        Product part =
            part_of(multiplier, first / multiplier->strips, strip * STRIP, (strip + count) * STRIP);
        const bool is_f32 = part.b_dtype == DTYPE_F32 && part.c_dtype == DTYPE_F32;
        if (is_f32 && multiplier->command->sizes[MATMUL_M] <= MOST_SKINNY_ROWS && !part.transpose_a &&
            !part.adds)
            skinny_multiply(&part);
        else if (multiplier->library)
            multiplier->status |= onednn_multiply(multiplier->library, &part, scratch);
        else
            multiplier->tiled(&part, scratch, multiplier->offer);
    }
}

// A skinny product is bound by reading its other operand, so it costs as much as a wider one.
Items matmul_items(const int64_t *sizes) {
    int64_t m = sizes[MATMUL_M], n = sizes[MATMUL_N];
    double cost =
        (double)STRIP * (double)sizes[MATMUL_K] * (double)MAX(MIN(m, n), 16) / MULTIPLY_ADDS_PER_ELEMENT;
    return (Items){sizes[MATMUL_BATCH] * howmany(MAX(m, n), STRIP), cost};
}

void cpu_matmul(Context *context, Multiplier *multiplier, const Command *command) {
    int64_t batch = command->sizes[MATMUL_BATCH], m = command->sizes[MATMUL_M], n = command->sizes[MATMUL_N];
    if (batch * m * n == 0)
        return;
    if (command->sizes[MATMUL_K] == 0) {
        if (!matmul_keeps_total(command->step, command->sizes))
            memset((void *)command->addresses[2], 0,
                   (size_t)(batch * m * n * dtype_bytes(command->step->result_dtype)));
        return;
    }
    Items items = matmul_items(command->sizes);
    multiplier->command = command;
    multiplier->by_rows = m > n;
    multiplier->strips = items.count / batch;
    atomic_init(&multiplier->stretches_taken, 0);
    atomic_init(&multiplier->status, 0);
    pool_run(multiplier->pool, items.count, items.cost, multiply_strips, multiplier);
    if (multiplier->status != 0)
        throw_error(context, "oneDNN's sgemm failed with status %d for the matmul at %s", multiplier->status,
                    command->step->site);
}
