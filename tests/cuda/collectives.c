// Collectives against the same arithmetic on the host, on both routes.
#include "tests/cuda/steps.h"

#include "runtime/cuda/libraries.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

typedef struct {
    StepKind kind;
    DType dtype;
    int64_t count;
    bool in_rank_order; // whether sums must repeat the host's bits
} Exchange;

// Any rank can compute any rank's values.
static float float_of(int rank, int64_t i) {
    static const float corners[] = {NAN, -NAN, INFINITY, -INFINITY};
    if (i < 32 && i % 3 == rank % 3)
        return corners[i % 4];
    uint64_t mixed = ((uint64_t)i + 1) * ((uint64_t)rank * 2 + 3) * UINT64_C(0x9e3779b97f4a7c15);
    float value = (float)(mixed >> 40) / 3e6f;
    return i % 2 ? -value : value - 2;
}

static int64_t integer_of(int rank, int64_t i) {
    return ((i + rank * 5) % 11 - 8) * (INT64_C(1) << 54) + i + rank;
}

static void check_float(Context *context, const Exchange *exchange, int ranks, int64_t i, float got) {
    float sum = float_of(0, i), max = sum;
    double magnitude = fabsf(sum);
    for (int rank = 1; rank < ranks; rank++) {
        float value = float_of(rank, i);
        sum += value;
        magnitude += fabsf(value);
        max = value > max || isnan(value) ? value : max;
    }
    if (exchange->kind == STEP_ALLREDUCE_MAX)
        require_close(context, "an all-reduce max", i, got, max, 0);
    else
        require_close(context, "an all-reduce sum", i, got, sum,
                      exchange->in_rank_order ? 0 : ranks * FLT_EPSILON * magnitude);
}

static int64_t reduced_integer(StepKind kind, int ranks, int64_t i) {
    int64_t result = integer_of(0, i);
    for (int rank = 1; rank < ranks; rank++) {
        int64_t value = integer_of(rank, i);
        result = kind == STEP_ALLREDUCE_SUM ? (int64_t)((uint64_t)result + (uint64_t)value)
                 : value > result           ? value
                                            : result;
    }
    return result;
}

static void check_element(Context *context, const Exchange *exchange, int ranks, int64_t i, const void *got) {
    bool gathered = exchange->kind == STEP_ALLGATHER;
    int sender = (int)(i / exchange->count);
    if (exchange->dtype == DTYPE_I64) {
        int64_t expected =
            gathered ? integer_of(sender, i % exchange->count) : reduced_integer(exchange->kind, ranks, i);
        if (((const int64_t *)got)[i] != expected)
            throw_error(context, "integer %lld of a collective of kind %d is wrong", (long long)i,
                        exchange->kind);
    } else if (gathered) {
        require_close(context, "an all-gather", i, ((const float *)got)[i],
                      float_of(sender, i % exchange->count), 0);
    } else {
        check_float(context, exchange, ranks, i, ((const float *)got)[i]);
    }
}

static void check_exchange(RigRank *rank, const Exchange *exchange) {
    int ranks = rank->member->count, size = dtype_bytes(exchange->dtype);
    int64_t count = exchange->count, results = exchange->kind == STEP_ALLGATHER ? ranks * count : count;
    void *values = allocate(rank->context, (size_t)count, (size_t)size);
    for (int64_t i = 0; i < count; i++) {
        if (exchange->dtype == DTYPE_F32)
            ((float *)values)[i] = float_of(rank->member->index, i);
        else
            ((int64_t *)values)[i] = integer_of(rank->member->index, i);
    }
    DevicePointer addresses[] = {rig_put(rank, values, count * size, size),
                                 rig_blank(rank, results * size, size)};
    int64_t sizes[] = {count};
    Step step = {.kind = exchange->kind, .dtype = exchange->dtype};
    RIG_STEP(rank, step, addresses, sizes);
    const void *got = rig_fetch(rank, addresses[1], results * size);
    // The last rank checks the values, and the others must have its bits.
    if (rank->member->index == ranks - 1)
        for (int64_t i = 0; i < results; i++)
            check_element(rank->context, exchange, ranks, i, got);
    if (memcmp(got, team_exchange(rank->member, (void *)got, "comparing results")[ranks - 1],
               (size_t)(results * size)) != 0)
        throw_error(rank->context, "rank %d has other bits than the last rank", rank->member->index);
    team_barrier(rank->member, "the end of the comparison");
}

