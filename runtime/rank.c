#include "runtime/rank.h"

#include "runtime/host_memory.h"

#include <sys/param.h>

// A recording takes memory and time for each command, and many micro-batches could make millions.
enum { MOST_RECORDED_COMMANDS = 1 << 16 };

// Collectives end in order, so the last that a step needs stands for the others.
static int *find_awaited(const Rank *rank) {
    int count = rank->executable->steps.count, *awaited = NEW_ARRAY(rank->context, int, count + 1);
    for (int i = 0; i <= count; i++)
        awaited[i] = -1;
    for (int i = 0; i < count && rank->kind->join; i++)
        if (rank->executable->steps.items[i].needed_by)
            awaited[rank->executable->steps.items[i].needed_by] = i;
    return awaited;
}

void rank_open(Rank *rank, Member *member, const DeviceSetup *setup, const DeviceKind *kind, Device *device) {
    const Executable *executable = setup->executable;
    *rank = (Rank){executable,
                   kind,
                   .job = setup->job,
                   .context = member->context,
                   .evaluation = rank->evaluation,
                   .plan = rank->plan,
                   .reserved = rank->reserved,
                   .recorder = rank->recorder};
    rank->device = kind->open_rank(device, member);
    rank->staging = host_allocate(rank->context, STAGING_BYTES);
    rank->pointers = NEW_ARRAY(rank->context, DevicePointer, executable->buffers.count);
    rank->awaited = find_awaited(rank);
    if (rank->recorder)
        recorder_attach(rank->recorder, rank->context, kind, rank->device);
}

void rank_meet_all(const Rank *rank, Member *member, const char *purpose) {
    team_barrier(member, purpose);
    job_meet(member->context, rank->job, purpose);
}

void rank_release(Rank *rank, Arena arena) {
    context_destroy(rank->owners[arena]);
    rank->owners[arena] = NULL;
    rank->allocated[arena] = 0;
    if (arena == ARENA_WORK)
        rank->binding = NULL;
}

static DevicePointer allocate_counted(Rank *rank, Arena arena, int64_t bytes) {
    DevicePointer pointer = rank->kind->allocate(rank->device, rank->owners[arena], bytes);
    rank->allocated[arena] += bytes;
    return pointer;
}

// The cache serves steps of any batch, so it is laid out for the largest.
static const MemoryPlan *plan_of(const Rank *rank, Arena arena) {
    return arena == ARENA_CACHE && rank->reserved ? &rank->reserved->plan : &rank->plan;
}

int64_t rank_arena_bytes(const Rank *rank, Arena arena) {
    int64_t reserved = arena == ARENA_WORK && rank->reserved ? rank->reserved->plan.arena_bytes[arena] : 0;
    return MAX(plan_of(rank, arena)->arena_bytes[arena], reserved);
}

static void place_buffers(Rank *rank, Arena arena, bool isolated) {
    const MemoryPlan *plan = plan_of(rank, arena);
    const int64_t *offsets = plan->offsets;
    for (int i = 0; i < rank->executable->buffers.count; i++) {
        if (rank->executable->buffers.items[i].arena != arena)
            continue;
        int holder = holding_buffer(rank->executable, i);
        rank->pointers[i] = holder != i
                                ? rank->pointers[holder] + (DevicePointer)(offsets[i] - offsets[holder])
                            : isolated ? allocate_counted(rank, arena, plan->bytes[i])
                                       : rank->bases[arena] + (DevicePointer)offsets[i];
    }
}

void rank_allocate(Rank *rank, Arena arena, bool isolated) {
    rank->owners[arena] = context_child(rank->context);
    rank->bases[arena] = isolated ? 0 : allocate_counted(rank, arena, rank_arena_bytes(rank, arena));
    place_buffers(rank, arena, isolated);
}

void rank_place_work(Rank *rank) {
    place_buffers(rank, ARENA_WORK, false);
}

bool rank_prefetches(const Rank *rank) {
    return rank->kind->reserve_transit && strategy_tunes(&rank->executable->strategy, TUNING_PREFETCH);
}

static void count_traffic(Rank *rank, const Command *command) {
    if (!step_is_collective(command->step))
        return;
    rank->traffic.collectives++;
    rank->traffic.bytes += collective_bytes(rank->executable, command->step, command->sizes);
}

static void execute_command(Rank *rank, const Command *command) {
    if (rank->recorder)
        recorder_execute(rank->recorder, command, ((const MeasuredCommand *)command)->work);
    else
        rank->kind->execute(rank->device, command);
    count_traffic(rank, command);
}

