#include "runtime/rank.h"

#include "runtime/host_memory.h"

#include <sys/param.h>

// A recording takes memory and time for each command, and many micro-batches could make millions.
enum { MOST_RECORDED_COMMANDS = 1 << 16 };

typedef struct {
    Command command;
    CommandWork work; // only for a trace
} MeasuredCommand;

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
}

static DevicePointer allocate_counted(Rank *rank, Arena arena, int64_t bytes) {
    DevicePointer pointer = rank->kind->allocate(rank->device, rank->owners[arena], bytes);
    rank->allocated[arena] += bytes;
    return pointer;
}

void rank_allocate(Rank *rank, Arena arena, bool isolated) {
    rank->owners[arena] = context_child(rank->context);
    DevicePointer base = isolated ? 0 : allocate_counted(rank, arena, rank->plan.arena_bytes[arena]);
    const int64_t *offsets = rank->plan.offsets;
    for (int i = 0; i < rank->executable->buffers.count; i++) {
        if (rank->executable->buffers.items[i].arena != arena)
            continue;
        int holder = holding_buffer(rank->executable, i);
        rank->pointers[i] = holder != i
                                ? rank->pointers[holder] + (DevicePointer)(offsets[i] - offsets[holder])
                            : isolated ? allocate_counted(rank, arena, rank->plan.bytes[i])
                                       : base + (DevicePointer)offsets[i];
    }
}

// The stride of a single row is arbitrary, but libraries check it. Only now is it known that a piece has one.
static void settle_leading(int64_t *leading, int64_t rows, int64_t columns, bool transposed) {
    int64_t stored_rows = transposed ? columns : rows, length = transposed ? rows : columns;
    if (stored_rows <= 1 && *leading < length)
        *leading = length;
}

// It has no sizes if the step does not run.
static Command work_out(Context *context, const Rank *rank, const Evaluation *evaluation, const Step *step) {
    DevicePointer *addresses = NEW_ARRAY(context, DevicePointer, step->addresses.count);
    int64_t *sizes = step_sizes(context, evaluation, step);
    for (int i = 0; i < step->addresses.count; i++)
        addresses[i] = rank->pointers[step->addresses.items[i].buffer] +
                       (DevicePointer)formula_value(context, evaluation, step->addresses.items[i].offset);
    if (sizes && step->kind == STEP_MATMUL) {
        settle_leading(&sizes[MATMUL_A_LEADING], sizes[MATMUL_M], sizes[MATMUL_K], step->matmul.transpose_a);
        settle_leading(&sizes[MATMUL_B_LEADING], sizes[MATMUL_K], sizes[MATMUL_N], step->matmul.transpose_b);
    }
    return (Command){step, addresses, sizes, NULL};
}

// Most commands are the same for all micro-batches of one length, and those follow one another.
static const Command *prepare_or_share(Rank *rank, const Evaluation *evaluation, Command wanted,
                                       const Command *previous) {
    if (!wanted.sizes)
        return NULL;
    Context *owner = rank->owners[ARENA_WORK];
    size_t addresses = (size_t)wanted.step->addresses.count, sizes = (size_t)wanted.step->sizes.count;
    if (previous && memcmp(previous->addresses, wanted.addresses, addresses * sizeof(DevicePointer)) == 0 &&
        memcmp(previous->sizes, wanted.sizes, sizes * sizeof(int64_t)) == 0)
        return previous;
    MeasuredCommand *measured = NEW(owner, MeasuredCommand);
    if (rank->recorder)
        measured->work = command_work(evaluation, &wanted);
    Command *command = &measured->command;
    *command = (Command){wanted.step, duplicate(owner, wanted.addresses, addresses, sizeof(DevicePointer)),
                         duplicate(owner, wanted.sizes, sizes, sizeof(int64_t)), NULL};
    rank->kind->prepare(rank->device, owner, command);
    return command;
}

// Where a micro-batch's commands for that chunk of the stretch begin. Those of the first chunks are at their
// steps' own places, and the later chunks of each loop follow the last step.
static int64_t place_of(const Rank *rank, Stretch stretch, int chunk) {
    if (chunk == 0)
        return stretch.first_step;
    int64_t place = rank->executable->steps.count;
    for (int i = 1; i <= stretch.loop; i++) {
        const ChunkLoop *loop = &rank->executable->loops.items[i - 1];
        int before = i == stretch.loop ? chunk : chunk_count(&rank->evaluation, i);
        place += (int64_t)(before - 1) * (loop->end_step - loop->first_step);
    }
    return place;
}

static int64_t places_in_all(const Rank *rank) {
    Stretch last = {.loop = rank->executable->loops.count};
    return last.loop ? place_of(rank, last, chunk_count(&rank->evaluation, last.loop))
                     : rank->executable->steps.count;
}

static void prepare_stretch(Rank *rank, const Evaluation *whole, Stretch stretch, int chunk) {
    Context *work = context_child(rank->owners[ARENA_WORK]);
    Evaluation evaluation = evaluate_chunk(work, whole, stretch.loop, chunk);
    int index = whole->micro_batch;
    int64_t place = place_of(rank, stretch, chunk);
    const Command **commands = rank->commands[index] + place;
    // The same chunk of the micro-batch before, or else the chunk before; the very first finds its own empty
    // places.
    const Command *const *previous = index ? rank->commands[index - 1] + place
                                           : rank->commands[0] + place_of(rank, stretch, MAX(chunk - 1, 0));
    const Step *steps = rank->executable->steps.items + stretch.first_step;
    for (int i = 0; i < stretch.end_step - stretch.first_step; i++)
        commands[i] =
            prepare_or_share(rank, &evaluation, work_out(work, rank, &evaluation, &steps[i]), previous[i]);
    context_destroy(work);
}

