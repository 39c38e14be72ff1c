// Converts weights as they are loaded, with the steps of the host. It follows runtime/io/float_bits.h.

// As in DType.
enum { F32, BF16, F16 };

extern "C" __global__ void sc_convert(void *destination, const void *source, long long count, int from,
                                      int declared, int stored) {
    long long stride = (long long)gridDim.x * blockDim.x;
    for (long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x; i < count; i += stride) {
        unsigned bits = from == F32 ? ((const unsigned *)source)[i] : ((const unsigned short *)source)[i];
        if (from != F32)
            bits = from == BF16 ? bits << 16 : widened_f16(bits);
        if (declared != F32 && declared != from)
            bits = declared == BF16 ? rounded_to_bf16(bits) : rounded_to_f16(bits);
        if (stored == F32)
            ((unsigned *)destination)[i] = bits;
        else
            ((unsigned short *)destination)[i] =
                stored == BF16 ? (unsigned short)(bits >> 16) : f16_of_rounded(bits);
    }
}
