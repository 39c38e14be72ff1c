#include "tests/gpusim/tests/rig.h"

#include "tests/gpusim/counts.h"
#include "tests/gpusim/libraries/floats.h"

#include <cudnn_graph.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { BATCH = 2, HEADS = 2, ROWS = 8, SIZE = 8, TOKEN = HEADS * SIZE, ELEMENTS = BATCH * ROWS * TOKEN };
enum { Q = 1, K, V, O, LSE, DO, DQ, DK, DV, DELTA, DQ_SUMS, LENGTHS, OFFSETS, SUPPLIED, MAX_TENSORS = 64 };
typedef enum { FORWARD, BACKWARD, ATOMIC } Pass;

typedef cudnnBackendDescriptor_t Descriptor;

typedef struct {
    cudnnDataType_t type;
    int64_t sizes[4], strides[4];
} Layout;

// Causal attention. The first fields are for tests to change before they build it.
typedef struct {
    int64_t size, row_stride;
    cudnnDataType_t type;
    bool packed, swaps_scale, lacks_lengths;
    cudnnHandle_t handle;
    CUstream stream;
    char *memory[MAX_TENSORS], *workspace;
    float scalars[MAX_TENSORS];
    Layout layouts[MAX_TENSORS];
    Descriptor tensors[MAX_TENSORS], operations[MAX_TENSORS], graph, configuration, plan;
    int next_id, count;
} Attention;

typedef struct {
    int name, type;
    int64_t count; // 0 leaves it out
    const void *values;
} Attribute;

