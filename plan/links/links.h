// Times and checks the collectives by size, as steps of a session, and fits a machine's links to the times.
#pragma once

#include "plan/machine.h"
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

typedef enum { LINK_INSIDE_NODE, LINK_BETWEEN_NODES, LINK_KINDS } LinkKind;

typedef struct {
    bool has_latency, has_bandwidth; // otherwise that figure is still the base machine's
    double misfit; // the factor by which the formula is off at the worst size; 0 if no group has this link
} LinkFit;

typedef struct {
    Machine machine;
    bool has_node_devices;
    LinkFit links[LINK_KINDS];
} MachineFit;

// Gives the links that make the planner's formula give the measured times. `nodes` has, for each rank, the
// lowest rank on its node.
MachineFit fit_links(Context *context, const Machine *base, const CommBench *bench, const int *nodes);
