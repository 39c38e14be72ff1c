// Times and checks the collectives by size, as steps of a session.
#ifndef SHARDC_PLAN_LINKS_BENCH_H
#define SHARDC_PLAN_LINKS_BENCH_H

#include "runtime/session.h"

typedef struct {
    Target target;
    Mesh mesh;
    unsigned kinds; // a bit for each StepKind
    int64_t least_bytes, most_bytes;
    int factor;     // from one size to the next
    int iterations; // 0 for more of the smaller sizes
    SessionOptions session;
    const char *cuda_source; // of the kernels for ranks that share a GPU
} CommTrials;

// One collective of f32, in all groups of an axis at once.
typedef struct {
    MeshAxis axis;
    StepKind kind;
    int ranks;     // of a group
    int64_t count; // the elements of a block
    int64_t bytes; // of the whole tensor
    int iterations;
    double seconds; // of one, as the mean of all ranks
    int64_t wrong;  // elements, of all ranks
} CommTiming;

typedef struct {
    CommTrials trials;
    Session *session;
    VEC(CommTiming) timings; // by axis, then kind, then size
} CommBench;

// Opens the devices and allocates. An axis of one rank is left out.
CommBench *comm_bench_open(Context *context, CommTrials trials);
// Fills in the times and the counts of wrong elements, which are the same in all processes of a job.
void comm_bench_run(Context *context, CommBench *bench);
void comm_bench_require_right(Context *context, const CommBench *bench);

// In bytes a second, as nccl-tests defines them: of the tensor, and of what each rank of a ring would send.
static inline double algorithm_bandwidth(const CommTiming *timing) {
    return (double)timing->bytes / timing->seconds;
}

static inline double bus_bandwidth(const CommTiming *timing) {
    return algorithm_bandwidth(timing) * STEP_INFO[timing->kind].ring_rounds * (timing->ranks - 1) /
           timing->ranks;
}

#endif
