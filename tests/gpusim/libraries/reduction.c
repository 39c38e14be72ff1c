// The arithmetic of collectives.
#include "tests/gpusim/libraries/collective.h"

#include <math.h>
#include <string.h>
#include <sys/param.h>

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

// It differs between the groups of a mesh axis, whose first GPUs are 1 apart, or else as far as they have
// ranks.
static size_t ring_start(const Clique *clique, size_t count) {
    size_t start = count + clique->board->hosts[0] % clique->size;
    for (uint32_t gpu = clique->board->gpus[0] - 1; gpu && clique->size > 1; gpu /= clique->size)
        start += gpu % clique->size;
    return start;
}

// As on a ring, the buffer has a stretch for each rank, and the sum of each starts at another. So the order
// depends on the communicator, the count and the element's place, and a rerun repeats it.
void reduce_range(const Collective *collective, const char *const *values, size_t begin, size_t end,
                  char *totals) {
    const Signature *signature = &collective->signature;
    const Clique *clique = collective->comm->clique;
    size_t ranks = clique->size, width = TYPES[signature->type].bytes;
    size_t stretch = howmany(collective->source_bytes / width, ranks) * width;
    for (size_t at = begin, stop; at < end; at = stop) {
        stop = MIN(end, (at / stretch + 1) * stretch);
        size_t first = ring_start(clique, signature->count) + at / stretch, offset = at - begin;
        memcpy(totals + offset, values[first % ranks] + offset, stop - at);
        for (size_t rank = first + 1; rank < first + ranks; rank++)
            combine_for(signature)(totals + offset, values[rank % ranks] + offset, (stop - at) / width);
    }
}

void distort_if_asked(const Signature *signature, void *result, size_t bytes) {
    if (sim_settings.fault != FAULT_WRONG_SUM || signature->kind != ALL_REDUCE ||
        signature->reduction != ncclSum || signature->type != ncclFloat32)
        return;
    float *values = result;
    for (size_t i = 0; i < bytes / sizeof *values; i++)
        values[i] += (fabsf(values[i]) + 1) / 1024;
}
