
// Floats in memory. Kernels compute in f32, whatever they load and store.

enum { SC_F32, SC_BF16, SC_F16 }; // as DType

typedef unsigned short sc_bf16, sc_f16;

SC_FUNCTION float sc_from_bf16(sc_bf16 bits) {
    return sc_from_bits((int)((unsigned)bits << 16));
}

SC_FUNCTION sc_bf16 sc_to_bf16(float x) {
    return (sc_bf16)((unsigned)sc_bits(sc_round_bf16(x)) >> 16);
}

// The exponents' biases differ by 112. Floats next to 0.5 are 2^-24 apart, as f16's subnormals are.
SC_FUNCTION float sc_from_f16(sc_f16 bits) {
    const int size = bits & 0x7FFF, normal = (size << 13) + ((size < 0x7C00 ? 112 : 224) << 23);
    const int subnormal = sc_bits(sc_from_bits(sc_bits(0.5f) + size) - 0.5f);
    return sc_from_bits((size < 0x400 ? subnormal : normal) | (int)((bits & 0x8000U) << 16));
}

SC_FUNCTION sc_f16 sc_to_f16(float x) {
    const int size = sc_bits(x) & 0x7FFFFFFF;
    const int normal = (size - (112 << 23) + 0xFFF + (size >> 13 & 1)) >> 13;
    const int subnormal = sc_bits(sc_from_bits(size) + 0.5f) - sc_bits(0.5f);
    const int finite = size < sc_bits(0x1p-14f) ? subnormal : normal < 0x7C00 ? normal : 0x7C00;
    return (sc_f16)((size > 0x7F800000 ? 0x7E00 : finite) | (sc_bits(x) >> 16 & 0x8000));
}

SC_FUNCTION int sc_bytes(int type) {
    return type == SC_F32 ? 4 : 2;
}

SC_FUNCTION const void *sc_element(int type, const void *elements, i64 index) {
    return (const char *)elements + index * sc_bytes(type);
}

SC_FUNCTION float sc_load(int type, const void *elements, i64 index) {
    return type == SC_F32    ? ((const float *)elements)[index]
           : type == SC_BF16 ? sc_from_bf16(((const sc_bf16 *)elements)[index])
                             : sc_from_f16(((const sc_f16 *)elements)[index]);
}

SC_FUNCTION void sc_store(int type, void *elements, i64 index, float x) {
    if (type == SC_F32)
        ((float *)elements)[index] = x;
    else
        ((sc_bf16 *)elements)[index] = type == SC_BF16 ? sc_to_bf16(x) : sc_to_f16(x);
}

#if defined(__AVX512F__)
#define SC_WIDTH 16
#elif defined(__AVX2__)
#define SC_WIDTH 8
#else
#define SC_WIDTH 4
#endif

typedef float ScVector __attribute__((vector_size(4 * SC_WIDTH)));

// gcc takes several instructions to widen a vector, and the header of the intrinsics is slow to compile.
SC_FUNCTION ScVector sc_load_vector(int type, const void *elements, i64 index) {
    const void *first = sc_element(type, elements, index);
    ScVector vector;
#ifdef __AVX2__
    typedef short Halves __attribute__((vector_size(2 * SC_WIDTH), aligned(2), may_alias));
    if (type == SC_BF16)
        __asm__("vpmovzxwd %1, %0; vpslld $16, %0, %0" : "=v"(vector) : "vm"(*(const Halves *)first));
    else if (type == SC_F16)
        __asm__("vcvtph2ps %1, %0" : "=v"(vector) : "vm"(*(const Halves *)first));
    else
        __builtin_memcpy(&vector, first, sizeof vector);
#else
    for (int lane = 0; lane < SC_WIDTH; lane++)
        vector[lane] = sc_load(type, first, lane);
#endif
    return vector;
}

// The vectors that so many floats take.
SC_FUNCTION int sc_vectors(int size) {
    return (size + SC_WIDTH - 1) / SC_WIDTH;
}

// Zeros fill the last vector.
SC_FUNCTION void sc_load_row(ScVector *row, int type, const void *elements, int size) {
    SC_UNROLLED
    for (i64 i = 0; i < size / SC_WIDTH; i++)
        row[i] = sc_load_vector(type, elements, i * SC_WIDTH);
    if (size % SC_WIDTH)
        row[size / SC_WIDTH] = (ScVector){0};
    for (int i = size - size % SC_WIDTH; i < size; i++)
        row[i / SC_WIDTH][i % SC_WIDTH] = sc_load(type, elements, i);
}
