// The attention kernels, as they are lowered, against plain loops.
#include "tests/cuda/bench.h"
#include "tests/cuda/plain_attention.h"
#include "tests/cuda/steps.h"

#include <float.h>
#include <math.h>

typedef enum {
    LOOSE,   // nothing is known of the operands' alignment
    ALIGNED, // the padding counts in eights, as tensor cores need
    JOINED,  // also, q, k and v lie in one buffer, and the output is in their type
    UNTUNED, // aligned, but every tuning is off
} Arrangement;

// What is compiled in.
typedef struct {
    int key_size, value_size, group;
    bool causal, masked;
    double dropout;
    DType dtypes[4]; // of q, k, v and the output's gradient
    Arrangement arrangement;
} Variant;

#define MIXED \
    { DTYPE_BF16, DTYPE_F16, DTYPE_F32, DTYPE_BF16 }
#define PLAIN \
    { DTYPE_F32 }

#define ALL(dtype) \
    { dtype, dtype, dtype, dtype }

static const Variant VARIANTS[] = {
    {1, 1, 2, false, false, 1, PLAIN, LOOSE},
    {7, 33, 3, true, true, 0.3, MIXED, LOOSE},
    {64, 64, 1, true, false, 0, PLAIN, LOOSE},
    {80, 20, 4, false, true, 0.1, PLAIN, LOOSE},
    {256, 128, 1, false, false, 0, MIXED, LOOSE},
    {257, 130, 2, true, false, 0, PLAIN, LOOSE},
    {512, 512, 1, true, true, 0.5, PLAIN, LOOSE},
    {64, 64, 1, true, false, 0, ALL(DTYPE_BF16), JOINED},
    {64, 64, 3, false, true, 0.3, ALL(DTYPE_F16), ALIGNED},
    {128, 128, 2, true, true, 0.1, ALL(DTYPE_BF16), ALIGNED},
    {128, 128, 1, false, false, 0, ALL(DTYPE_F16), ALIGNED},
    // Over a cache.
    {64, 64, 1, true, false, 0, ALL(DTYPE_BF16), ALIGNED},
    {128, 128, 7, true, true, 0, ALL(DTYPE_F16), ALIGNED},
    {80, 20, 3, true, true, 0, PLAIN, ALIGNED},
    {300, 33, 2, true, false, 0, MIXED, LOOSE},
    {64, 64, 2, true, true, 0, ALL(DTYPE_BF16), UNTUNED},
    {80, 80, 11, true, false, 0, ALL(DTYPE_BF16), ALIGNED},
};

// The variants before this one use little more than half of the registers.
enum { FIRST_CROWDED = 6 };
enum { FIRST_CACHED = 11 };
// A cache changes nothing that depends on the size, so one more size meets it.
enum { CACHED_SIZE = 256 };
// The test of real models' PTX compiles these two, so that of spills leaves them out.
enum { FIRST_USUAL = 10, END_USUAL = 12 };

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
    {2, 3, 2, 1, 1, 0, 0, 0, 0, 1},       {1, 2, 1, 17, 65, 0, 1, 0, 0, 4},
    {3, 4, 3, 70, 70, 2, 3, 1, 5, 2},     {3, 1, 1, 15, 15, 0, 0, 1, 0, 1},
    {1, 2, 4, 9, 41, 4, 0, 1, 0, 1},      {1, 1, 1, 3, 0, 0, 0, 1, 0, 1},
    {1, 1, 1, 0, 3, 0, 0, 1, 0, 1},       {2, 0, 2, 5, 5, 6, 0, 1, 0, 1},
    {0, 1, 1, 5, 5, 0, 0, 1, 0, 1},       {2, 0, 0, 5, 5, 0, 0, 1, 0, 1},
    {2, 2, 2, 16, 16, 0, 0, 2, 0, 1},     {1, 2, 2, 64, 64, 0, 16, 2, 0, 3},
    {1, 1, 1, 129, 129, 0, 1, 2, 2, 3},   {1, 1, 1, 40, 9, 0, 0, 2, 0, 1},
    {3, 2, 2, 5, 200, 3, 5, 3, 1, 2},     {1, 1, 1, 33, 63, 0, 0, 3, 0, 300},
    {1, 2, 2, 18, 66, 0, 2, 4, 3, 1},     {1, 2, 1, 34, 34, 0, 1, 5, 0, 2},
    {1, 1, 1, 67, 19, 0, 1, 6, 3, 2},     {2, 2, 2, 1, 1, 0, 0, 7, 0, 1},
    {1, 1, 1, 195, 195, 0, 1, 7, 0, 3},   {2, 1, 1, 64, 64, 0, 0, 7, 1, 300},
    {3, 2, 2, 9, 131, 2, 1, 8, 2, 2},     {1, 1, 3, 130, 20, 3, 0, 8, 0, 1},
    {1, 1, 1, 3, 0, 0, 0, 8, 0, 1},       {1, 1, 1, 0, 3, 0, 0, 8, 0, 1},
    {3, 2, 1, 67, 67, 0, 1, 9, 0, 2},     {1, 1, 1, 97, 33, 0, 0, 9, 1, 1},
    {1, 1, 1, 20, 90, 0, 0, 9, 0, 1},     {65, 1, 1, 17, 1, 0, 0, 0, 0, 1},
    {1, 1, 1, 70, 45, 0, 1, 10, 0, 2},    {3, 2, 2, 1, 200, 0, 1, 11, 0, 3},
    {1, 1, 1, 1, 2200, 0, 0, 11, 5, 300}, {3, 1, 1, 35, 140, 0, 0, 11, 0, 2},
    {2, 0, 0, 1, 5, 0, 0, 11, 0, 1},      {3, 9, 2, 1, 130, 1, 0, 12, 0, 2},
    {3, 2, 1, 2, 70, 0, 1, 12, 0, 1},     {3, 3, 3, 1, 150, 2, 1, 13, 2, 4},
    {2, 1, 1, 5, 80, 0, 0, 13, 0, 1},     {2, 2, 1, 1, 66, 0, 1, 14, 0, 1},
    {3, 2, 1, 1, 150, 0, 0, 15, 0, 2},    {2, 2, 1, 3, 70, 0, 0, 15, 0, 1},
    {2, 11, 1, 1, 70, 0, 1, 16, 0, 2},    {1, 1, 1, 1, 4200, 0, 0, 13, 0, 2},
};

