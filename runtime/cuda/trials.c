// Collectives with known answers, before anything else runs on a group.
//
// Broken transfers between GPUs give wrong numbers and no error. And NCCL chooses an algorithm by the kind
// and the size, and allocates its buffers on first use, up to 512 MiB for NVLS. The check of memory must see
// those.
#include "runtime/cuda/state.h"

#include <sys/param.h>

// Values repeat, and stay so small that their sums are exact.
enum { PERIOD = 61, RANK_PERIOD = 67, PERIOD_BYTES = PERIOD * sizeof(float) };
// The largest trial is this share of a GPU, such as 40 MiB of 80 GiB, and each is this many times the next.
enum { MEMORY_SHARE = 2048, SIZE_FACTOR = 64 };

typedef struct {
    CudaRank *rank;
    MeshAxis axis;
    MeshGroup group;
    DevicePointer source, destination;
    float *host;
} Trials;

// Of the rank with that index in the group.
static float term(const Trials *trials, int index, int block, int place) {
    return (float)(1 + place + (group_rank(trials->rank, trials->axis, index) + block) % RANK_PERIOD);
}

static float answer(const Trials *trials, StepKind kind, int block, int place) {
    BlockTerms terms = block_terms(kind, trials->group.size, trials->group.index, block);
    float sum = 0;
    for (int index = terms.first_rank; index < terms.end_rank; index++)
        sum += term(trials, index, terms.block, place);
    return sum;
}

// What it returns outlasts a failure, since a job and a group's leader may still read it.
static const Collective *execute(const Trials *trials, StepKind kind, DType dtype, int64_t count) {
    Context *context = trials->rank->context;
    Collective *collective = NEW(context, Collective);
    *collective = (Collective){kind, dtype, trials->axis,
                               .name = format_string(context, "a trial %s on %s", STEP_INFO[kind].label,
                                                     mesh_axis_name(trials->axis))};
    VEC_PUSH(context, &collective->transfers, ((DeviceTransfer){trials->source, trials->destination, count}));
    collective_execute(trials->rank, collective);
    return collective;
}

static void require_known_answer(const Trials *trials, const Collective *collective, int block,
                                 int64_t count) {
    float expected[PERIOD];
    for (int place = 0; place < PERIOD; place++)
        expected[place] = answer(trials, collective->kind, block, place);
    for (const float *got = trials->host + block * count, *end = got + count; got < end; got += PERIOD) {
        if (memcmp((const char *)got, (const char *)expected, PERIOD_BYTES) == 0)
            continue;
        int place = 0;
        while (place < PERIOD - 1 && got[place] == expected[place])
            place++;
        rank_fail(trials->rank, collective->name,
                  format_string(
                      trials->rank->context,
                      "it gave %g for %g; transfers between the GPUs may be faulty (try NCCL_P2P_DISABLE=1)",
                      got[place], expected[place]));
    }
}

// The whole tensor has that many periods for each rank.
static void try_kind(const Trials *trials, StepKind kind, int64_t periods) {
    int ranks = trials->group.size, sent = source_blocks(kind, ranks),
        received = destination_blocks(kind, ranks);
    int64_t count = periods * PERIOD * ranks / whole_blocks(kind, ranks),
            bytes = count * (int64_t)sizeof(float);
    for (int block = 0; block < sent; block++) {
        float *values = trials->host + block * count;
        for (int place = 0; place < PERIOD; place++)
            values[place] = term(trials, trials->group.index, block, place);
        for (int64_t done = PERIOD; done < count; done *= 2)
            memcpy(values + done, values, (size_t)MIN(done, count - done) * sizeof(float));
    }
    memory_upload(trials->rank, trials->source, trials->host, sent * bytes);
    const Collective *collective = execute(trials, kind, DTYPE_F32, count);
    memory_download(trials->rank, trials->host, trials->destination, received * bytes);
    for (int block = 0; block < received; block++)
        require_known_answer(trials, collective, block, count);
}

static Trials open_trials(CudaRank *rank, Context *owner, MeshAxis axis, int64_t periods) {
    int64_t bytes = roundup(periods * group_size(rank, axis) * PERIOD_BYTES, BUFFER_ALIGNMENT);
    DevicePointer source = memory_allocate(rank, owner, 2 * bytes);
    return (Trials){rank,   axis,           mesh_group(rank->device->executable->mesh, axis, rank->index),
                    source, source + bytes, allocate(owner, (size_t)bytes, 1)};
}

// The GPUs of a group may differ.
static int64_t largest_gpu_bytes(const Trials *trials) {
    int64_t bytes = (int64_t)trials->rank->gpu->facts.bytes;
    memory_upload(trials->rank, trials->source, &bytes, sizeof bytes);
    execute(trials, STEP_ALLREDUCE_MAX, DTYPE_I64, 1);
    memory_download(trials->rank, &bytes, trials->destination, sizeof bytes);
    return bytes;
}

void trials_run(CudaRank *rank, MeshAxis axis) {
    Context *work = context_child(rank->context);
    Trials trials = open_trials(rank, work, axis, 1);
    try_kind(&trials, STEP_ALLREDUCE_SUM, 1);
    if (rank->device->nccl) {
        int64_t most =
            howmany(largest_gpu_bytes(&trials) / MEMORY_SHARE, (int64_t)trials.group.size * PERIOD_BYTES);
        trials = open_trials(rank, work, axis, most);
        for (int divisor = SIZE_FACTOR * SIZE_FACTOR; divisor > 0; divisor /= SIZE_FACTOR)
            for (StepKind kind = 0; kind < STEP_KINDS; kind++)
                if (STEP_INFO[kind].is_benchmarked)
                    try_kind(&trials, kind, howmany(most, divisor));
    }
    context_destroy(work);
}
