// Attention as a matched graph states it, rounded to 16 bits where a tensor core's operands are.
#include "tests/gpusim/cudnn/attention.h"
#include "tests/gpusim/libraries/floats.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/random.h>

enum { VECTOR_BYTES = 16, LANES = 8 }; // a head's size is a multiple of LANES
enum { LARGEST_TILE = 256 };

// One entry of the batch, such as a document.
typedef struct {
    const Attention *attention;
    DType dtype;
    int64_t queries, keys, key_size, value_size;
    char *data[ROLE_COUNT];
} Entry;

size_t span_bytes(const Tensor *tensor, int64_t batch, int64_t rows) {
    const int64_t sizes[AXES] = {batch, tensor->sizes[AXIS_HEAD], rows, tensor->sizes[AXIS_COLUMN]};
    double elements = 1;
    for (int axis = 0; axis < AXES; axis++)
        elements += (double)(sizes[axis] - 1) * (double)tensor->strides[axis];
    return !rows ? 0 : elements < 0x1p52 ? (size_t)elements * dtype_bytes(tensor->dtype) : SIZE_MAX;
}

static int64_t integer_at(const Tensor *tensor, int64_t index) {
    index *= tensor->strides[AXIS_BATCH];
    return tensor->dtype == DTYPE_I32 ? ((int32_t *)tensor->data)[index] : ((int64_t *)tensor->data)[index];
}

static bool is_array(const Tensor *tensor) {
    return tensor->name && !tensor->by_value && DTYPE_INFO[tensor->dtype].is_float;
}

// A dense tensor has all its rows, whatever the lengths.
static int64_t rows_in_memory(const Entry *entry, Role role) {
    const Operand *operand = &entry->attention->operands[role];
    return !operand->offsets.name    ? operand->tensor.sizes[AXIS_ROW]
           : operand->tensor.of_keys ? entry->keys
                                     : entry->queries;
}

static CUresult place_operand(CUcontext context, Entry *entry, Role role, int64_t index) {
    const Tensor *tensor = tensor_of(entry->attention, role),
                 *offsets = &entry->attention->operands[role].offsets;
    int64_t start = index * tensor->strides[AXIS_BATCH], rows = rows_in_memory(entry, role);
    if (offsets->name) {
        start = integer_at(offsets, index);
        int64_t room = integer_at(offsets, index + 1) - start;
        if (role == ROLE_DK_HEADS || role == ROLE_DV_HEADS) { // these have the offsets of the keys
            int64_t group = tensor->sizes[AXIS_HEAD] / tensor_of(entry->attention, ROLE_K)->sizes[AXIS_HEAD];
            start *= group;
            room *= group;
        }
        REQUIRE(start >= 0 && room >= rows * tensor->strides[AXIS_ROW], CUDA_ERROR_ILLEGAL_ADDRESS,
                "entry %ld of '%s' has %ld rows, but its offsets leave %ld elements from %ld", index,
                tensor->name, rows, room, start);
        REQUIRE(tensor->sizes[AXIS_COLUMN] == 1 || start * dtype_bytes(tensor->dtype) % VECTOR_BYTES == 0,
                CUDA_ERROR_MISALIGNED_ADDRESS, "offset %ld of '%s' is misaligned", start, tensor->name);
    }
    entry->data[role] = tensor->data + start * dtype_bytes(tensor->dtype);
    return rows ? sim_open_range(context, tensor->name, (uintptr_t)entry->data[role],
                                 span_bytes(tensor, 1, rows))
                : CUDA_SUCCESS;
}

static CUresult read_length(const Attention *attention, Role lengths, Role role, int64_t index,
                            int64_t *length) {
    int64_t most = tensor_of(attention, role)->sizes[AXIS_ROW];
    *length = has(attention, lengths) ? integer_at(tensor_of(attention, lengths), index) : most;
    REQUIRE(*length >= 0 && *length <= most, CUDA_ERROR_ILLEGAL_ADDRESS,
            "entry %ld has %ld %s, and the graph allows %ld", index, *length,
            tensor_of(attention, lengths)->name, most);
    return CUDA_SUCCESS;
}

