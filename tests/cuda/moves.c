// Kernels that only move numbers: transposes, padded rows made dense, and rows taken from a table or put into
// one.
#include "tests/cuda/bench.h"
#include "tests/cuda/steps.h"

enum { COUNT = 3, TABLE_ROWS = 4, ODD_WIDTH = 131 };

static const int64_t IDS[COUNT] = {3, TABLE_ROWS, 1};

// A transpose takes COUNT matrices of this size, and the table has rows of this width.
static const struct {
    DType from, to;
    int64_t height, width;
} VARIANTS[] = {
    {DTYPE_F32, DTYPE_F32, 20, 48},
    {DTYPE_BF16, DTYPE_BF16, 16, 24},
    {DTYPE_BF16, DTYPE_F32, 12, 8},
    {DTYPE_F32, DTYPE_F32, 8, 6},
};

typedef struct {
    View matrices, transposed, table, ids, taken, filled, padded, dense;
    int first_step, end_step;
} Form;

typedef struct {
    const Executable *executable;
    Form forms[COUNT_OF(VARIANTS)];
    int index; // of the variant to run
} Suite;

static void emit_take(Emitter *emitter, View taken, View table, View ids) {
    KernelNode nodes[] = {
        {NODE_LOAD, DTYPE_I64, .access = 0},
        {NODE_TAKE, .operand_count = 1, .access = 1, table.shape.sizes[0], table.strides[0]}};
    table.shape.sizes[0] = size_constant(emitter->sizes, 1);
    View accesses[] = {view_broadcast(ids, &taken.shape), view_broadcast(table, &taken.shape), taken};
    Kernel kernel = {taken.shape, .accesses = {accesses, 3, 3}, .nodes = {nodes, 2, 2},
                     .stores = {&(Store){.access = 2, .node = 1}, 1, 1}};
    emit_kernel(emitter, &kernel, 0);
}

static Form emit_form(Emitter *emitter, Size count, int index) {
    SizeTable *sizes = emitter->sizes;
    DType from = VARIANTS[index].from, to = VARIANTS[index].to;
    Size height = size_constant(sizes, VARIANTS[index].height),
         width = size_constant(sizes, VARIANTS[index].width);
    Form form = {.first_step = emitter->executable->steps.count};
    form.matrices = emit_buffer(emitter, from, (Shape){3, {count, height, width}});
    form.transposed = emit_buffer(emitter, to, (Shape){3, {count, width, height}});
    form.table = emit_buffer(emitter, from, (Shape){2, {size_constant(sizes, TABLE_ROWS), width}});
    form.ids = emit_buffer(emitter, DTYPE_I64, (Shape){2, {count, size_constant(sizes, 1)}});
    form.taken = emit_buffer(emitter, to, (Shape){2, {count, width}});
    form.filled = emit_buffer(emitter, from, form.table.shape);
    emit_copy(emitter, form.transposed, view_transpose(form.matrices, 1, 2));
    emit_take(emitter, form.taken, form.table, form.ids);
    emit_put(emitter, form.filled, 0, form.ids, form.taken);
    form.padded = emit_padded_buffer(emitter, from, (Shape){2, {count, size_constant(sizes, ODD_WIDTH)}});
    form.dense = emit_copy_as(emitter, form.padded, dtype_computed(form.padded.dtype));
    form.end_step = emitter->executable->steps.count;
    return form;
}

static Suite *emit_suite(Context *context, Target target, unsigned disabled_tunings) {
    Emitter *emitter = bench_start(context, target);
    emitter->executable->strategy.disabled_tunings = disabled_tunings;
    Size count = bench_dim(emitter);
    Suite *suite = NEW(context, Suite);
    for (int i = 0; i < COUNT_OF(VARIANTS); i++)
        suite->forms[i] = emit_form(emitter, count, i);
    suite->executable = bench_finish(emitter);
    return suite;
}

const char *moves_source(Context *context, unsigned disabled_tunings) {
    return emit_suite(context, TARGET_CUDA, disabled_tunings)->executable->source;
}

static const float *put_random(Launch *launch, View view) {
    int64_t count = launch_elements(launch, view);
    float *values = random_floats(launch->rank->context, &launch->rank->seed, count);
    for (int64_t i = 0; i < count; i++)
        values[i] = round_to(view.dtype, values[i]);
    launch_put_view(launch, view, values);
    return values;
}

static void run_variant(RigRank *rank, const void *argument) {
    const Suite *suite = argument;
    const Form *form = &suite->forms[suite->index];
    int64_t height = VARIANTS[suite->index].height, width = VARIANTS[suite->index].width;
    Launch launch = launch_start(rank, suite->executable, (int64_t[]){COUNT});
    const float *matrices = put_random(&launch, form->matrices), *table = put_random(&launch, form->table);
    const float *before = put_random(&launch, form->filled), *padded = put_random(&launch, form->padded);
    launch_put_integers(&launch, form->ids, IDS);
    launch_steps(&launch, form->first_step, form->end_step);
    const float *restored = launch_fetch_view(&launch, view_transpose(form->transposed, 1, 2));
    for (int64_t i = 0; i < COUNT * height * width; i++)
        require_close(rank->context, "a transpose", i, restored[i], matrices[i], 0);
    const float *dense = launch_fetch(&launch, form->dense);
    for (int i = 0; i < COUNT * ODD_WIDTH; i++)
        require_close(rank->context, "a dense copy", i, dense[i], padded[i], 0);
    const float *taken = launch_fetch_view(&launch, form->taken),
                *filled = launch_fetch_view(&launch, form->filled);
    for (int64_t i = 0; i < COUNT * width; i++) {
        int64_t id = IDS[i / width];
        require_close(rank->context, "a taken row", i, taken[i],
                      id < TABLE_ROWS ? table[id * width + i % width] : 0, 0);
    }
    for (int64_t i = 0; i < TABLE_ROWS * width; i++) {
        bool is_put = i / width == IDS[0] || i / width == IDS[2];
        require_close(rank->context, "a filled table", i, filled[i], is_put ? table[i] : before[i], 0);
    }
}

const char *check_moves(Context *context, int target) {
    Suite *suite = emit_suite(context, (Target)target, 0);
    Rig *rig = rig_open(context, (RigSetup){.executable = suite->executable});
    for (suite->index = 0; suite->index < COUNT_OF(VARIANTS); suite->index++)
        rig_run(rig, run_variant, suite);
    return NULL;
}
