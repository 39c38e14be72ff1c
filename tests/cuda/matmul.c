// Matmul steps against a product in double precision, at a tolerance that TF32 cannot meet.
#include "tests/cuda/steps.h"

#include <math.h>

typedef struct {
    int64_t batch, m, n, k;
    int64_t padding;   // after each row of A and B, and before each matrix, in elements
    bool one_a, one_b; // a batch stride of 0
    int form;
    DType dtype, result_dtype;
} Matmul;

typedef struct {
    const float *values;
    DevicePointer address;
    int64_t leading, stride, row_step, column_step;
} Operand;

// The padding is NaN, and the buffer ends with the last element.
static Operand make_operand(RigRank *rank, const Matmul *matmul, int64_t rows, int64_t columns,
                            bool transposed, bool shared) {
    int64_t lines = transposed ? columns : rows, length = transposed ? rows : columns;
    int64_t leading = length + matmul->padding, stride = shared ? 0 : lines * leading;
    int64_t count =
        lines && length && matmul->batch ? (matmul->batch - 1) * stride + (lines - 1) * leading + length : 0;
    float *values = random_floats(rank->context, &rank->seed, count);
    for (int64_t i = 0; i < count; i++)
        values[i] = i % leading < length ? round_to(matmul->dtype, values[i]) : NAN;
    DevicePointer address = rig_put_floats(rank, matmul->dtype, values, count, matmul->padding);
    return (Operand){values, address, leading, stride, transposed ? 1 : leading, transposed ? leading : 1};
}

static double element(const Operand *operand, int64_t matrix, int64_t row, int64_t column) {
    return operand
        ->values[matrix * operand->stride + row * operand->row_step + column * operand->column_step];
}

// Tensor cores, which take 16-bit operands, cut their f32 sums off rather than round them. A 16-bit result
// is such a sum, rounded once.
static void require_sum(Context *context, const char *what, int64_t index, const Step *step, double got,
                        double sum, double magnitude) {
    double least = sum - (step->dtype == DTYPE_F32 ? 1e-6 : 4e-6) * magnitude, most = 2 * sum - least;
    if (step->result_dtype != DTYPE_F32) {
        least = round_to(step->result_dtype, least);
        most = round_to(step->result_dtype, most);
    }
    require_close(context, what, index, got, (least + most) / 2, (most - least) / 2);
}

static void run_matmul(RigRank *rank, const void *argument) {
    const Matmul *matmul = argument;
    int64_t m = matmul->m, n = matmul->n, k = matmul->k, count = matmul->batch * m * n;
    Step step = {.kind = STEP_MATMUL,
                 .dtype = matmul->dtype,
                 .result_dtype = matmul->result_dtype,
                 .transpose_a = matmul->form & TRANSPOSE_A,
                 .transpose_b = matmul->form & TRANSPOSE_B};
    Operand a = make_operand(rank, matmul, m, k, step.transpose_a, matmul->one_a);
    Operand b = make_operand(rank, matmul, k, n, step.transpose_b, matmul->one_b);
    int64_t size = dtype_bytes(step.result_dtype);
    DevicePointer addresses[] = {a.address, b.address,
                                 rig_blank(rank, size * (count + 1), size * matmul->padding)};
    int64_t sizes[MATMUL_SIZES] = {matmul->batch, m, n, k, a.leading, b.leading, a.stride, b.stride};
    RIG_STEP(rank, step, addresses, sizes);
    const void *got = rig_fetch(rank, addresses[2], size * (count + 1));
    const char *what = format_string(
        rank->context, "%lld matmuls from %s to %s of form %d with m %lld, n %lld, k %lld and padding %lld",
        (long long)matmul->batch, dtype_name(step.dtype), dtype_name(step.result_dtype), matmul->form,
        (long long)m, (long long)n, (long long)k, (long long)matmul->padding);
    for (int64_t i = 0; i < count; i++) {
        double sum = 0, magnitude = 0;
        for (int64_t j = 0; j < k; j++) {
            double term = element(&a, i / n / m, i / n % m, j) * element(&b, i / n / m, j, i % n);
            sum += term;
            magnitude += fabs(term);
        }
        require_sum(rank->context, what, i, &step, stored_float(step.result_dtype, got, i), sum, magnitude);
    }
    require_close(rank->context, what, count, stored_float(step.result_dtype, got, count), NAN, 0);
}

