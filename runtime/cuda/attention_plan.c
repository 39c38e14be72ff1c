// cuDNN recognises attention as a pattern of small operations. Keep their order, their operands' order, their
// types and their strides: an equivalent formula may find no engine, or a slower one.
//
// cuDNN's dynamic shapes would spare a compilation for each length, but they have no repeatable gradient, and
// take the kernel for whole tiles where a plan of fixed shape takes another.
#include "runtime/cuda/attention_plan.h"

#include "support/threads.h"

#include <math.h>
#include <stdio.h>
#include <sys/param.h>

// Tensors are known by ids, where 0 is none. Those before TEMPORARIES are in device memory.
enum {
    LOG_SUM = ATTENTION_LOG_SUM_ADDRESS + 1,
    Q = ATTENTION_Q_ADDRESS + 1,
    K,
    V,
    OUT,
    OUT_GRADIENT,
    Q_GRADIENT,
    K_GRADIENT,
    V_GRADIENT,
    QUERY_LENGTHS,
    KEY_LENGTHS,
    DELTA,
    Q_SUMS,
    TEMPORARIES,
    MOST_TENSORS = 80,
};

enum { BATCH, HEAD, ROW, COLUMN, AXES };
enum { MOST_OPERATIONS = 40, MOST_CONFIGURATIONS = 8, TENSOR_ALIGNMENT = 16, WORKSPACE_ALIGNMENT = 256 };
enum { F32 = DNN_DATA_FLOAT, I32 = DNN_DATA_INT32, BOOLEAN = DNN_DATA_BOOLEAN };

typedef struct {
    int type;
    int64_t sizes[AXES], strides[AXES];
} TensorLayout;

// Once `failure` is set, nothing more is made.
typedef struct {
    const Cudnn *cudnn;
    char *failure;
    AttentionPlan *plan; // which keeps what is made; or NULL
    const AttentionProblem *problem;
    DnnDescriptor tensors[MOST_TENSORS], operations[MOST_OPERATIONS];
    TensorLayout layouts[MOST_TENSORS];
    int next_id, operation_count;
} GraphBuilder;

// One with a count of 0 is left out, and one without values ends a list.
typedef struct {
    int name, type;
    int64_t count;
    const void *values;
} Attribute;

