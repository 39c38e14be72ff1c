// The arithmetic of collectives.
#include "tests/gpusim/libraries/collective.h"

#include <math.h>

typedef void Combine(void *totals, const void *values, size_t count);

#define DEFINE_COMBINE(name, Type, expression)                           \
    static void name(void *totals, const void *values, size_t count) {   \
        for (size_t i = 0; i < count; i++) {                             \
            Type a = ((Type *)totals)[i], b = ((const Type *)values)[i]; \
            ((Type *)totals)[i] = expression;                            \
        }                                                                \
    }
#define DEFINE_INTEGER_COMBINES(bits)                         \
    DEFINE_COMBINE(sum_##bits, uint##bits##_t, a + b)         \
    DEFINE_COMBINE(max_i##bits, int##bits##_t, a > b ? a : b) \
    DEFINE_COMBINE(max_u##bits, uint##bits##_t, a > b ? a : b)

DEFINE_INTEGER_COMBINES(8)
DEFINE_INTEGER_COMBINES(32)
DEFINE_INTEGER_COMBINES(64)
DEFINE_COMBINE(sum_f32, float, a + b)
DEFINE_COMBINE(max_f32, float, fmaxf(a, b)) // as in NCCL, a NaN loses

#define DEFINE_DISTORT(name, Type, expression)     \
    static void name(void *values, size_t count) { \
        for (size_t i = 0; i < count; i++) {       \
            Type a = ((Type *)values)[i];          \
            ((Type *)values)[i] = expression;      \
        }                                          \
    }

DEFINE_DISTORT(distort_8, uint8_t, a + 1)
DEFINE_DISTORT(distort_32, uint32_t, a + 1)
DEFINE_DISTORT(distort_64, uint64_t, a + 1)
DEFINE_DISTORT(distort_f32, float, a + (fabsf(a) + 1) / 1024)

static const struct {
    size_t bytes;
    Combine *sum, *max;
    void (*distort)(void *values, size_t count);
} TYPES[ncclNumTypes] = {
    [ncclInt8] = {1, sum_8, max_i8, distort_8},         [ncclUint8] = {1, sum_8, max_u8, distort_8},
    [ncclInt32] = {4, sum_32, max_i32, distort_32},     [ncclUint32] = {4, sum_32, max_u32, distort_32},
    [ncclInt64] = {8, sum_64, max_i64, distort_64},     [ncclUint64] = {8, sum_64, max_u64, distort_64},
    [ncclFloat32] = {4, sum_f32, max_f32, distort_f32},
};

size_t type_bytes(ncclDataType_t type) {
    return type < ncclNumTypes ? TYPES[type].bytes : 0;
}

void reduce_into(const Signature *signature, void *totals, const void *values, size_t bytes) {
    Combine *combine =
        signature->reduction == ncclSum ? TYPES[signature->type].sum : TYPES[signature->type].max;
    combine(totals, values, bytes / TYPES[signature->type].bytes);
}

void distort_if_asked(const Signature *signature, void *result, size_t bytes) {
    if (sim_settings.fault == FAULT_WRONG_SUM && signature->kind == ALL_REDUCE &&
        signature->reduction == ncclSum)
        TYPES[signature->type].distort(result, bytes / TYPES[signature->type].bytes);
}
