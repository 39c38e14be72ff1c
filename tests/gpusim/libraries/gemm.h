// The arithmetic of the stand-in cuBLASLt.
#ifndef SHARDC_TESTS_GPUSIM_GEMM_H
#define SHARDC_TESTS_GPUSIM_GEMM_H

#include <stdint.h>

// Steps are in elements, and already account for a transposition.
typedef struct {
    float *data;
    int64_t row_step, column_step, batch_step;
} Matrix;

// d = alpha a b + beta c + bias. `c` and `bias` are read only if they have data.
typedef struct {
    int64_t batch, m, n, k;
    float alpha, beta;
    Matrix a, b, c, d, bias;
} Gemm;

void run_gemm(const Gemm *gemm);

#endif
