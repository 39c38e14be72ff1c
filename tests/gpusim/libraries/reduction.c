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

DEFINE_COMBINE(max_i32, int32_t, a > b ? a : b)
DEFINE_COMBINE(sum_i64, uint64_t, a + b)
DEFINE_COMBINE(max_i64, int64_t, a > b ? a : b)
DEFINE_COMBINE(sum_f32, float, a + b)
DEFINE_COMBINE(max_f32, float, fmaxf(a, b)) // as in NCCL, a NaN loses

static const struct {
    size_t bytes;
    Combine *sum, *max;
} TYPES[ncclNumTypes] = {
    [ncclInt8] = {1, NULL, NULL},
    [ncclInt32] = {4, NULL, max_i32},
    [ncclInt64] = {8, sum_i64, max_i64},
    [ncclFloat32] = {4, sum_f32, max_f32},
};

size_t type_bytes(ncclDataType_t type) {
    return type < ncclNumTypes ? TYPES[type].bytes : 0;
}

static Combine *combine_for(const Signature *signature) {
    return signature->reduction == ncclSum   ? TYPES[signature->type].sum
           : signature->reduction == ncclMax ? TYPES[signature->type].max
                                             : NULL;
}

bool is_modelled(const Signature *signature) {
    return type_bytes(signature->type) && (signature->kind == ALL_GATHER || combine_for(signature));
}

void reduce_into(const Signature *signature, void *totals, const void *values, size_t bytes) {
    combine_for(signature)(totals, values, bytes / TYPES[signature->type].bytes);
}

void distort_if_asked(const Signature *signature, void *result, size_t bytes) {
    if (sim_settings.fault != FAULT_WRONG_SUM || signature->kind != ALL_REDUCE ||
        signature->reduction != ncclSum || signature->type != ncclFloat32)
        return;
    float *values = result;
    for (size_t i = 0; i < bytes / sizeof *values; i++)
        values[i] += (fabsf(values[i]) + 1) / 1024;
}
