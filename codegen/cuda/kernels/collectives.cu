// The arithmetic of collectives, launched by runtime/cuda. Any grid covers any count.
SC_FUNCTION i64 sc_grid_thread() {
    return (i64)blockIdx.x * blockDim.x + threadIdx.x;
}

SC_FUNCTION i64 sc_grid_threads() {
    return (i64)gridDim.x * blockDim.x;
}

// `out` may be `a`.
template <typename T> SC_FUNCTION void sc_combine_arrays(T *out, const T *a, const T *b, i64 count, i64 max) {
#pragma unroll 1
    for (i64 i = sc_grid_thread(); i < count; i += sc_grid_threads())
        out[i] = max ? sc_combine<true>(a[i], b[i]) : sc_combine<false>(a[i], b[i]);
}

// An entry's name stays on the line that starts it.
// clang-format off
extern "C" __global__ void __launch_bounds__(256) sc_combine_f32(float *out, const float *a, const float *b,
                                                                 i64 count, i64 max) {
    sc_combine_arrays(out, a, b, count, max);
}

extern "C" __global__ void __launch_bounds__(256) sc_combine_i64(i64 *out, const i64 *a, const i64 *b,
                                                                 i64 count, i64 max) {
    sc_combine_arrays(out, a, b, count, max);
}

// Maps the bits of floats to integers in the same order, with NaN above all, or (unless `encode`) back.
// The maximum of those integers keeps a NaN, which NCCL's maximum of floats drops.
extern "C" __global__ void __launch_bounds__(256) sc_order_floats(int *out, const int *in, i64 count,
                                                                  i64 encode) {
    constexpr int MAGNITUDE = 0x7fffffff, INFINITE = 0x7f800000;
#pragma unroll 1
    for (i64 i = sc_grid_thread(); i < count; i += sc_grid_threads()) {
        const int bits = encode && (in[i] & MAGNITUDE) > INFINITE ? MAGNITUDE : in[i];
        out[i] = bits < 0 ? bits ^ MAGNITUDE : bits;
    }
}
// clang-format on
