#include "runtime/rank.h"

#include "runtime/host_memory.h"
#include "runtime/random.h"

#include <sys/param.h>

enum { STAGING_BYTES = 1 << 20 };

void rank_open(Rank *rank, Member *member, const Executable *executable, const DeviceKind *kind,
               Device *device) {
    *rank = (Rank){executable, kind, .context = member->context, .evaluation = rank->evaluation,
                   .plan = rank->plan};
    rank->device = kind->open_rank(device, member);
    rank->staging = host_allocate(rank->context, STAGING_BYTES);
    rank->pointers = NEW_ARRAY(rank->context, DevicePointer, executable->buffers.count);
}

void rank_release(Rank *rank, Arena arena) {
    context_destroy(rank->owners[arena]);
    rank->owners[arena] = NULL;
}

void rank_allocate(Rank *rank, Arena arena, bool isolated) {
    Context *owner = rank->owners[arena] = context_child(rank->context);
    DevicePointer base =
        isolated ? 0 : rank->kind->allocate(rank->device, owner, rank->plan.arena_bytes[arena]);
    for (int i = 0; i < rank->executable->buffers.count; i++)
        if (buffer_arena(&rank->executable->buffers.items[i]) == arena)
            rank->pointers[i] = isolated ? rank->kind->allocate(rank->device, owner, rank->plan.bytes[i])
                                         : base + (DevicePointer)rank->plan.offsets[i];
}

static Command work_out(Context *context, const Rank *rank, const Evaluation *evaluation, const Step *step) {
    DevicePointer *addresses = NEW_ARRAY(context, DevicePointer, step->addresses.count);
    int64_t *sizes = NEW_ARRAY(context, int64_t, step->sizes.count);
    for (int i = 0; i < step->addresses.count; i++)
        addresses[i] = rank->pointers[step->addresses.items[i].buffer] +
                       (DevicePointer)formula_value(context, evaluation, step->addresses.items[i].offset);
    for (int i = 0; i < step->sizes.count; i++)
        sizes[i] = formula_value(context, evaluation, step->sizes.items[i]);
    return (Command){step, addresses, sizes, NULL};
}

// Most commands are the same for all micro-batches of one length, and those follow one another.
static const Command *prepare_or_share(Rank *rank, Command wanted, const Command *previous) {
    Context *owner = rank->owners[ARENA_WORK];
    size_t addresses = (size_t)wanted.step->addresses.count, sizes = (size_t)wanted.step->sizes.count;
    if (previous && memcmp(previous->addresses, wanted.addresses, addresses * sizeof(DevicePointer)) == 0 &&
        memcmp(previous->sizes, wanted.sizes, sizes * sizeof(int64_t)) == 0)
        return previous;
    Command *command = NEW(owner, Command);
    *command = (Command){wanted.step, duplicate(owner, wanted.addresses, addresses, sizeof(DevicePointer)),
                         duplicate(owner, wanted.sizes, sizes, sizeof(int64_t)), NULL};
    rank->kind->prepare(rank->device, owner, command);
    return command;
}

static void prepare_micro_batch(Rank *rank, int index) {
    const Executable *executable = rank->executable;
    Context *owner = rank->owners[ARENA_WORK], *work = context_child(owner);
    Evaluation evaluation = evaluate_micro_batch(work, &rank->evaluation, index);
    rank->commands[index] = NEW_ARRAY(owner, const Command *, executable->steps.count);
    VEC_EACH (stage, &executable->stages)
        for (int i = stage->first_step; i < stage->end_step && (index == 0 || stage->repeated); i++)
            rank->commands[index][i] =
                prepare_or_share(rank, work_out(work, rank, &evaluation, &executable->steps.items[i]),
                                 index ? rank->commands[index - 1][i] : NULL);
    context_destroy(work);
}

void rank_prepare_commands(Rank *rank) {
    int count = rank->evaluation.batching.micro_batches;
    rank->commands = NEW_ARRAY(rank->owners[ARENA_WORK], const Command **, count);
    for (int i = 0; i < count; i++)
        prepare_micro_batch(rank, i);
}

void rank_execute(Rank *rank, Routine routine) {
    VEC_EACH (stage, &rank->executable->stages) {
        int rounds = stage->repeated ? rank->evaluation.batching.micro_batches : 1;
        for (int round = 0; round < rounds && stage->routine == routine; round++)
            for (int i = stage->first_step; i < stage->end_step; i++)
                rank->kind->execute(rank->device, rank->commands[round][i]);
    }
    rank->kind->finish(rank->device);
}

