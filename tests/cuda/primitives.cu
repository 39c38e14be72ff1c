// Kernels that expose the prelude to the self-test. An entry's name stays on the line that starts it.
// clang-format off

// A row of `out` for each function, in the order of primitives.c.
extern "C" __global__ void __launch_bounds__(64) functions(const float *x, const float *y, float *out, i64 count) {
    for (i64 i = (i64)blockIdx.x * 64 + threadIdx.x; i < count; i += (i64)gridDim.x * 64) {
        const float results[] = {sc_exp(x[i]), sc_log(x[i]), sc_sqrt(x[i]), sc_rsqrt(x[i]), sc_tanh(x[i]),
                                 sc_erf(x[i]), sc_sin(x[i]), sc_cos(x[i]), sc_pow(x[i], y[i]), -SC_INFINITY};
#pragma unroll
        for (int row = 0; row < 10; row++)
            out[row * count + i] = results[row];
    }
}

// Every thread writes what it got, for each row of THREADS values.
template <int THREADS>
SC_FUNCTION void reduce_rows(const float *floats, const i64 *integers, float *float_out, i64 *integer_out, i64 rows) {
    for (i64 row = blockIdx.x; row < rows; row += gridDim.x) {
        const i64 i = row * THREADS + threadIdx.x;
        // Two sums in a row use the same shared memory.
        float_out[2 * i] = sc_block_sum<THREADS>(floats[i]) + sc_block_sum<THREADS>(0.0f);
        float_out[2 * i + 1] = sc_block_max<THREADS>(floats[i]);
        integer_out[2 * i] = sc_block_sum<THREADS>(integers[i]);
        integer_out[2 * i + 1] = sc_block_max<THREADS>(integers[i]);
    }
}

extern "C" __global__ void __launch_bounds__(32) reduce_32(const float *a, const i64 *b, float *c, i64 *d, i64 rows) {
    reduce_rows<32>(a, b, c, d, rows);
}

extern "C" __global__ void __launch_bounds__(96) reduce_96(const float *a, const i64 *b, float *c, i64 *d, i64 rows) {
    reduce_rows<96>(a, b, c, d, rows);
}

extern "C" __global__ void __launch_bounds__(1024) reduce_1024(const float *a, const i64 *b, float *c, i64 *d, i64 rows) {
    reduce_rows<1024>(a, b, c, d, rows);
}

// Each item gives the size of the grid, by way of element `last` of the dynamic shared memory if that is not -1.
extern "C" __global__ void __launch_bounds__(32) grid_size(i64 *out, i64 items, i64 last) {
    DYNAMIC_SHARED_ARRAY(i64, room);
    if (last >= 0 && threadIdx.x == 1)
        room[last] = gridDim.x;
    __syncthreads();
    for (i64 i = blockIdx.x; i < items && threadIdx.x == 0; i += gridDim.x)
        out[i] = last >= 0 ? room[last] : gridDim.x;
}
