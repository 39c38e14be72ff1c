// A collective has up to two halves: each rank reduces one block, and then sends it to the others. Messages
// go in rounds, which end at the same places on all ranks.
#include "runtime/cpu/mpi_collectives.h"

#include "runtime/cpu/collectives.h"
#include "runtime/host_memory.h"

#include <stdlib.h>
#include <sys/param.h>

enum { SOURCE, DESTINATION };
enum { LONGEST_PIECE = 1 << 20, SHORTEST_PIECE = 16 << 10, USUAL_SCRATCH = 16 << 20, LINE_BYTES = 64 };
enum { PIECES_IN_ROUND = 64, CHUNK_BYTES = 4096, KNOWN_ANSWER_COUNT = 4099 };
// Up to here it is quicker for every rank to reduce everything than to wait for a second half.
enum { ONE_HOP_BYTES = 32 << 10 };

typedef struct {
    Courier *courier;
    char *result;
    const char *own, *received; // the latter by rank, `pitch` apart
    int64_t bytes, pitch;
} Reduction;

struct Courier {
    Context *context;
    Job *job;
    const Mpi *mpi;
    const int *mesh;
    Pool *pool;
    int64_t piece_bytes; // the most in one message
    char *scratch;       // such a piece for each rank of a group
    MpiRequest *requests;

    const Command *command;
    int ranks, self; // of its group

    // The round.
    int request_count, pieces, reduction_count;
    int64_t used; // of each rank's part of the scratch
    Reduction reductions[PIECES_IN_ROUND];
};

// How one transfer is dealt to the ranks.
typedef struct {
    char *source, *destination;
    int64_t whole, block, stride; // in bytes; with a stride of 0, each rank's block is the whole
} Blocks;

typedef struct {
    const Courier *courier;
    void *memory;
} Loan;

static void end_loan(void *resource) {
    const Loan *loan = resource;
    if (loan->courier->request_count == 0)
        free(loan->memory);
}

void *courier_allocate(const Courier *courier, Context *owner, int64_t bytes) {
    Loan *loan = NEW(owner, Loan);
    *loan = (Loan){courier, host_allocate_unowned(owner, bytes)};
    defer(owner, end_loan, loan);
    return loan->memory;
}

static Blocks blocks_of(const Courier *courier, int transfer) {
    const Command *command = courier->command;
    int64_t bytes = command->sizes[transfer] * dtype_bytes(command->step->dtype);
    Blocks blocks = {(char *)command->addresses[2 * transfer + SOURCE],
                     (char *)command->addresses[2 * transfer + DESTINATION], bytes, bytes, 0};
    if (command->step->kind >= STEP_ALLGATHER) {
        blocks.whole = bytes * courier->ranks;
        blocks.stride = bytes;
    } else if (courier->ranks > 2 && bytes * courier->ranks > ONE_HOP_BYTES) {
        blocks.block = blocks.stride = roundup(howmany(bytes, courier->ranks), LINE_BYTES);
    }
    return blocks;
}

// Of the piece of a rank's block that starts at `offset`. The last blocks may be short, or empty.
static int piece_length(const Courier *courier, const Blocks *blocks, int index, int64_t offset) {
    int64_t left = MIN(blocks->block, blocks->whole - index * blocks->stride) - offset;
    return (int)MAX(MIN(left, courier->piece_bytes), 0);
}

static int peer_at(const Courier *courier, int index) {
    return mesh_peer(courier->mesh, courier->command->step->mesh_axis, job_rank(courier->job), index);
}

static void send_to(Courier *courier, int index, const char *start, int64_t offset, int length) {
    if (length > 0)
        courier->requests[courier->request_count++] = mpi_send(
            courier->context, courier->mpi, CHANNEL_TENSORS, peer_at(courier, index), start + offset, length);
}

static void receive_from(Courier *courier, int index, char *start, int64_t offset, int length) {
    if (length > 0)
        courier->requests[courier->request_count++] = mpi_receive(
            courier->context, courier->mpi, CHANNEL_TENSORS, peer_at(courier, index), start + offset, length);
}

static void await_requests(Courier *courier) {
    job_set_waiting(courier->job, true);
    for (int i = 0; i < courier->request_count; i++) {
        double start = monotonic_seconds();
        job_require_alive(courier->context, courier->job);
        while (!mpi_is_done(courier->context, courier->mpi, &courier->requests[i])) {
            pause_polling(monotonic_seconds() - start);
            job_require_alive(courier->context, courier->job);
        }
        job_note_progress(courier->job);
    }
    job_set_waiting(courier->job, false);
}

static const char *term(const Reduction *reduction, int index) {
    return index == reduction->courier->self ? reduction->own
                                             : reduction->received + index * reduction->pitch;
}

static void reduce_chunks(void *argument, int64_t first, int64_t end) {
    const Reduction *reduction = argument;
    const Courier *courier = reduction->courier;
    for (int64_t start = first * CHUNK_BYTES; start < end * CHUNK_BYTES; start += CHUNK_BYTES) {
        size_t bytes = (size_t)MIN(CHUNK_BYTES, reduction->bytes - start);
        char *result = reduction->result + start;
        if (courier->ranks == 1)
            memcpy(result, reduction->own + start, bytes);
        for (int i = 1; i < courier->ranks; i++)
            cpu_combine(courier->command->step, result, i == 1 ? term(reduction, 0) + start : result,
                        term(reduction, i) + start, bytes);
    }
}

static void end_round(Courier *courier) {
    await_requests(courier);
    for (Reduction *each = courier->reductions; each < courier->reductions + courier->reduction_count; each++)
        pool_deal(courier->pool, howmany(each->bytes, CHUNK_BYTES),
                  (double)CHUNK_BYTES / sizeof(float) * courier->ranks, reduce_chunks, each);
    courier->request_count = courier->pieces = courier->reduction_count = 0;
    courier->used = 0;
}