static CUresult open_entry(CUcontext context, const Attention *attention, int64_t index, Entry *entry) {
    *entry = (Entry){.attention = attention,
                     .dtype = tensor_of(attention, ROLE_Q)->dtype,
                     .key_size = tensor_of(attention, ROLE_K)->sizes[AXIS_COLUMN],
                     .value_size = tensor_of(attention, ROLE_V)->sizes[AXIS_COLUMN]};
    PASS_ON(read_length(attention, ROLE_QUERIES, ROLE_Q, index, &entry->queries));
    PASS_ON(read_length(attention, ROLE_KEYS, ROLE_K, index, &entry->keys));
    for (Role role = 0; role < ROLE_COUNT; role++)
        if (is_array(tensor_of(attention, role)))
            PASS_ON(place_operand(context, entry, role, index));
    return CUDA_SUCCESS;
}

static void *row_of(const Entry *entry, Role role, int64_t head, int64_t row) {
    const Tensor *tensor = tensor_of(entry->attention, role);
    return entry->data[role] +
           (head * tensor->strides[AXIS_HEAD] + row * tensor->strides[AXIS_ROW]) * dtype_bytes(tensor->dtype);
}

static void poison_results(const Entry *entry, Role first) {
    for (Role role = first; role < ROLE_COUNT; role++) {
        const Tensor *tensor = tensor_of(entry->attention, role);
        for (int64_t head = 0; tensor->written && head < tensor->sizes[AXIS_HEAD]; head++)
            for (int64_t row = 0; row < rows_in_memory(entry, role); row++)
                memset(row_of(entry, role, head, row), POISON,
                       tensor->sizes[AXIS_COLUMN] * dtype_bytes(tensor->dtype));
    }
}

static float *new_floats(int64_t count) {
    return sim_resize(NULL, (count + 1) * sizeof(float));
}

static float *load_head(const Entry *entry, Role role, int64_t head) {
    const Tensor *tensor = tensor_of(entry->attention, role);
    int64_t rows = tensor->of_keys ? entry->keys : entry->queries, columns = tensor->sizes[AXIS_COLUMN];
    float *values = new_floats(rows * columns);
    for (int64_t row = 0; row < rows; row++)
        for (int64_t column = 0; column < columns; column++)
            values[row * columns + column] =
                stored_float(tensor->dtype, row_of(entry, role, head, row), column);
    return values;
}

static void store_head(const Entry *entry, Role role, int64_t head, const float *values) {
    const Tensor *tensor = tensor_of(entry->attention, role);
    int64_t rows = tensor->of_keys ? entry->keys : entry->queries, columns = tensor->sizes[AXIS_COLUMN];
    bool wrong = (role == ROLE_O && sim_settings.fault == FAULT_CUDNN_WRONG_FORWARD) ||
                 (role == ROLE_DK && sim_settings.fault == FAULT_CUDNN_WRONG_BACKWARD);
    for (int64_t row = 0; row < rows; row++)
        for (int64_t column = 0; column < columns; column++)
            store_float(tensor->dtype, row_of(entry, role, head, row), column,
                        values[row * columns + column] * (wrong ? 1.25F : 1));
}

static float dot(const float *a, const float *b, int64_t count) {
    float sums[LANES] = {0}, sum = 0;
    for (int64_t i = 0; i < count; i += LANES)
        for (int lane = 0; lane < LANES; lane++)
            sums[lane] += a[i + lane] * b[i + lane];
    for (int lane = 0; lane < LANES; lane++)
        sum += sums[lane];
    return sum;
}

static void add_scaled(float *restrict sums, float factor, const float *restrict values, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES)
        for (int lane = 0; lane < LANES; lane++)
            sums[i + lane] += factor * values[i + lane];
}

static float scalar(const Entry *entry, Role role) {
    return tensor_of(entry->attention, role)->value;
}

static int64_t first_key(const Entry *entry, int64_t query) {
    if (!has(entry->attention, ROLE_WINDOW))
        return 0;
    return (int64_t)fmin(fmax(floor((double)query - scalar(entry, ROLE_WINDOW)) + 1, 0), (double)entry->keys);
}

