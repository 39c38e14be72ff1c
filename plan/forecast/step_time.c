// The time of one step: its work, at the rates that the rank gets of the machine.
#include "plan/forecast/parts.h"

#include "runtime/cpu/matmul.h"
#include "runtime/cpu/product.h"
#include "runtime/work.h"

#include <math.h>

// A step's work as a CPU sees it.
typedef struct {
    double flops, bytes;
    Items items;
    bool is_packed; // so it is no faster from the cache
} CpuWork;

// Every rank reads the whole tensor, in pieces from all, and writes its result.
static CpuWork shared_memory_work(const Executable *executable, const Step *step, const int64_t *sizes) {
    int64_t bytes = collective_bytes(executable, step, sizes);
    int ranks = mesh_degree(executable->mesh, step->collective.axis);
    int64_t written = bytes / whole_blocks(step->kind, ranks) * destination_blocks(step->kind, ranks);
    return (CpuWork){.bytes = (double)bytes + (double)written,
                     .items = {bytes / dtype_bytes(step->dtype), 1}};
}

// One core's rate, while `busy` threads want a core and the memory.
static double core_rate(const Cores *cpu, double lone, double among_all, double busy) {
    return fmin(lone, among_all * cpu->cores / busy);
}

// Threads spin while each has a core, and otherwise sleep.
static double meeting_seconds(MachineShare share) {
    const Cores *cpu = &share.machine->cpu;
    return share.all_threads > cpu->cores ? cpu->wake_seconds * share.all_threads / cpu->cores
                                          : share.machine->inside_node.latency;
}

// A matmul packs its operands before it multiplies, and a kernel computes while memory is on its way.
static double cpu_seconds(const Executable *executable, MachineShare share, const Step *step, CpuWork work) {
    const Machine *machine = share.machine;
    const Cores *cpu = &machine->cpu;
    if (work.items.count == 0)
        return 0;
    int threads = pool_sharing(share.threads, work.items.count, work.items.cost);
    double busy = fmax((double)threads / share.threads * share.all_threads, mesh_ranks(executable->mesh));
    double part = ceil((double)work.items.count / threads) / (double)work.items.count;
    double computing = work.flops / core_rate(cpu, cpu->lone_flops, machine->flops[DTYPE_F32], busy);
    double cached = work.is_packed ? 0 : share.cached;
    double moving =
        work.bytes * cached / core_rate(cpu, cpu->cache_bandwidth, cpu->cache_bandwidth, busy) +
        work.bytes * (1 - cached) / core_rate(cpu, cpu->lone_bandwidth, machine->memory_bandwidth, busy);
    return part * (step->kind == STEP_MATMUL ? computing + moving : fmax(computing, moving)) +
           machine->launch_seconds + (threads > 1 ? meeting_seconds(share) : 0);
}

static double collective_seconds(const Executable *executable, MachineShare share, const Step *step,
                                 const int64_t *sizes) {
    if (!share.machine->is_gpu)
        return 2 * meeting_seconds(share) +
               cpu_seconds(executable, share, step, shared_memory_work(executable, step, sizes));
    return machine_ring_seconds(share.machine, executable->mesh, step->collective.axis,
                                STEP_INFO[step->kind].ring_rounds,
                                (double)collective_bytes(executable, step, sizes));
}

static double matmul_seconds(const Executable *executable, MachineShare share, const Step *step,
                             const int64_t *sizes, StepWork work) {
    if (!share.machine->is_gpu)
        return cpu_seconds(executable, share, step,
                           (CpuWork){work.product_flops, work.bytes, matmul_items(sizes),
                                     sizes[MATMUL_M] > MOST_SKINNY_ROWS || step->matmul.transpose_a});
    // Tensor cores multiply TF32 at half their rate in 16 bits.
    if (step->dtype == DTYPE_F32 && executable->strategy.tf32)
        return machine_op_seconds(share.machine, DTYPE_F16, 2 * work.product_flops, work.bytes);
    return machine_op_seconds(share.machine, step->dtype, work.product_flops, work.bytes);
}

static double kernel_seconds(const Executable *executable, MachineShare share, const Step *step,
                             const int64_t *sizes, StepWork work) {
    double flops = work.vector_flops + work.product_flops / share.machine->attention_efficiency;
    Items items = {sizes[KERNEL_ITEMS], (double)sizes[KERNEL_ITEM_COST]};
    if (!share.machine->is_gpu)
        return cpu_seconds(executable, share, step, (CpuWork){flops, work.bytes, items, false});
    if (!step_member_count(step) && items.count == 0)
        return 0;
    bool multiplies =
        executable->kernels.items[step->kernel.entry].product_flops && dtype_is_float(step->dtype);
    return machine_op_seconds(share.machine, multiplies ? step->dtype : DTYPE_F32, flops,
                              work.bytes + work.updated_bytes);
}

double step_seconds(const Evaluation *evaluation, MachineShare share, const Step *step,
                    const int64_t *sizes) {
    switch (step_class(step)) {
    case STEP_CLASS_KERNEL:
        return kernel_seconds(evaluation->executable, share, step, sizes, step_work(evaluation, step, sizes));
    case STEP_CLASS_MATMUL:
        return matmul_seconds(evaluation->executable, share, step, sizes, step_work(evaluation, step, sizes));
    case STEP_CLASS_COLLECTIVE:
        break;
    }
    return collective_seconds(evaluation->executable, share, step, sizes);
}
