// Collectives against the same arithmetic on the host.
#include "tests/cuda/steps.h"

#include <float.h>
#include <math.h>

typedef struct {
    StepKind kind;
    DType dtype;
    MeshAxis axis;
    const int64_t *counts; // by transfer
    int transfers;
    bool in_rank_order; // whether sums must repeat the host's bits
} Exchange;

// One transfer, as a rank of the group sees it.
typedef struct {
    const RigRank *rank;
    const Exchange *exchange;
    int transfer, ranks, self;
} Group;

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

// Each rank sends other values in each transfer.
static int sender_of(const Group *group, int index) {
    const Member *member = group->rank->member;
    return mesh_peer(group->rank->mesh, group->exchange->axis, member->index, index) +
           group->transfer * member->count;
}

static void write_element(DType dtype, int sender, int64_t i, void *element) {
    if (dtype == DTYPE_I64)
        *(int64_t *)element = integer_of(sender, i);
    else
        store_float(dtype, element, 0, float_of(sender, i));
}

static void check_float(const Group *group, int64_t i, float got) {
    Context *context = group->rank->context;
    float sum = float_of(sender_of(group, 0), i), max = sum;
    double magnitude = fabsf(sum);
    for (int index = 1; index < group->ranks; index++) {
        float value = float_of(sender_of(group, index), i);
        sum += value;
        magnitude += fabsf(value);
        max = value > max || isnan(value) ? value : max;
    }
    if (STEP_INFO[group->exchange->kind].reduce == REDUCE_MAX)
        require_close(context, "a maximum over ranks", i, got, max, 0);
    else
        require_close(context, "a sum over ranks", i, got, sum,
                      group->exchange->in_rank_order ? 0 : group->ranks * FLT_EPSILON * magnitude);
}

static int64_t reduced_integer(const Group *group, int64_t i) {
    int64_t result = integer_of(sender_of(group, 0), i);
    for (int index = 1; index < group->ranks; index++) {
        int64_t value = integer_of(sender_of(group, index), i);
        result = STEP_INFO[group->exchange->kind].reduce == REDUCE_SUM
                     ? (int64_t)((uint64_t)result + (uint64_t)value)
                 : value > result ? value
                                  : result;
    }
    return result;
}

static void check_element(const Group *group, int64_t i, const void *got) {
    const Exchange *exchange = group->exchange;
    int64_t count = exchange->counts[group->transfer], expected = 0;
    int64_t in_source = i % count + (STEP_INFO[exchange->kind].source_per_rank ? group->self * count : 0);
    if (STEP_INFO[exchange->kind].reduce == REDUCE_NONE) {
        write_element(exchange->dtype, sender_of(group, (int)(i / count)), in_source, &expected);
    } else if (exchange->dtype == DTYPE_I64) {
        expected = reduced_integer(group, in_source);
    } else {
        check_float(group, in_source, *(const float *)got);
        return;
    }
    if (memcmp(got, &expected, (size_t)dtype_bytes(exchange->dtype)) != 0)
        throw_error(group->rank->context,
                    "element %lld of transfer %d of a collective of kind %d on %s is wrong", (long long)i,
                    group->transfer, exchange->kind, mesh_axis_name(exchange->axis));
}

static int blocks_sent(const Group *group) {
    return source_blocks(group->exchange->kind, group->ranks);
}

static int result_blocks(const Group *group) {
    return destination_blocks(group->exchange->kind, group->ranks);
}

// The transfers lie end to end, in one buffer of sources and one of results. Returns the latter.
static DevicePointer run_exchange(RigRank *rank, Group group, int64_t block_bytes) {
    const Exchange *exchange = group.exchange;
    int64_t size = dtype_bytes(exchange->dtype), source_bytes = block_bytes * blocks_sent(&group);
    char *values = allocate(rank->context, (size_t)source_bytes, 1), *value = values;
    for (group.transfer = 0; group.transfer < exchange->transfers; group.transfer++)
        for (int64_t i = 0; i < exchange->counts[group.transfer] * blocks_sent(&group); i++, value += size)
            write_element(exchange->dtype, sender_of(&group, group.self), i, value);
    DevicePointer sources = rig_put(rank, values, source_bytes, size),
                  results = rig_blank(rank, block_bytes * result_blocks(&group), size),
                  *addresses = NEW_ARRAY(rank->context, DevicePointer, 2 * exchange->transfers);
    for (int64_t i = 0, offset = 0; i < exchange->transfers; offset += exchange->counts[i++] * size) {
        addresses[2 * i] = sources + offset * blocks_sent(&group);
        addresses[2 * i + 1] = results + offset * result_blocks(&group);
    }
    Step step = {.kind = exchange->kind, .dtype = exchange->dtype, .collective.axis = exchange->axis};
    rig_step(rank, step, addresses, 2 * exchange->transfers, exchange->counts, exchange->transfers);
    return results;
}