// A piece on its way between a device and the host, a chunk at a time.
typedef struct {
    Rank *rank;
    const Port *port;
    Context *context;
    Extents whole;
    Selection selection;
    int64_t elements, element_bytes;
    int64_t first, count; // the chunk in the staging buffer
    uint64_t key;
    char *destination;
} Transfer;

static Transfer start_transfer(Rank *rank, const Port *port) {
    Transfer transfer = {
        .rank = rank, .port = port, .context = context_renew(rank->context, &rank->transferring)};
    transfer.whole = port_extents(transfer.context, &rank->evaluation, port);
    transfer.selection = port_selection(transfer.context, &rank->evaluation, port);
    Extents piece = selection_extents(&transfer.selection);
    transfer.elements = extents_elements(&piece);
    transfer.element_bytes = dtype_bytes(dtype_computed(port->declared));
    return transfer;
}

static bool next_chunk(Transfer *transfer) {
    transfer->first += transfer->count;
    transfer->count = MIN(transfer->elements - transfer->first, STAGING_BYTES / transfer->element_bytes);
    return transfer->count > 0;
}

static DevicePointer chunk_on_device(const Transfer *transfer) {
    return transfer->rank->pointers[transfer->port->buffer] +
           (DevicePointer)(transfer->first * transfer->element_bytes);
}

static void upload_chunk(const Transfer *transfer) {
    Rank *rank = transfer->rank;
    rank->kind->upload(rank->device, chunk_on_device(transfer), rank->staging,
                       transfer->count * transfer->element_bytes);
}

static void *staged(const Transfer *transfer, Run run) {
    return (char *)transfer->rank->staging + (run.slice_start - transfer->first) * transfer->element_bytes;
}

static void visit_chunk(Transfer *transfer, void (*visit)(void *, Run)) {
    selection_visit(&transfer->selection, &transfer->whole, transfer->first, transfer->count, visit,
                    transfer);
}

void rank_load(Rank *rank, const Port *port, const StoredTensor *tensor) {
    for (Transfer transfer = start_transfer(rank, port); next_chunk(&transfer);) {
        tensor_read(transfer.context, tensor, &transfer.selection, transfer.first, transfer.count,
                    port->declared, rank->staging);
        upload_chunk(&transfer);
    }
}

static void initialize_run(void *user, Run run) {
    const Transfer *transfer = user;
    const Port *port = transfer->port;
    float *values = staged(transfer, run);
    if (port->initializer.kind == INIT_NORMAL) {
        random_normal(transfer->key, run.whole_start, run.length, port->initializer.deviation, values);
        round_to_declared(values, run.length, port->declared);
        return;
    }
    for (int64_t i = 0; i < run.length; i++)
        values[i] = port->initializer.kind == INIT_ONES;
}

void rank_initialize(Rank *rank, const Port *port, uint64_t seed) {
    Transfer transfer = start_transfer(rank, port);
    transfer.key = random_key(seed, port->name);
    while (next_chunk(&transfer)) {
        visit_chunk(&transfer, initialize_run);
        upload_chunk(&transfer);
    }
}

static void scatter_run(void *user, Run run) {
    const Transfer *transfer = user;
    memcpy(transfer->destination + run.whole_start * transfer->element_bytes, staged(transfer, run),
           (size_t)(run.length * transfer->element_bytes));
}

void rank_fetch_into_whole(Rank *rank, const Port *port, void *whole) {
    Transfer transfer = start_transfer(rank, port);
    transfer.destination = whole;
    while (next_chunk(&transfer)) {
        rank->kind->download(rank->device, rank->staging, chunk_on_device(&transfer),
                             transfer.count * transfer.element_bytes);
        visit_chunk(&transfer, scatter_run);
    }
}

void rank_fetch_piece(Rank *rank, const Port *port, void *piece) {
    Transfer transfer = start_transfer(rank, port);
    if (transfer.elements > 0)
        rank->kind->download(rank->device, piece, chunk_on_device(&transfer),
                             transfer.elements * transfer.element_bytes);
}

void rank_fill(Rank *rank, int buffer, const void *source, int64_t bytes) {
    if (buffer != NO_BUFFER)
        rank->kind->upload(rank->device, rank->pointers[buffer], source, bytes);
}
