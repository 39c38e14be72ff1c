#include "runtime/trace/state.h"

void recorder_attach(Recorder *recorder, Context *context, const DeviceKind *kind, DeviceRank *device) {
    recorder->context = context;
    recorder->kind = kind;
    recorder->device = device;
    recorder->current = (__typeof__(recorder->current)){0};
}

void recorder_begin(Recorder *recorder, Routine routine) {
    recorder->routine = routine;
    recorder->current.count = 0;
    recorder->began = monotonic_seconds();
}

void recorder_execute(Recorder *recorder, const Command *command, StepWork work) {
    TraceEvent event = {(int)(command->step - recorder->executable->steps.items), recorder->routine,
                        recorder->runs, .work = work};
    if (command->step->kind == STEP_MATMUL)
        memcpy(event.shape.sizes, command->sizes, sizeof event.shape.sizes);
    event.timing.start = monotonic_seconds() - recorder->began;
    recorder->kind->execute(recorder->device, command);
    event.timing.end = monotonic_seconds() - recorder->began;
    VEC_PUSH(recorder->context, &recorder->current, event);
}

static void add_to_total(StepTotal *total, const TraceEvent *event) {
    if (total->calls++ == 0)
        total->shape = event->shape;
    else if (memcmp(&total->shape, &event->shape, sizeof event->shape) != 0)
        total->shape = (ProductShape){0};
    total->seconds += event->timing.end - event->timing.start;
    total->work.flops += event->work.flops;
    total->work.bytes += event->work.bytes;
}

void recorder_end(Recorder *recorder) {
    Warmth warmth = recorder->has_run[recorder->routine] ? WARM : COLD;
    recorder->has_run[recorder->routine] = true;
    recorder->is_full |= recorder->event_count + recorder->current.count > recorder->most_events;
    for (int i = 0; i < recorder->current.count; i++) {
        TraceEvent event = recorder->current.items[i];
        if (recorder->kind->timing)
            event.timing = recorder->kind->timing(recorder->device, i);
        add_to_total(&recorder->totals[warmth][event.step], &event);
        event.timing.start += recorder->began - recorder->origin;
        event.timing.end += recorder->began - recorder->origin;
        if (!recorder->is_full)
            recorder->events[recorder->event_count++] = event;
    }
    // A check of ids belongs to the step or the evaluation that follows it.
    if (recorder->routine == ROUTINE_CHECK)
        return;
    recorder->runs++;
    recorder->kept_runs += !recorder->is_full;
    recorder->counted_runs[warmth]++;
}
