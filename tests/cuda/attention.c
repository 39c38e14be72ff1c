// The attention kernels, as they are lowered, against plain loops.
#include "tests/cuda/bench.h"
#include "tests/cuda/plain_attention.h"
#include "tests/cuda/steps.h"

#include <float.h>
#include <math.h>

// What is compiled in.
typedef struct {
    int key_size, value_size, group;
    bool causal, masked;
    double dropout;
    DType dtypes[4]; // of q, k, v and the output's gradient
} Variant;

#define MIXED \
    { DTYPE_BF16, DTYPE_F16, DTYPE_F32, DTYPE_BF16 }
#define PLAIN \
    { DTYPE_F32 }

static const Variant VARIANTS[] = {
    {1, 1, 2, false, false, 1, PLAIN},     {7, 33, 3, true, true, 0.3, MIXED},
    {64, 64, 1, true, false, 0, PLAIN},    {80, 20, 4, false, true, 0.1, PLAIN},
    {256, 128, 1, false, false, 0, MIXED}, {257, 130, 2, true, false, 0, PLAIN},
    {512, 512, 1, true, true, 0.5, PLAIN},
};

// The dims come first. PADDING goes before each row and each sample. GAIN multiplies the queries.
enum {
    BATCH,
    HEADS,
    KV_HEADS,
    QUERIES,
    KEYS,
    FIRST_HEAD,
    PADDING,
    DIMS,
    VARIANT = DIMS,
    BLOCKS,
    GAIN,
    FIELDS
};

static const int64_t CASES[][FIELDS] = {
    {2, 3, 2, 1, 1, 0, 0, 0, 0, 1},     {1, 2, 1, 17, 65, 0, 1, 0, 0, 4}, {3, 4, 3, 70, 70, 2, 3, 1, 5, 2},
    {3, 1, 1, 15, 15, 0, 0, 1, 0, 1},   {1, 2, 4, 9, 41, 4, 0, 1, 0, 1},  {1, 1, 1, 3, 0, 0, 0, 1, 0, 1},
    {1, 1, 1, 0, 3, 0, 0, 1, 0, 1},     {2, 0, 2, 5, 5, 6, 0, 1, 0, 1},   {0, 1, 1, 5, 5, 0, 0, 1, 0, 1},
    {2, 0, 0, 5, 5, 0, 0, 1, 0, 1},     {2, 2, 2, 16, 16, 0, 0, 2, 0, 1}, {1, 2, 2, 64, 64, 0, 16, 2, 0, 3},
    {1, 1, 1, 129, 129, 0, 1, 2, 2, 3}, {1, 1, 1, 40, 9, 0, 0, 2, 0, 1},  {3, 2, 2, 5, 200, 3, 5, 3, 1, 2},
    {1, 1, 1, 33, 63, 0, 0, 3, 0, 300}, {1, 2, 2, 18, 66, 0, 2, 4, 3, 1}, {1, 2, 1, 34, 34, 0, 1, 5, 0, 2},
    {1, 1, 1, 67, 19, 0, 1, 6, 3, 2},
};

static const TiledSlot SEQUENCES[] = {TILED_Q, TILED_K, TILED_V, TILED_OUT_GRADIENT};
static const int64_t SALT = INT64_C(0x123456789AB), RANDOM[RANDOM_COUNT] = {-INT64_C(0x7654321FEDCBA), 3};

typedef struct {
    View slots[TILED_SLOTS], forward[2], gradients[3];
    int first_step, end_step;
} Form;

typedef struct {
    const Executable *executable;
    Form forms[COUNT_OF(VARIANTS)];
    int index; // of the case to run
} Suite;

static View emit_sequences(Emitter *emitter, const Size *dims, DType dtype, int rows, int heads, int size) {
    Size width = size_scale(dims[heads], size), padding = dims[PADDING];
    Shape padded = {3, {dims[BATCH], size_add(dims[rows], padding), size_add(width, padding)}};
    View whole = emit_buffer(emitter, bench_dtype(emitter, dtype), padded);
    return view_narrow(view_narrow(whole, 1, padding, dims[rows]), 2, padding, width);
}

static void lower(Emitter *emitter, const Op *op, const View *slots, View *results) {
    View operands[TILED_SLOTS];
    for (TiledSlot slot = 0; slot < TILED_SLOTS; slot++)
        if (tiled_operand(op, slot) >= 0)
            operands[tiled_operand(op, slot)] = slots[slot];
    lower_call(emitter, op, false, operands, results);
}

