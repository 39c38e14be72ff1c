// Matmul steps through cuBLASLt. It is column-major, where row-major C = A B reads as C' = B' A'. So B is
// its first operand, and no matrix moves.
#include "runtime/cuda/state.h"

#include <sys/param.h>

enum { FIRST, SECOND, RESULT, OPERANDS };

// A batch is a grid's z axis, which ends at 65535.
enum { LARGEST_BATCH = 1 << 15 };

// Column-major, as stored. In elements, but for the alignment.
typedef struct {
    int64_t rows, columns, leading, stride, alignment, transposed, dtype;
} Matrix;

// The key of a plan, so it has no padding.
typedef struct {
    Matrix matrices[OPERANDS];
    int64_t batch;
} Problem;

typedef struct {
    const Cublas *cublas;
    Problem problem;
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t layouts[OPERANDS];
    cublasLtMatmulPreference_t preference;
    cublasLtMatmulAlgo_t algorithm;
} Plan;

// Plans for batches of LARGEST_BATCH, and for what is left.
typedef struct {
    const Plan *full, *rest;
} PreparedMatmul;

#define CUBLAS_CALL(rank, function, ...) check(rank, #function, (rank)->device->cublas->function(__VA_ARGS__))
#define SET_ATTRIBUTE(rank, function, object, attribute, Type, value) \
    CUBLAS_CALL(rank, function, object, attribute, &(Type){(Type)(value)}, sizeof(Type))

static void check(CudaRank *rank, const char *call, cublasStatus_t status) {
    if (status == CUBLAS_STATUS_SUCCESS)
        return;
    if (status == CUBLAS_STATUS_EXECUTION_FAILED || status == CUBLAS_STATUS_INTERNAL_ERROR)
        rank->device->faulted = true;
    rank_fail(rank, call, rank->device->cublas->cublasLtGetStatusName(status));
}

void matmul_open(CudaRank *rank) {
    CUBLAS_CALL(rank, cublasLtCreate, &rank->cublas);
    // The sizes that the cuBLAS manual recommends.
    rank->workspace_bytes = rank->gpu->facts.major >= 9 ? 32 << 20 : 4 << 20;
    rank->workspace = memory_allocate(rank, rank->context, (int64_t)rank->workspace_bytes);
    rank->matmul_plans = (Map){.context = rank->context};
}

static void destroy_plan(void *resource) {
    const Plan *plan = resource;
    if (plan->preference)
        plan->cublas->cublasLtMatmulPreferenceDestroy(plan->preference);
    for (int i = 0; i < OPERANDS; i++)
        if (plan->layouts[i])
            plan->cublas->cublasLtMatrixLayoutDestroy(plan->layouts[i]);
    if (plan->operation)
        plan->cublas->cublasLtMatmulDescDestroy(plan->operation);
}

