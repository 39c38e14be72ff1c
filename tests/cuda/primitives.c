// The prelude's functions and block reductions, against libm in double precision; and the ways to launch a
// kernel.
#include "tests/cuda/steps.h"

#include "runtime/cuda/libraries.h"

#include <float.h>
#include <math.h>

static const KernelEntry KERNELS[] = {{"functions", .block_threads = 64},
                                      {"reduce_32", .block_threads = 32},
                                      {"reduce_96", .block_threads = 96},
                                      {"reduce_1024", .block_threads = 1024}};

static Rig *open_primitives(Context *context) {
    return rig_open(
        context,
        (RigSetup){.source = primitives_source, .kernels = KERNELS, .kernel_count = COUNT_OF(KERNELS)});
}

static void run_functions(RigRank *rank, const void *unused) {
    static const char *const names[] = {"exp", "log", "sqrt", "rsqrt", "tanh",
                                        "erf", "sin", "cos",  "pow",   "infinity"};
    static const float corners[] = {0,      1,      -1,    88,       89,        -100, 1e-30f,
                                    1e-40f, 131071, 1e30f, INFINITY, -INFINITY, NAN};
    enum { COUNT = 1000, BYTES = COUNT * sizeof(float), LARGEST_ULPS = 4 }; // CUDA's bound for powf
    (void)unused;
    float *x = random_floats(rank->context, &rank->seed, COUNT),
          *y = random_floats(rank->context, &rank->seed, COUNT);
    for (int i = 0; i < COUNT; i++)
        x[i] = i < COUNT_OF(corners) ? corners[i] : ldexpf(x[i], i % 12 - 5);
    DevicePointer addresses[] = {rig_put(rank, x, BYTES, 0), rig_put(rank, y, BYTES, 0),
                                 rig_blank(rank, COUNT_OF(names) * BYTES, 0)};
    int64_t nothing[] = {0, 1, COUNT}, sizes[] = {3, 1, COUNT};
    Step step = {.kind = STEP_KERNEL};
    RIG_STEP(rank, step, addresses, nothing);
    require_close(rank->context, "a kernel with no items", 0, *(float *)rig_fetch(rank, addresses[2], 4), NAN,
                  0);
    RIG_STEP(rank, step, addresses, sizes);
    const float *got = rig_fetch(rank, addresses[2], COUNT_OF(names) * BYTES);
    for (int i = 0; i < COUNT; i++) {
        double v = x[i];
        double expected[] = {exp(v), log(v), sqrt(v), 1 / sqrt(v),  tanh(v),
                             erf(v), sin(v), cos(v),  pow(v, y[i]), -INFINITY};
        for (int row = 0; row < COUNT_OF(names); row++) {
            double wanted = expected[row] > FLT_MAX ? INFINITY : expected[row];
            require_close(rank->context, names[row], i, got[row * COUNT + i], wanted,
                          LARGEST_ULPS * fmax(FLT_EPSILON * fabs(wanted), FLT_TRUE_MIN));
        }
    }
}

const char *check_functions(Context *context, int variant) {
    (void)variant;
    rig_run(open_primitives(context), run_functions, NULL);
    return NULL;
}

static void check_row(Context *context, int threads, const float *floats, const int64_t *integers,
                      const float *float_out, const int64_t *integer_out) {
    double sum = 0, magnitude = 0, max = -INFINITY;
    int64_t integer_sum = 0, integer_max = INT64_MIN;
    for (int i = 0; i < threads; i++) {
        sum += floats[i];
        magnitude += fabsf(floats[i]);
        max = floats[i] > max || isnan(floats[i]) ? floats[i] : max;
        integer_sum += integers[i];
        integer_max = integers[i] > integer_max ? integers[i] : integer_max;
    }
    require_close(context, "a block's sum", 0, float_out[0], sum, 4 * FLT_EPSILON * magnitude);
    for (int i = 0; i < threads; i++) {
        require_close(context, "each thread's copy of the sum", i, float_out[2 * i], float_out[0], 0);
        require_close(context, "a block's maximum", i, float_out[2 * i + 1], max, 0);
        if (integer_out[2 * i] != integer_sum || integer_out[2 * i + 1] != integer_max)
            throw_error(context, "thread %d of %d has a wrong sum or maximum of integers", i, threads);
    }
}

