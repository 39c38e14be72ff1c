// A collective has up to two halves: each rank reduces one block, and then sends it to the others. Messages
// go in rounds, which end at the same places on all ranks.

#include "runtime/cpu/cpu.h"
#include "runtime/host_memory.h"

#include <stdlib.h>
#include <sys/param.h>

enum { LONGEST_PIECE = 1 << 20, SHORTEST_PIECE = 16 << 10, USUAL_SCRATCH = 16 << 20, LINE_BYTES = 64 };
enum { PIECES_IN_ROUND = 64, CHUNK_BYTES = 4096, KNOWN_ANSWER_COUNT = 4099 };
// Up to here it is quicker for every rank to reduce everything than to wait for a second half.
enum { ONE_HOP_BYTES = 32 << 10 };

typedef struct {
    MpiExchange *exchange;
    char *result;
    const char *own;
    const char *received; // by rank, `pitch` apart
    int64_t bytes, pitch;
} PieceReduction;

struct MpiExchange {
    Context *context;
    Job *job;
    const Mpi *mpi;
    Mesh mesh;
    Pool *pool;
    int64_t piece_bytes; // the most in one message
    char *scratch;       // such a piece for each rank of a group
    MpiRequest *requests;

    const Command *command;
    MeshGroup group;

    // The round.
    int request_count, pieces, reduction_count;
    int64_t used; // of each rank's part of the scratch
    PieceReduction reductions[PIECES_IN_ROUND];
};

// How one transfer is distributed to the ranks.
typedef struct {
    char *source, *destination;
    int64_t whole, block, stride; // in bytes; with a stride of 0, each rank's block is the whole
} TransferBlocks;

typedef struct {
    const MpiExchange *exchange;
    void *memory;
} ExchangeBuffer;

static void free_if_idle(void *resource) {
    const ExchangeBuffer *buffer = resource;
    if (buffer->exchange->request_count == 0)
        free(buffer->memory);
}

void *mpi_exchange_allocate(const MpiExchange *exchange, Context *owner, int64_t bytes) {
    ExchangeBuffer *buffer = NEW(owner, ExchangeBuffer);
    *buffer = (ExchangeBuffer){exchange, host_allocate_unowned(owner, bytes)};
    defer(owner, free_if_idle, buffer);
    return buffer->memory;
}

static TransferBlocks blocks_of(const MpiExchange *exchange, int transfer) {
    const Command *command = exchange->command;
    const StepInfo *info = &STEP_INFO[command->step->kind];
    int64_t bytes = command->sizes[transfer] * dtype_bytes(command->step->dtype);
    TransferBlocks blocks = {(char *)transfer_address(command, transfer, TRANSFER_SOURCE),
                             (char *)transfer_address(command, transfer, TRANSFER_DESTINATION), bytes, bytes,
                             0};
    if (info->source_per_rank || info->destination_per_rank) {
        blocks.whole = bytes * exchange->group.size;
        blocks.stride = bytes;
    } else if (exchange->group.size > 2 && bytes * exchange->group.size > ONE_HOP_BYTES) {
        blocks.block = blocks.stride = roundup(howmany(bytes, exchange->group.size), LINE_BYTES);
    }
    return blocks;
}

// Of the piece of a rank's block that starts at `offset`. The last blocks may be short, or empty.
static int piece_length(const MpiExchange *exchange, const TransferBlocks *blocks, int index,
                        int64_t offset) {
    int64_t left = MIN(blocks->block, blocks->whole - index * blocks->stride) - offset;
    return (int)MAX(MIN(left, exchange->piece_bytes), 0);
}

static int peer_at(const MpiExchange *exchange, int index) {
    return exchange->group.first + index * exchange->group.stride;
}

static void send_to(MpiExchange *exchange, int index, const char *start, int64_t offset, int length) {
    if (length > 0)
        exchange->requests[exchange->request_count++] =
            mpi_send(exchange->context, exchange->mpi, CHANNEL_TENSORS, peer_at(exchange, index),
                     start + offset, length);
}

static void receive_from(MpiExchange *exchange, int index, char *start, int64_t offset, int length) {
    if (length > 0)
        exchange->requests[exchange->request_count++] =
            mpi_receive(exchange->context, exchange->mpi, CHANNEL_TENSORS, peer_at(exchange, index),
                        start + offset, length);
}