// For each head size: two blocks of rows, so that a block takes several items, and a part of a stage.
static const int64_t SIZED_CASE[FIELDS] = {1, 2, 1, 83, 83, 0, 1, [BLOCKS] = 1, 2};
static const int64_t SIZED_CACHE_CASE[FIELDS] = {1, 1, 1, 20, 45, 0, 1, [GAIN] = 2};

static const TiledSlot SEQUENCES[] = {TILED_Q, TILED_K, TILED_V, TILED_OUT_GRADIENT};
static const int64_t SALT = INT64_C(0x123456789AB), RANDOM[RANDOM_COUNT] = {-INT64_C(0x7654321FEDCBA), 3};

typedef struct {
    Variant variant;
    bool cached;
    View slots[TILED_SLOTS], forward[2], gradients[3];
    int first_step, end_step;
} Form;

typedef struct {
    const Executable *executable;
    const Form *form;
    const int64_t *test;
    const char *name;
} Case;

static View emit_sequences(Emitter *emitter, const Size *dims, Size padding, DType dtype, int rows,
                           Size width) {
    Shape padded = {3, {dims[BATCH], size_add(dims[rows], padding), size_add(width, padding)}};
    View whole = emit_buffer(emitter, dtype, padded);
    return view_narrow(view_narrow(whole, 1, padding, dims[rows]), 2, padding, width);
}

static void emit_operands(Emitter *emitter, const Size *dims, const Variant *variant, View *slots) {
    Size padding = size_scale(dims[PADDING], variant->arrangement == LOOSE ? 1 : 8);
    Size widths[] = {
        size_scale(dims[HEADS], variant->key_size), size_scale(dims[KV_HEADS], variant->key_size),
        size_scale(dims[KV_HEADS], variant->value_size), size_scale(dims[HEADS], variant->value_size)};
    for (int i = 0; i < COUNT_OF(SEQUENCES); i++) {
        bool of_keys = SEQUENCES[i] == TILED_K || SEQUENCES[i] == TILED_V;
        slots[SEQUENCES[i]] =
            emit_sequences(emitter, dims, padding, variant->dtypes[i], of_keys ? KEYS : QUERIES, widths[i]);
    }
    if (variant->arrangement != JOINED)
        return;
    Size start = size_constant(emitter->sizes, 0),
         width = size_add(widths[0], size_add(widths[1], widths[2]));
    View whole = emit_sequences(emitter, dims, padding, variant->dtypes[0], QUERIES, width);
    for (TiledSlot slot = TILED_Q; slot <= TILED_V; start = size_add(start, widths[slot++]))
        slots[slot] = view_narrow(whole, 2, start, widths[slot]);
}

