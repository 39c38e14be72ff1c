// Generated kernels in each way that threads can divide them, against plain loops.
#include "tests/cuda/bench.h"
#include "tests/cuda/steps.h"

#include <float.h>
#include <math.h>

enum { HEIGHT, WIDTH, DIMS, VARIANT = DIMS, BLOCKS, CASE_FIELDS };
enum { X, BIAS, LARGEST, SHIFTED, SUM, TENSORS };

// Each subtracts something from a matrix, and stores the differences.
typedef enum {
    ELEMENTWISE, // a bias for each column
    ONE_PASS,    // likewise; it also gives the matrix's maxima and the differences' sums
    TWO_PASSES,  // the maxima; it also gives those and the sums
} Work;

typedef struct {
    Work work;
    int reduced;   // HEIGHT or WIDTH
    int64_t width; // or 0 for the dim
    DType dtype;   // of the two matrices, which have padded rows in 16 bits
} Variant;

static const Variant VARIANTS[] = {
    {TWO_PASSES, HEIGHT, 0, DTYPE_F32},    {TWO_PASSES, HEIGHT, 136, DTYPE_F32},
    {ONE_PASS, HEIGHT, 0, DTYPE_F32},      {ONE_PASS, HEIGHT, 264, DTYPE_BF16},
    {TWO_PASSES, WIDTH, 24, DTYPE_F32},    {TWO_PASSES, WIDTH, 328, DTYPE_F32},
    {TWO_PASSES, WIDTH, 0, DTYPE_F16},     {ELEMENTWISE, WIDTH, 0, DTYPE_BF16},
    {TWO_PASSES, WIDTH, 257, DTYPE_F32},   {ELEMENTWISE, WIDTH, 0, DTYPE_F32},
    {ELEMENTWISE, WIDTH, 384, DTYPE_BF16},
};

static const int64_t CASES[][CASE_FIELDS] = {
    {1, 1, 0, 0},   {0, 5, 0, 0},    {5, 0, 0, 0},     {7, 32, 0, 0},    {1000, 70, 0, 2}, {70, 136, 1, 0},
    {0, 5, 2, 0},   {128, 3, 2, 0},  {300, 40, 2, 3},  {257, 264, 3, 0}, {37, 24, 4, 2},   {3, 328, 5, 2},
    {2, 5, 6, 0},   {2, 4099, 6, 1}, {3, 64, 7, 0},    {40, 131, 7, 2},  {5, 257, 8, 0},   {5, 1, 9, 0},
    {9, 131, 9, 1}, {3, 6, 9, 0},    {23, 384, 10, 2},
};

typedef struct {
    View views[TENSORS];
    int first_step, end_step;
} Form;

typedef struct {
    const Executable *executable;
    Form forms[COUNT_OF(VARIANTS)];
    const int64_t *test;
} Suite;

static Form emit_form(Emitter *emitter, const Size *dims, const Variant *variant) {
    static const OpType subtract = {.expression = "$0 - $1"};
    Size one = size_constant(emitter->sizes, 1);
    Shape shape = {
        2, {dims[HEIGHT], variant->width ? size_constant(emitter->sizes, variant->width) : dims[WIDTH]}};
    DType dtype = variant->dtype;
    Form form = {.first_step = emitter->executable->steps.count};
    View accesses[TENSORS];
    for (int i = 0; i < TENSORS; i++) {
        if (i == X || i == SHIFTED)
            form.views[i] = (dtype == DTYPE_F32 ? emit_buffer : emit_padded_buffer)(emitter, dtype, shape);
        else
            form.views[i] = emit_buffer(emitter, DTYPE_F32,
                                        shape_with(shape, i == BIAS ? HEIGHT : variant->reduced, one));
        accesses[i] = view_broadcast(form.views[i], &shape);
    }
    KernelNode nodes[TENSORS] = {
        [X] = {.kind = NODE_LOAD, .access = X},
        [BIAS] = {.kind = NODE_LOAD, .access = BIAS},
        [LARGEST] = {.kind = NODE_REDUCE, .type = &op_reduce_max, .operand_count = 1, .operands = {X}},
        [SHIFTED] = {.kind = NODE_APPLY,
                     .type = &subtract,
                     .operand_count = 2,
                     .operands = {X, variant->work == TWO_PASSES ? LARGEST : BIAS}},
        [SUM] = {.kind = NODE_REDUCE, .type = &op_reduce_sum, .operand_count = 1, .operands = {SHIFTED}},
    };
    Store stores[] = {{.access = SHIFTED, .node = SHIFTED},
                      {.access = LARGEST, .node = LARGEST},
                      {.access = SUM, .node = SUM}};
    bool reduces = variant->work != ELEMENTWISE;
    if (!reduces)
        nodes[LARGEST] = nodes[SUM] = (KernelNode){.kind = NODE_CONSTANT};
    Kernel kernel = {.domain = shape,
                     .accesses = {accesses, TENSORS, TENSORS},
                     .nodes = {nodes, TENSORS, TENSORS},
                     .stores = {stores, reduces ? COUNT_OF(stores) : 1, COUNT_OF(stores)}};
    emit_kernel(emitter, &kernel, (unsigned)reduces << variant->reduced);
    form.end_step = emitter->executable->steps.count;
    return form;
}