static void await_requests(MpiExchange *exchange) {
    job_set_waiting(exchange->job, true);
    for (int i = 0; i < exchange->request_count; i++) {
        double start = monotonic_seconds();
        job_require_alive(exchange->context, exchange->job);
        while (!mpi_is_done(exchange->context, exchange->mpi, &exchange->requests[i])) {
            pause_polling(monotonic_seconds() - start);
            job_require_alive(exchange->context, exchange->job);
        }
        job_note_progress(exchange->job);
    }
    job_set_waiting(exchange->job, false);
}

static const char *term(const PieceReduction *reduction, int index) {
    return index == reduction->exchange->group.index ? reduction->own
                                                     : reduction->received + index * reduction->pitch;
}

static void reduce_chunks(void *argument, int64_t first, int64_t end) {
    const PieceReduction *reduction = argument;
    const MpiExchange *exchange = reduction->exchange;
    for (int64_t start = first * CHUNK_BYTES; start < end * CHUNK_BYTES; start += CHUNK_BYTES) {
        size_t bytes = (size_t)MIN(CHUNK_BYTES, reduction->bytes - start);
        char *result = reduction->result + start;
        if (exchange->group.size == 1)
            memcpy(result, reduction->own + start, bytes);
        for (int i = 1; i < exchange->group.size; i++)
            cpu_combine(exchange->command->step, result, i == 1 ? term(reduction, 0) + start : result,
                        term(reduction, i) + start, bytes);
    }
}

static void end_round(MpiExchange *exchange) {
    await_requests(exchange);
    for (PieceReduction *each = exchange->reductions; each < exchange->reductions + exchange->reduction_count;
         each++)
        pool_run(exchange->pool, howmany(each->bytes, CHUNK_BYTES),
                 (double)CHUNK_BYTES / sizeof(float) * exchange->group.size, reduce_chunks, each);
    exchange->request_count = exchange->pieces = exchange->reduction_count = 0;
    exchange->used = 0;
}

static void make_room(MpiExchange *exchange, int64_t scratch_bytes) {
    if (exchange->pieces == PIECES_IN_ROUND || exchange->used + scratch_bytes > exchange->piece_bytes)
        end_round(exchange);
    exchange->pieces++;
}

static void reduce_piece(MpiExchange *exchange, const TransferBlocks *blocks, int64_t offset) {
    int64_t pitch = roundup(piece_length(exchange, blocks, 0, offset), LINE_BYTES);
    make_room(exchange, pitch);
    char *received = exchange->scratch + exchange->used * exchange->group.size;
    exchange->used += pitch;
    int own_length = piece_length(exchange, blocks, exchange->group.index, offset);
    // Each starts with its neighbour, so that not all send to one rank at once.
    for (int i = 1; i < exchange->group.size; i++) {
        int index = (exchange->group.index + i) % exchange->group.size;
        receive_from(exchange, index, received, index * pitch, own_length);
        send_to(exchange, index, blocks->source, index * blocks->stride + offset,
                piece_length(exchange, blocks, index, offset));
    }
    int64_t own = exchange->group.index * blocks->stride + offset;
    bool scatters = STEP_INFO[exchange->command->step->kind].source_per_rank;
    if (own_length > 0)
        exchange->reductions[exchange->reduction_count++] =
            (PieceReduction){exchange,
                             blocks->destination + (scatters ? offset : own),
                             blocks->source + own,
                             received,
                             own_length,
                             pitch};
}

static void gather_piece(MpiExchange *exchange, const TransferBlocks *blocks, int64_t offset) {
    make_room(exchange, 0);
    int own_length = piece_length(exchange, blocks, exchange->group.index, offset);
    int64_t own = exchange->group.index * blocks->stride + offset;
    if (STEP_INFO[exchange->command->step->kind].destination_per_rank)
        memcpy(blocks->destination + own, blocks->source + offset, (size_t)own_length);
    for (int i = 1; i < exchange->group.size; i++) {
        int index = (exchange->group.index + i) % exchange->group.size;
        receive_from(exchange, index, blocks->destination, index * blocks->stride + offset,
                     piece_length(exchange, blocks, index, offset));
        send_to(exchange, index, blocks->destination, own, own_length);
    }
}