static int64_t end_of_keys(const Entry *entry, int64_t query) {
    int64_t own = query + (entry->attention->aligns_ends ? entry->keys - entry->queries : 0);
    return has(entry->attention, ROLE_CAUSAL_FILL) ? MIN(own + 1, entry->keys) : entry->keys;
}

// The last tile of a cache is loaded whole. Its other rows get weights of 0, which spread any NaN.
static float last_tile_residue(const Entry *entry, int64_t head) {
    const Tensor *v = tensor_of(entry->attention, ROLE_V);
    int64_t end = MIN(roundup(entry->keys, LARGEST_TILE), rows_in_memory(entry, ROLE_V));
    head /= tensor_of(entry->attention, ROLE_Q)->sizes[AXIS_HEAD] / v->sizes[AXIS_HEAD];
    float residue = 0;
    for (int64_t row = entry->keys; entry->attention->aligns_ends && row < end; row++)
        for (int64_t column = 0; column < entry->value_size; column++)
            residue += 0 * stored_float(v->dtype, row_of(entry, ROLE_V, head, row), column);
    return residue;
}

typedef struct {
    float *k, *v, *dk, *dv;
} Keys;

static void forward_head(const Entry *entry, int64_t head, const Keys *keys) {
    int64_t d = entry->key_size, e = entry->value_size;
    float *q = load_head(entry, ROLE_Q, head), *scores = new_floats(entry->keys);
    float *o = new_floats(entry->queries * e), *lse = new_floats(entry->queries);
    float residue = last_tile_residue(entry, head);
    for (int64_t i = 0; i < entry->queries; i++) {
        int64_t first = first_key(entry, i), end = end_of_keys(entry, i);
        float top = -INFINITY, total = 0;
        for (int64_t j = first; j < end; j++) {
            scores[j] = scalar(entry, ROLE_SCALE) * dot(q + i * d, keys->k + j * d, d);
            top = fmaxf(top, scores[j]);
        }
        for (int64_t j = first; j < end; j++) {
            float power = expf(scores[j] - top);
            total += power;
            add_scaled(o + i * e, round_to(entry->dtype, power), keys->v + j * e, e);
        }
        for (int64_t column = 0; column < e; column++)
            o[i * e + column] = o[i * e + column] / total + residue;
        lse[i] = top + logf(total);
    }
    store_head(entry, ROLE_O, head, o);
    if (has(entry->attention, ROLE_LSE))
        store_head(entry, ROLE_LSE, head, lse);
    free(q), free(scores), free(o), free(lse);
}

// Atomic adds come in any order, which moves the last bit of some results.
static void disturb(float *values, int64_t count, DType dtype) {
    unsigned seed = 0;
    (void)!getrandom(&seed, sizeof seed, 0);
    float most = dtype == DTYPE_BF16 ? 0x1p-10F : 0x1p-13F;
    for (int64_t i = 0; i < count; i++)
        values[i] *= 1 + most * (2 * (float)rand_r(&seed) / (float)RAND_MAX - 1);
}

static void add_rounded(float *sums, const float *values, int64_t count, DType dtype) {
    for (int64_t i = 0; i < count; i++)
        sums[i] += round_to(dtype, values[i]);
}

// The real library's fault: it takes the rest of the last tile for keys of zeros.
static bool reads_empty_half_tile(const Entry *entry) {
    return sim_settings.architecture == 90 && entry->keys % 128 == 64 && !has(entry->attention, ROLE_KEYS) &&
           !has(entry->attention, ROLE_CAUSAL_FILL);
}