static void emit_form(Emitter *emitter, const Size *dims, const Variant *variant, Form *form) {
    SizeTable *table = emitter->sizes;
    View *slots = form->slots;
    for (int i = 0; i < COUNT_OF(SEQUENCES); i++) {
        bool of_keys = SEQUENCES[i] == TILED_K || SEQUENCES[i] == TILED_V;
        slots[SEQUENCES[i]] = emit_sequences(
            emitter, dims, variant->dtypes[i], of_keys ? KEYS : QUERIES, of_keys ? KV_HEADS : HEADS,
            SEQUENCES[i] <= TILED_K ? variant->key_size : variant->value_size);
    }
    slots[TILED_MASK] = emit_buffer(emitter, DTYPE_F32, (Shape){2, {dims[BATCH], dims[KEYS]}});
    slots[TILED_STREAMS] = emit_buffer(emitter, DTYPE_I64, (Shape){2, {dims[BATCH], dims[HEADS]}});
    slots[TILED_RANDOM] = emit_buffer(emitter, DTYPE_I64, (Shape){1, {size_constant(table, RANDOM_COUNT)}});
    slots[TILED_DELTA] =
        emit_buffer(emitter, DTYPE_F32, (Shape){3, {dims[BATCH], dims[QUERIES], dims[HEADS]}});
    Size head_sizes[] = {size_constant(table, variant->key_size), size_constant(table, variant->value_size)};
    Attributes attributes = {.sizes = {head_sizes, 2, 2},
                             .integer = variant->group,
                             .size = dims[FIRST_HEAD],
                             .flag = variant->causal,
                             .number = variant->dropout,
                             .salt = SALT};
    attributes.axes = 1U << TILED_Q | 1U << TILED_K | 1U << TILED_V |
                      (unsigned)variant->masked << TILED_MASK |
                      (variant->dropout > 0 ? 1U << TILED_STREAMS | 1U << TILED_RANDOM : 0);
    form->first_step = emitter->executable->steps.count;
    Value *results[] = {&(Value){.shape = slots[TILED_OUT_GRADIENT].shape},
                        &(Value){.shape = slots[TILED_DELTA].shape}};
    lower(emitter, &(Op){.type = &op_tiled_attention, .attributes = attributes, .results = {results, 2, 2}},
          slots, form->forward);
    slots[TILED_LOG_SUM] = form->forward[1];
    attributes.axes |= 1U << TILED_LOG_SUM | 1U << TILED_DELTA | 1U << TILED_OUT_GRADIENT;
    lower(emitter, &(Op){.type = &op_tiled_attention_grad, .attributes = attributes}, slots, form->gradients);
    form->end_step = emitter->executable->steps.count;
}

static Suite *emit_suite(Context *context, Target target) {
    Emitter *emitter = bench_start(context, target);
    Size dims[DIMS];
    for (int i = 0; i < DIMS; i++)
        dims[i] = bench_dim(emitter);
    Suite *suite = NEW(context, Suite);
    for (int i = 0; i < COUNT_OF(VARIANTS); i++)
        emit_form(emitter, dims, &VARIANTS[i], &suite->forms[i]);
    suite->executable = bench_finish(emitter);
    return suite;
}

const char *attention_source(Context *context) {
    return emit_suite(context, TARGET_CUDA)->executable->source;
}

// The padding holds NaNs.
static Heads put_heads(Launch *launch, View view, const int64_t *test, int rows, int heads, int size,
                       int64_t gain) {
    int64_t padding = test[PADDING], row_stride = test[heads] * size + padding;
    int64_t sample_stride = (test[rows] + padding) * row_stride, count = test[BATCH] * sample_stride;
    float *values = random_floats(launch->rank->context, &launch->rank->seed, count);
    for (int64_t i = 0; i < count; i++) {
        bool used = i % sample_stride / row_stride >= padding && i % row_stride >= padding;
        values[i] = used ? round_to(view.dtype, (double)gain * values[i]) : NAN;
    }
    launch_put(launch, view, values);
    return (Heads){values + padding * row_stride + padding, sample_stride, row_stride, size};
}

