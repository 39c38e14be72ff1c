// The attention kernel against a plain softmax in double precision.
#include "tests/cuda/steps.h"

#include "codegen/kernel_sources.h"

#include <math.h>
#include <sys/param.h>

enum { THREADS = 128, TILE_QUERIES = 16 };

typedef struct {
    int key_size, value_size;
    bool causal, masked;
} Variant;

static const Variant VARIANTS[] = {
    {1, 1, false, false},     {7, 33, true, true},   {64, 64, true, false},  {80, 20, false, true},
    {256, 130, false, false}, {257, 3, true, false}, {512, 512, true, true}, {384, 384, true, false},
};

typedef struct {
    int64_t variant;
    int64_t batch, heads, queries, keys, group, first_head;
    int64_t padding; // after each row and each sample, and before the first, in elements
    int64_t blocks;  // 0 gives each item one
    double gain;     // of the queries
} Attention;

static const Attention CASES[] = {
    {0, 2, 3, 1, 1, 1, 0, 0, 0, 1},     {0, 1, 2, 17, 65, 2, 0, 1, 0, 4},   {0, 1, 1, 3, 0, 1, 0, 0, 0, 1},
    {1, 3, 4, 70, 70, 3, 2, 3, 5, 2},   {1, 3, 1, 15, 15, 1, 0, 0, 0, 1},   {2, 2, 2, 16, 16, 1, 0, 0, 0, 1},
    {2, 1, 2, 64, 64, 2, 0, 128, 0, 3}, {2, 1, 1, 129, 129, 1, 0, 1, 2, 3}, {2, 1, 1, 20, 9, 1, 0, 0, 0, 1},
    {3, 3, 2, 5, 200, 4, 3, 5, 1, 2},   {3, 1, 1, 33, 63, 1, 0, 0, 0, 300}, {4, 1, 2, 18, 128, 1, 0, 2, 3, 1},
    {5, 1, 1, 66, 66, 1, 0, 1, 0, 2},   {6, 2, 1, 67, 67, 1, 0, 1, 3, 2},   {7, 1, 2, 17, 17, 2, 0, 0, 0, 1},
};

// [batch, rows, heads * size], with NaN in the padding.
typedef struct {
    float *values;
    int64_t row_stride, batch_stride, size, count;
} Heads;

static const char *kernel_name(Context *context, int variant) {
    return format_string(context, "attention_%d", variant);
}

const char *attention_test_source(Context *context) {
    Text source = {.context = context};
    text_add(&source, cuda_attention_source);
    for (int i = 0; i < COUNT_OF(VARIANTS); i++)
        text_printf(
            &source,
            "extern \"C\" __global__ void __launch_bounds__(%d) %s(const float *q, const float *k, "
            "const float *v, const float *mask, float *out, i64 s0, i64 s1, i64 s2, i64 s3, i64 s4, i64 s5, "
            "i64 s6, i64 s7, i64 s8, i64 s9, i64 s10, i64 s11) {\n"
            "    sc_attention<%d, %d, %d, %d>(q, k, v, mask, out, s0, s1, s2, s3, s4, s5, s6, s7, s8, s9, "
            "s10, s11);\n"
            "}\n",
            THREADS, kernel_name(context, i), VARIANTS[i].key_size, VARIANTS[i].value_size,
            VARIANTS[i].causal, VARIANTS[i].masked);
    return text_string(&source);
}

static Heads make_heads(RigRank *rank, const Attention *test, int64_t rows, int64_t heads, int64_t size,
                        double gain) {
    Heads made = {.row_stride = heads * size + test->padding, .size = size};
    made.batch_stride = rows * made.row_stride + test->padding;
    made.count = rows ? test->batch * made.batch_stride - 2 * test->padding : 0;
    made.values = random_floats(rank->context, &rank->seed, made.count);
    for (int64_t i = 0; i < made.count; i++) {
        int64_t in_sample = i % made.batch_stride;
        bool used = in_sample < rows * made.row_stride && in_sample % made.row_stride < heads * size;
        made.values[i] = used ? (float)gain * made.values[i] : NAN;
    }
    return made;
}

static const float *head_at(const Heads *heads, int64_t sample, int64_t row, int64_t head) {
    return heads->values + sample * heads->batch_stride + row * heads->row_stride + head * heads->size;
}

// The second sample hides its first tile of keys, and the third hides them all.
static float *make_mask(RigRank *rank, const Attention *test) {
    float *mask = random_floats(rank->context, &rank->seed, test->batch * test->keys);
    for (int64_t i = 0; i < test->batch * test->keys; i++) {
        int64_t sample = i / test->keys;
        if (fabsf(mask[i]) < 0.3f || (sample == 1 && i % test->keys < 64) || sample == 2)
            mask[i] = 0;
    }
    return mask;
}