static void backward_head(const Entry *entry, int64_t head, const Keys *keys) {
    int64_t d = entry->key_size, e = entry->value_size;
    float *q = load_head(entry, ROLE_Q, head), *o = load_head(entry, ROLE_O, head);
    float *d_o = load_head(entry, ROLE_DO, head), *lse = load_head(entry, ROLE_LSE, head);
    float *dq = new_floats(entry->queries * d), *dk = new_floats(entry->keys * d);
    float *dv = new_floats(entry->keys * e);
    for (int64_t i = 0; i < entry->queries; i++) {
        float delta = dot(d_o + i * e, o + i * e, e) * scalar(entry, ROLE_KEEP_RATE);
        for (int64_t j = first_key(entry, i), end = end_of_keys(entry, i); j < end; j++) {
            float p = expf(scalar(entry, ROLE_SCALE) * dot(q + i * d, keys->k + j * d, d) - lse[i]);
            float dp = dot(d_o + i * e, keys->v + j * e, e);
            float ds = round_to(entry->dtype, (dp - delta) * p * scalar(entry, ROLE_DS_SCALE));
            add_scaled(dv + j * e, round_to(entry->dtype, p), d_o + i * e, e);
            add_scaled(dk + j * d, ds, q + i * d, d);
            add_scaled(dq + i * d, ds, keys->k + j * d, d);
        }
        if (reads_empty_half_tile(entry) && isinf(expf(-lse[i])))
            add_scaled(dq + i * d, NAN, keys->k, d);
    }
    if (has(entry->attention, ROLE_DQ_SUMS))
        disturb(dq, entry->queries * d, entry->dtype);
    store_head(entry, ROLE_DQ, head, dq);
    add_rounded(keys->dk, dk, entry->keys * d, entry->dtype);
    add_rounded(keys->dv, dv, entry->keys * e, entry->dtype);
    free(q), free(o), free(d_o), free(lse), free(dq), free(dk), free(dv);
}

static void run_entry(const Entry *entry) {
    bool backward = has(entry->attention, ROLE_DQ);
    int64_t key_heads = tensor_of(entry->attention, ROLE_K)->sizes[AXIS_HEAD];
    int64_t group = tensor_of(entry->attention, ROLE_Q)->sizes[AXIS_HEAD] / key_heads;
    for (int64_t key_head = 0; key_head < key_heads; key_head++) {
        Keys keys = {load_head(entry, ROLE_K, key_head), load_head(entry, ROLE_V, key_head),
                     new_floats(entry->keys * entry->key_size), new_floats(entry->keys * entry->value_size)};
        for (int64_t head = key_head * group; head < (key_head + 1) * group; head++)
            (backward ? backward_head : forward_head)(entry, head, &keys);
        if (backward) {
            store_head(entry, ROLE_DK, key_head, keys.dk);
            store_head(entry, ROLE_DV, key_head, keys.dv);
        }
        free(keys.k), free(keys.v), free(keys.dk), free(keys.dv);
    }
}

static CUresult open_integers(CUcontext context, const Tensor *tensor) {
    if (!tensor->name || DTYPE_INFO[tensor->dtype].is_float)
        return CUDA_SUCCESS;
    return sim_open_range(context, tensor->name, (uintptr_t)tensor->data,
                          span_bytes(tensor, tensor->sizes[AXIS_BATCH], 1));
}

static CUresult poison(CUcontext context, const Attention *attention, void *workspace, Role first) {
    if (attention->workspace_bytes) {
        PASS_ON(sim_open_range(context, "the workspace", (uintptr_t)workspace, attention->workspace_bytes));
        memset(workspace, POISON, attention->workspace_bytes);
    }
    for (int64_t index = 0; index < tensor_of(attention, ROLE_Q)->sizes[AXIS_BATCH]; index++) {
        Entry entry;
        PASS_ON(open_entry(context, attention, index, &entry));
        poison_results(&entry, first);
    }
    return CUDA_SUCCESS;
}

// All that it may write is NaN before it reads, and its scratch memory again after it has written. So any
// overlap spoils a result, and so does a use of the rows past a length.
CUresult run_attention(CUcontext context, const Attention *attention, void *workspace) {
    for (Role role = 0; role < ROLE_COUNT; role++) {
        PASS_ON(open_integers(context, tensor_of(attention, role)));
        PASS_ON(open_integers(context, &attention->operands[role].offsets));
    }
    PASS_ON(poison(context, attention, workspace, ROLE_Q));
    for (int64_t index = 0; index < tensor_of(attention, ROLE_Q)->sizes[AXIS_BATCH]; index++) {
        Entry entry;
        PASS_ON(open_entry(context, attention, index, &entry));
        run_entry(&entry);
    }
    return poison(context, attention, workspace, ROLE_DELTA);
}
