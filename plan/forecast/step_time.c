// The time of one step: its work, at the rates that the rank gets of the machine.
#include "plan/forecast/parts.h"

#include "plan/links/bench.h"
#include "runtime/cpu/matmul.h"
#include "runtime/cpu/skinny.h"

#include <math.h>

typedef struct {
    double flops; // of a matmul, or as many as take the time of the step's arithmetic
    double bytes;
    double updated_bytes; // those of them that are both read and written
    Items items;          // as the CPU distributes them to threads
    bool is_packed;       // by the CPU, which is no faster from the cache
} Work;

static Work matmul_work(const Step *step, const int64_t *sizes) {
    double batch = (double)sizes[MATMUL_BATCH], m = (double)sizes[MATMUL_M], n = (double)sizes[MATMUL_N];
    double k = (double)sizes[MATMUL_K];
    double operands =
        (sizes[MATMUL_A_STRIDE] ? batch : 1) * m * k + (sizes[MATMUL_B_STRIDE] ? batch : 1) * k * n;
    double results = batch * m * n * (1 + matmul_keeps_total(step, sizes)) + (matmul_has_bias(step) ? n : 0);
    double bytes = operands * dtype_bytes(step->dtype) + results * dtype_bytes(step->result_dtype);
    return (Work){2 * batch * m * n * k, batch * m * n > 0 ? bytes : 0, 0, matmul_items(sizes),
                  m > MOST_SKINNY_ROWS || step->matmul.transpose_a};
}

// A vector operation takes the place of a multiply-add, which is two flops.
static Work kernel_work(const Evaluation *evaluation, const Machine *machine, const Step *step, int index,
                        const int64_t *sizes) {
    const Executable *executable = evaluation->executable;
    const KernelEntry *kernel = &executable->kernels.items[step->kernel.entry];
    Work work = {.items = {sizes[KERNEL_ITEMS], (double)sizes[KERNEL_ITEM_COST]}};
    double cost = (double)work.items.count * work.items.cost, largest = 0;
    VEC_EACH (address, &step->addresses) {
        // Scattering reaches only some rows of its table.
        double bytes = fmin((double)evaluation->values[address->bytes], cost * sizeof(int64_t));
        // Attention's kernels only share a buffer.
        bool is_old = executable->buffers.items[address->buffer].first_step < index && !kernel->product_flops;
        work.bytes += bytes;
        work.updated_bytes += address->written && is_old ? bytes : 0;
        largest = fmax(largest, bytes);
    }
    work.flops = 2.0 * kernel->operations * fmin(cost, largest / sizeof(float)) +
                 kernel->product_flops * cost / machine->attention_efficiency;
    return work;
}

static Work launch_work(const Evaluation *evaluation, const Machine *machine, const Step *step,
                        const int64_t *sizes) {
    int index = (int)(step - evaluation->executable->steps.items);
    Work total = {0};
    for (int i = 0; i < step_part_count(step); i++) {
        Step part = step_part(step, i);
        Work work =
            kernel_work(evaluation, machine, &part, index, sizes + (part.sizes.items - step->sizes.items));
        total = (Work){total.flops + work.flops, total.bytes + work.bytes,
                       total.updated_bytes + work.updated_bytes, .items = work.items};
    }
    return total;
}

StepWork step_work(const Evaluation *evaluation, const Step *step, const int64_t *sizes) {
    const Executable *executable = evaluation->executable;
    if (step_is_collective(step))
        return (StepWork){0, (double)collective_bytes(executable, step, sizes)};
    if (step->kind == STEP_MATMUL) {
        Work work = matmul_work(step, sizes);
        return (StepWork){work.flops, work.bytes};
    }
    Work work = launch_work(evaluation, &(Machine){.attention_efficiency = 1}, step, sizes);
    double cost = (double)work.items.count * work.items.cost;
    return (StepWork){executable->kernels.items[step->kernel.entry].product_flops * cost,
                      work.bytes + work.updated_bytes};
}

// Every rank reads the whole tensor, in pieces from all, and writes its result.
static Work shared_memory_work(const Executable *executable, const Step *step, const int64_t *sizes) {
    int64_t bytes = collective_bytes(executable, step, sizes);
    int ranks = mesh_degree(executable->mesh, step->collective.axis);
    double written = (double)bytes / (step->kind == STEP_REDUCESCATTER ? ranks : 1);
    int64_t elements = bytes / dtype_bytes(step->dtype);
    return (Work){.bytes = (double)bytes + written, .items = {elements, 1}};
}

// One core's rate, while `busy` threads want a core and the memory.
static double core_rate(const Cores *cpu, double lone, double among_all, double busy) {
    return fmin(lone, among_all * cpu->cores / busy);
}

// Threads spin while each has a core, and otherwise sleep.
static double meeting_seconds(Share share) {
    const Cores *cpu = &share.machine->cpu;
    return share.all_threads > cpu->cores ? cpu->wake_seconds * share.all_threads / cpu->cores
                                          : share.machine->inside_node.latency;
}

// A matmul packs its operands before it multiplies, and a kernel computes while memory is on its way.
static double cpu_seconds(const Executable *executable, Share share, const Step *step, Work work) {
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

static double collective_seconds(const Executable *executable, Share share, const Step *step,
                                 const int64_t *sizes) {
    if (!share.machine->is_gpu)
        return 2 * meeting_seconds(share) +
               cpu_seconds(executable, share, step, shared_memory_work(executable, step, sizes));
    return machine_ring_seconds(share.machine, executable->mesh, step->collective.axis,
                                ring_rounds(step->kind), (double)collective_bytes(executable, step, sizes));
}

double step_seconds(const Evaluation *evaluation, Share share, const Step *step, const int64_t *sizes) {
    const Executable *executable = evaluation->executable;
    if (step_is_collective(step))
        return collective_seconds(executable, share, step, sizes);
    bool is_matmul = step->kind == STEP_MATMUL;
    Work work = is_matmul ? matmul_work(step, sizes) : launch_work(evaluation, share.machine, step, sizes);
    if (!share.machine->is_gpu)
        return cpu_seconds(executable, share, step, work);
    if (!is_matmul && !step_member_count(step) && work.items.count == 0)
        return 0;
    // Tensor cores multiply TF32 at half their rate in 16 bits.
    if (is_matmul && step->dtype == DTYPE_F32 && executable->strategy.tf32)
        return machine_op_seconds(share.machine, DTYPE_F16, 2 * work.flops, work.bytes);
    bool multiplies = is_matmul || executable->kernels.items[step->kernel.entry].product_flops;
    return machine_op_seconds(share.machine,
                              multiplies && dtype_is_float(step->dtype) ? step->dtype : DTYPE_F32, work.flops,
                              work.bytes + work.updated_bytes);
}
