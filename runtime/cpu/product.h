#ifndef SHARDC_RUNTIME_CPU_PRODUCT_H
#define SHARDC_RUNTIME_CPU_PRODUCT_H

#include <stdbool.h>
#include <stdint.h>

// C[m, n] = A[m, k] B[k, n], row-major. A transposed operand is stored as [k, m] or [n, k].
typedef struct {
    const float *a, *b;
    float *c;
    int64_t m, n, k, a_leading, b_leading, c_leading;
    bool transpose_a, transpose_b;
} Product;

#endif
