// Two passes over rows of real lengths, as a norm's backward kernel and the loss's make them: with sums of
// columns, or in place. The numbers are small integers, so every sum is exact in any order.
#include "tests/cuda/bench.h"
#include "tests/cuda/steps.h"

#include <math.h>

// total = sum(x * weight) over a row, and result = x * total.
enum { X, WEIGHT, RESULT, X_SUMS, RESULT_SUMS, TENSORS };

typedef struct {
    int64_t height, width;
    DType dtype;       // of x and the result
    bool sums_columns; // otherwise the result overwrites x
    int64_t blocks;
} Case;

static const Case CASES[] = {
    // Rows share a warp; take two warps; leave a slot part empty; fill a block; and do not fit in it.
    {77, 64, DTYPE_F32, true, 0},
    {9, 768, DTYPE_BF16, true, 2},
    {5, 1600, DTYPE_F32, true, 0},
    {5, 8192, DTYPE_BF16, true, 0},
    {7, 16388, DTYPE_F32, true, 1},
    // Rows that are not aligned leave the sums to other kernels.
    {5, 771, DTYPE_F32, true, 0},
    {3, 2048, DTYPE_BF16, false, 0},
    {3, 50257, DTYPE_F32, false, 2},
    {2, 50257, DTYPE_F16, false, 0},
    {2, 128256, DTYPE_BF16, false, 1},
};

typedef struct {
    const Case *test;
    const Executable *executable;
    View views[TENSORS];
    int first_step, end_step;
} Form;

static Form emit_form(Emitter *emitter, Size height, const Case *test) {
    Shape shape = {2, {height, size_constant(emitter->sizes, test->width)}};
    Form form = {test, emitter->executable, .first_step = emitter->executable->steps.count};
    View accesses[TENSORS];
    for (int i = 0; i < TENSORS; i++) {
        if (i == RESULT && !test->sums_columns)
            form.views[i] = form.views[X];
        else if (i == X || i == RESULT)
            form.views[i] =
                (test->dtype == DTYPE_F32 ? emit_buffer : emit_padded_buffer)(emitter, test->dtype, shape);
        else
            form.views[i] =
                emit_buffer(emitter, DTYPE_F32, shape_with(shape, 0, size_constant(emitter->sizes, 1)));
        accesses[i] = view_broadcast(form.views[i], &shape);
    }
    enum { TERM = WEIGHT + 1, TOTAL, SCALED, NODES };
    KernelNode nodes[NODES] = {
        [X] = {NODE_LOAD, .access = X},
        [WEIGHT] = {NODE_LOAD, .access = WEIGHT},
        [TERM] = {NODE_APPLY, .type = &op_multiply, 2, {X, WEIGHT}},
        [TOTAL] = {NODE_REDUCE, .type = &op_reduce_sum, 1, {TERM}},
        [SCALED] = {NODE_APPLY, .type = &op_multiply, 2, {X, TOTAL}},
    };
    Store stores[] = {{.access = RESULT, .node = SCALED},
                      {.access = X_SUMS, .node = X, .sums_rows = true},
                      {.access = RESULT_SUMS, .node = SCALED, .sums_rows = true}};
    Kernel kernel = {shape, .accesses = {accesses, test->sums_columns ? TENSORS : X_SUMS, TENSORS},
                     .nodes = {nodes, NODES, NODES},
                     .stores = {stores, test->sums_columns ? COUNT_OF(stores) : 1, COUNT_OF(stores)}};
    emit_kernel(emitter, &kernel, 1U << 1);
    form.end_step = emitter->executable->steps.count;
    return form;
}

static const float *small_integers(RigRank *rank, int64_t count) {
    float *numbers = random_floats(rank->context, &rank->seed, count);
    for (int64_t i = 0; i < count; i++)
        numbers[i] = copysignf(fabsf(numbers[i]) < 0.5f ? 1 : 2, numbers[i]);
    return numbers;
}

static void run_case(RigRank *rank, const void *argument) {
    const Form *form = argument;
    const Case *test = form->test;
    Context *context = rank->context;
    int64_t width = test->width;
    const float *x = small_integers(rank, test->height * width), *weight = small_integers(rank, width),
                *got[TENSORS];
    Launch launch = launch_start(rank, form->executable, &test->height);
    launch.most_blocks = test->blocks;
    launch_put_view(&launch, form->views[X], x);
    launch_put_view(&launch, form->views[WEIGHT], weight);
    launch_steps(&launch, form->first_step, form->end_step);
    for (int i = RESULT; i < TENSORS; i++)
        got[i] = launch_fetch_view(&launch, form->views[i]);

    double *x_sums = NEW_ARRAY(context, double, width), *result_sums = NEW_ARRAY(context, double, width);
    for (int64_t first = 0; first < test->height * width; first += width) {
        double total = 0;
        for (int64_t i = 0; i < width; i++)
            total += x[first + i] * weight[i];
        for (int64_t i = 0; i < width; i++) {
            require_close(context, "a scaled element", first + i, got[RESULT][first + i],
                          round_to(test->dtype, x[first + i] * total), 0);
            x_sums[i] += x[first + i];
            result_sums[i] += x[first + i] * total;
        }
    }
    for (int64_t i = 0; i < width && test->sums_columns; i++) {
        require_close(context, "a column's sum in the first pass", i, got[X_SUMS][i], x_sums[i], 0);
        require_close(context, "a column's sum in the second pass", i, got[RESULT_SUMS][i], result_sums[i],
                      0);
    }
}

const char *check_rows(Context *context, int variant UNUSED) {
    Emitter *emitter = bench_start(context, TARGET_CUDA);
    Size height = bench_dim(emitter);
    Form forms[COUNT_OF(CASES)];
    for (int i = 0; i < COUNT_OF(CASES); i++)
        forms[i] = emit_form(emitter, height, &CASES[i]);
    Rig *rig = rig_open(context, (RigSetup){.executable = bench_finish(emitter)});
    for (int i = 0; i < COUNT_OF(CASES); i++)
        rig_run(rig, run_case, &forms[i]);
    return NULL;
}
