// Measures the CPU at hand, with the runtime's own code. Trials take turns, since a shared machine's speed
// drifts, and the median round of each counts.
#include "plan/machine.h"

#include "runtime/compile/compile.h"
#include "runtime/cpu/cpu.h"
#include "runtime/host_memory.h"
#include "runtime/session.h"

#include <sched.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

enum { MIB = 1 << 20, LEAST_STREAMED = 64 * MIB, MOST_STREAMED = 512 * MIB, CACHED_BYTES = 2 * MIB };
enum { LARGE_SIDE = 576, MIDDLE_SIDE = 192, SMALL_SIDE = 16 };
enum { MATMUL_BYTES = 3 * LARGE_SIDE * LARGE_SIDE * (int)sizeof(float) };
enum { ROUNDS = 15, TIMEOUT_SECONDS = 60 };

// The share of the time that other programs may take of a core, before they spoil the barriers' figures.
static const double TOLERATED_LOAD = 0.1;

typedef struct {
    double repeat;          // of the last round
    double counted, passed; // in all rounds
} Clocks;

typedef struct {
    Multiplier **multipliers; // by thread
    char *memory;             // a stretch for each thread
    Clocks *clocks;           // by thread
    Team *team;               // a thread on each core
    Team *crowd;              // two for each
} TrialSetup;

typedef struct CpuTrial CpuTrial;
typedef enum { ONE_THREAD, EVERY_CORE, CROWD } Workers;

struct CpuTrial {
    const TrialSetup *setup;
    void (*task)(const CpuTrial *trial, Member *member);
    int64_t size; // a matmul's side, or the bytes of a thread
    int repeats;
    Workers workers;
};

static void multiply(const CpuTrial *trial, Member *member) {
    const TrialSetup *setup = trial->setup;
    int64_t side = trial->size, bytes = side * side * (int64_t)sizeof(float);
    DevicePointer a = (DevicePointer)(setup->memory + (int64_t)member->index * MATMUL_BYTES);
    const DevicePointer addresses[] = {a, a + (DevicePointer)bytes, a + 2 * (DevicePointer)bytes};
    const int64_t sizes[MATMUL_SIZES] = {1, side, side, side, side, side};
    Step step = {STEP_MATMUL, .site = "the measurement"};
    cpu_matmul(member->context, setup->multipliers[member->index], &(Command){&step, addresses, sizes, NULL});
}

// Reads one half and updates the other, as an elementwise kernel does.
static void stream(const CpuTrial *trial, Member *member) {
    typedef float Lanes __attribute__((vector_size(16), may_alias));
    int64_t count = trial->size / 2 / (int64_t)sizeof(Lanes);
    Lanes *sums = (Lanes *)trial->setup->memory + member->index * 2 * count;
    for (int64_t i = 0; i < count; i++)
        sums[i] += sums[count + i];
}

static void meet(const CpuTrial *trial UNUSED, Member *member) {
    team_barrier(member, "the measurement");
}

// As around a collective. With no work between barriers, sleeping threads would all stay on one core.
static void work_and_meet(const CpuTrial *trial, Member *member) {
    multiply(trial, member);
    meet(trial, member);
    meet(trial, member);
}

// A round is too short for the scheduler to move two threads apart.
static void take_own_core(Member *member, void *argument UNUSED) {
    cpu_set_t allowed, own;
    CPU_ZERO(&own);
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return;
    for (int core = 0, passed = 0; core < CPU_SETSIZE; core++)
        if (CPU_ISSET(core, &allowed) && passed++ == member->index)
            CPU_SET(core, &own);
    sched_setaffinity(0, sizeof own, &own);
}

// The thread's own clock stands still while another program has its core, but also while it waits.
static void run_round(Member *member, void *argument) {
    const CpuTrial *trial = argument;
    Clocks *clocks = &trial->setup->clocks[member->index];
    team_barrier(member, "the start of a measurement");
    double start = monotonic_seconds(), own_start = thread_seconds();
    for (int i = 0; i < trial->repeats && (trial->workers != ONE_THREAD || member->index == 0); i++)
        trial->task(trial, member);
    double passed = monotonic_seconds() - start;
    bool waits = trial->task == meet || trial->task == work_and_meet;
    double counted = waits ? passed : thread_seconds() - own_start;
    *clocks = (Clocks){counted / trial->repeats, clocks->counted + counted, clocks->passed + passed};
}

// Ranks wait for the slowest.
static double time_round(CpuTrial trial, int cores) {
    team_run(trial.workers == CROWD ? trial.setup->crowd : trial.setup->team, run_round, &trial);
    double slowest = 1e-9;
    for (int i = 0; i < cores; i++)
        slowest = fmax(slowest, trial.setup->clocks[i].repeat);
    return slowest;
}

