// A matmul's epilogue as a pass of its own over the product, for where cuBLASLt has no algorithm with it.

enum ScActivation { SC_NO_ACTIVATION, SC_GELU }; // as Activation in program/step.h

template <typename T>
SC_FUNCTION void sc_epilogue(T *product, const T *bias, i64 count, i64 width, int activation) {
    for (i64 i = (i64)blockIdx.x * blockDim.x + threadIdx.x; i < count; i += (i64)gridDim.x * blockDim.x) {
        float x = (float)product[i] + (bias ? (float)bias[i % width] : 0.0f);
        if (activation == SC_GELU)
            x /= 1.0f + sc_exp(-x * (1.59576912f + 0.0713548163f * x * x));
        product[i] = x;
    }
}

extern "C" __global__ void sc_epilogue_f32(float *product, const float *bias, i64 count, i64 width,
                                           int activation) {
    sc_epilogue(product, bias, count, width, activation);
}

extern "C" __global__ void sc_epilogue_bf16(sc_bf16 *product, const sc_bf16 *bias, i64 count, i64 width,
                                            int activation) {
    sc_epilogue(product, bias, count, width, activation);
}

extern "C" __global__ void sc_epilogue_f16(sc_f16 *product, const sc_f16 *bias, i64 count, i64 width,
                                           int activation) {
    sc_epilogue(product, bias, count, width, activation);
}