// The second sample hides its first tile of keys, and the third hides them all.
static const float *put_mask(Launch *launch, View view, const int64_t *test) {
    float *mask = random_floats(launch->rank->context, &launch->rank->seed, test[BATCH] * test[KEYS]);
    for (int64_t i = 0; i < test[BATCH] * test[KEYS]; i++) {
        int64_t sample = i / test[KEYS];
        if (fabsf(mask[i]) < 0.3F || (sample == 1 && i % test[KEYS] < 64) || sample == 2)
            mask[i] = 0;
    }
    launch_put(launch, view, mask);
    return mask;
}

// Large enough that an index needs more than 32 bits.
static const int64_t *put_streams(Launch *launch, View view, int64_t count) {
    int64_t *streams = NEW_ARRAY(launch->rank->context, int64_t, count);
    for (int64_t i = 0; i < count; i++)
        streams[i] = i * 3000000019;
    launch_put_integers(launch, view, streams);
    return streams;
}

static PlainAttention put_problem(Launch *launch, const View *slots, const int64_t *test) {
    const Variant *variant = &VARIANTS[test[VARIANT]];
    PlainAttention made = {test[BATCH],
                           test[HEADS],
                           test[KV_HEADS],
                           test[QUERIES],
                           test[KEYS],
                           variant->group,
                           test[FIRST_HEAD],
                           variant->causal,
                           .dropout = variant->dropout,
                           .key = RANDOM[RANDOM_SEED] ^ SALT,
                           .step = RANDOM[RANDOM_STEP]};
    made.q = put_heads(launch, slots[TILED_Q], test, QUERIES, HEADS, variant->key_size, test[GAIN]);
    made.k = put_heads(launch, slots[TILED_K], test, KEYS, KV_HEADS, variant->key_size, 1);
    made.v = put_heads(launch, slots[TILED_V], test, KEYS, KV_HEADS, variant->value_size, 1);
    made.out_gradient =
        put_heads(launch, slots[TILED_OUT_GRADIENT], test, QUERIES, HEADS, variant->value_size, 1);
    made.mask = variant->masked ? put_mask(launch, slots[TILED_MASK], test) : NULL;
    made.streams = put_streams(launch, slots[TILED_STREAMS], test[BATCH] * test[HEADS]);
    launch_put_integers(launch, slots[TILED_RANDOM], RANDOM);
    return made;
}

// A score's rounding grows with the gain, and becomes a weight's relative error. The CPU takes weights near
// the least normal float as 0. A sum with no terms must be exactly 0.
static void compare(Launch *launch, View view, const Sums *expected, const char *name, int index) {
    const float *got = launch_fetch(launch, view);
    const char *what = format_string(launch->rank->context, "%s of attention case %d", name, index);
    for (int64_t i = 0; i < expected->count; i++) {
        double magnitude = expected->magnitudes[i], relative = 8 * FLT_EPSILON * (double)CASES[index][GAIN];
        require_close(launch->rank->context, what, i, got[i], expected->values[i],
                      magnitude > 0 ? relative * magnitude + 1e-30 : 0);
    }
}

static void run_case(RigRank *rank, const void *argument) {
    static const char *const names[] = {"q's gradient", "k's gradient", "v's gradient"};
    const Suite *suite = argument;
    const int64_t *test = CASES[suite->index];
    const Form *form = &suite->forms[test[VARIANT]];
    Launch launch = launch_start(rank, suite->executable, test);
    launch.most_blocks = test[BLOCKS];
    PlainAttention problem = put_problem(&launch, form->slots, test);
    PlainResults expected = attend_plainly(rank->context, &problem);
    float *delta = NEW_ARRAY(rank->context, float, expected.delta.count);
    for (int64_t i = 0; i < expected.delta.count; i++)
        delta[i] = (float)expected.delta.values[i];
    launch_put(&launch, form->slots[TILED_DELTA], delta);
    launch_steps(&launch, form->first_step, form->end_step);
    compare(&launch, form->forward[0], &expected.out, "the output", suite->index);
    compare(&launch, form->forward[1], &expected.log_sum, "the log-sum", suite->index);
    for (int i = 0; i < COUNT_OF(names); i++)
        compare(&launch, form->gradients[i], &expected.gradients[i], names[i], suite->index);
}

const char *check_attention(Context *context, int target) {
    Suite *suite = emit_suite(context, (Target)target);
    Rig *rig = rig_open(context, (RigSetup){.executable = suite->executable});
    for (suite->index = 0; suite->index < COUNT_OF(CASES); suite->index++)
        rig_run(rig, run_case, suite);
    return NULL;
}