static void make_room(Courier *courier, int64_t scratch_bytes) {
    if (courier->pieces == PIECES_IN_ROUND || courier->used + scratch_bytes > courier->piece_bytes)
        end_round(courier);
    courier->pieces++;
}

static void reduce_piece(Courier *courier, const Blocks *blocks, int64_t offset) {
    int64_t pitch = roundup(piece_length(courier, blocks, 0, offset), LINE_BYTES);
    make_room(courier, pitch);
    char *received = courier->scratch + courier->used * courier->ranks;
    courier->used += pitch;
    int own_length = piece_length(courier, blocks, courier->self, offset);
    // Each starts with its neighbour, so that not all send to one rank at once.
    for (int i = 1; i < courier->ranks; i++) {
        int index = (courier->self + i) % courier->ranks;
        receive_from(courier, index, received, index * pitch, own_length);
        send_to(courier, index, blocks->source, index * blocks->stride + offset,
                piece_length(courier, blocks, index, offset));
    }
    int64_t own = courier->self * blocks->stride + offset;
    bool scatters = courier->command->step->kind == STEP_REDUCESCATTER;
    if (own_length > 0)
        courier->reductions[courier->reduction_count++] =
            (Reduction){courier,
                        blocks->destination + (scatters ? offset : own),
                        blocks->source + own,
                        received,
                        own_length,
                        pitch};
}

static void gather_piece(Courier *courier, const Blocks *blocks, int64_t offset) {
    make_room(courier, 0);
    int own_length = piece_length(courier, blocks, courier->self, offset);
    int64_t own = courier->self * blocks->stride + offset;
    if (courier->command->step->kind == STEP_ALLGATHER)
        memcpy(blocks->destination + own, blocks->source + offset, (size_t)own_length);
    for (int i = 1; i < courier->ranks; i++) {
        int index = (courier->self + i) % courier->ranks;
        receive_from(courier, index, blocks->destination, index * blocks->stride + offset,
                     piece_length(courier, blocks, index, offset));
        send_to(courier, index, blocks->destination, own, own_length);
    }
}

static void run_half(Courier *courier, bool gathers) {
    for (int transfer = 0; transfer < courier->command->step->sizes.count; transfer++) {
        Blocks blocks = blocks_of(courier, transfer);
        for (int64_t offset = 0; offset < blocks.block && (blocks.stride || !gathers);
             offset += courier->piece_bytes)
            (gathers ? gather_piece : reduce_piece)(courier, &blocks, offset);
    }
    end_round(courier);
}

void courier_run(Courier *courier, const Command *command, const char *purpose) {
    const Step *step = command->step;
    job_reach(courier->job, purpose);
    job_require_alive(courier->context, courier->job);
    courier->command = command;
    courier->ranks = courier->mesh[step->mesh_axis];
    courier->self = mesh_index(courier->mesh, step->mesh_axis, job_rank(courier->job));
    if (step->kind != STEP_ALLGATHER)
        run_half(courier, false);
    if (step->kind != STEP_REDUCESCATTER)
        run_half(courier, true);
}

// Whole numbers that f32 holds exactly, also summed over the largest group.
static int known_term(int rank, int element) {
    return (rank + 1) * (element + 1) % 1009;
}

static void check_known_answer(Courier *courier, MeshAxis axis) {
    Context *trial = context_child(courier->context);
    int rank = job_rank(courier->job);
    float *terms = courier_allocate(courier, trial, 2 * sizeof(float[KNOWN_ANSWER_COUNT])),
          *sums = terms + KNOWN_ANSWER_COUNT;
    for (int i = 0; i < KNOWN_ANSWER_COUNT; i++)
        terms[i] = (float)known_term(rank, i);
    Step step = {STEP_ALLREDUCE_SUM, .dtype = DTYPE_F32, .mesh_axis = axis, .sizes.count = 1};
    const char *purpose = format_string(trial, "a trial all-reduce on %s", mesh_axis_name(axis));
    courier_run(courier,
                &(Command){&step, (DevicePointer[]){(DevicePointer)terms, (DevicePointer)sums},
                           &(int64_t){KNOWN_ANSWER_COUNT}, NULL},
                purpose);
    for (int i = 0; i < KNOWN_ANSWER_COUNT; i++) {
        int expected = 0;
        for (int index = 0; index < courier->mesh[axis]; index++)
            expected += known_term(mesh_peer(courier->mesh, axis, rank, index), i);
        if (sums[i] != (float)expected)
            throw_error(trial, "%s gave rank %d %g for %d; MPI or the network may be faulty", purpose, rank,
                        sums[i], expected);
    }
    context_destroy(trial);
}

Courier *courier_create(Context *context, Job *job, const int *mesh, Pool *pool) {
    int64_t ranks = MAX(mesh[MESH_TP], mesh[MESH_DP]);
    Courier *courier = NEW(context, Courier);
    *courier = (Courier){context, job, job_mpi(context, job), mesh, .pool = pool};
    courier->piece_bytes = MIN(roundup(USUAL_SCRATCH / ranks, SHORTEST_PIECE), LONGEST_PIECE);
    courier->scratch = courier_allocate(courier, context, ranks * courier->piece_bytes);
    courier->requests = NEW_ARRAY(context, MpiRequest, 2 * ranks * PIECES_IN_ROUND);
    for (MeshAxis axis = 0; axis < MESH_AXES; axis++)
        if (mesh[axis] > 1)
            check_known_answer(courier, axis);
    return courier;
}
