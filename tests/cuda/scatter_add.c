// The scatter kernel against a loop that adds the same floats in the same order, so every bit must agree.
#include "tests/cuda/bench.h"
#include "tests/cuda/steps.h"

#include <math.h>

// The width and the padding count in units.
enum { TABLE_ROWS, WIDTH, ID_COUNT, PADDING, BLOCKS, UNIT, CASE_FIELDS };
enum { PACK = 4, STRETCH = 256 };

static const int64_t CASES[][CASE_FIELDS] = {
    {1, 1, 1, 0, 0, 1},        {5, 33, 100, 3, 0, 1},      {200, 260, 700, 1, 7, 1}, {70, 64, 32, 0, 0, 1},
    {0, 3, 4, 0, 0, 1},        {3, 0, 4, 0, 0, 1},         {3, 4, 0, 0, 0, 1},       {1, 2, 2100, 1, 0, PACK},
    {50, 257, 40, 0, 3, PACK}, {900, 3, 2100, 0, 2, PACK},
};

typedef struct {
    View table, ids, padded_rows, result;
    int first_step, end_step;
} Form;

typedef struct {
    const Executable *executable;
    Form forms[4];
    const Form *form;
    const int64_t *test;
} Scatter;

static Form emit_form(Emitter *emitter, const Size *dims, DType dtype, int unit) {
    Size width = size_scale(dims[WIDTH], unit), padding = size_scale(dims[PADDING], unit);
    Form form = {.first_step = emitter->executable->steps.count};
    form.table = emit_buffer(emitter, DTYPE_F32, (Shape){2, {dims[TABLE_ROWS], width}});
    form.ids = emit_buffer(emitter, DTYPE_I64, (Shape){1, {dims[ID_COUNT]}});
    form.padded_rows = emit_buffer(emitter, dtype, (Shape){2, {dims[ID_COUNT], size_add(width, padding)}});
    View operands[] = {form.table, form.ids, view_narrow(form.padded_rows, 1, padding, width)};
    primitive_of(emitter->context, &(Op){.type = &op_scatter_add})
        ->lower(&(OpCall){emitter, .operands = operands, .results = &form.result});
    form.end_step = emitter->executable->steps.count;
    return form;
}

static Scatter emit_scatter(Context *context, Target target) {
    Emitter *emitter = bench_start(context, target);
    Size dims[BLOCKS];
    for (int i = 0; i < COUNT_OF(dims); i++)
        dims[i] = bench_dim(emitter);
    Scatter made = {0};
    for (int i = 0; i < COUNT_OF(made.forms); i++)
        made.forms[i] = emit_form(emitter, dims, i % 2 ? DTYPE_BF16 : DTYPE_F32, i < 2 ? 1 : PACK);
    made.executable = bench_finish(emitter);
    return made;
}

const char *scatter_add_source(Context *context) {
    return emit_scatter(context, TARGET_CUDA).executable->source;
}

// Low ids repeat often. Some are just out of range, and some are in range but for their high half.
static int64_t *make_ids(RigRank *rank, const int64_t *test) {
    const float *draws = random_floats(rank->context, &rank->seed, test[ID_COUNT]);
    int64_t *ids = NEW_ARRAY(rank->context, int64_t, test[ID_COUNT]);
    const int64_t outside[] = {-1, test[TABLE_ROWS], -100, INT64_C(1) << 32, INT64_MIN, INT64_MAX};
    for (int64_t i = 0; i < test[ID_COUNT]; i++)
        ids[i] = i % 7 == 3 ? outside[i % COUNT_OF(outside)]
                            : (int64_t)(draws[i] * draws[i] * (double)test[TABLE_ROWS]);
    return ids;
}

// As a GPU does first for rows in f32: within a stretch, an id's rows are added to the first of them.
static void sum_repeats(int64_t *ids, int64_t count, float *rows, int64_t stride) {
    for (int64_t i = 0; i < count; i++) {
        int64_t first = i - i % STRETCH;
        while (ids[first] != ids[i])
            first++;
        for (int64_t column = 0; first < i && column < stride; column++)
            rows[first * stride + column] += rows[i * stride + column];
        ids[i] = first < i ? -1 : ids[i];
    }
}

static void run_scatter(RigRank *rank, const void *argument) {
    const Scatter *scatter = argument;
    const Form *form = scatter->form;
    const int64_t *test = scatter->test;
    int64_t *ids = make_ids(rank, test);
    int64_t width = test[WIDTH] * test[UNIT], padding = test[PADDING] * test[UNIT], stride = width + padding,
            count = test[TABLE_ROWS] * width;
    float *table = random_floats(rank->context, &rank->seed, count);
    float *rows = random_floats(rank->context, &rank->seed, test[ID_COUNT] * stride);
    for (int64_t i = 0; i < test[ID_COUNT] * stride; i++)
        rows[i] =
            i % stride < padding ? NAN : round_to(form->padded_rows.dtype, ldexp(rows[i], (int)(i % 11)));
    Launch launch = launch_start(rank, scatter->executable, test);
    launch.most_blocks = test[BLOCKS];
    launch_put(&launch, form->table, table);
    launch_put_integers(&launch, form->ids, ids);
    launch_put(&launch, form->padded_rows, rows);
    launch_steps(&launch, form->first_step, form->end_step);

    const float *kept = launch_fetch(&launch, form->table), *got = launch_fetch(&launch, form->result);
    for (int64_t i = 0; i < count; i++)
        require_close(rank->context, "the table that was given", i, kept[i], table[i], 0);
    if (scatter->executable->target == TARGET_CUDA && form->padded_rows.dtype == DTYPE_F32)
        sum_repeats(ids, test[ID_COUNT], rows, stride);
    for (int64_t i = 0; i < test[ID_COUNT]; i++)
        for (int64_t column = 0; ids[i] >= 0 && ids[i] < test[TABLE_ROWS] && column < width; column++)
            table[ids[i] * width + column] += rows[i * stride + padding + column];
    for (int64_t i = 0; i < count; i++)
        require_close(rank->context, "scatter_add", i, got[i], table[i], 0);
}

const char *check_scatter_add(Context *context, int target) {
    Scatter scatter = emit_scatter(context, (Target)target);
    Rig *rig = rig_open(context, (RigSetup){.executable = scatter.executable});
    for (int i = 0; i < 2 * COUNT_OF(CASES); i++) {
        scatter.test = CASES[i / 2];
        scatter.form = &scatter.forms[i % 2 + (scatter.test[UNIT] == PACK ? 2 : 0)];
        rig_run(rig, run_scatter, &scatter);
    }
    return NULL;
}
