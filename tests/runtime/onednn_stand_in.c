#include "tests/runtime/onednn_stand_in.h"

#include "runtime/io/float_bits.h"

#include <stdint.h>

enum { SUCCESS, OUT_OF_MEMORY, INVALID_ARGUMENTS, UNIMPLEMENTED };

typedef struct {
    int major, minor, patch;
    const char *hash;
    unsigned cpu_runtime, gpu_runtime;
} Version;

typedef int Gemm(char transpose_a, char transpose_b, int64_t m, int64_t n, int64_t k, float alpha,
                 const uint16_t *a, int64_t a_leading, const uint16_t *b, int64_t b_leading, float beta,
                 float *c, int64_t c_leading);

Gemm dnnl_gemm_bf16bf16f32;
int dnnl_sgemm(void);
int dnnl_get_effective_cpu_isa(void);
const Version *dnnl_version(void);

StandIn stand_in = {.instructions = 0xFEF, .runtime = 2};

const Version *dnnl_version(void) {
    static Version version = {.major = 3};
    version.cpu_runtime = stand_in.runtime;
    return &version;
}

int dnnl_get_effective_cpu_isa(void) {
    return stand_in.instructions;
}

int dnnl_sgemm(void) {
    return UNIMPLEMENTED;
}

static float element(const uint16_t *matrix, char transpose, int64_t leading, int64_t row, int64_t column) {
    return float_of_bits((unsigned)matrix[transpose == 'T' ? column * leading + row : row * leading + column]
                         << 16);
}

// As in the library, a call with one row or one column adds in another order.
int dnnl_gemm_bf16bf16f32(char transpose_a, char transpose_b, int64_t m, int64_t n, int64_t k, float alpha,
                          const uint16_t *a, int64_t a_leading, const uint16_t *b, int64_t b_leading,
                          float beta, float *c, int64_t c_leading) {
    const Fault fault = stand_in.calls++ >= stand_in.first_faulty_call ? stand_in.fault : FAULT_NONE;
    if (a_leading < (transpose_a == 'T' ? m : k) || b_leading < (transpose_b == 'T' ? k : n) || c_leading < n)
        return INVALID_ARGUMENTS;
    if (fault == FAULT_REFUSES)
        return OUT_OF_MEMORY;
    for (int64_t row = 0; row < m; row++)
        for (int64_t column = 0; column < n; column++) {
            float sum = fault == FAULT_READS_PAST_A_ROW ? 0 * element(a, transpose_a, a_leading, row, k) : 0;
            for (int64_t step = 0; step < k; step++) {
                const int64_t i = m == 1 || n == 1 ? k - 1 - step : step;
                sum += element(a, transpose_a, a_leading, row, i) *
                       element(b, transpose_b, b_leading, i, column);
            }
            float *result = &c[row * c_leading + column];
            *result = alpha * sum + (beta == 0 || fault == FAULT_IGNORES_BETA ? 0 : beta * *result);
        }
    return SUCCESS;
}