#define ARRAY(name, type, count, values) \
    { CUDNN_ATTR_##name, CUDNN_TYPE_##type, count, values }
#define VALUE(name, type, Type, value) ARRAY(name, type, 1, &(Type){value})
#define CHILD(name, child) ARRAY(name, BACKEND_DESCRIPTOR, (child) != NULL, &(Descriptor){child})
#define TENSOR(name, id) CHILD(name, a->tensors[id])
#define START(kind, ...) start(CUDNN_BACKEND_##kind##_DESCRIPTOR, (Attribute[]){__VA_ARGS__, {.name = -1}})
#define MAKE(...) finalized(START(__VA_ARGS__))
#define F32 CUDNN_DATA_FLOAT
#define I32 CUDNN_DATA_INT32

static Descriptor start(cudnnBackendDescriptorType_t kind, const Attribute *attribute) {
    Descriptor descriptor = NULL;
    OK(cudnnBackendCreateDescriptor(kind, &descriptor));
    for (; attribute->name >= 0; attribute++)
        if (attribute->count)
            OK(cudnnBackendSetAttribute(descriptor, attribute->name, attribute->type, attribute->count,
                                        attribute->values));
    return descriptor;
}

static Descriptor finalized(Descriptor descriptor) {
    OK(cudnnBackendFinalize(descriptor));
    return descriptor;
}

static Layout dense(cudnnDataType_t type, int64_t batch, int64_t heads, int64_t rows, int64_t columns) {
    return (Layout){
        type, {batch, heads, rows, columns}, {heads * rows * columns, rows * columns, columns, 1}};
}

static Layout turned(Layout from) {
    return (Layout){from.type,
                    {BATCH, HEADS, from.sizes[3], from.sizes[2]},
                    {from.strides[0], from.strides[1], from.strides[3], from.strides[2]}};
}

static Layout sequence(const Attention *a) {
    return (Layout){
        a->type, {BATCH, HEADS, ROWS, a->size}, {ROWS * a->row_stride, a->size, a->row_stride, 1}};
}

static int tensor(Attention *a, int id, Layout layout) {
    bool by_value = id >= SUPPLIED && a->memory[id], ragged = id < SUPPLIED && layout.type == a->type;
    a->layouts[id] = layout;
    a->tensors[id] = MAKE(
        TENSOR, VALUE(TENSOR_DATA_TYPE, DATA_TYPE, int, layout.type),
        ARRAY(TENSOR_DIMENSIONS, INT64, 4, layout.sizes), ARRAY(TENSOR_STRIDES, INT64, 4, layout.strides),
        VALUE(TENSOR_UNIQUE_ID, INT64, int64_t, id), VALUE(TENSOR_BYTE_ALIGNMENT, INT64, int64_t, 16),
        VALUE(TENSOR_IS_VIRTUAL, BOOLEAN, bool, !a->memory[id]),
        VALUE(TENSOR_IS_BY_VALUE, BOOLEAN, bool, by_value),
        TENSOR(TENSOR_RAGGED_OFFSET_DESC, ragged ? OFFSETS : 0));
    return id;
}

static int temporary(Attention *a, Layout layout, cudnnDataType_t type) {
    layout.type = type;
    return tensor(a, a->next_id++, layout);
}

static int scalar(Attention *a, float value) {
    a->scalars[a->next_id] = value;
    a->memory[a->next_id] = (char *)&a->scalars[a->next_id];
    return temporary(a, dense(F32, 1, 1, 1, 1), F32);
}

// Each operation returns its result, y.
static int pointwise(Attention *a, cudnnPointwiseMode_t mode, int axis, int x, int b, int test, int y) {
    cudnnDataType_t math = a->layouts[y].type == CUDNN_DATA_BOOLEAN ? CUDNN_DATA_BOOLEAN : F32;
    Descriptor how =
        MAKE(POINTWISE, VALUE(POINTWISE_MODE, POINTWISE_MODE, int, mode),
             VALUE(POINTWISE_MATH_PREC, DATA_TYPE, int, math), VALUE(POINTWISE_AXIS, INT64, int64_t, axis));
    a->operations[a->count++] =
        MAKE(OPERATION_POINTWISE, CHILD(OPERATION_POINTWISE_PW_DESCRIPTOR, how),
             TENSOR(OPERATION_POINTWISE_XDESC, x), TENSOR(OPERATION_POINTWISE_BDESC, b),
             TENSOR(OPERATION_POINTWISE_TDESC, test), TENSOR(OPERATION_POINTWISE_YDESC, y));
    return y;
}

static int apply(Attention *a, cudnnPointwiseMode_t mode, cudnnDataType_t type, int x, int b) {
    return pointwise(a, mode, 0, x, b, 0, temporary(a, a->layouts[x], type));
}
#define MATH(mode, x, b) apply(a, CUDNN_POINTWISE_##mode, F32, x, b)
#define HOLDS(mode, x, b) apply(a, CUDNN_POINTWISE_##mode, CUDNN_DATA_BOOLEAN, x, b)

static int reduce(Attention *a, cudnnReduceTensorOp_t op, int x) {
    int y = temporary(a, a->layouts[LSE], F32);
    Descriptor how = MAKE(REDUCTION, VALUE(REDUCTION_COMP_TYPE, DATA_TYPE, int, F32),
                          VALUE(REDUCTION_OPERATOR, REDUCTION_OPERATOR_TYPE, int, op));
    a->operations[a->count++] =
        MAKE(OPERATION_REDUCTION, CHILD(OPERATION_REDUCTION_DESC, how), TENSOR(OPERATION_REDUCTION_XDESC, x),
             TENSOR(OPERATION_REDUCTION_YDESC, y));
    return y;
}

static int transpose(Attention *a, int x, cudnnDataType_t type) {
    int y = temporary(a, turned(a->layouts[x]), type);
    a->operations[a->count++] =
        MAKE(OPERATION_RESHAPE, TENSOR(OPERATION_RESHAPE_XDESC, x), TENSOR(OPERATION_RESHAPE_YDESC, y));
    return y;
}

// Without y, it gives scores.
static int matmul(Attention *a, int left, int right, int y) {
    int lengths = a->lacks_lengths ? 0 : LENGTHS, n = y ? 0 : lengths, k = y ? lengths : 0;
    y = y ? y : temporary(a, dense(F32, BATCH, HEADS, ROWS, ROWS), F32);
    Descriptor how = MAKE(MATMUL, VALUE(MATMUL_COMP_TYPE, DATA_TYPE, int, F32));
    a->operations[a->count++] = MAKE(
        OPERATION_MATMUL, CHILD(OPERATION_MATMUL_DESC, how), TENSOR(OPERATION_MATMUL_ADESC, left),
        TENSOR(OPERATION_MATMUL_BDESC, right), TENSOR(OPERATION_MATMUL_CDESC, y),
        TENSOR(OPERATION_MATMUL_GEMM_M_OVERRIDE_DESC, lengths),
        TENSOR(OPERATION_MATMUL_GEMM_N_OVERRIDE_DESC, n), TENSOR(OPERATION_MATMUL_GEMM_K_OVERRIDE_DESC, k));
    return y;
}

static int position(Attention *a, int x, int axis) {
    return pointwise(a, CUDNN_POINTWISE_GEN_INDEX, axis, x, 0, 0, temporary(a, a->layouts[x], I32));
}

static int keep(Attention *a, int x, int test) {
    int fill = scalar(a, -INFINITY);
    return pointwise(a, CUDNN_POINTWISE_BINARY_SELECT, 0, x, fill, test, temporary(a, a->layouts[x], F32));
}

static int causal(Attention *a, int x) {
    return keep(a, x, HOLDS(CMP_GE, position(a, x, 2), position(a, x, 3)));
}

static void add_forward(Attention *a, int scores) {
    int x = causal(a, scores), top = reduce(a, CUDNN_REDUCE_TENSOR_MAX, x);
    int powers = MATH(EXP, MATH(SUB, x, top), 0), total = reduce(a, CUDNN_REDUCE_TENSOR_ADD, powers);
    pointwise(a, CUDNN_POINTWISE_ADD, 0, top, MATH(LOG, total, 0), 0, LSE);
    matmul(a, apply(a, CUDNN_POINTWISE_DIV, a->type, powers, total), V, O);
}

static void add_backward(Attention *a, int scores, int scale, Pass pass) {
    int sums = reduce(a, CUDNN_REDUCE_TENSOR_ADD, MATH(MUL, DO, O));
    pointwise(a, CUDNN_POINTWISE_MUL, 0, sums, scalar(a, 1), 0, tensor(a, DELTA, a->layouts[LSE]));
    int p = MATH(EXP, causal(a, MATH(SUB, scores, LSE)), 0);
    int ds = MATH(MUL, MATH(MUL, MATH(SUB, matmul(a, DO, V, 0), DELTA), p), scale);
    matmul(a, transpose(a, p, a->type), DO, DV);
    matmul(a, transpose(a, ds, a->type), Q, DK);
    matmul(a, ds, transpose(a, K, F32),
           pass == ATOMIC ? tensor(a, DQ_SUMS, dense(F32, BATCH, HEADS, ROWS, a->size)) : DQ);
    if (pass == ATOMIC)
        pointwise(a, CUDNN_POINTWISE_IDENTITY, 0, DQ_SUMS, 0, 0, DQ);
}

// Gives how many engines the heuristic finds.
static int64_t build(Attention *a, Pass pass) {
    a->next_id = SUPPLIED, a->count = 0;
    memset(&a->memory[SUPPLIED], 0, (MAX_TENSORS - SUPPLIED) * sizeof *a->memory);
    if (a->packed) {
        tensor(a, LENGTHS, dense(I32, BATCH, 1, 1, 1));
        tensor(a, OFFSETS, dense(I32, BATCH + 1, 1, 1, 1));
    }
    for (int id = Q; id <= DV; id++)
        tensor(a, id,
               id == LSE                                 ? dense(F32, BATCH, HEADS, ROWS, 1)
               : id == K || (id == V && pass != FORWARD) ? turned(sequence(a))
                                                         : sequence(a));
    int scale = scalar(a, 0.5F), x = matmul(a, Q, K, 0);
    x = pointwise(a, CUDNN_POINTWISE_MUL, 0, a->swaps_scale ? scale : x, a->swaps_scale ? x : scale, 0,
                  temporary(a, a->layouts[x], F32));
    if (a->packed)
        x = keep(a, x,
                 HOLDS(LOGICAL_AND, HOLDS(CMP_LT, position(a, x, 2), LENGTHS),
                       HOLDS(CMP_LT, position(a, x, 3), LENGTHS)));
    if (pass == FORWARD)
        add_forward(a, x);
    else
        add_backward(a, x, scale, pass);
    a->graph = MAKE(OPERATIONGRAPH, ARRAY(OPERATIONGRAPH_OPS, BACKEND_DESCRIPTOR, a->count, a->operations),
                    VALUE(OPERATIONGRAPH_HANDLE, HANDLE, cudnnHandle_t, a->handle));
    Descriptor heuristic = MAKE(ENGINEHEUR, CHILD(ENGINEHEUR_OPERATION_GRAPH, a->graph),
                                VALUE(ENGINEHEUR_MODE, HEUR_MODE, int, CUDNN_HEUR_MODE_A));
    int64_t engines = -1;
    OK(cudnnBackendCreateDescriptor(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, &a->configuration));
    OK(cudnnBackendGetAttribute(heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                                &engines, &a->configuration));
    a->plan = engines ? MAKE(EXECUTION_PLAN, CHILD(EXECUTION_PLAN_ENGINE_CONFIG, a->configuration)) : NULL;
    return engines;
}

static char *new_memory(size_t bytes) {
    CUdeviceptr address = 0;
    OK(cuMemAlloc(&address, bytes));
    return (char *)address;
}

static int64_t workspace_bytes(const Attention *a) {
    int64_t bytes = 0;
    OK(cudnnBackendGetAttribute(a->plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, NULL,
                                &bytes));
    return bytes;
}

static cudnnStatus_t execute(const Attention *a) {
    int64_t ids[MAX_TENSORS], count = 0;
    void *pointers[MAX_TENSORS];
    for (int id = Q; id < a->next_id; id++)
        if (a->memory[id])
            ids[count] = id, pointers[count++] = a->memory[id];
    Descriptor pack = MAKE(VARIANT_PACK, ARRAY(VARIANT_PACK_UNIQUE_IDS, INT64, count, ids),
                           ARRAY(VARIANT_PACK_DATA_POINTERS, VOID_PTR, count, pointers),
                           VALUE(VARIANT_PACK_WORKSPACE, VOID_PTR, void *, a->workspace));
    cudnnStatus_t status = cudnnBackendExecute(a->handle, a->plan, pack);
    OK(cudnnBackendDestroyDescriptor(pack));
    return status;
}

static void run(Attention *a, Pass pass) {
    ck_assert_msg(build(a, pass) == 1, "no engine: %s", reports());
    OK(execute(a));
}

// In eighths, which bf16 holds exactly.
static double input(int id, int index) {
    return (index * (2 * id + 5) + index / 7) % 17 / 8.0 - 1;
}

static Attention *new_attention(void) {
    Attention *a = NEW(test_context, Attention);
    *a = (Attention){SIZE, TOKEN, CUDNN_DATA_BFLOAT16, .stream = use_device(0)};
    OK(cudnnCreate(&a->handle));
    OK(cudnnSetStream(a->handle, a->stream));
    a->workspace = new_memory(1 << 17);
    for (int id = Q; id < SUPPLIED; id++) {
        uint16_t values[ELEMENTS];
        for (int i = 0; i < ELEMENTS; i++)
            store_float(DTYPE_BF16, values, i, (float)input(id, i));
        a->memory[id] = new_memory(BYTES);
        upload((CUdeviceptr)a->memory[id], values, sizeof values);
    }
    return a;
}

static void pack(Attention *a, int first, int second) {
    a->packed = true;
    upload((CUdeviceptr)a->memory[LENGTHS], (int32_t[]){first, second}, 8);
    upload((CUdeviceptr)a->memory[OFFSETS], (int32_t[]){0, first * TOKEN, (first + second) * TOKEN}, 12);
}

static const float *fetch(const Attention *a, int id) {
    return download((CUdeviceptr)a->memory[id], a->stream);
}

// With one input nudged. The second text starts at token `second`.
static double output(int index, int second, int nudged_id, int nudged_index, double nudge) {
#define INPUT(id, i) (input(id, i) + ((id) == nudged_id && (i) == nudged_index ? nudge : 0))
    int token = index / TOKEN, head = index % TOKEN / SIZE * SIZE;
    double total = 0, sum = 0;
    for (int key = token < second ? 0 : second; key <= token; key++) {
        double score = 0;
        for (int i = head; i < head + SIZE; i++)
            score += INPUT(Q, token * TOKEN + i) * INPUT(K, key * TOKEN + i);
        total += exp(score / 2);
        sum += exp(score / 2) * INPUT(V, key * TOKEN + index % TOKEN);
    }
    return sum / total;
}

static double gradient(int id, int index, int second, int end) {
    double sum = 0;
    for (int i = 0; i < end * TOKEN; i++)
        sum +=
            input(DO, i) * (output(i, second, id, index, 1e-4) - output(i, second, id, index, -1e-4)) / 2e-4;
    return sum;
}

TEST(attention_and_its_gradients_are_right) {
    Attention *a = new_attention();
    int second = _i & 1 ? 3 : ROWS, end = second + (_i & 1 ? 6 : ROWS);
    if (_i & 1)
        pack(a, second, end - second);
    run(a, FORWARD);
    run(a, _i & 2 ? ATOMIC : BACKWARD);
    const float *o = fetch(a, O);
    for (int i = 0; i < ELEMENTS; i++)
        ck_assert_double_eq_tol(stored_float(DTYPE_BF16, o, i),
                                i < end * TOKEN ? output(i, second, 0, 0, 0) : input(O, i), 0.01);
    for (int id = Q; id <= V; id++)
        for (int i = id; i < end * TOKEN; i += 13)
            ck_assert_double_eq_tol(stored_float(DTYPE_BF16, fetch(a, id - Q + DQ), i),
                                    gradient(id, i, second, end), 0.02);
    ck_assert_float_nan(fetch(a, DELTA)[0]);
    ck_assert_int_eq(isnan(fetch(a, LSE)[ROWS - 1]) != 0, _i & 1);
}

TEST(only_the_atomic_backward_differs_in_a_replay) {
    Attention *a = new_attention();
    run(a, FORWARD);
    run(a, _i ? ATOMIC : BACKWARD);
    // As the real library answers.
    ck_assert_int_eq(workspace_bytes(a), _i ? 256 : 65792);
    const float *first = fetch(a, DQ);
    CUgraph graph = NULL;
    CUgraphExec replay = NULL;
    OK(cuStreamBeginCapture(a->stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(execute(a));
    OK(cuStreamEndCapture(a->stream, &graph) || cuGraphInstantiate(&replay, graph, 0));
    OK(cuMemsetD8Async((CUdeviceptr)a->memory[DQ], 0, 2 * ELEMENTS, a->stream));
    bool differs = false;
    for (int attempt = 0; attempt < 3; attempt++) {
        OK(cuGraphLaunch(replay, a->stream));
        differs |= memcmp((const char *)first, (const char *)fetch(a, DQ), 2 * ELEMENTS) != 0;
    }
    ck_assert_int_eq(differs, _i);
    OK(cuGraphLaunch(replay, a->stream));
    OK(cudnnBackendDestroyDescriptor(a->plan));
    REFUSED(cuStreamSynchronize(a->stream), CUDA_ERROR_LAUNCH_FAILED, "destroyed before they ran");
}

TEST(a_first_run_spoils_a_strict_capture) {
    Attention *a = new_attention();
    build(a, FORWARD);
    OK(cuStreamBeginCapture(a->stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    REFUSED(execute(a), CUDNN_STATUS_EXECUTION_FAILED, "not allowed");
}

TEST(bad_cudnn_descriptors_are_refused) {
    Attention *a = new_attention();
    take_sim_counts();
    Descriptor how = START(POINTWISE, VALUE(POINTWISE_MODE, POINTWISE_MODE, int, CUDNN_POINTWISE_ADD));
    Descriptor operation = START(OPERATION_POINTWISE, TENSOR(OPERATION_POINTWISE_XDESC, 0));
#define SET(descriptor, name, type, value) \
    cudnnBackendSetAttribute(descriptor, CUDNN_ATTR_##name, CUDNN_TYPE_##type, 1, value)
#define SET_CHILD(name) SET(operation, OPERATION_POINTWISE_##name, BACKEND_DESCRIPTOR, &how)
    REFUSED(cudnnBackendFinalize(how), CUDNN_STATUS_BAD_PARAM, "POINTWISE_MATH_PREC is not set");
    REFUSED(SET_CHILD(PW_DESCRIPTOR), CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED, "not finalized");
    REFUSED(SET(how, POINTWISE_AXIS, FLOAT, &(float){2}), CUDNN_STATUS_BAD_PARAM_ATTRIBUTE_TYPE,
            "AXIS has type");
    REFUSED(SET(how, POINTWISE_ELU_ALPHA, DOUBLE, &(double){2}), CUDNN_STATUS_NOT_SUPPORTED, "not modelled");
    OK(SET(how, POINTWISE_MATH_PREC, DATA_TYPE, &(int){F32}) || cudnnBackendFinalize(how));
    REFUSED(SET(how, POINTWISE_AXIS, INT64, &(int64_t){2}), CUDNN_STATUS_NOT_INITIALIZED,
            "already finalized");
    REFUSED(SET_CHILD(XDESC), CUDNN_STATUS_BAD_PARAM, "wrong place");
    OK(cudnnBackendDestroyDescriptor(how));
    REFUSED(SET_CHILD(PW_DESCRIPTOR), CUDNN_STATUS_BAD_PARAM, "was destroyed");
    ck_assert_int_eq(take_sim_counts().cudnn_objects, 1);
    build(a, FORWARD);
    ck_assert_int_eq(take_sim_counts().cudnn_plans, 1);
    OK(cudnnBackendDestroyDescriptor(a->tensors[Q]));
    REFUSED(execute(a), CUDNN_STATUS_BAD_PARAM, "was destroyed");
}

TEST(other_graphs_find_no_engine) {
    const Attention *right = new_attention();
    Attention a = *right;
    a.swaps_scale = true;
    REFUSED(build(&a, FORWARD), 0, "near 'products'");
    a = *right, a.type = F32;
    REFUSED(build(&a, FORWARD), 0, "no known form");
    a = *right, a.row_stride += 4;
    REFUSED(build(&a, BACKWARD), 0, "multiples of 16 bytes");
    a = *right, a.packed = a.lacks_lengths = true;
    REFUSED(build(&a, BACKWARD), 0, "wrong override of m");
}

TEST(engines_depend_on_the_gpu) {
    static const struct {
        const char *architecture;
        int size;
        bool packed, found[3];
    } cases[] = {
        {"sm_75", 64, false, {0, 0, 0}}, {"sm_80", 128, false, {1, 1, 1}}, {"sm_80", 136, false, {1, 0, 0}},
        {"sm_90", 256, true, {1, 1, 1}}, {"sm_90", 12, false, {0, 0, 0}},  {"sm_100", 64, true, {1, 0, 1}},
    };
    setenv("GPUSIM_ARCH", cases[_i].architecture, 1);
    Attention *a = new_attention();
    a->size = cases[_i].size, a->row_stride = HEADS * a->size, a->packed = cases[_i].packed;
    for (Pass pass = FORWARD; pass <= ATOMIC; pass++)
        ck_assert_int_eq(build(a, pass), cases[_i].found[pass]);
}

TEST(bad_memory_for_attention_is_refused) {
    Attention *right = new_attention();
    build(right, BACKWARD);
    Attention a = *right;
    a.memory[K] += 8;
    REFUSED(execute(&a), CUDNN_STATUS_BAD_PARAM_MISALIGNED_POINTER, "k at");
    a = *right, a.memory[DV] += BYTES - 2 * ELEMENTS + 16;
    REFUSED(execute(&a), CUDNN_STATUS_BAD_PARAM, "dv is out of range");
    a = *right, a.memory[DELTA] = NULL;
    REFUSED(execute(&a), CUDNN_STATUS_BAD_PARAM, "lacks id");
    a = *right, a.memory[SUPPLIED] = a.memory[Q];
    REFUSED(execute(&a), CUDNN_STATUS_BAD_PARAM, "must be in host memory");
    a = *right, a.workspace = new_memory(workspace_bytes(&a) - 1);
    REFUSED(execute(&a), CUDNN_STATUS_BAD_PARAM, "the workspace is out of range");
    a = *right, a.memory[DQ] = a.workspace + workspace_bytes(&a) - 16;
    OK(execute(&a));
    ck_assert_float_nan(stored_float(DTYPE_BF16, fetch(&a, DQ), 0));
    use_device(1);
    REFUSED(execute(right), CUDNN_STATUS_BAD_PARAM, "belongs to device 0");
}

TEST(bad_lengths_fault_when_they_are_read) {
    Attention *a = new_attention();
    pack(a, ROWS + !_i, 1);
    if (_i)
        upload((CUdeviceptr)a->memory[LENGTHS], (int32_t[]){ROWS, 2}, 8);
    run(a, FORWARD);
    REFUSED(cuStreamSynchronize(a->stream), CUDA_ERROR_ILLEGAL_ADDRESS,
            _i ? "its offsets leave 16 elements" : "entry 0 has 9 queries");
}

TEST(cudnn_can_be_made_to_go_wrong) {
    static const char *const faults[] = {"cudnn-wrong-forward", "cudnn-wrong-backward", "cudnn-no-engine",
                                         "cudnn-fails"};
    setenv("GPUSIM_FAULT", faults[_i], 1);
    setenv("GPUSIM_CUDNN", "90100", 1);
    ck_assert_int_eq(cudnnGetVersion(), 90100);
    Attention *a = new_attention();
    ck_assert_int_eq(build(a, FORWARD), _i != 2);
    if (_i == 3)
        ck_assert_int_eq(execute(a), CUDNN_STATUS_EXECUTION_FAILED);
    if (_i >= 2)
        return;
    OK(execute(a));
    run(a, BACKWARD);
    double right = _i ? gradient(K, 0, ROWS, BATCH * ROWS) : output(0, ROWS, 0, 0, 0);
    ck_assert_double_eq_tol(stored_float(DTYPE_BF16, fetch(a, _i ? DK : O), 0) / right, 1.25, 0.05);
}

void add_cudnn_tests(TCase *tests) {
    tcase_add_loop_test(tests, attention_and_its_gradients_are_right, 0, 4);
    tcase_add_loop_test(tests, only_the_atomic_backward_differs_in_a_replay, 0, 2);
    tcase_add_test(tests, a_first_run_spoils_a_strict_capture);
    tcase_add_test(tests, bad_cudnn_descriptors_are_refused);
    tcase_add_test(tests, other_graphs_find_no_engine);
    tcase_add_loop_test(tests, engines_depend_on_the_gpu, 0, 6);
    tcase_add_test(tests, bad_memory_for_attention_is_refused);
    tcase_add_loop_test(tests, bad_lengths_fault_when_they_are_read, 0, 2);
    tcase_add_loop_test(tests, cudnn_can_be_made_to_go_wrong, 0, 4);
}
