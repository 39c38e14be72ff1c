// Rounds of kernels and collectives on both axes, each in buffers that the round before was using. Nothing
// waits on the host, so only the order of the streams makes the result right.
#include "tests/cuda/steps.h"

enum { COUNT = 5000, BYTES = COUNT * sizeof(int64_t), ROUNDS = 4 };

// Each is prepared once, and runs in every round.
typedef struct {
    const Command *fill;                    // mine = total + term
    const Command *sum_tp, *sum_dp, *empty; // of mine; these may run beside later commands
    const Command *read, *overwrite,
        *sum_all; // both = the two sums; mine = rubbish; total = both's sum on tp
    DevicePointer total;
} Round;

static const Command *prepare_add(RigRank *rank, DevicePointer out, DevicePointer a, DevicePointer b) {
    DevicePointer addresses[] = {out, a, b};
    int64_t sizes[] = {2, 1, COUNT, 0};
    return rig_prepare(rank, (Step){.kind = STEP_KERNEL}, addresses, COUNT_OF(addresses), sizes,
                       COUNT_OF(sizes));
}

static const Command *prepare_sum(RigRank *rank, MeshAxis axis, bool overlapped, DevicePointer out,
                                  DevicePointer in, int64_t count) {
    Step step = {
        .kind = STEP_ALLREDUCE_SUM, .dtype = DTYPE_I64, .collective.axis = axis, .needed_by = overlapped};
    return rig_prepare(rank, step, (DevicePointer[]){in, out}, 2, &count, 1);
}

static Round prepare_round(RigRank *rank, bool overlapped) {
    int64_t *terms = NEW_ARRAY(rank->context, int64_t, COUNT);
    for (int i = 0; i < COUNT; i++)
        terms[i] = (int64_t)(i + 1) * (rank->member->index + 1);
    DevicePointer term = rig_put(rank, terms, BYTES, 0), total = rig_put(rank, terms, BYTES, 0),
                  mine = rig_blank(rank, BYTES, 0), on_tp = rig_blank(rank, BYTES, 0),
                  on_dp = rig_blank(rank, BYTES, 0), both = rig_blank(rank, BYTES, 0);
    return (Round){
        .fill = prepare_add(rank, mine, total, term),
        .sum_tp = prepare_sum(rank, MESH_TP, overlapped, on_tp, mine, COUNT),
        .sum_dp = prepare_sum(rank, MESH_DP, overlapped, on_dp, mine, COUNT),
        .empty = prepare_sum(rank, MESH_TP, overlapped, both, mine, 0),
        .read = prepare_add(rank, both, on_tp, on_dp),
        .overwrite = prepare_add(rank, mine, term, mine),
        .sum_all = prepare_sum(rank, MESH_TP, false, total, both, COUNT),
        .total = total,
    };
}

static void run_round(RigRank *rank, const Round *round, Overlap overlap) {
    const DeviceKind *kind = rank->kind;
    kind->execute(rank->device, round->fill);
    kind->execute(rank->device, round->sum_tp);
    kind->execute(rank->device, round->sum_dp);
    kind->execute(rank->device, round->empty);
    if (overlap == OVERLAP_READS_EARLY)
        kind->execute(rank->device, round->read);
    if (overlap == OVERLAP_OVERWRITES_EARLY)
        kind->execute(rank->device, round->overwrite);
    // The last stands for those before it, and joining an older one takes nothing back.
    if (overlap != OVERLAP_NONE) {
        kind->join(rank->device, round->empty);
        kind->join(rank->device, round->sum_tp);
    }
    if (overlap != OVERLAP_READS_EARLY)
        kind->execute(rank->device, round->read);
    if (overlap != OVERLAP_OVERWRITES_EARLY)
        kind->execute(rank->device, round->overwrite);
    kind->execute(rank->device, round->sum_all);
}

static int64_t group_sum(Mesh mesh, MeshAxis axis, int rank, const int64_t *by_rank) {
    int64_t sum = 0;
    for (int i = 0; i < mesh_degree(mesh, axis); i++)
        sum += by_rank[mesh_peer(mesh, axis, rank, i)];
    return sum;
}

// Of the first element. The others are its multiples.
static int64_t expected_total(const RigRank *rank) {
    int ranks = rank->member->count;
    int64_t *total = NEW_ARRAY(rank->context, int64_t, ranks),
            *mine = NEW_ARRAY(rank->context, int64_t, ranks),
            *both = NEW_ARRAY(rank->context, int64_t, ranks);
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < ranks; i++)
            mine[i] = (round ? total[i] : i + 1) + i + 1;
        for (int i = 0; i < ranks; i++)
            both[i] = group_sum(rank->mesh, MESH_TP, i, mine) + group_sum(rank->mesh, MESH_DP, i, mine);
        for (int i = 0; i < ranks; i++)
            total[i] = group_sum(rank->mesh, MESH_TP, i, both);
    }
    return total[rank->member->index];
}

void check_ordering(RigRank *rank, const void *argument) {
    Overlap overlap = *(const Overlap *)argument;
    Round round = prepare_round(rank, overlap != OVERLAP_NONE);
    for (int i = 0; i < ROUNDS; i++)
        run_round(rank, &round, overlap);
    const int64_t *got = rig_fetch(rank, round.total, BYTES), expected = expected_total(rank);
    for (int i = 0; i < COUNT; i++)
        require_close(rank->context, "a chain of all-reduces", i, (double)got[i],
                      (double)(expected * (i + 1)), 0);
}