static void lower(Emitter *emitter, const Op *op, const View *slots, View *results) {
    View operands[TILED_SLOTS];
    for (TiledSlot slot = 0; slot < TILED_SLOTS; slot++)
        if (tiled_operand(op, slot) >= 0)
            operands[tiled_operand(op, slot)] = slots[slot];
    // No other op uses a result, so each gets a buffer of its own.
    Lowering lowering = {.fuser.values = &(ValueState){0}};
    primitive_of(emitter->context, op)
        ->lower(
            &(OpCall){emitter, .lowering = &lowering, .op = op, .operands = operands, .results = results});
}

static void emit_form(Emitter *emitter, const Size *dims, Form *form) {
    const Variant *variant = &form->variant;
    SizeTable *table = emitter->sizes;
    View *slots = form->slots;
    bool cached = form->cached;
    emitter->executable->strategy.disabled_tunings = variant->arrangement == UNTUNED ? ~0U : 0;
    slots[TILED_STARTS] = emit_buffer(emitter, DTYPE_I64, (Shape){1, {dims[BATCH]}});
    emit_operands(emitter, dims, variant, slots);
    slots[TILED_MASK] = emit_buffer(emitter, DTYPE_F32, (Shape){2, {dims[BATCH], dims[KEYS]}});
    slots[TILED_STREAMS] = emit_buffer(emitter, DTYPE_I64, (Shape){2, {dims[BATCH], dims[HEADS]}});
    slots[TILED_RANDOM] = emit_buffer(emitter, DTYPE_I64, (Shape){1, {size_constant(table, RANDOM_COUNT)}});
    slots[TILED_DELTA] =
        emit_buffer(emitter, DTYPE_F32, (Shape){3, {dims[BATCH], dims[QUERIES], dims[HEADS]}});
    Attributes attributes = {.dropout = {variant->dropout, SALT},
                             .attention = {.key_size = size_constant(table, variant->key_size),
                                           .value_size = size_constant(table, variant->value_size),
                                           .causal = variant->causal,
                                           .group = variant->group,
                                           .first_head = dims[FIRST_HEAD]}};
    attributes.attention.slots = 1U << TILED_Q | 1U << TILED_K | 1U << TILED_V |
                                 (unsigned)variant->masked << TILED_MASK | (unsigned)cached << TILED_STARTS |
                                 (variant->dropout > 0 ? 1U << TILED_STREAMS | 1U << TILED_RANDOM : 0);
    emitter->arrivals = (Counters){0}; // each form runs alone
    form->first_step = emitter->executable->steps.count;
    DType stored = variant->arrangement == JOINED || cached ? slots[TILED_Q].dtype : DTYPE_F32;
    Value *results[] = {&(Value){.stored = stored, .shape = slots[TILED_OUT_GRADIENT].shape},
                        &(Value){.shape = slots[TILED_DELTA].shape}};
    lower(emitter, &(Op){.type = &op_tiled_attention, .attributes = attributes, .results = {results, 2, 2}},
          slots, form->forward);
    form->end_step = emitter->executable->steps.count;
    if (cached)
        return;
    slots[TILED_LOG_SUM] = form->forward[1];
    attributes.attention.slots |= 1U << TILED_LOG_SUM | 1U << TILED_DELTA | 1U << TILED_OUT_GRADIENT;
    Value *gradients[] = {&(Value){.stored = stored, .shape = slots[TILED_Q].shape},
                          &(Value){.stored = stored, .shape = slots[TILED_K].shape},
                          &(Value){.stored = stored, .shape = slots[TILED_V].shape}};
    lower(emitter,
          &(Op){.type = &op_tiled_attention_grad, .attributes = attributes, .results = {gradients, 3, 3}},
          slots, form->gradients);
    form->end_step = emitter->executable->steps.count;
}

typedef VEC(Form) Forms;

static Forms listed_forms(Context *context, int first, int end) {
    Forms forms = {0};
    for (int i = first; i < end; i++)
        VEC_PUSH(context, &forms, ((Form){VARIANTS[i], .cached = i >= FIRST_CACHED}));
    return forms;
}

// With a mask and dropout, which need the most registers.
static Forms sized_forms(Context *context, int sizes) {
    Forms forms = {0};
    for (int size = 16; size <= 256; size += 16) {
        DType dtype = size / 16 % 3 == 2 ? DTYPE_F16 : DTYPE_BF16;
        Variant variant = {size, size, 2, true, true, 0.1, ALL(dtype), size % 32 ? ALIGNED : JOINED};
        if (sizes & HEAD_SIZE(size))
            VEC_PUSH(context, &forms, ((Form){.variant = variant}));
        variant.dropout = 0;
        variant.arrangement = ALIGNED;
        if (sizes & HEAD_SIZE(size) && size == CACHED_SIZE)
            VEC_PUSH(context, &forms, ((Form){variant, .cached = true}));
    }
    return forms;
}