static const char *run_matmuls(Context *context, const Matmul *matmuls, int count, int first_form,
                               int last_form) {
    Rig *rig = rig_open(context, (RigSetup){.matmuls = true});
    for (int form = first_form; form <= last_form; form++) {
        for (int i = 0; i < count; i++) {
            Matmul matmul = matmuls[i];
            matmul.form = form;
            rig_run(rig, run_matmul, &matmul);
        }
    }
    return NULL;
}

const char *check_matmul_form(Context *context, int variant) {
    // Equal sizes at other alignments need plans of their own.
    static const Matmul matmuls[] = {
        {.batch = 1, .m = 128, .n = 192, .k = 64},
        {.batch = 1, .m = 128, .n = 192, .k = 64, .padding = 1},
        {.batch = 1, .m = 128, .n = 192, .k = 64, .padding = 4},
        {.batch = 1, .m = 128, .n = 192, .k = 64},
        {.batch = 1, .m = 33, .n = 131, .k = 17},
        {.batch = 1, .m = 1, .n = 70, .k = 45, .padding = 2},
        {.batch = 1, .m = 70, .n = 1, .k = 45, .padding = 3},
        {.batch = 1, .m = 9, .n = 5, .k = 1},
        {.batch = 1, .m = 1, .n = 1, .k = 1},
        {.batch = 1, .m = 8, .n = 12, .k = 8192},
    };
    return run_matmuls(context, matmuls, COUNT_OF(matmuls), variant, variant);
}

const char *check_matmul_batches(Context *context, int variant) {
    static const Matmul matmuls[] = {
        {.batch = 3, .m = 16, .n = 32, .k = 64},
        {.batch = 5, .m = 7, .n = 9, .k = 11, .padding = 1},
        {.batch = 4, .m = 6, .n = 10, .k = 12, .one_a = true},
        {.batch = 4, .m = 6, .n = 10, .k = 12, .one_b = true},
        {.batch = 65536, .m = 1, .n = 2, .k = 2},
        {.batch = 70001, .m = 2, .n = 3, .k = 2},
    };
    (void)variant;
    return run_matmuls(context, matmuls, COUNT_OF(matmuls), 0, TRANSPOSE_A | TRANSPOSE_B);
}

const char *check_matmul_empty(Context *context, int variant) {
    static const Matmul matmuls[] = {
        {.batch = 0, .m = 3, .n = 4, .k = 5},
        {.batch = 2, .m = 0, .n = 4, .k = 5},
        {.batch = 2, .m = 3, .n = 0, .k = 5},
        {.batch = 2, .m = 3, .n = 4, .k = 0, .padding = 1},
    };
    (void)variant;
    return run_matmuls(context, matmuls, COUNT_OF(matmuls), 0, TRANSPOSE_A | TRANSPOSE_B);
}

const char *check_matmul_16_bits(Context *context, int dtype) {
    static const Matmul shapes[] = {
        {.batch = 1, .m = 32, .n = 48, .k = 64},
        {.batch = 1, .m = 32, .n = 48, .k = 64, .padding = 1},
        {.batch = 3, .m = 7, .n = 9, .k = 11, .padding = 2},
        {.batch = 2, .m = 1, .n = 70, .k = 45, .one_b = true},
        {.batch = 1, .m = 8, .n = 8, .k = 4096}, // where a library would split the sum
        {.batch = 33001, .m = 1, .n = 1, .k = 3},
        {.batch = 1, .m = 3, .n = 5, .k = 0, .padding = 1},
    };
    Matmul matmuls[2 * COUNT_OF(shapes)];
    for (int i = 0; i < COUNT_OF(matmuls); i++) {
        matmuls[i] = shapes[i / 2];
        matmuls[i].dtype = (DType)dtype;
        matmuls[i].result_dtype = i % 2 ? (DType)dtype : DTYPE_F32;
    }
    return run_matmuls(context, matmuls, COUNT_OF(matmuls), 0, TRANSPOSE_A | TRANSPOSE_B);
}