#define ARRAY(name, type, count, values) \
    { DNN_ATTR_##name, DNN_TYPE_##type, count, values }
#define VALUE_IF(is_set, name, type, Type, value) ARRAY(name, type, (is_set) ? 1 : 0, &(Type){value})
#define VALUE(name, type, Type, value) VALUE_IF(true, name, type, Type, value)
#define CHILD(name, descriptor) VALUE_IF(descriptor, name, BACKEND_DESCRIPTOR, DnnDescriptor, descriptor)
#define TENSOR(name, id) CHILD(name, graph->tensors[id])
#define MAKE(kind, ...) make(graph, DNN_BACKEND_##kind##_DESCRIPTOR, (Attribute[]){__VA_ARGS__, {0}})
#define SIZE(name) (graph->problem->sizes[ATTENTION_##name])

static bool succeeded(GraphBuilder *graph, int status) {
    if (status != DNN_STATUS_SUCCESS)
        cudnn_explain(graph->cudnn, status, graph->failure);
    return status == DNN_STATUS_SUCCESS;
}

static DnnDescriptor create(GraphBuilder *graph, int kind) {
    DnnDescriptor made = NULL;
    if (*graph->failure || !succeeded(graph, graph->cudnn->cudnnBackendCreateDescriptor(kind, &made)))
        return NULL;
    if (graph->plan)
        graph->plan->descriptors[graph->plan->descriptor_count++] = made;
    return made;
}

static DnnDescriptor make(GraphBuilder *graph, int kind, const Attribute *attributes) {
    const Cudnn *cudnn = graph->cudnn;
    DnnDescriptor made = create(graph, kind);
    for (const Attribute *each = attributes; each->values && !*graph->failure; each++)
        if (each->count)
            succeeded(graph, cudnn->cudnnBackendSetAttribute(made, each->name, each->type, each->count,
                                                             each->values));
    if (!*graph->failure && succeeded(graph, cudnn->cudnnBackendFinalize(made)))
        return made;
    if (made && !graph->plan)
        cudnn->cudnnBackendDestroyDescriptor(made);
    return NULL;
}

static int narrow_type(const GraphBuilder *graph) {
    return graph->problem->dtype == DTYPE_F16 ? DNN_DATA_HALF : DNN_DATA_BFLOAT16;
}

static TensorLayout dense(int type, int64_t batch, int64_t heads, int64_t rows, int64_t columns) {
    return (TensorLayout){
        type, {batch, heads, rows, columns}, {heads * rows * columns, rows * columns, columns, 1}};
}

// Dense, for each query head.
static TensorLayout by_head(const GraphBuilder *graph, int type, int64_t rows, int64_t columns) {
    return dense(type, SIZE(BATCH), SIZE(KV_HEADS) * SIZE(GROUP), rows, columns);
}

static TensorLayout retyped(TensorLayout layout, int type) {
    layout.type = type;
    return layout;
}

static TensorLayout transposed(TensorLayout of) {
    return (TensorLayout){of.type,
                          {of.sizes[BATCH], of.sizes[HEAD], of.sizes[COLUMN], of.sizes[ROW]},
                          {of.strides[BATCH], of.strides[HEAD], of.strides[COLUMN], of.strides[ROW]}};
}

static TensorLayout layout_in_memory(const GraphBuilder *graph, int id) {
    if (id == LOG_SUM || id == DELTA || id == Q_SUMS)
        return by_head(graph, F32, SIZE(QUERIES), id == Q_SUMS ? SIZE(KEY_SIZE) : 1);
    if (id == QUERY_LENGTHS || id == KEY_LENGTHS)
        return dense(I32, SIZE(BATCH), 1, 1, 1);
    AttentionTensor tensor = attention_tensor(graph->problem->sizes, id - 1);
    return (TensorLayout){narrow_type(graph),
                          {SIZE(BATCH), SIZE(KV_HEADS) * tensor.heads, tensor.rows, tensor.size},
                          {tensor.sample_stride, tensor.size, tensor.row_stride, 1}};
}

static int tensor(GraphBuilder *graph, int id, TensorLayout layout, bool by_value) {
    // A group of samples may start at any length.
    int64_t alignment =
        id == QUERY_LENGTHS || id == KEY_LENGTHS ? (int64_t)sizeof(int32_t) : TENSOR_ALIGNMENT;
    graph->layouts[id] = layout;
    graph->tensors[id] =
        MAKE(TENSOR, VALUE(TENSOR_DATA_TYPE, DATA_TYPE, int, layout.type),
             ARRAY(TENSOR_DIMENSIONS, INT64, AXES, layout.sizes),
             ARRAY(TENSOR_STRIDES, INT64, AXES, layout.strides), VALUE(TENSOR_UNIQUE_ID, INT64, int64_t, id),
             VALUE(TENSOR_BYTE_ALIGNMENT, INT64, int64_t, alignment),
             VALUE_IF(id >= TEMPORARIES && !by_value, TENSOR_IS_VIRTUAL, BOOLEAN, bool, true),
             VALUE_IF(by_value, TENSOR_IS_BY_VALUE, BOOLEAN, bool, true));
    return id;
}

static int in_memory(GraphBuilder *graph, int id) {
    return graph->tensors[id] ? id : tensor(graph, id, layout_in_memory(graph, id), false);
}

static int in_memory_transposed(GraphBuilder *graph, int id) {
    return tensor(graph, id, transposed(layout_in_memory(graph, id)), false);
}

static int temporary(GraphBuilder *graph, TensorLayout layout) {
    return tensor(graph, graph->next_id++, layout, false);
}

static int like(GraphBuilder *graph, int x, int type) {
    return temporary(graph, retyped(graph->layouts[x], type));
}

static int scalar(GraphBuilder *graph, float value) {
    AttentionPlan *plan = graph->plan;
    plan->scalar_ids[plan->scalar_count] = graph->next_id;
    plan->scalars[plan->scalar_count++] = value;
    return tensor(graph, graph->next_id++, dense(F32, 1, 1, 1, 1), true);
}

// Each operation writes the tensor y, and gives it.

typedef struct {
    int mode, math, axis;
    int x, other, test, y;
} Pointwise;

static int pointwise(GraphBuilder *graph, Pointwise op) {
    DnnDescriptor how = MAKE(POINTWISE, VALUE(POINTWISE_MODE, POINTWISE_MODE, int, op.mode),
                             VALUE(POINTWISE_MATH_PREC, DATA_TYPE, int, op.math),
                             VALUE_IF(op.axis, POINTWISE_AXIS, INT64, int64_t, op.axis));
    graph->operations[graph->operation_count++] =
        MAKE(OPERATION_POINTWISE, CHILD(OPERATION_POINTWISE_PW_DESCRIPTOR, how),
             TENSOR(OPERATION_POINTWISE_XDESC, op.x), TENSOR(OPERATION_POINTWISE_YDESC, op.y),
             VALUE(OPERATION_POINTWISE_ALPHA1, FLOAT, float, 1),
             VALUE(OPERATION_POINTWISE_ALPHA2, FLOAT, float, 1), TENSOR(OPERATION_POINTWISE_BDESC, op.other),
             TENSOR(OPERATION_POINTWISE_TDESC, op.test));
    return op.y;
}

static int apply(GraphBuilder *graph, int mode, int type, int x, int other) {
    return pointwise(graph, (Pointwise){mode, type, .x = x, other, .y = like(graph, x, type)});
}

#define MATH(mode, x, other) apply(graph, DNN_POINTWISE_##mode, F32, x, other)
#define TEST(mode, x, other) apply(graph, DNN_POINTWISE_##mode, BOOLEAN, x, other)
#define MATH_TO(mode, first, second, result) \
    pointwise(graph, (Pointwise){DNN_POINTWISE_##mode, F32, .x = (first), (second), .y = (result)})

static int reduce(GraphBuilder *graph, int mode, int x, int y) {
    DnnDescriptor how = MAKE(REDUCTION, VALUE(REDUCTION_COMP_TYPE, DATA_TYPE, int, F32),
                             VALUE(REDUCTION_OPERATOR, REDUCTION_OPERATOR_TYPE, int, mode));
    graph->operations[graph->operation_count++] =
        MAKE(OPERATION_REDUCTION, CHILD(OPERATION_REDUCTION_DESC, how), TENSOR(OPERATION_REDUCTION_XDESC, x),
             TENSOR(OPERATION_REDUCTION_YDESC, y));
    return y;
}

static int reduce_rows(GraphBuilder *graph, int mode, int x) {
    return reduce(graph, mode, x, temporary(graph, by_head(graph, F32, SIZE(QUERIES), 1)));
}

static int transpose(GraphBuilder *graph, int x, int type) {
    int y = temporary(graph, retyped(transposed(graph->layouts[x]), type));
    graph->operations[graph->operation_count++] =
        MAKE(OPERATION_RESHAPE, TENSOR(OPERATION_RESHAPE_XDESC, x), TENSOR(OPERATION_RESHAPE_YDESC, y));
    return y;
}

// m, n and k are the lengths, if any, that bound these extents.
static int matmul(GraphBuilder *graph, int a, int b, int y, int m, int n, int k) {
    if (graph->problem->has_lengths) {
        in_memory(graph, QUERY_LENGTHS);
        in_memory(graph, KEY_LENGTHS);
    }
    DnnDescriptor how = MAKE(MATMUL, VALUE(MATMUL_COMP_TYPE, DATA_TYPE, int, F32));
    graph->operations[graph->operation_count++] = MAKE(
        OPERATION_MATMUL, TENSOR(OPERATION_MATMUL_ADESC, a), TENSOR(OPERATION_MATMUL_BDESC, b),
        TENSOR(OPERATION_MATMUL_CDESC, y), CHILD(OPERATION_MATMUL_DESC, how),
        TENSOR(OPERATION_MATMUL_GEMM_M_OVERRIDE_DESC, m), TENSOR(OPERATION_MATMUL_GEMM_N_OVERRIDE_DESC, n),
        TENSOR(OPERATION_MATMUL_GEMM_K_OVERRIDE_DESC, k));
    return y;
}

// The product of a tensor of the queries' and the transpose of one of the keys'.
static int pair_up(GraphBuilder *graph, int of_queries, int of_keys) {
    int b = in_memory_transposed(graph, of_keys), a = in_memory(graph, of_queries);
    return matmul(graph, a, b, temporary(graph, by_head(graph, F32, SIZE(QUERIES), SIZE(KEYS))),
                  QUERY_LENGTHS, KEY_LENGTHS, 0);
}

static int position(GraphBuilder *graph, int x, int axis, int math) {
    return pointwise(graph, (Pointwise){DNN_POINTWISE_GEN_INDEX, math, axis, x, .y = like(graph, x, I32)});
}

static int keep_where(GraphBuilder *graph, int x, int test) {
    int hidden = scalar(graph, -INFINITY);
    return pointwise(
        graph, (Pointwise){DNN_POINTWISE_BINARY_SELECT, F32, .x = x, hidden, test, like(graph, x, F32)});
}

static int scores_within_lengths(GraphBuilder *graph, int scale) {
    int x = MATH(MUL, pair_up(graph, Q, K), scale);
    if (!graph->problem->has_lengths)
        return x;
    int row = position(graph, x, ROW, I32), column = position(graph, x, COLUMN, I32);
    int has_row = TEST(CMP_LT, row, QUERY_LENGTHS), has_column = TEST(CMP_LT, column, KEY_LENGTHS);
    return keep_where(graph, x, TEST(LOGICAL_AND, has_row, has_column));
}

static int hide_later_keys(GraphBuilder *graph, int x) {
    if (!graph->problem->causal)
        return x;
    int row = position(graph, x, ROW, F32), column = position(graph, x, COLUMN, F32);
    if (graph->problem->has_lengths && SIZE(QUERIES) != SIZE(KEYS))
        row = apply(graph, DNN_POINTWISE_SUB, I32, apply(graph, DNN_POINTWISE_ADD, I32, row, KEY_LENGTHS),
                    QUERY_LENGTHS);
    return keep_where(graph, x, TEST(CMP_GE, row, column));
}

static void add_forward(GraphBuilder *graph, int scale) {
    int scores = hide_later_keys(graph, scores_within_lengths(graph, scale));
    int largest = reduce_rows(graph, DNN_REDUCE_TENSOR_MAX, scores);
    int powers = MATH(EXP, MATH(SUB, scores, largest), 0);
    int total = reduce_rows(graph, DNN_REDUCE_TENSOR_ADD, powers), logarithm = MATH(LOG, total, 0);
    MATH_TO(ADD, largest, logarithm, in_memory(graph, LOG_SUM));
    int weights = MATH_TO(DIV, powers, total, like(graph, powers, narrow_type(graph)));
    matmul(graph, weights, in_memory(graph, V), in_memory(graph, OUT), QUERY_LENGTHS, 0, KEY_LENGTHS);
}

// y = x' b. With grouped queries, that is a product for each query head, and a sum over each group.
static void add_key_gradient(GraphBuilder *graph, int x, int b, int y) {
    int type = narrow_type(graph);
    int each = SIZE(GROUP) == 1
                   ? in_memory(graph, y)
                   : temporary(graph, by_head(graph, type, SIZE(KEYS), graph->layouts[b].sizes[COLUMN]));
    matmul(graph, transpose(graph, x, type), b, each, KEY_LENGTHS, 0, QUERY_LENGTHS);
    if (each != y)
        reduce(graph, DNN_REDUCE_TENSOR_ADD, each, in_memory(graph, y));
}

static void add_delta(GraphBuilder *graph) {
    // It is never stored, and these are the strides that NVIDIA's frontend gives it.
    TensorLayout product = by_head(graph, F32, SIZE(QUERIES), SIZE(VALUE_SIZE));
    product.strides[ROW] = product.sizes[HEAD] * product.sizes[COLUMN];
    int terms =
        MATH_TO(MUL, in_memory(graph, OUT_GRADIENT), in_memory(graph, OUT), temporary(graph, product));
    int sums = reduce_rows(graph, DNN_REDUCE_TENSOR_ADD, terms);
    MATH_TO(MUL, sums, scalar(graph, 1), in_memory(graph, DELTA)); // the place of dropout's keep rate
}

static void add_backward(GraphBuilder *graph, int scale) {
    add_delta(graph);
    int scores = scores_within_lengths(graph, scale);
    int weights = MATH(EXP, hide_later_keys(graph, MATH(SUB, scores, in_memory(graph, LOG_SUM))), 0);
    add_key_gradient(graph, weights, OUT_GRADIENT, V_GRADIENT);
    int slopes = MATH(MUL, MATH(MUL, MATH(SUB, pair_up(graph, OUT_GRADIENT, V), DELTA), weights), scale);
    add_key_gradient(graph, slopes, Q, K_GRADIENT);
    // Sums in f32 ask for the engine that adds atomically. The other keeps all slopes in its workspace.
    bool atomics = graph->problem->atomics;
    matmul(graph, slopes, transpose(graph, K, F32), in_memory(graph, atomics ? Q_SUMS : Q_GRADIENT),
           QUERY_LENGTHS, 0, KEY_LENGTHS);
    if (atomics)
        MATH_TO(IDENTITY, Q_SUMS, 0, in_memory(graph, Q_GRADIENT));
}

// Whether the graph has that tensor in device memory.
static bool has_tensor(const AttentionProblem *problem, int id) {
    if (id == QUERY_LENGTHS || id == KEY_LENGTHS)
        return problem->has_lengths;
    return id == Q_SUMS ? problem->atomics : id == LOG_SUM || (id >= Q && (id <= OUT || problem->backward));
}

// These two lie at the start of the workspace, and cuDNN's own follows at the offset of TEMPORARIES.
static int64_t workspace_offset(const GraphBuilder *graph, int id) {
    int64_t offset = 0;
    for (int before = DELTA; before < id; before++)
        if (has_tensor(graph->problem, before))
            offset +=
                roundup(SIZE(BATCH) * layout_in_memory(graph, before).strides[BATCH] * (int64_t)sizeof(float),
                        WORKSPACE_ALIGNMENT);
    return offset;
}

static int get(GraphBuilder *graph, DnnDescriptor of, int name, int type, int room, void *values) {
    int64_t count = 0;
    if (*graph->failure ||
        !succeeded(graph, graph->cudnn->cudnnBackendGetAttribute(of, name, type, room, &count, values)))
        return 0;
    return (int)MIN(count, room);
}

// Takes the first configuration that compiles, of those that the heuristic ranks. It times none.
static void compile_best(GraphBuilder *graph, DnnDescriptor operations, DnnDescriptor described_gpu) {
    AttentionPlan *plan = graph->plan;
    DnnDescriptor heuristic = MAKE(ENGINEHEUR, CHILD(ENGINEHEUR_OPERATION_GRAPH, operations),
                                   VALUE(ENGINEHEUR_MODE, HEUR_MODE, int, DNN_HEUR_MODE_A),
                                   CHILD(ENGINEHEUR_DEVICEPROP, described_gpu));
    DnnDescriptor configurations[MOST_CONFIGURATIONS];
    for (int i = 0; i < MOST_CONFIGURATIONS; i++)
        configurations[i] = create(graph, DNN_BACKEND_ENGINECFG_DESCRIPTOR);
    int count = get(graph, heuristic, DNN_ATTR_ENGINEHEUR_RESULTS, DNN_TYPE_BACKEND_DESCRIPTOR,
                    MOST_CONFIGURATIONS, configurations);
    if (count == 0 && !*graph->failure)
        snprintf(graph->failure, DNN_REASON_BYTES, "it has no engine for these heads on this GPU");
    for (int i = 0; i < count && !plan->compiled; i++) {
        *graph->failure = 0;
        signal_handlers_save(); // it runs NVRTC
        plan->compiled = MAKE(EXECUTION_PLAN, CHILD(EXECUTION_PLAN_ENGINE_CONFIG, configurations[i]));
        signal_handlers_restore();
    }
}

void attention_plan_build(AttentionPlan *plan, DnnHandle handle, DnnDescriptor described_gpu) {
    GraphBuilder *graph =
        &(GraphBuilder){plan->cudnn, plan->failure, plan, &plan->problem, .next_id = TEMPORARIES};
    int scale = scalar(graph, 1 / sqrtf((float)SIZE(KEY_SIZE)));
    (plan->problem.backward ? add_backward : add_forward)(graph, scale);
    DnnDescriptor operations =
        MAKE(OPERATIONGRAPH,
             ARRAY(OPERATIONGRAPH_OPS, BACKEND_DESCRIPTOR, graph->operation_count, graph->operations),
             VALUE_IF(handle, OPERATIONGRAPH_HANDLE, HANDLE, DnnHandle, handle));
    compile_best(graph, operations, described_gpu);
    get(graph, plan->compiled, DNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, DNN_TYPE_INT64, 1,
        &plan->workspace_bytes);
    plan->workspace_bytes += workspace_offset(graph, TEMPORARIES);
    if (*plan->failure)
        attention_plan_destroy(plan);
}

void attention_plan_destroy(AttentionPlan *plan) {
    while (plan->descriptor_count > 0)
        plan->cudnn->cudnnBackendDestroyDescriptor(plan->descriptors[--plan->descriptor_count]);
    plan->compiled = NULL;
}

// Scalars are bound by their addresses on the host.
DnnDescriptor attention_plan_bind(const AttentionPlan *plan, const uint64_t *addresses,
                                  char failure[DNN_REASON_BYTES]) {
    const AttentionProblem *problem = &plan->problem;
    GraphBuilder *graph = &(GraphBuilder){plan->cudnn, failure, .problem = problem};
    uint64_t workspace = addresses[ATTENTION_WORKSPACE_ADDRESS], places[TEMPORARIES + MOST_PLAN_SCALARS];
    int64_t ids[COUNT_OF(places)], count = 0;
    *failure = 0;
    for (int id = 1; id < TEMPORARIES; id++) {
        if (!has_tensor(problem, id))
            continue;
        ids[count] = id;
        places[count++] = id >= DELTA ? workspace + (uint64_t)workspace_offset(graph, id)
                          : id >= QUERY_LENGTHS
                              ? addresses[attention_lengths_address(problem->backward) + id - QUERY_LENGTHS]
                              : addresses[id - 1];
    }
    for (int i = 0; i < plan->scalar_count; i++) {
        ids[count] = plan->scalar_ids[i];
        places[count++] = (uintptr_t)&plan->scalars[i];
    }
    workspace += (uint64_t)workspace_offset(graph, TEMPORARIES);
    return MAKE(VARIANT_PACK, VALUE(VARIANT_PACK_WORKSPACE, VOID_PTR, uint64_t, workspace),
                ARRAY(VARIANT_PACK_DATA_POINTERS, VOID_PTR, count, places),
                ARRAY(VARIANT_PACK_UNIQUE_IDS, INT64, count, ids));
}