static void describe_problem(CudaRank *rank, Plan *plan) {
    static const cublasLtMatmulDescAttributes_t transposes[] = {CUBLASLT_MATMUL_DESC_TRANSA,
                                                                CUBLASLT_MATMUL_DESC_TRANSB};
    static const cudaDataType types[] = {
        [DTYPE_F32] = CUDA_R_32F, [DTYPE_BF16] = CUDA_R_16BF, [DTYPE_F16] = CUDA_R_16F};
    const Problem *problem = &plan->problem;
    CUBLAS_CALL(rank, cublasLtMatmulDescCreate, &plan->operation, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    for (int i = 0; i < OPERANDS; i++) {
        const Matrix *matrix = &problem->matrices[i];
        if (i != RESULT)
            SET_ATTRIBUTE(rank, cublasLtMatmulDescSetAttribute, plan->operation, transposes[i], int32_t,
                          matrix->transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
        CUBLAS_CALL(rank, cublasLtMatrixLayoutCreate, &plan->layouts[i], types[matrix->dtype],
                    (uint64_t)matrix->rows, (uint64_t)matrix->columns, matrix->leading);
        SET_ATTRIBUTE(rank, cublasLtMatrixLayoutSetAttribute, plan->layouts[i],
                      CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, int32_t, problem->batch);
        SET_ATTRIBUTE(rank, cublasLtMatrixLayoutSetAttribute, plan->layouts[i],
                      CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, int64_t, matrix->stride);
    }
}

// The heuristic's first choice, never a timed one, so that a rerun repeats every bit.
static void choose_algorithm(CudaRank *rank, Plan *plan) {
    static const cublasLtMatmulPreferenceAttributes_t alignments[] = {
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES};
    CUBLAS_CALL(rank, cublasLtMatmulPreferenceCreate, &plan->preference);
    SET_ATTRIBUTE(rank, cublasLtMatmulPreferenceSetAttribute, plan->preference,
                  CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t, rank->workspace_bytes);
    // The other ways to split a sum keep its parts in the result's type.
    if (plan->problem.matrices[RESULT].dtype != DTYPE_F32)
        SET_ATTRIBUTE(rank, cublasLtMatmulPreferenceSetAttribute, plan->preference,
                      CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t,
                      CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
    for (int i = 0; i < COUNT_OF(alignments); i++)
        SET_ATTRIBUTE(rank, cublasLtMatmulPreferenceSetAttribute, plan->preference, alignments[i], uint32_t,
                      plan->problem.matrices[MIN(i, RESULT)].alignment);
    cublasLtMatmulHeuristicResult_t choice = {0};
    int found = 0;
    CUBLAS_CALL(rank, cublasLtMatmulAlgoGetHeuristic, rank->cublas, plan->operation, plan->layouts[FIRST],
                plan->layouts[SECOND], plan->layouts[RESULT], plan->layouts[RESULT], plan->preference, 1,
                &choice, &found);
    check(rank, "cublasLtMatmulAlgoGetHeuristic", found ? choice.state : CUBLAS_STATUS_NOT_SUPPORTED);
    plan->algorithm = choice.algo;
}

static const Plan *find_plan(CudaRank *rank, Problem problem, int64_t batch) {
    problem.batch = batch;
    Plan *plan = map_find(&rank->matmul_plans, &problem, sizeof problem);
    if (plan)
        return plan;
    plan = NEW(rank->context, Plan);
    *plan = (Plan){.cublas = rank->device->cublas, .problem = problem};
    defer(rank->context, destroy_plan, plan);
    describe_problem(rank, plan);
    choose_algorithm(rank, plan);
    *map_slot(&rank->matmul_plans, &problem, sizeof problem) = plan;
    return plan;
}

// A row-major operand of `height` by `width`, before any transposition.
static Matrix describe_matrix(DevicePointer address, DType dtype, int64_t height, int64_t width,
                              bool transposed, int64_t leading, int64_t stride) {
    Matrix matrix = {
        transposed ? height : width, transposed ? width : height, leading, stride, 0, transposed, dtype};
    // A lone column's leading dimension means nothing, but cuBLASLt checks it.
    if (matrix.columns == 1)
        matrix.leading = matrix.rows;
    uint64_t offsets = address | (uint64_t)(matrix.leading | stride) * dtype_bytes(dtype) | BUFFER_ALIGNMENT;
    matrix.alignment = (int64_t)(offsets & -offsets);
    return matrix;
}

static void require_int_sizes(CudaRank *rank, const int64_t *sizes) {
    static const char *const names[MATMUL_SIZES] = {
        [MATMUL_M] = "row count",
        [MATMUL_N] = "column count",
        [MATMUL_K] = "inner size",
        [MATMUL_A_LEADING] = "left row stride",
        [MATMUL_B_LEADING] = "right row stride",
    };
    for (int i = 0; i < MATMUL_SIZES; i++)
        if (names[i] && sizes[i] > INT32_MAX)
            rank_fail(rank, "a matmul",
                      format_string(rank->context, "its %s is %lld, past cuBLAS's limit of %d", names[i],
                                    (long long)sizes[i], INT32_MAX));
}

void matmul_prepare(CudaRank *rank, Context *owner, Command *command) {
    const int64_t *sizes = command->sizes;
    int64_t batch = sizes[MATMUL_BATCH], m = sizes[MATMUL_M], n = sizes[MATMUL_N], k = sizes[MATMUL_K];
    if (batch == 0 || m == 0 || n == 0 || k == 0)
        return;
    require_int_sizes(rank, sizes);
    const Step *step = command->step;
    bool batched = batch > 1;
    Problem problem = {
        .matrices = {
            [FIRST] = describe_matrix(command->addresses[1], step->dtype, k, n, step->transpose_b,
                                      sizes[MATMUL_B_LEADING], batched ? sizes[MATMUL_B_STRIDE] : 0),
            [SECOND] = describe_matrix(command->addresses[0], step->dtype, m, k, step->transpose_a,
                                       sizes[MATMUL_A_LEADING], batched ? sizes[MATMUL_A_STRIDE] : 0),
            [RESULT] = describe_matrix(command->addresses[2], step->result_dtype, m, n, false, n,
                                       batched ? m * n : 0),
        }};
    PreparedMatmul *prepared = NEW(owner, PreparedMatmul);
    if (batch >= LARGEST_BATCH)
        prepared->full = find_plan(rank, problem, LARGEST_BATCH);
    if (batch % LARGEST_BATCH)
        prepared->rest = find_plan(rank, problem, batch % LARGEST_BATCH);
    command->prepared = prepared;
}

static void multiply(CudaRank *rank, const Plan *plan, const DevicePointer *addresses, int64_t first_matrix) {
    static const float one = 1, zero = 0;
    const DevicePointer starts[OPERANDS] = {
        [FIRST] = addresses[1], [SECOND] = addresses[0], [RESULT] = addresses[2]};
    void *at[OPERANDS];
    for (int i = 0; i < OPERANDS; i++) {
        const Matrix *matrix = &plan->problem.matrices[i];
        at[i] = as_pointer(starts[i] +
                           (uint64_t)(first_matrix * matrix->stride) * dtype_bytes((DType)matrix->dtype));
    }
    CUBLAS_CALL(rank, cublasLtMatmul, rank->cublas, plan->operation, &one, at[FIRST], plan->layouts[FIRST],
                at[SECOND], plan->layouts[SECOND], &zero, at[RESULT], plan->layouts[RESULT], at[RESULT],
                plan->layouts[RESULT], &plan->algorithm, as_pointer(rank->workspace), rank->workspace_bytes,
                rank->stream);
}

void matmul_execute(CudaRank *rank, const Command *command) {
    const int64_t *sizes = command->sizes;
    int64_t batch = sizes[MATMUL_BATCH], results = batch * sizes[MATMUL_M] * sizes[MATMUL_N];
    if (results == 0)
        return;
    if (sizes[MATMUL_K] == 0) {
        size_t bytes = (size_t)results * dtype_bytes(command->step->result_dtype);
        CUDA_CALL(rank, cuMemsetD8Async, command->addresses[2], 0, bytes, rank->stream);
        return;
    }
    const PreparedMatmul *prepared = command->prepared;
    for (int64_t first = 0; first < batch; first += LARGEST_BATCH)
        multiply(rank, batch - first >= LARGEST_BATCH ? prepared->full : prepared->rest, command->addresses,
                 first);
}