// `position` counts through [batch, queries, heads].
static void attend(const Attention *test, const Heads *q, const Heads *k, const Heads *v, const float *mask,
                   int64_t position, double *scores, double *out) {
    const Variant *variant = &VARIANTS[test->variant];
    int64_t head = position % test->heads, query = position / test->heads % test->queries;
    int64_t sample = position / test->heads / test->queries,
            kv_head = (test->first_head + head) / test->group;
    double largest = -INFINITY, total = 0;
    for (int64_t key = 0; key < test->keys; key++) {
        double product = 0;
        for (int64_t i = 0; i < q->size; i++)
            product += (double)head_at(q, sample, query, head)[i] * head_at(k, sample, key, kv_head)[i];
        bool hidden =
            (variant->causal && key > query) || (variant->masked && mask[sample * test->keys + key] == 0);
        scores[key] = hidden ? -INFINITY : product / sqrt((double)q->size);
        largest = fmax(largest, scores[key]);
    }
    memset(out, 0, (size_t)v->size * sizeof *out);
    if (largest == -INFINITY)
        return;
    for (int64_t key = 0; key < test->keys; key++)
        total += scores[key] = exp(scores[key] - largest);
    for (int64_t key = 0; key < test->keys; key++)
        for (int64_t i = 0; i < v->size; i++)
            out[i] += scores[key] / total * head_at(v, sample, key, kv_head)[i];
}

static void run_attention(RigRank *rank, const void *argument) {
    const Attention *test = argument;
    const Variant *variant = &VARIANTS[test->variant];
    int64_t kv_heads = (test->first_head + test->heads - 1) / test->group + 1, offset = 4 * test->padding;
    int64_t positions = test->batch * test->queries * test->heads, count = positions * variant->value_size;
    int64_t items = test->batch * test->heads * howmany(test->queries, TILE_QUERIES);
    Heads q = make_heads(rank, test, test->queries, test->heads, variant->key_size, test->gain);
    Heads k = make_heads(rank, test, test->keys, kv_heads, variant->key_size, 1);
    Heads v = make_heads(rank, test, test->keys, kv_heads, variant->value_size, 1);
    const float *mask = make_mask(rank, test);
    DevicePointer addresses[] = {
        rig_put(rank, q.values, 4 * q.count, offset), rig_put(rank, k.values, 4 * k.count, offset),
        rig_put(rank, v.values, 4 * v.count, offset),
        variant->masked ? rig_put(rank, mask, 4 * test->batch * test->keys, offset) : 0,
        rig_blank(rank, 4 * count, offset)};
    int64_t sizes[] = {test->blocks ? test->blocks : items,
                       1,
                       test->batch,
                       test->heads,
                       test->queries,
                       test->keys,
                       test->group,
                       test->first_head,
                       q.batch_stride,
                       q.row_stride,
                       k.batch_stride,
                       k.row_stride,
                       v.batch_stride,
                       v.row_stride};
    Step step = {.kind = STEP_KERNEL, .kernel = (int)test->variant};
    RIG_STEP(rank, step, addresses, sizes);

    const float *got = rig_fetch(rank, addresses[4], 4 * count);
    const char *what = format_string(rank->context, "attention case %d", (int)(test - CASES));
    double *scores = NEW_ARRAY(rank->context, double, test->keys),
           *expected = NEW_ARRAY(rank->context, double, v.size);
    for (int64_t position = 0; position < positions; position++) {
        attend(test, &q, &k, &v, mask, position, scores, expected);
        // A score's rounding grows with the gain, and becomes a weight's relative error.
        for (int64_t i = 0; i < v.size; i++)
            require_close(rank->context, what, position * v.size + i, got[position * v.size + i], expected[i],
                          1e-6 * test->gain);
    }
}

const char *check_attention(Context *context, int variant) {
    (void)variant;
    KernelEntry kernels[COUNT_OF(VARIANTS)];
    for (int i = 0; i < COUNT_OF(VARIANTS); i++)
        kernels[i] = (KernelEntry){kernel_name(context, i), THREADS};
    Rig *rig = rig_open(context, (RigSetup){.source = attention_test_source(context),
                                            .kernels = kernels,
                                            .kernel_count = COUNT_OF(kernels)});
    for (int i = 0; i < COUNT_OF(CASES); i++)
        rig_run(rig, run_attention, &CASES[i]);
    return NULL;
}
