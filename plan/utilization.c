#include "plan/utilization.h"

#include "runtime/cuda/gpu_kinds.h"

#include <sys/param.h>

// TF32 runs on tensor cores at half the rate of 16 bits.
double peak_flops(const Machine *machine, const Executable *executable, int devices) {
    DType type = machine->is_gpu ? executable->recipe.precision : DTYPE_F32;
    bool in_tf32 = machine->is_gpu && type == DTYPE_F32 && executable->strategy.tf32;
    return devices * (in_tf32 ? machine->flops[DTYPE_F16] / 2 : machine->flops[type]) /
           machine->flops_efficiency;
}

static double peak_of_named(Context *context, const char *name, const Executable *executable, int devices) {
    const Machine *machine = name ? machine_load(context, name) : NULL;
    return machine && machine->is_gpu == (executable->target == TARGET_CUDA)
               ? peak_flops(machine, executable, devices)
               : NAN;
}

// A job's other processes are taken to have the same kind.
static double peak_of_gpus(Context *context, const Executable *executable, const char *machine,
                           const Job *job) {
    GpuKinds kinds = cuda_gpu_kinds(context, job, mesh_ranks(executable->mesh));
    double peak = 0;
    VEC_EACH (kind, &kinds)
        peak += peak_of_named(context, machine ? machine : machine_of_gpu(kind->name), executable,
                              kind->count * job_size(job));
    return peak;
}

double peak_flops_here(Context *context, const Executable *executable, const char *machine, const Job *job,
                       int threads) {
    if (executable->target == TARGET_CUDA)
        return peak_of_gpus(context, executable, machine, job);
    // The built-in file is of some other CPU.
    if (!machine || machine_is_built_in(context, machine))
        return NAN;
    int cores = MAX(available_cores() * job_size(job) / job_core_sharers(job), 1);
    return peak_of_named(context, machine, executable,
                         threads ? MIN(MAX(threads, mesh_ranks(executable->mesh)), cores) : cores);
}

static double model_flops(const Evaluation *evaluation) {
    const FlopTerms *terms = &evaluation->executable->model_flops;
    double flops = terms->count ? 0 : NAN;
    VEC_EACH (term, terms) {
        double value = term->coefficient;
        VEC_EACH (dim, &term->dims)
            value *= evaluation->dims[*dim] < 0 ? NAN : (double)evaluation->dims[*dim];
        flops += value;
    }
    return flops;
}

static double tokens(const Evaluation *evaluation) {
    const Port *ids = find_port(&evaluation->executable->inputs, INPUT_IDS);
    double count = ids && port_is_known(evaluation, ids) ? 1 : NAN;
    for (int axis = 0; ids && axis < ids->rank; axis++)
        count *= (double)evaluation->values[ids->sizes[axis]];
    return count;
}

Throughput throughput_of(const Evaluation *evaluation, double seconds, double peak) {
    double rate = model_flops(evaluation) / seconds;
    return (Throughput){tokens(evaluation) / seconds, rate, rate / peak};
}