static int compare_seconds(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static const double *median_seconds(Context *context, const CpuTrial *trials, int count, int cores) {
    double(*rounds)[ROUNDS] = allocate(context, (size_t)count, sizeof *rounds);
    for (int round = 0; round < ROUNDS; round++)
        for (int i = 0; i < count; i++)
            rounds[i][round] = time_round(trials[i], cores);
    double *medians = NEW_ARRAY(context, double, count);
    for (int i = 0; i < count; i++) {
        qsort(rounds[i], ROUNDS, sizeof(double), compare_seconds);
        medians[i] = rounds[i][ROUNDS / 2];
    }
    return medians;
}

static TrialSetup make_setup(Context *context, int cores, int64_t streamed) {
    int64_t bytes = MAX(streamed, (int64_t)2 * cores * MATMUL_BYTES);
    host_require_room(context, bytes);
    TrialSetup setup = {NEW_ARRAY(context, Multiplier *, 2 * cores), host_allocate(context, bytes),
                        .clocks = NEW_ARRAY(context, Clocks, 2 * cores)};
    const MatmulLibraries libraries = matmul_libraries(context, &(Executable){0}, NULL);
    for (int i = 0; i < 2 * cores; i++)
        setup.multipliers[i] = multiplier_create(context, libraries, pool_create(context, 1, false), NULL);
    memset(setup.memory, 0, (size_t)bytes);
    setup.team = team_create(context, cores, TIMEOUT_SECONDS);
    setup.crowd = team_create(context, 2 * cores, TIMEOUT_SECONDS);
    team_run(setup.team, take_own_core, NULL);
    return setup;
}

static void note_load(Context *context, const TrialSetup *setup, int cores) {
    bool is_busy = false;
    for (const Clocks *clocks = setup->clocks; clocks < setup->clocks + cores; clocks++)
        is_busy |= clocks->counted < (1 - TOLERATED_LOAD) * clocks->passed;
    if (is_busy)
        notify(context,
               "other programs were running while this CPU was measured; 'shardc measure' on a quiet "
               "machine gives better predictions");
}

// Predictions add the time of packing, so it is taken out here.
static double flops_of(double seconds, double bandwidth) {
    return 2 * pow(LARGE_SIDE, 3) / fmax(seconds - MATMUL_BYTES / bandwidth, seconds / 2);
}

static Machine run_trials(Context *context) {
    int cores = MIN(available_cores(), MAX_LOCAL_RANKS);
    int64_t streamed = MIN(MAX(4 * host_cache_bytes(), LEAST_STREAMED), MOST_STREAMED);
    TrialSetup setup = make_setup(context, cores, streamed);
    enum { FLOPS, LONE_FLOPS, LAUNCH, MEMORY, LONE_MEMORY, CACHE, BARRIER, WORK, CROWDED_WORK, TRIALS };
    const CpuTrial trials[TRIALS] = {
        [FLOPS] = {&setup, multiply, LARGE_SIDE, 3, EVERY_CORE},
        [LONE_FLOPS] = {&setup, multiply, LARGE_SIDE, 3, ONE_THREAD},
        [LAUNCH] = {&setup, multiply, SMALL_SIDE, 100, ONE_THREAD},
        [MEMORY] = {&setup, stream, streamed / cores, 1, EVERY_CORE},
        [LONE_MEMORY] = {&setup, stream, streamed, 1, ONE_THREAD},
        [CACHE] = {&setup, stream, CACHED_BYTES, 20, ONE_THREAD},
        [BARRIER] = {&setup, meet, 0, 100, EVERY_CORE},
        [WORK] = {&setup, multiply, MIDDLE_SIDE, 10, EVERY_CORE},
        [CROWDED_WORK] = {&setup, work_and_meet, MIDDLE_SIDE, 30, CROWD},
    };
    const double *seconds = median_seconds(context, trials, TRIALS, cores);
    note_load(context, &setup, cores);
    double bandwidth = (double)streamed / cores / seconds[MEMORY];
    double lone_bandwidth = (double)streamed / seconds[LONE_MEMORY];
    // In a crowd each core has two threads, and each of those passes two barriers.
    double wake_seconds = fmax(seconds[CROWDED_WORK] - 2 * seconds[WORK], 0) / 4;
    return (Machine){
        .name = "this CPU, as measured",
        .flops[DTYPE_F32] = flops_of(seconds[FLOPS], bandwidth),
        .flops_efficiency = 1,
        .memory_bandwidth = bandwidth,
        .launch_seconds = seconds[LAUNCH],
        .node_devices = MAX_RANKS,
        .inside_node = {seconds[BARRIER], bandwidth / 2},
        .cpu = {cores, flops_of(seconds[LONE_FLOPS], lone_bandwidth), lone_bandwidth, host_cache_bytes(),
                CACHED_BYTES / seconds[CACHE], wake_seconds},
    };
}

static Bytes measure(Context *context, void *argument UNUSED) {
    Context *work = context_child(context);
    Machine machine = run_trials(work);
    const char *text = format_string(context, "%s", machine_text(work, &machine, 3));
    context_destroy(work);
    return (Bytes){text, strlen(text)};
}

// A home folder may be shared between machines.
static const char *cpu_identity(Context *context) {
    char host[256] = "";
    gethostname(host, sizeof host - 1);
    return format_string(context, "%s, %d cores, %ld bytes of cache", host, available_cores(),
                         (long)host_cache_bytes());
}

#define CACHE_RECIPE "machine file, shardc " SHARDC_VERSION

const char *measure_cpu(Context *context) {
    Bytes text = measure(context, NULL);
    cache_put(context, CACHE_RECIPE, cpu_identity(context), text);
    return text.data;
}

const Machine *measured_cpu(Context *context, const Machine *otherwise) {
    const Machine *volatile machine = otherwise;
    TRY (context)
        machine = machine_parse(context, "the measurement",
                                cache_get(context, CACHE_RECIPE, cpu_identity(context), measure, NULL));
    else
        notify(context, "times are for the built-in machine '%s', since this CPU cannot be measured: %s",
               machine->name, context_reason(context));
    return machine;
}
