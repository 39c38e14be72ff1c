// Moves a rank's piece of a tensor between its device and the host.
#include "runtime/rank.h"

#include <assert.h>
#include <sys/param.h>
#include <xxhash.h>

static_assert((int)STAGING_BYTES == (int)JOB_CHUNK_BYTES, "a chunk is one message");

// A piece on its way between a device and the host, a chunk at a time.
typedef struct {
    Rank *rank;
    const Port *port;
    Context *context;
    Extents whole;
    Selection selection;
    int64_t elements, element_bytes; // on the host; what is stored in 16 bits is never fetched
    int64_t first, count;            // the chunk in the staging buffer

    char *destination;
    int64_t destination_start; // in the whole tensor
} PieceTransfer;

static const Evaluation *evaluation_of(Rank *rank, int holder) {
    const Evaluation *own = &rank->evaluation;
    Context *owner = rank->owners[ARENA_WORK];
    if (holder == own->rank)
        return own;
    if (!rank->binding->others)
        rank->binding->others = NEW_ARRAY(owner, Evaluation, job_size(rank->job));
    if (!rank->binding->others[holder].values)
        rank->binding->others[holder] =
            evaluate_batched(owner, rank->executable, own->dims, holder, own->batching);
    return &rank->binding->others[holder];
}

static PieceTransfer start_transfer_of(Rank *rank, const Port *port, int holder) {
    PieceTransfer transfer = {
        .rank = rank, .port = port, .context = context_renew(rank->context, &rank->transferring)};
    transfer.whole = port_extents(transfer.context, &rank->evaluation, port);
    transfer.selection = port_selection(transfer.context, evaluation_of(rank, holder), port);
    Extents piece = selection_extents(&transfer.selection);
    transfer.elements = extents_elements(&piece);
    transfer.element_bytes = dtype_bytes(dtype_computed(port->declared));
    return transfer;
}

static PieceTransfer start_transfer(Rank *rank, const Port *port) {
    return start_transfer_of(rank, port, rank->evaluation.rank);
}

static bool next_chunk(PieceTransfer *transfer) {
    job_note_progress(transfer->rank->job);
    transfer->first += transfer->count;
    transfer->count = MIN(transfer->elements - transfer->first, STAGING_BYTES / transfer->element_bytes);
    return transfer->count > 0;
}

static DevicePointer chunk_on_device(const PieceTransfer *transfer) {
    return transfer->rank->pointers[transfer->port->buffer] +
           (DevicePointer)port_bytes(transfer->port, transfer->first);
}

static void upload_chunk(const PieceTransfer *transfer) {
    Rank *rank = transfer->rank;
    port_pack(transfer->port, rank->staging, transfer->count);
    rank->kind->upload(rank->device, chunk_on_device(transfer), rank->staging,
                       port_bytes(transfer->port, transfer->count));
}

// The CPU keeps f32 and integers just as it is read, so that needs no staging.
void rank_load(Rank *rank, const ParameterSource *source) {
    bool is_direct = rank->executable->target == TARGET_CPU && port_is_as_computed(source->port);
    for (PieceTransfer transfer = start_transfer(rank, source->port); next_chunk(&transfer);) {
        parameter_read_for_device(transfer.context, source, &transfer.selection, transfer.first,
                                  transfer.count,
                                  is_direct ? (void *)chunk_on_device(&transfer) : rank->staging);
        if (!is_direct)
            upload_chunk(&transfer);
    }
}

static void scatter_run(void *user, Run run) {
    const PieceTransfer *transfer = user;
    const char *staged = transfer->rank->staging;
    memcpy(transfer->destination + (run.whole_start - transfer->destination_start) * transfer->element_bytes,
           staged + (run.slice_start - transfer->first) * transfer->element_bytes,
           (size_t)(run.length * transfer->element_bytes));
}

static void scatter_chunk(PieceTransfer *transfer) {
    selection_visit(&transfer->selection, &transfer->whole, transfer->first, transfer->count, scatter_run,
                    transfer);
}

static void download_chunk(const PieceTransfer *transfer) {
    Rank *rank = transfer->rank;
    if (transfer->count > 0)
        rank->kind->download(rank->device, rank->staging, chunk_on_device(transfer),
                             transfer->count * transfer->element_bytes);
}

PieceSurvey rank_survey(Rank *rank, const Port *port) {
    PieceSurvey survey = {0};
    const float *values = rank->staging;
    for (PieceTransfer transfer = start_transfer(rank, port); next_chunk(&transfer);) {
        download_chunk(&transfer);
        survey.hash =
            XXH3_64bits_withSeed(values, (size_t)(transfer.count * transfer.element_bytes), survey.hash);
        int64_t floats = dtype_is_float(port->declared) ? transfer.count : 0;
        for (int64_t i = 0; i < floats; i++)
            survey.non_finite += !isfinite(values[i]);
    }
    return survey;
}

int first_holder(const Executable *executable, const Port *port, int rank) {
    for (MeshAxis axis = 0; axis < MESH_AXES; axis++)
        if (port->splits[axis].axis == NO_AXIS)
            rank = mesh_peer(executable->mesh, axis, rank, 0);
    return rank;
}