static void prepare_micro_batch(Rank *rank, int index) {
    const Executable *executable = rank->executable;
    Context *owner = rank->owners[ARENA_WORK], *work = context_child(owner);
    Evaluation evaluation = evaluate_micro_batch(work, &rank->evaluation, index);
    rank->commands[index] = NEW_ARRAY(owner, const Command *, places_in_all(rank));
    VEC_EACH (segment, &executable->segments) {
        if (index > 0 && !segment->repeated)
            continue;
        EACH_STRETCH (stretch, executable, segment)
            for (int chunk = 0; chunk < chunk_count(&evaluation, stretch.loop); chunk++)
                prepare_stretch(rank, &evaluation, stretch, chunk);
    }
    context_destroy(work);
}

bool rank_prefetches(const Rank *rank) {
    return rank->kind->reserve_transit && strategy_tunes(&rank->executable->strategy, TUNING_PREFETCH);
}

static int64_t transit_bytes(const Rank *rank, int buffer) {
    return buffer == NO_BUFFER ? 0 : roundup(rank->plan.bytes[buffer], BUFFER_ALIGNMENT);
}

static void add_result(const Rank *rank, TransitNeeds *needs, const Port *port) {
    if (needs->results + transit_bytes(rank, port->buffer) <= MOST_TRANSIT_BYTES)
        needs->results += transit_bytes(rank, port->buffer);
}

static TransitNeeds transit_needs(const Rank *rank) {
    const Executable *executable = rank->executable;
    TransitNeeds needs = {transit_bytes(rank, executable->controls) + transit_bytes(rank, executable->random),
                          .holds_inputs = executable->recipe.trains};
    VEC_EACH (port, &executable->inputs)
        needs.inputs += transit_bytes(rank, port->buffer);
    VEC_EACH (port, &executable->outputs)
        add_result(rank, &needs, port);
    VEC_EACH (guard, &executable->guards)
        if (guard->input < 0)
            add_result(rank, &needs, &guard->computed);
    return needs;
}

void rank_prepare_commands(Rank *rank) {
    int count = rank->evaluation.batching.micro_batches;
    rank->commands = NEW_ARRAY(rank->owners[ARENA_WORK], const Command **, count);
    memset(rank->repetitions, 0, sizeof rank->repetitions);
    rank->others = NULL;
    for (int i = 0; i < count; i++)
        prepare_micro_batch(rank, i);
    if (rank_prefetches(rank))
        rank->kind->reserve_transit(rank->device, transit_needs(rank));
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
            execute_stretch(rank, stretch, commands + place_of(rank, stretch, chunk));
}

static int rounds_of(const Rank *rank, const Segment *segment, Routine routine) {
    return segment->routine != routine ? 0 : segment->repeated ? rank->evaluation.batching.micro_batches : 1;
}

typedef struct {
    Rank *rank;
    Routine routine;
} RoutineCall;

static void execute_segments(Context *context UNUSED, void *argument) {
    const RoutineCall *call = argument;
    Rank *rank = call->rank;
    VEC_EACH (segment, &rank->executable->segments)
        for (int round = 0; round < rounds_of(rank, segment, call->routine); round++)
            execute_segment(rank, segment, rank->commands[round]);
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

static void record(Rank *rank, Routine routine) {
    Repetition *repetition = &rank->repetitions[routine];
    CollectiveCount before = rank->traffic;
    repetition->recording = rank->kind->record(rank->device, rank->owners[ARENA_WORK], execute_segments,
                                               &(RoutineCall){rank, routine});
    repetition->traffic =
        (CollectiveCount){rank->traffic.collectives - before.collectives, rank->traffic.bytes - before.bytes};
    rank->traffic = before;
}

// The first execution is never recorded: libraries load kernels and connect peers on first use, and a routine
// that runs once would gain nothing.
void rank_start(Rank *rank, Routine routine) {
    Repetition *repetition = &rank->repetitions[routine];
    if (rank->recorder)
        recorder_begin(rank->recorder, routine);
    if (rank->kind->begin)
        rank->kind->begin(rank->device, routine, rank->recorder != NULL);
    if (repetition->executions++ == 1 && may_record(rank, routine))
        record(rank, routine);
    if (!repetition->recording) {
        execute_segments(rank->context, &(RoutineCall){rank, routine});
        return;
    }
    rank->kind->replay(rank->device, repetition->recording);
    rank->traffic.collectives += repetition->traffic.collectives;
    rank->traffic.bytes += repetition->traffic.bytes;
}

// A trace leaves it out, as it does the loading.
void rank_derive_from_weights(Rank *rank) {
    VEC_EACH (segment, &rank->executable->segments)
        for (int i = segment->first_step; i < segment->end_step && segment->routine == ROUTINE_START; i++)
            if (rank->commands[0][i])
                rank->kind->execute(rank->device, rank->commands[0][i]);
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