static const Executable *emit_forms(Context *context, Target target, Forms forms) {
    Emitter *emitter = bench_start(context, target);
    Size dims[DIMS];
    for (int i = 0; i < DIMS; i++)
        dims[i] = bench_dim(emitter);
    VEC_EACH (form, &forms)
        emit_form(emitter, dims, form);
    return bench_finish(emitter);
}

const char *attention_source(Context *context) {
    return emit_forms(context, TARGET_CUDA, listed_forms(context, 0, FIRST_USUAL))->source;
}

const char *cached_attention_source(Context *context) {
    return emit_forms(context, TARGET_CUDA, listed_forms(context, END_USUAL, COUNT_OF(VARIANTS)))->source;
}

const char *crowded_attention_source(Context *context) {
    return emit_forms(context, TARGET_CUDA, listed_forms(context, FIRST_CROWDED, FIRST_USUAL))->source;
}

const char *head_sizes_source(Context *context, int sizes) {
    return emit_forms(context, TARGET_CUDA, sized_forms(context, sizes))->source;
}

// The padding holds NaNs.
static Heads put_heads(Launch *launch, View view, int size, int64_t gain) {
    int64_t count = launch_elements(launch, view), width = launch_size(launch, view.shape.sizes[2]);
    float *values = random_floats(launch->rank->context, &launch->rank->seed, count);
    for (int64_t i = 0; i < count; i++)
        values[i] = round_to(view.dtype, (double)gain * values[i]);
    launch_put_view(launch, view, values);
    return (Heads){values, launch_size(launch, view.shape.sizes[1]) * width, width, size};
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

// The first cache is full, the second holds only the queries' own keys, and the third is in between. What is
// not yet written holds NaNs.
static const int64_t *put_starts(Launch *launch, const View *slots, const PlainAttention *problem) {
    Context *context = launch->rank->context;
    int64_t *starts = NEW_ARRAY(context, int64_t, problem->batch), room = problem->keys - problem->queries;
    for (int64_t sample = 0; sample < problem->batch; sample++)
        starts[sample] = sample == 0 ? room : sample == 1 ? 0 : room / 2;
    launch_put_integers(launch, slots[TILED_STARTS], starts);
    for (TiledSlot slot = TILED_K; slot <= TILED_V; slot++) {
        const Heads *heads = slot == TILED_K ? &problem->k : &problem->v;
        int64_t count = problem->batch * heads->sample_stride;
        float *cache = NEW_ARRAY(context, float, count);
        for (int64_t i = 0; i < count; i++) {
            int64_t key = i % heads->sample_stride / heads->row_stride;
            cache[i] = key < starts[i / heads->sample_stride] + problem->queries ? heads->values[i] : NAN;
        }
        launch_put_view(launch, slots[slot], cache);
    }
    return starts;
}

static PlainAttention put_problem(Launch *launch, const Form *form, const int64_t *test) {
    const Variant *variant = &form->variant;
    const View *slots = form->slots;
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
    made.q = put_heads(launch, slots[TILED_Q], variant->key_size, test[GAIN]);
    made.k = put_heads(launch, slots[TILED_K], variant->key_size, 1);
    made.v = put_heads(launch, slots[TILED_V], variant->value_size, 1);
    made.out_gradient = put_heads(launch, slots[TILED_OUT_GRADIENT], variant->value_size, 1);
    made.mask = variant->masked ? put_mask(launch, slots[TILED_MASK], test) : NULL;
    made.streams = put_streams(launch, slots[TILED_STREAMS], test[BATCH] * test[HEADS]);
    launch_put_integers(launch, slots[TILED_RANDOM], RANDOM);
    made.starts = form->cached ? put_starts(launch, slots, &made) : NULL;
    return made;
}

// A score's rounding grows with the gain, and becomes a weight's relative error. The CPU takes weights near
// the least normal float as 0. A sum with no terms must be exactly 0.
// Tensor cores take each weight, or its gradient, rounded to the type `weights`. A result may be rounded too.
static void compare(Launch *launch, View view, DType weights, const Sums *expected, const char *name,
                    const Case *example) {
    static const double roundoff[] = {[DTYPE_F32] = 0, [DTYPE_BF16] = 0x1p-8, [DTYPE_F16] = 0x1p-11};
    const int64_t *test = example->test;
    double relative = 8 * FLT_EPSILON * (double)test[GAIN] + roundoff[weights] + roundoff[view.dtype];
    // A subnormal f16 is off by up to 2^-25 in each term, whose other factor is at most the gain.
    double terms = (double)(test[KEYS] + test[HEADS] * test[QUERIES]);
    double least =
        weights == DTYPE_F16 || view.dtype == DTYPE_F16 ? 0x1p-25 * terms * (double)test[GAIN] : 1e-30;
    const float *got = launch_fetch_view(launch, view);
    const char *what = format_string(launch->rank->context, "%s of attention %s", name, example->name);
    for (int64_t i = 0; i < expected->count; i++) {
        double magnitude = expected->magnitudes[i];
        require_close(launch->rank->context, what, i, got[i], expected->values[i],
                      magnitude > 0 ? relative * magnitude + least : 0);
    }
}

// Into [batch, heads, queries].
static Sums by_head(Context *context, const Sums *sums, const int64_t *test) {
    Sums turned = {.count = sums->count,
                   .values = NEW_ARRAY(context, double, sums->count),
                   .magnitudes = NEW_ARRAY(context, double, sums->count)};
    for (int64_t i = 0; i < sums->count; i++) {
        int64_t head = i % test[HEADS], query = i / test[HEADS] % test[QUERIES];
        int64_t place = (i / test[HEADS] / test[QUERIES] * test[HEADS] + head) * test[QUERIES] + query;
        turned.values[place] = sums->values[i];
        turned.magnitudes[place] = sums->magnitudes[i];
    }
    return turned;
}

static void run_case(RigRank *rank, const void *argument) {
    static const char *const names[] = {"q's gradient", "k's gradient", "v's gradient"};
    const Case *example = argument;
    const int64_t *test = example->test;
    const Form *form = example->form;
    Launch launch = launch_start(rank, example->executable, test);
    launch.most_blocks = test[BLOCKS];
    PlainAttention problem = put_problem(&launch, form, test);
    PlainResults expected = attend_plainly(rank->context, &problem);
    float *delta = NEW_ARRAY(rank->context, float, expected.delta.count);
    for (int64_t i = 0; i < expected.delta.count; i++)
        delta[i] = (float)expected.delta.values[i];
    launch_put(&launch, form->slots[TILED_DELTA], delta);
    launch_steps(&launch, form->first_step, form->end_step);
    const Variant *variant = &form->variant;
    bool decodes = problem.starts && test[QUERIES] == 1;
    DType weights = variant->arrangement != LOOSE && variant->arrangement != UNTUNED && !decodes
                        ? form->slots[TILED_Q].dtype
                        : DTYPE_F32;
    compare(&launch, form->forward[0], weights, &expected.out, "the output", example);
    if (example->executable->target == TARGET_CUDA)
        expected.log_sum = by_head(rank->context, &expected.log_sum, test);
    compare(&launch, form->forward[1], DTYPE_F32, &expected.log_sum, "the log-sum", example);
    for (int i = 0; !problem.starts && i < COUNT_OF(names); i++)
        compare(&launch, form->gradients[i], weights, &expected.gradients[i], names[i], example);
}

static const char *check_variants(Context *context, int target, int first, int end) {
    Forms forms = listed_forms(context, first, end);
    const Executable *executable = emit_forms(context, (Target)target, forms);
    Rig *rig = rig_open(context, (RigSetup){.executable = executable});
    for (int i = 0; i < COUNT_OF(CASES); i++)
        if (CASES[i][VARIANT] >= first && CASES[i][VARIANT] < end)
            rig_run(rig, run_case,
                    &(Case){executable, &forms.items[CASES[i][VARIANT] - first], CASES[i],
                            format_string(context, "case %d", i)});
    return NULL;
}

const char *check_head_sizes(Context *context, int sizes) {
    Forms forms = sized_forms(context, sizes);
    const Executable *executable = emit_forms(context, TARGET_CUDA, forms);
    Rig *rig = rig_open(context, (RigSetup){.executable = executable});
    VEC_EACH (form, &forms)
        rig_run(rig, run_case,
                &(Case){executable, form, form->cached ? SIZED_CACHE_CASE : SIZED_CASE,
                        format_string(context, "with heads of %d", form->variant.key_size)});
    return NULL;
}

const char *check_attention(Context *context, int target) {
    return check_variants(context, target, 0, FIRST_CACHED);
}

const char *check_cached_attention(Context *context, int target) {
    return check_variants(context, target, FIRST_CACHED, COUNT_OF(VARIANTS));
}