static bool is_split(const Port *port) {
    for (MeshAxis axis = 0; axis < MESH_AXES; axis++)
        if (port->splits[axis].axis != NO_AXIS)
            return true;
    return false;
}

// The pieces that pass through this rank are those from its own up to this one's.
static int last_holder(const Rank *rank) {
    return rank->job && job_rank(rank->job) == 0 ? job_size(rank->job) - 1 : rank->evaluation.rank;
}

// Brings the holder's chunk into the staging buffer. False if it has gone on to rank 0 instead.
static bool collect_chunk(const PieceTransfer *transfer, int holder) {
    Rank *rank = transfer->rank;
    int64_t bytes = transfer->count * transfer->element_bytes;
    const char *purpose = format_string(transfer->context, "the collection of %.200s", transfer->port->name);
    if (holder != rank->evaluation.rank) {
        job_receive(transfer->context, rank->job, holder, rank->staging, bytes, purpose);
        return true;
    }
    download_chunk(transfer);
    if (job_rank(rank->job) != 0)
        job_send(transfer->context, rank->job, rank->staging, bytes, purpose);
    return job_rank(rank->job) == 0;
}

void rank_fetch_into_whole(Rank *rank, const Port *port, void *whole) {
    if (!is_split(port) && rank->evaluation.rank == 0)
        rank_fetch_piece(rank, port, whole);
    for (int holder = rank->evaluation.rank; holder <= last_holder(rank) && is_split(port); holder++) {
        if (first_holder(rank->executable, port, holder) != holder)
            continue;
        PieceTransfer transfer = start_transfer_of(rank, port, holder);
        transfer.destination = whole;
        while (next_chunk(&transfer))
            if (collect_chunk(&transfer, holder))
                scatter_chunk(&transfer);
    }
}

void rank_fetch_into_window(Rank *rank, const Port *port, Range window, void *destination) {
    job_note_progress(rank->job);
    for (int holder = rank->evaluation.rank; holder <= last_holder(rank); holder++) {
        if (first_holder(rank->executable, port, holder) != holder)
            continue;
        PieceTransfer transfer = start_transfer_of(rank, port, holder);
        transfer.destination = destination;
        transfer.destination_start = window.start;
        transfer.first = selection_count_before(&transfer.selection, &transfer.whole, window.start);
        transfer.count =
            selection_count_before(&transfer.selection, &transfer.whole, window.start + window.length) -
            transfer.first;
        if (collect_chunk(&transfer, holder))
            scatter_chunk(&transfer);
    }
}

void rank_fetch_pieces(Rank *rank, const Port *port, void *const *pieces) {
    for (int holder = rank->evaluation.rank; holder <= last_holder(rank); holder++)
        for (PieceTransfer transfer = start_transfer_of(rank, port, holder); next_chunk(&transfer);)
            if (collect_chunk(&transfer, holder))
                memcpy((char *)pieces[holder] + transfer.first * transfer.element_bytes, rank->staging,
                       (size_t)(transfer.count * transfer.element_bytes));
}

void rank_fetch_for_all(Rank *rank, const Port *port, void *whole) {
    if (rank->job && !is_split(port)) {
        rank_fetch_piece(rank, port, whole);
        return;
    }
    rank_fetch_into_whole(rank, port, whole);
    if (!rank->job)
        return;
    PieceTransfer transfer = start_transfer(rank, port);
    job_broadcast(transfer.context, rank->job, whole,
                  extents_elements(&transfer.whole) * transfer.element_bytes,
                  format_string(transfer.context, "the sharing of %.200s", port->name));
}

void rank_fetch_piece(Rank *rank, const Port *port, void *piece) {
    PieceTransfer transfer = start_transfer(rank, port);
    if (transfer.elements > 0)
        rank->kind->download(rank->device, piece, chunk_on_device(&transfer),
                             transfer.elements * transfer.element_bytes);
}

// A program from before a clock or a count was added has room only for the start of the values.
static void fill(Rank *rank, int buffer, const void *source, int64_t bytes) {
    if (buffer != NO_BUFFER)
        rank->kind->upload(rank->device, rank->pointers[buffer], source,
                           MIN(bytes, rank->plan.bytes[buffer]));
}

void rank_load_inputs(Rank *rank, const TensorSet *inputs) {
    VEC_EACH (port, &rank->executable->inputs)
        if (port->buffer != NO_BUFFER)
            rank_load(rank, &(ParameterSource){port, .tensor = tensor_set_find(inputs, port->name)});
}

void rank_feed(Rank *rank, const RankFeed *feed) {
    const Executable *executable = rank->executable;
    if (!feed->was_sent_ahead || !rank->kind->apply_uploads(rank->device))
        rank_load_inputs(rank, feed->inputs);
    float controls[CLOCKS * CONTROL_COUNT], *next = controls;
    for (int clock = 0; clock < CLOCKS; clock++)
        VEC_EACH (column, &executable->control_columns)
            *next++ = feed->controls[clock][*column];
    fill(rank, executable->controls, controls, (next - controls) * (int64_t)sizeof(float));
    fill(rank, executable->random, feed->random, sizeof feed->random);
}
