// Walks the steps as the executor does, with a clock for the device and one for its communication stream.
#include "plan/forecast/parts.h"

#include <math.h>

// The ranks are woken to be fed and again to execute, and their caller each time that they are done.
enum { WAKINGS = 4 };

typedef struct {
    Context *context;
    MachineShare share;
    RankForecast *forecast;
} Timeline;

// An upper bound of what is counted in integers: a matmul's items, or a collective's bytes.
static double largest_count(const Executable *executable, const Step *step, const int64_t *sizes) {
    if (step->kind == STEP_MATMUL)
        return fmax((double)sizes[MATMUL_BATCH], 1) * fmax((double)sizes[MATMUL_M], (double)sizes[MATMUL_N]);
    if (!step_is_collective(step))
        return 0;
    int ranks = mesh_degree(executable->mesh, step->collective.axis);
    double elements = 0;
    for (int i = 0; i < step->sizes.count; i++)
        elements += (double)sizes[i];
    return elements * whole_blocks(step->kind, ranks) * sizeof(int64_t);
}

// Nothing is under way when a segment ends, so equal rounds take equal time.
static void walk_segment(Timeline *timeline, const Evaluation *evaluation, const Segment *segment,
                         int rounds) {
    const Executable *executable = evaluation->executable;
    Context *work = context_child(timeline->context);
    double *ready = NEW_ARRAY(work, double, executable->steps.count + 1); // by step: when it may start
    double now = 0, stream_free = 0, compute = 0, communication = 0;
    for (int i = segment->first_step; i < segment->end_step; i++) {
        const Step *step = &executable->steps.items[i];
        const int64_t *sizes = step_sizes(work, evaluation, step);
        now = fmax(now, ready[i]);
        if (!sizes)
            continue;
        if (largest_count(executable, step, sizes) > 0x1p62)
            throw_error(work, "the size of the step at %s does not fit in 64 bits", step->site);
        double seconds = step_seconds(evaluation, timeline->share, step, sizes);
        if (!step_is_collective(step)) {
            now += seconds;
            compute += seconds;
            continue;
        }
        stream_free = fmax(now, stream_free) + seconds;
        communication += seconds;
        ready[step->needed_by && timeline->share.machine->is_gpu ? step->needed_by : i + 1] = stream_free;
        VEC_PUSH(timeline->context, &timeline->forecast->collectives,
                 (CollectiveForecast){
                     step, rounds, collective_bytes(executable, step, sizes), seconds,
                     duplicate(timeline->context, sizes, (size_t)step->sizes.count, sizeof *sizes)});
    }
    Times *times = &timeline->forecast->seconds;
    times->compute += rounds * compute;
    times->communication += rounds * communication;
    times->exposed += rounds * fmin(fmax(now, stream_free) - compute, communication);
    context_destroy(work);
}

static bool is_executed(const Executable *executable, const Segment *segment) {
    return segment->routine == ROUTINE_CHECK ? executable_checks_computed_ids(executable)
                                             : segment->routine != ROUTINE_EVALUATE;
}

void forecast_timeline(Context *context, const Evaluation *evaluation, MachineShare share,
                       RankForecast *forecast) {
    Timeline timeline = {context, share, .forecast = forecast};
    int rounds = evaluation->batching.micro_batches, longer = longer_micro_batches(evaluation);
    Evaluation last = evaluate_micro_batch(context, evaluation, rounds - 1);
    forecast->seconds.compute = WAKINGS * share.machine->cpu.wake_seconds;
    VEC_EACH (segment, &evaluation->executable->segments) {
        if (!is_executed(evaluation->executable, segment))
            continue;
        if (!segment->repeated || longer)
            walk_segment(&timeline, evaluation, segment, segment->repeated ? longer : 1);
        if (segment->repeated)
            walk_segment(&timeline, &last, segment, rounds - longer);
    }
}