// `commands` begins with that of the stretch's first step.
static void execute_stretch(Rank *rank, Stretch stretch, const Command *const *commands) {
    for (int first = stretch.first_step, i = first; i <= stretch.end_step; i++) {
        if (i > first && rank->awaited[i] >= 0)
            rank->kind->join(rank->device, commands[rank->awaited[i] - first]);
        if (i < stretch.end_step && commands[i - first])
            execute_command(rank, commands[i - first]);
    }
}

static void execute_segment(Rank *rank, const Segment *segment, const Command *const *commands) {
    EACH_STRETCH (stretch, rank->executable, segment)
        for (int chunk = 0; chunk < chunk_count(&rank->evaluation, stretch.loop); chunk++)
            execute_stretch(rank, stretch, commands + command_place(&rank->evaluation, stretch, chunk));
}

static int rounds_of(const Rank *rank, const Segment *segment, Routine routine) {
    return segment->routine != routine ? 0 : segment->repeated ? rank->evaluation.batching.micro_batches : 1;
}

typedef struct {
    Rank *rank;
    Routine routine;
    const Sequel *sequel;
} RoutineCall;

static void execute_segments(Context *context UNUSED, void *argument) {
    const RoutineCall *call = argument;
    Rank *rank = call->rank;
    VEC_EACH (segment, &rank->executable->segments)
        for (int round = 0; round < rounds_of(rank, segment, call->routine); round++)
            execute_segment(rank, segment, rank->binding->commands[round]);
    if (call->sequel->queue)
        call->sequel->queue(call->sequel->argument);
}

// The ranks of a job must decide alike.
static bool may_record(const Rank *rank, Routine routine) {
    int64_t commands = 0;
    VEC_EACH (segment, &rank->executable->segments)
        EACH_STRETCH (stretch, rank->executable, segment)
            commands += (int64_t)rounds_of(rank, segment, routine) *
                        chunk_count(&rank->evaluation, stretch.loop) *
                        (stretch.end_step - stretch.first_step);
    return rank->kind->record && !rank->recorder && commands <= MOST_RECORDED_COMMANDS &&
           strategy_tunes(&rank->executable->strategy, TUNING_GRAPH);
}

static void record(Rank *rank, RoutineCall *call) {
    Repetition *repetition = call->sequel->repetition;
    CollectiveCount before = rank->traffic;
    repetition->recording =
        rank->kind->record(rank->device, rank->owners[ARENA_WORK], execute_segments, call);
    repetition->traffic =
        (CollectiveCount){rank->traffic.collectives - before.collectives, rank->traffic.bytes - before.bytes};
    rank->traffic = before;
}

// The first execution is never recorded: libraries load kernels and connect peers on first use, and a routine
// that runs once would gain nothing.
void rank_start_with(Rank *rank, Routine routine, const Sequel *sequel) {
    RoutineCall call = {rank, routine, sequel};
    Repetition *repetition = sequel->repetition;
    if (rank->recorder)
        recorder_begin(rank->recorder, routine);
    if (rank->kind->begin)
        rank->kind->begin(rank->device, routine, rank->recorder != NULL);
    if (repetition->executions++ == 1 && may_record(rank, routine))
        record(rank, &call);
    if (!repetition->recording) {
        execute_segments(rank->context, &call);
        return;
    }
    rank->kind->replay(rank->device, repetition->recording);
    rank->traffic.collectives += repetition->traffic.collectives;
    rank->traffic.bytes += repetition->traffic.bytes;
}

void rank_start(Rank *rank, Routine routine) {
    rank_start_with(rank, routine, &(Sequel){.repetition = &rank->binding->repetitions[routine]});
}

// A trace leaves it out, as it does the loading.
void rank_derive_from_weights(Rank *rank) {
    VEC_EACH (segment, &rank->executable->segments)
        for (int i = segment->first_step; i < segment->end_step && segment->routine == ROUTINE_START; i++)
            if (rank->binding->commands[0][i])
                rank->kind->execute(rank->device, rank->binding->commands[0][i]);
    rank->kind->finish(rank->device);
}

void rank_expect(Rank *rank, const Port *port) {
    if (rank_prefetches(rank))
        rank->kind->expect_download(rank->device, rank->pointers[port->buffer],
                                    rank->plan.bytes[port->buffer]);
}

typedef struct {
    Rank *rank;
    const TensorSet *inputs;
} InputUpload;

static void send_inputs(Context *context UNUSED, void *argument) {
    const InputUpload *upload = argument;
    rank_load_inputs(upload->rank, upload->inputs);
}

void rank_send_ahead(Rank *rank, const TensorSet *inputs) {
    if (rank_prefetches(rank))
        rank->kind->hold_uploads(rank->device, send_inputs, &(InputUpload){rank, inputs});
}

void rank_finish(Rank *rank) {
    rank->kind->finish(rank->device);
    if (rank->recorder)
        recorder_end(rank->recorder);
}
