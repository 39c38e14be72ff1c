// A generated kernel that reduces columns, where the threads of a block share each column.
#include "tests/cuda/bench.h"
#include "tests/cuda/steps.h"

#include <float.h>
#include <math.h>

enum { HEIGHT, WIDTH, BLOCKS, CASE_FIELDS };
enum { X, LARGEST, SHIFTED, SUM, TENSORS };

static const int64_t CASES[][CASE_FIELDS] = {{1, 1, 0}, {0, 5, 0}, {5, 0, 0}, {7, 32, 0}, {1000, 70, 2}};

typedef struct {
    const Executable *executable;
    View views[TENSORS];
    const int64_t *test;
} Columns;

// Two passes: each column's maximum, and then the differences from it, with their sum.
static Columns emit_columns(Context *context, Target target) {
    static const OpType subtract = {.expression = "$0 - $1"};
    Emitter *emitter = bench_start(context, target);
    Size height = bench_dim(emitter), width = bench_dim(emitter);
    Shape shape = {2, {height, width}};
    Columns made = {0};
    View accesses[TENSORS];
    for (int i = 0; i < TENSORS; i++) {
        made.views[i] = emit_buffer(emitter, DTYPE_F32, i == X || i == SHIFTED ? shape : (Shape){1, {width}});
        accesses[i] = view_broadcast(made.views[i], &shape);
    }
    Node nodes[TENSORS] = {
        [X] = {.kind = NODE_LOAD, .access = X},
        [LARGEST] = {.kind = NODE_REDUCE, .type = &op_reduce_max, .operand_count = 1, .operands = {X}},
        [SHIFTED] = {.kind = NODE_APPLY, .type = &subtract, .operand_count = 2, .operands = {X, LARGEST}},
        [SUM] = {.kind = NODE_REDUCE, .type = &op_reduce_sum, .operand_count = 1, .operands = {SHIFTED}},
    };
    Store stores[] = {{.access = LARGEST, .node = LARGEST},
                      {.access = SHIFTED, .node = SHIFTED},
                      {.access = SUM, .node = SUM}};
    Kernel kernel = {.domain = shape,
                     .accesses = {accesses, TENSORS, TENSORS},
                     .nodes = {nodes, TENSORS, TENSORS},
                     .stores = {stores, COUNT_OF(stores), COUNT_OF(stores)}};
    emit_kernel(emitter, &kernel, 1U << HEIGHT);
    made.executable = bench_finish(emitter);
    return made;
}

const char *column_sums_source(Context *context) {
    return emit_columns(context, TARGET_CUDA).executable->source;
}

static void run_columns(RigRank *rank, const void *argument) {
    const Columns *columns = argument;
    int64_t width = columns->test[WIDTH], count = columns->test[HEIGHT] * width;
    float *x = random_floats(rank->context, &rank->seed, count);
    for (int64_t i = 0; i < count; i++)
        x[i] = i == 200 ? NAN : x[i] - 2;
    Launch launch = launch_start(rank, columns->executable, columns->test);
    launch.most_blocks = columns->test[BLOCKS];
    launch_put(&launch, columns->views[X], x);
    launch_steps(&launch, 0, 1);
    const float *got[TENSORS];
    for (int i = 0; i < TENSORS; i++)
        got[i] = launch_fetch(&launch, columns->views[i]);
    for (int64_t column = 0; column < width; column++) {
        float largest = -INFINITY;
        double sum = 0;
        for (int64_t i = column; i < count; i += width)
            largest = x[i] > largest || isnan(x[i]) ? x[i] : largest;
        for (int64_t i = column; i < count; i += width) {
            require_close(rank->context, "a difference", i, got[SHIFTED][i], x[i] - largest, 0);
            sum += x[i] - largest;
        }
        require_close(rank->context, "a column's maximum", column, got[LARGEST][column], largest, 0);
        require_close(rank->context, "a column's sum", column, got[SUM][column], sum,
                      4 * FLT_EPSILON * fabs(sum));
    }
}

const char *check_column_sums(Context *context, int target) {
    Columns columns = emit_columns(context, (Target)target);
    Rig *rig = rig_open(context, (RigSetup){.executable = columns.executable});
    for (int i = 0; i < COUNT_OF(CASES); i++) {
        columns.test = CASES[i];
        rig_run(rig, run_columns, &columns);
    }
    return NULL;
}
