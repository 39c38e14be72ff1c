// The executable has a step for each timing, and all of them share one source and one destination.
#include "plan/links/links.h"

#include <inttypes.h>
#include <sys/param.h>

enum { SOURCE, DESTINATION, BUFFERS };
enum { WARM_UPS = 5, FEWEST_ITERATIONS = 20, MOST_ITERATIONS = 500, TIMED_BYTES = 64 << 20 };
enum { STAGED_ELEMENTS = STAGING_BYTES / sizeof(float) };

typedef struct {
    double seconds;
    int64_t wrong;
} RankOutcome;

typedef struct {
    const CommTiming *timing;
    int step;
    RankOutcome *outcomes; // by rank
} SizeTrial;

// A size is rounded up to a whole element for each block, so the smallest ones may coincide.
static void list_sizes(Context *context, CommBench *bench, MeshAxis axis, StepKind kind) {
    const CommTrials *trials = &bench->trials;
    int ranks = mesh_degree(trials->mesh, axis);
    int64_t unit = (int64_t)sizeof(float) * whole_blocks(kind, ranks), listed = 0;
    for (int64_t asked = trials->least_bytes; asked <= trials->most_bytes; asked *= trials->factor) {
        int64_t bytes = roundup(asked, unit);
        int iterations = (int)MIN(MAX(TIMED_BYTES / bytes, FEWEST_ITERATIONS), MOST_ITERATIONS);
        if (bytes > listed)
            VEC_PUSH(context, &bench->timings,
                     ((CommTiming){axis, kind, ranks, bytes / unit, bytes,
                                   .iterations = trials->iterations ? trials->iterations : iterations}));
        listed = bytes;
    }
}

static FormulaId add_constant(Context *context, Executable *executable, int64_t number) {
    VEC_PUSH(context, &executable->formulas, ((Formula){FORMULA_CONSTANT, .number = number}));
    return executable->formulas.count - 1;
}

static const Executable *make_executable(Context *context, const CommBench *bench) {
    Executable *made = NEW(context, Executable);
    *made = (Executable){bench->trials.target, .recipe.equalizes = true, .controls = NO_BUFFER,
                         .random = NO_BUFFER, .source = ""};
    made->mesh = bench->trials.mesh;
    if (made->target == TARGET_CUDA)
        made->source = bench->trials.cuda_source;
    FormulaId zero = add_constant(context, made, 0);
    int64_t largest = 0;
    VEC_EACH (timing, &bench->timings) {
        Step step = {timing->kind,
                     .dtype = DTYPE_F32,
                     .result_dtype = DTYPE_F32,
                     .collective.axis = timing->axis,
                     .layer = "",
                     .site = format_string(context, "%" PRId64 " bytes", timing->bytes)};
        for (int buffer = 0; buffer < BUFFERS; buffer++)
            VEC_PUSH(context, &step.addresses, ((Address){buffer, zero, .written = buffer == DESTINATION}));
        VEC_PUSH(context, &step.sizes, add_constant(context, made, timing->count));
        VEC_PUSH(context, &made->steps, step);
        largest = MAX(largest, timing->bytes);
    }
    Buffer buffer = {add_constant(context, made, largest), .first_step = -1, .last_step = made->steps.count};
    for (int i = 0; i < BUFFERS; i++)
        VEC_PUSH(context, &made->buffers, buffer);
    VEC_PUSH(context, &made->segments, ((Segment){ROUTINE_RUN, .end_step = made->steps.count}));
    return made;
}

CommBench *comm_bench_open(Context *context, CommTrials trials) {
    CommBench *bench = NEW(context, CommBench);
    bench->trials = trials;
    for (MeshAxis axis = 0; axis < MESH_AXES; axis++)
        for (StepKind kind = 0; kind < STEP_KINDS; kind++)
            if (mesh_degree(trials.mesh, axis) > 1 && trials.kinds >> kind & 1)
                list_sizes(context, bench, axis, kind);
    Text facts = {.context = context};
    add_fact(&facts, "the command", "bench-comm");
    add_fact(&facts, "--iterations", "%d", trials.iterations);
    job_agree(context, trials.session.job, &facts, HANDSHAKE);
    bench->session = session_create(context, make_executable(context, bench), trials.session);
    session_bind(bench->session, &(int64_t){0});
    return bench;
}

// An element is a term for its rank plus one for its place. Both are below 2^7, so that the sum over the most
// ranks there can be is exact in any order.
static int rank_term(int rank) {
    return 1 + rank % 127;
}

static int place_term(int64_t place) {
    return (int)((uint64_t)place * UINT64_C(0x9E3779B97F4A7C15) >> 57);
}