static void run_reductions(RigRank *rank, const void *argument) {
    enum { ROWS = 7, BLOCKS = 2 };
    const KernelEntry *kernel = argument;
    int64_t threads = kernel->block_threads, count = ROWS * threads;
    float *floats = random_floats(rank->context, &rank->seed, count);
    int64_t *integers = NEW_ARRAY(rank->context, int64_t, count);
    for (int64_t i = 0; i < count; i++)
        integers[i] = (int64_t)ldexp(floats[i] - (i < threads ? 1.0 : 0.0), 52) + i % 7;
    // A row below zero, a row of -infinity, and a NaN at each end of a row.
    for (int64_t i = 0; i < threads; i++) {
        floats[i] -= 2;
        floats[threads + i] = -INFINITY;
    }
    floats[2 * threads] = floats[4 * threads - 1] = NAN;
    DevicePointer addresses[] = {rig_put(rank, floats, 4 * count, 0), rig_put(rank, integers, 8 * count, 0),
                                 rig_blank(rank, 8 * count, 0), rig_blank(rank, 16 * count, 0)};
    int64_t sizes[] = {BLOCKS, 1, ROWS};
    Step step = {.kind = STEP_KERNEL, .kernel.entry = (int)(kernel - KERNELS)};
    RIG_STEP(rank, step, addresses, sizes);
    const float *float_out = rig_fetch(rank, addresses[2], 8 * count);
    const int64_t *integer_out = rig_fetch(rank, addresses[3], 16 * count);
    for (int64_t i = 0; i < count; i += threads)
        check_row(rank->context, (int)threads, floats + i, integers + i, float_out + 2 * i,
                  integer_out + 2 * i);
}

const char *check_reductions(Context *context, int variant) {
    (void)variant;
    Rig *rig = open_primitives(context);
    for (int i = 1; i < COUNT_OF(KERNELS); i++)
        rig_run(rig, run_reductions, &KERNELS[i]);
    return NULL;
}

// More than a block gets unasked, and more blocks than any GPU runs at once.
enum { MUCH_SHARED_BYTES = 50 << 10, MANY_ITEMS = 10001 };

static const KernelEntry LAUNCHES[] = {
    {"grid_size", 32, .shared_bytes = MUCH_SHARED_BYTES},
    {"grid_size", 32, .is_cooperative = true},
    {"grid_size", 32, .shared_bytes = MUCH_SHARED_BYTES, .cluster_blocks = 4},
};

static void run_launch(RigRank *rank, const void *argument) {
    const KernelEntry *kernel = argument;
    int64_t items = kernel->is_cooperative ? MANY_ITEMS : 5;
    DevicePointer addresses[] = {rig_blank(rank, 8 * items, 0)};
    int64_t nothing[] = {0, 1, 0, -1}, sizes[] = {items, 1, items, kernel->shared_bytes / 8 - 1};
    Step step = {.kind = STEP_KERNEL, .kernel.entry = (int)(kernel - LAUNCHES)};
    RIG_STEP(rank, step, addresses, nothing);
    RIG_STEP(rank, step, addresses, sizes);
    const int64_t *got = rig_fetch(rank, addresses[0], 8 * items);
    if (kernel->is_cooperative && (got[0] < 1 || got[0] >= items))
        throw_error(rank->context, "a cooperative launch had %lld blocks", (long long)got[0]);
    int64_t blocks = kernel->is_cooperative ? got[0] : kernel->cluster_blocks ? 8 : items;
    for (int64_t i = 0; i < items; i++)
        require_close(rank->context, "the size of a grid", i, (double)got[i], (double)blocks, 0);
}

const char *check_launches(Context *context, int variant) {
    (void)variant;
    int major = driver_gpu_facts(context, driver_load(context), 0).major;
    if (major < 7)
        return "the GPU has no more than 48 KiB of shared memory for a block";
    Rig *rig = rig_open(
        context,
        (RigSetup){.source = primitives_source, .kernels = LAUNCHES, .kernel_count = COUNT_OF(LAUNCHES)});
    for (int i = 0; i < COUNT_OF(LAUNCHES); i++)
        if (major >= 9 || !LAUNCHES[i].cluster_blocks)
            rig_run(rig, run_launch, &LAUNCHES[i]);
    return NULL;
}