static void run_half(MpiExchange *exchange, bool gathers) {
    for (int transfer = 0; transfer < exchange->command->step->sizes.count; transfer++) {
        TransferBlocks blocks = blocks_of(exchange, transfer);
        for (int64_t offset = 0; offset < blocks.block && (blocks.stride || !gathers);
             offset += exchange->piece_bytes)
            (gathers ? gather_piece : reduce_piece)(exchange, &blocks, offset);
    }
    end_round(exchange);
}

static const struct {
    bool reduces, gathers;
} HALVES[STEP_KINDS] = {
    [STEP_ALLREDUCE_SUM] = {true, true},
    [STEP_ALLREDUCE_MAX] = {true, true},
    [STEP_ALLGATHER] = {false, true},
    [STEP_REDUCESCATTER] = {true, false},
};

void mpi_exchange_run(MpiExchange *exchange, const Command *command, const char *purpose) {
    const Step *step = command->step;
    require_collective(exchange->context, HALVES[step->kind].reduces || HALVES[step->kind].gathers,
                       step->kind, "through MPI");
    job_reach(exchange->job, purpose);
    job_require_alive(exchange->context, exchange->job);
    exchange->command = command;
    exchange->group = mesh_group(exchange->mesh, step->collective.axis, job_rank(exchange->job));
    if (HALVES[step->kind].reduces)
        run_half(exchange, false);
    if (HALVES[step->kind].gathers)
        run_half(exchange, true);
}

// Whole numbers that f32 holds exactly, also summed over the largest group.
static int known_term(int rank, int element) {
    return (rank + 1) * (element + 1) % 1009;
}

static void check_known_answer(MpiExchange *exchange, MeshAxis axis) {
    Context *trial = context_child(exchange->context);
    int rank = job_rank(exchange->job);
    float *terms = mpi_exchange_allocate(exchange, trial, 2 * sizeof(float[KNOWN_ANSWER_COUNT])),
          *sums = terms + KNOWN_ANSWER_COUNT;
    for (int i = 0; i < KNOWN_ANSWER_COUNT; i++)
        terms[i] = (float)known_term(rank, i);
    Step step = {STEP_ALLREDUCE_SUM, .dtype = DTYPE_F32, .collective.axis = axis, .sizes.count = 1};
    const char *purpose = format_string(trial, "a trial all-reduce on %s", mesh_axis_name(axis));
    mpi_exchange_run(exchange,
                     &(Command){&step, (DevicePointer[]){(DevicePointer)terms, (DevicePointer)sums},
                                &(int64_t){KNOWN_ANSWER_COUNT}, NULL},
                     purpose);
    for (int i = 0; i < KNOWN_ANSWER_COUNT; i++) {
        int expected = 0;
        for (int index = 0; index < exchange->group.size; index++)
            expected += known_term(peer_at(exchange, index), i);
        if (sums[i] != (float)expected)
            throw_error(trial, "%s gave rank %d %g for %d; MPI or the network may be faulty", purpose, rank,
                        sums[i], expected);
    }
    context_destroy(trial);
}

MpiExchange *mpi_exchange_create(Context *context, Job *job, Mesh mesh, Pool *pool) {
    int64_t ranks = 1;
    for (MeshAxis axis = 0; axis < MESH_AXES; axis++)
        ranks = MAX(ranks, mesh_degree(mesh, axis));
    MpiExchange *exchange = NEW(context, MpiExchange);
    *exchange = (MpiExchange){context, job, job_mpi(context, job), mesh, .pool = pool};
    exchange->piece_bytes = MIN(roundup(USUAL_SCRATCH / ranks, SHORTEST_PIECE), LONGEST_PIECE);
    exchange->scratch = mpi_exchange_allocate(exchange, context, ranks * exchange->piece_bytes);
    exchange->requests = NEW_ARRAY(context, MpiRequest, 2 * ranks * PIECES_IN_ROUND);
    for (MeshAxis axis = 0; axis < MESH_AXES; axis++)
        if (mesh_degree(mesh, axis) > 1)
            check_known_answer(exchange, axis);
    return exchange;
}