static Suite *emit_suite(Context *context, Target target) {
    Emitter *emitter = bench_start(context, target);
    Size dims[DIMS];
    for (int i = 0; i < DIMS; i++)
        dims[i] = bench_dim(emitter);
    Suite *suite = NEW(context, Suite);
    for (int i = 0; i < COUNT_OF(VARIANTS); i++)
        suite->forms[i] = emit_form(emitter, dims, &VARIANTS[i]);
    suite->executable = bench_finish(emitter);
    return suite;
}

const char *layouts_source(Context *context) {
    return emit_suite(context, TARGET_CUDA)->executable->source;
}

static void run_case(RigRank *rank, const void *argument) {
    const Suite *suite = argument;
    const int64_t *test = suite->test;
    const Variant *variant = &VARIANTS[test[VARIANT]];
    const Form *form = &suite->forms[test[VARIANT]];
    DType dtype = form->views[X].dtype;
    int64_t width = test[WIDTH], count = test[HEIGHT] * width;
    float *x = random_floats(rank->context, &rank->seed, count);
    for (int64_t i = 0; i < count; i++)
        x[i] = i == 200 ? NAN : round_to(dtype, x[i] - 2);
    const float *bias = random_floats(rank->context, &rank->seed, width), *got[TENSORS];
    Launch launch = launch_start(rank, suite->executable, test);
    launch.most_blocks = test[BLOCKS];
    launch_put_view(&launch, form->views[X], x);
    launch_put_view(&launch, form->views[BIAS], bias);
    launch_steps(&launch, form->first_step, form->end_step);
    for (int i = 0; i < TENSORS; i++)
        got[i] = launch_fetch_view(&launch, form->views[i]);

    const int64_t strides[] = {[HEIGHT] = width, [WIDTH] = 1};
    int along = variant->reduced, across = along == HEIGHT ? WIDTH : HEIGHT;
    for (int64_t line = 0; line < test[across]; line++) {
        int64_t first = line * strides[across], end = first + test[along] * strides[along];
        float largest = -INFINITY;
        double sum = 0;
        for (int64_t i = first; i < end; i += strides[along])
            largest = x[i] > largest || isnan(x[i]) ? x[i] : largest;
        for (int64_t i = first; i < end; i += strides[along]) {
            float difference = x[i] - (variant->work == TWO_PASSES ? largest : bias[i % width]);
            require_close(rank->context, "a difference", i, got[SHIFTED][i], round_to(dtype, difference), 0);
            sum += difference;
        }
        if (variant->work == ELEMENTWISE)
            continue;
        require_close(rank->context, "a maximum", line, got[LARGEST][line], largest, 0);
        require_close(rank->context, "a sum", line, got[SUM][line], sum, 4 * FLT_EPSILON * fabs(sum));
    }
}

const char *check_layouts(Context *context, int target) {
    Suite *suite = emit_suite(context, (Target)target);
    Rig *rig = rig_open(context, (RigSetup){.executable = suite->executable});
    for (int i = 0; i < COUNT_OF(CASES); i++) {
        suite->test = CASES[i];
        rig_run(rig, run_case, suite);
    }
    return NULL;
}