// The destination gets NaN, since an earlier size has left right values in it.
static void fill_buffers(Rank *rank, const CommTiming *timing) {
    float *staged = rank->staging;
    int64_t elements = timing->bytes / (int64_t)sizeof(float);
    for (int buffer = 0; buffer < BUFFERS; buffer++) {
        for (int64_t first = 0; first < elements; first += STAGED_ELEMENTS) {
            int64_t count = MIN(STAGED_ELEMENTS, elements - first);
            for (int64_t i = 0; i < count; i++)
                staged[i] = buffer == SOURCE
                                ? (float)(rank_term(rank->evaluation.rank) + place_term(first + i))
                                : NAN;
            rank->kind->upload(rank->device, rank->pointers[buffer] + (DevicePointer)first * sizeof(float),
                               staged, count * (int64_t)sizeof(float));
        }
    }
}

// A block of the destination should be the sum of the same block of some ranks' sources.
static int64_t count_wrong(Rank *rank, const CommTiming *timing, int block) {
    MeshGroup group = mesh_group(rank->executable->mesh, timing->axis, rank->evaluation.rank);
    BlockTerms terms = block_terms(timing->kind, group.size, group.index, block);
    int ranks = terms.end_rank - terms.first_rank, rank_terms = 0;
    for (int i = terms.first_rank; i < terms.end_rank; i++)
        rank_terms += rank_term(group.first + i * group.stride);
    const float *staged = rank->staging;
    int64_t wrong = 0;
    for (int64_t first = 0; first < timing->count; first += STAGED_ELEMENTS) {
        int64_t count = MIN(STAGED_ELEMENTS, timing->count - first);
        DevicePointer offset = (DevicePointer)(block * timing->count + first) * sizeof(float);
        rank->kind->download(rank->device, rank->staging, rank->pointers[DESTINATION] + offset,
                             count * (int64_t)sizeof(float));
        for (int64_t i = 0; i < count; i++)
            wrong += staged[i] !=
                     (float)(rank_terms + ranks * place_term(terms.block * timing->count + first + i));
    }
    return wrong;
}

// As in a model's step, the host waits only after the last.
static void execute_repeatedly(Rank *rank, int step, int times) {
    for (int i = 0; i < times; i++)
        rank->kind->execute(rank->device, rank->binding->commands[0][step]);
    rank->kind->finish(rank->device);
}

static void check_and_time(Rank *rank, Member *member, void *argument) {
    const SizeTrial *trial = argument;
    const CommTiming *timing = trial->timing;
    RankOutcome *outcome = &trial->outcomes[rank->evaluation.rank];
    fill_buffers(rank, timing);
    execute_repeatedly(rank, trial->step, 1);
    for (int block = 0; block < destination_blocks(timing->kind, timing->ranks); block++)
        outcome->wrong += count_wrong(rank, timing, block);
    // Groups start together. Warming up does that for a job's processes more closely than a meeting would.
    team_barrier(member, "the start of a timing");
    execute_repeatedly(rank, trial->step, MIN(timing->iterations, WARM_UPS));
    double start = monotonic_seconds();
    execute_repeatedly(rank, trial->step, timing->iterations);
    outcome->seconds = (monotonic_seconds() - start) / timing->iterations;
}

static void run_trial(Context *context, const CommBench *bench, int step) {
    CommTiming *timing = &bench->timings.items[step];
    int ranks = mesh_ranks(bench->trials.mesh);
    SizeTrial trial = {timing, step, NEW_ARRAY(context, RankOutcome, ranks)};
    session_on_ranks(bench->session, check_and_time, &trial);
    Job *job = session_job(bench->session);
    if (job)
        trial.outcomes =
            job_share(context, job, &trial.outcomes[job_rank(job)], sizeof(RankOutcome), "the end of a size");
    for (int i = 0; i < ranks; i++) {
        timing->seconds += trial.outcomes[i].seconds / ranks;
        timing->wrong += trial.outcomes[i].wrong;
    }
    // A coarse clock may not have moved.
    timing->seconds = fmax(timing->seconds, 1e-9);
}

void comm_bench_run(Context *context, CommBench *bench) {
    for (int step = 0; step < bench->timings.count; step++) {
        Context *work = context_child(context);
        run_trial(work, bench, step);
        context_destroy(work);
    }
}

void comm_bench_require_right(Context *context, const CommBench *bench) {
    VEC_EACH (timing, &bench->timings)
        if (timing->wrong)
            throw_error(context, "the %s of %" PRId64 " bytes on %s gave %" PRId64 " wrong value%s",
                        STEP_INFO[timing->kind].label, timing->bytes, mesh_axis_name(timing->axis),
                        timing->wrong, timing->wrong == 1 ? "" : "s");
}
