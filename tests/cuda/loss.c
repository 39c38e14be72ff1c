// The kernel of cross-entropy's maximum and sum of exponentials, against plain loops.
#include "tests/cuda/bench.h"
#include "tests/cuda/steps.h"

#include <float.h>
#include <math.h>

enum { CLASSES, DIMS, VARIANT = DIMS, BLOCKS, CASE_FIELDS };
enum { LOGITS, LARGEST, FLOOR, SHIFT, GAP, TERM, TOTAL, NODES };
// The rows of each case.
enum { PLAIN, FAR_FROM_ZERO, RISING, SOME_HIDDEN, ALL_HIDDEN, WITH_NAN, WITH_INFINITY, ROWS };

static const struct {
    int64_t classes; // or 0 for the dim
    DType dtype;
    unsigned disabled_tunings;
} VARIANTS[] = {
    {0, DTYPE_F32, 0},
    {50257, DTYPE_BF16, 0},
    {5, DTYPE_F32, 0},
    {0, DTYPE_F32, 1U << TUNING_ONE_PASS_LOSS},
};

static const int64_t CASES[][CASE_FIELDS] = {{0, 0, 0},     {2, 0, 0}, {4099, 0, 2},
                                             {50257, 1, 0}, {5, 2, 0}, {131, 3, 0}};

typedef struct {
    View logits, shifts, totals;
    int step;
} Form;

typedef struct {
    const Executable *executable;
    Form forms[COUNT_OF(VARIANTS)];
    const int64_t *test;
} Suite;

static Form emit_form(Emitter *emitter, Size classes, DType dtype) {
    Shape shape = {2, {size_constant(emitter->sizes, ROWS), classes}};
    Form form = {.step = emitter->executable->steps.count};
    form.logits = (dtype == DTYPE_F32 ? emit_buffer : emit_padded_buffer)(emitter, dtype, shape);
    form.shifts = emit_buffer(emitter, DTYPE_F32, shape_with(shape, 1, size_constant(emitter->sizes, 1)));
    form.totals = emit_buffer(emitter, DTYPE_F32, form.shifts.shape);
    View accesses[] = {form.logits, view_broadcast(form.shifts, &shape), view_broadcast(form.totals, &shape)};
    KernelNode nodes[NODES] = {
        [LOGITS] = {NODE_LOAD, .access = 0},
        [LARGEST] = {NODE_REDUCE, .type = &op_reduce_max, 1, {LOGITS}},
        [FLOOR] = {NODE_CONSTANT, .number = -FLT_MAX},
        [SHIFT] = {NODE_APPLY, .type = &op_maximum, 2, {LARGEST, FLOOR}},
        [GAP] = {NODE_APPLY, .type = &op_subtract, 2, {LOGITS, SHIFT}},
        [TERM] = {NODE_APPLY, .type = &op_exp, 1, {GAP}},
        [TOTAL] = {NODE_REDUCE, .type = &op_reduce_sum, 1, {TERM}},
    };
    Store stores[] = {{.access = 1, .node = SHIFT}, {.access = 2, .node = TOTAL}};
    Kernel kernel = {shape, .accesses = {accesses, 3, 3}, .nodes = {nodes, NODES, NODES},
                     .stores = {stores, 2, 2}};
    emit_kernel(emitter, &kernel, 1U << 1);
    return form;
}

static Suite *emit_suite(Context *context, Target target) {
    Emitter *emitter = bench_start(context, target);
    Size dim = bench_dim(emitter);
    Suite *suite = NEW(context, Suite);
    for (int i = 0; i < COUNT_OF(VARIANTS); i++) {
        emitter->executable->strategy.disabled_tunings = VARIANTS[i].disabled_tunings;
        Size classes = VARIANTS[i].classes ? size_constant(emitter->sizes, VARIANTS[i].classes) : dim;
        suite->forms[i] = emit_form(emitter, classes, VARIANTS[i].dtype);
    }
    suite->executable = bench_finish(emitter);
    return suite;
}

static double logit(int64_t row, int64_t class, int64_t classes, float draw) {
    switch (row) {
    case FAR_FROM_ZERO:
        return 8 * draw - 3e4;
    case RISING:
        return 200.0 * (double)class / (double)classes;
    case SOME_HIDDEN:
    case ALL_HIDDEN:
        return row == SOME_HIDDEN && class > classes / 2 ? draw : -INFINITY;
    case WITH_NAN:
    case WITH_INFINITY:
        return class != classes / 3 ? draw : row == WITH_NAN ? NAN : INFINITY;
    default:
        return 8 * draw;
    }
}

static void run_case(RigRank *rank, const void *argument) {
    const Suite *suite = argument;
    const Form *form = &suite->forms[suite->test[VARIANT]];
    int64_t classes = suite->test[CLASSES];
    float *logits = random_floats(rank->context, &rank->seed, ROWS * classes);
    for (int64_t i = 0; i < ROWS * classes; i++)
        logits[i] = round_to(form->logits.dtype, logit(i / classes, i % classes, classes, logits[i]));
    Launch launch = launch_start(rank, suite->executable, suite->test);
    launch.most_blocks = suite->test[BLOCKS];
    launch_put_view(&launch, form->logits, logits);
    launch_steps(&launch, form->step, form->step + 1);
    const float *shifts = launch_fetch(&launch, form->shifts), *totals = launch_fetch(&launch, form->totals);
    for (int64_t row = 0; row < ROWS; row++) {
        const float *own = logits + row * classes;
        double shift = -FLT_MAX, total = 0;
        for (int64_t i = 0; i < classes; i++)
            shift = own[i] > shift || isnan(own[i]) ? own[i] : shift;
        for (int64_t i = 0; i < classes; i++)
            total += exp(own[i] - shift);
        require_close(rank->context, "a row's maximum", row, shifts[row], shift, 0);
        require_close(rank->context, "a sum of exponentials", row, totals[row], total,
                      8 * FLT_EPSILON * total);
    }
}

const char *check_loss(Context *context, int target) {
    Suite *suite = emit_suite(context, (Target)target);
    Rig *rig = rig_open(context, (RigSetup){.executable = suite->executable});
    for (int i = 0; i < COUNT_OF(CASES); i++) {
        suite->test = CASES[i];
        rig_run(rig, run_case, suite);
    }
    return NULL;
}