// Each round adds a term to the last result and sums that over the ranks, into buffers that the round
// before was using. Nothing waits on the host, so only the order of the streams makes it right.
static void check_ordering(RigRank *rank) {
    enum { COUNT = 5000, BYTES = COUNT * sizeof(int64_t), ROUNDS = 6 };
    int64_t ranks = rank->member->count, *terms = NEW_ARRAY(rank->context, int64_t, COUNT);
    for (int i = 0; i < COUNT; i++)
        terms[i] = i + rank->member->index;
    DevicePointer term = rig_put(rank, terms, BYTES, 0), total = rig_put(rank, terms, BYTES, 0),
                  mine = rig_blank(rank, BYTES, 0);
    DevicePointer add_addresses[] = {mine, total, term}, sum_addresses[] = {mine, total};
    int64_t add_sizes[] = {2, 1, COUNT, 0}, sum_sizes[] = {COUNT};
    Step add = {.kind = STEP_KERNEL}, sum = {.kind = STEP_ALLREDUCE_SUM, .dtype = DTYPE_I64};
    for (int round = 0; round < ROUNDS; round++) {
        RIG_STEP(rank, add, add_addresses, add_sizes);
        RIG_STEP(rank, sum, sum_addresses, sum_sizes);
    }
    const int64_t *got = rig_fetch(rank, total, BYTES);
    for (int i = 0; i < COUNT; i++) {
        int64_t all_terms = ranks * i + ranks * (ranks - 1) / 2, expected = 2 * all_terms;
        for (int round = 1; round < ROUNDS; round++)
            expected = ranks * expected + all_terms;
        require_close(rank->context, "a chain of all-reduces", i, (double)got[i], (double)expected, 0);
    }
}

void check_collectives(RigRank *rank, const void *in_rank_order) {
    static const int64_t counts[] = {0, 1, 4099};
    for (StepKind kind = STEP_ALLREDUCE_SUM; kind <= STEP_ALLGATHER; kind++) {
        for (int i = 0; i < COUNT_OF(counts); i++) {
            check_exchange(rank, &(Exchange){kind, DTYPE_F32, counts[i], in_rank_order});
            check_exchange(rank, &(Exchange){kind, DTYPE_I64, counts[i], in_rank_order});
        }
    }
    // More than a staging buffer holds.
    if (rank->member->count <= 3)
        check_exchange(rank, &(Exchange){STEP_ALLREDUCE_SUM, DTYPE_I64, 550000, in_rank_order});
    check_ordering(rank);
}

Rig *open_collectives(Context *context, RigSetup setup) {
    static const KernelEntry add = {"sc_combine_i64", 256};
    setup.kernels = &add;
    setup.kernel_count = 1;
    return rig_open(context, setup);
}

static void check_route(Context *parent, RigSetup setup, bool nccl) {
    Context *context = context_child(parent);
    Rig *rig = open_collectives(context, setup);
    const char *description = rig_describe(context, rig);
    if (ends_with(description, "NCCL") != nccl)
        throw_error(context, "the device chose the wrong route: %s", description);
    rig_run(rig, check_collectives, nccl ? NULL : "in rank order");
    notify(context, "%s", description);
    context_destroy(context);
}

const char *check_shared_collectives(Context *context, int variant) {
    (void)variant;
    int gpus = driver_load(context)->gpu_count;
    const int ranks[] = {1, gpus + 1, gpus + 2};
    for (int i = 0; i < COUNT_OF(ranks); i++)
        check_route(context, (RigSetup){.ranks = ranks[i]}, false);
    return NULL;
}

const char *check_nccl(Context *context, int variant) {
    (void)variant;
    int gpus = driver_load(context)->gpu_count;
    check_route(context, (RigSetup){.ranks = gpus, .force_nccl = gpus == 1}, true);
    return NULL;
}

const char *check_nccl_on_shared_gpu(Context *context, int variant) {
    (void)variant;
    if (driver_load(context)->gpu_count > 1)
        return "there are several GPUs, which the nccl step covers";
    if (nccl_load(context)->version < NCCL_VERSION(2, 30, 0))
        return "NCCL lets ranks share a GPU only from version 2.30";
    setenv("NCCL_MULTI_RANK_GPU_ENABLE", "1", true);
    setenv("NCCL_NVLS_ENABLE", "0", true);
    setenv("NCCL_MAX_CTAS", "4", false); // so that both ranks' kernels are resident at once
    check_route(context, (RigSetup){.ranks = 2, .force_nccl = true, .timeout = 20}, true);
    return NULL;
}