static void check_results(Group group, const char *result) {
    const Exchange *exchange = group.exchange;
    for (group.transfer = 0; group.transfer < exchange->transfers; group.transfer++)
        for (int64_t i = 0; i < exchange->counts[group.transfer] * result_blocks(&group); i++) {
            check_element(&group, i, result);
            result += dtype_bytes(exchange->dtype);
        }
}

static void check_exchange(RigRank *rank, Exchange exchange) {
    Member *member = rank->member;
    Group group = {rank, &exchange, .ranks = mesh_degree(rank->mesh, exchange.axis),
                   .self = mesh_index(rank->mesh, exchange.axis, member->index)};
    int64_t block_bytes = 0;
    for (int i = 0; i < exchange.transfers; i++)
        block_bytes += exchange.counts[i] * dtype_bytes(exchange.dtype);
    int64_t bytes = block_bytes * result_blocks(&group);
    char *got = rig_fetch(rank, run_exchange(rank, group, block_bytes), bytes);
    // Where a group has one result, its last rank checks the values, and the others must have its bits.
    int judge = STEP_INFO[exchange.kind].source_per_rank
                    ? member->index
                    : mesh_peer(rank->mesh, exchange.axis, member->index, group.ranks - 1);
    if (member->index == judge)
        check_results(group, got);
    if (memcmp(got, team_exchange(member, got, "comparing results")[judge], (size_t)bytes) != 0)
        throw_error(rank->context, "rank %d has other bits than rank %d", member->index, judge);
    team_barrier(member, "the end of the comparison");
}

void check_single_transfers(RigRank *rank, const void *in_rank_order) {
    static const int64_t counts[] = {0, 1, 4099}, past_staging_buffer = 550000;
    for (StepKind kind = 0; kind < STEP_KINDS; kind++) {
        for (int i = 0; i < COUNT_OF(counts) && STEP_INFO[kind].class == STEP_CLASS_COLLECTIVE; i++) {
            check_exchange(rank, (Exchange){kind, DTYPE_F32, MESH_TP, &counts[i], 1, in_rank_order});
            check_exchange(rank, (Exchange){kind, DTYPE_I64, MESH_TP, &counts[i], 1, in_rank_order});
        }
    }
    if (rank->member->count <= 3)
        check_exchange(
            rank, (Exchange){STEP_ALLREDUCE_SUM, DTYPE_I64, MESH_TP, &past_staging_buffer, 1, in_rank_order});
}

// Only the first group's transfer takes several pieces of a sum in rank order.
void check_long_transfers(RigRank *rank, const void *in_rank_order) {
    const int64_t counts[] = {mesh_index(rank->mesh, MESH_DP, rank->member->index) ? 5 : 360000, 33};
    check_exchange(rank, (Exchange){STEP_ALLREDUCE_SUM, DTYPE_F32, MESH_TP, counts, 2, in_rank_order});
    check_exchange(rank, (Exchange){STEP_REDUCESCATTER, DTYPE_F32, MESH_TP, counts, 2, in_rank_order});
}

static void check_buckets_on(RigRank *rank, MeshAxis axis, bool in_rank_order) {
    static const struct {
        StepKind kind;
        DType dtype;
    } forms[] = {
        {STEP_ALLREDUCE_SUM, DTYPE_F32}, {STEP_ALLREDUCE_SUM, DTYPE_I64}, {STEP_ALLREDUCE_MAX, DTYPE_F32},
        {STEP_ALLREDUCE_MAX, DTYPE_I64}, {STEP_REDUCESCATTER, DTYPE_F32}, {STEP_ALLGATHER, DTYPE_F32},
        {STEP_ALLGATHER, DTYPE_I64},     {STEP_ALLGATHER, DTYPE_BF16},    {STEP_ALLGATHER, DTYPE_F16},
    };
    static const int64_t nothing[4];
    // Groups differ in their counts, in which transfers are empty, and in whether all are.
    int group = mesh_index(rank->mesh, axis == MESH_TP ? MESH_DP : MESH_TP, rank->member->index);
    const int64_t counts[COUNT_OF(nothing)] = {group % 2, 0, 301 + group, 33};
    for (int i = 0; i < COUNT_OF(forms); i++) {
        Exchange exchange = {forms[i].kind, forms[i].dtype, axis, counts, COUNT_OF(counts), in_rank_order};
        check_exchange(rank, exchange);
        if (forms[i].dtype != DTYPE_F32)
            continue;
        exchange.counts = group == i % 2 ? nothing : counts;
        check_exchange(rank, exchange);
    }
}

void check_buckets(RigRank *rank, const void *in_rank_order) {
    for (MeshAxis axis = 0; axis < MESH_AXES; axis++)
        check_buckets_on(rank, axis, in_rank_order);
    int64_t counts[300];
    for (int i = 0; i < COUNT_OF(counts); i++)
        counts[i] = i % 7;
    check_exchange(rank,
                   (Exchange){STEP_ALLGATHER, DTYPE_BF16, MESH_DP, counts, COUNT_OF(counts), in_rank_order});
}
