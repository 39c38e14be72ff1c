#include "runtime/cpu/cpu.h"

#include <sys/param.h>

enum { CHUNK_BYTES = 4096 };

// One transfer of a collective, as one rank sees it.
typedef struct {
    const Step *step;
    const Command *const *all; // by rank
    MeshGroup group;
    int transfer;
    int64_t bytes, first_chunk;
} ThreadExchange;

#define COMBINE(Type, combined)                                                    \
    for (size_t i = 0; i < bytes / sizeof(Type); i++) {                            \
        Type a = ((const Type *)left)[i], b = ((const Type *)right)[i];            \
        ((Type *)result)[i] = (combined); /* NOLINT(bugprone-macro-parentheses) */ \
    }

void cpu_combine(const Step *step, void *result, const void *left, const void *right, size_t bytes) {
    bool is_float = step->dtype == DTYPE_F32; // the verifier allows only f32 and i64
    switch (STEP_INFO[step->kind].reduce) {
    case REDUCE_SUM:
        if (is_float)
            COMBINE(float, a + b)
        else
            COMBINE(uint64_t, a + b)
        break;
    case REDUCE_MAX:
        if (is_float)
            COMBINE(float, a > b || a != a ? a : b) // NOLINT(misc-redundant-expression): true of NaN
        else
            COMBINE(int64_t, MAX(a, b))
        break;
    case REDUCE_NONE:
        break;
    }
}

static char *buffer_of(const ThreadExchange *exchange, int index, int side) {
    const Command *peer = exchange->all[exchange->group.first + index * exchange->group.stride];
    return (char *)transfer_address(peer, exchange->transfer, side);
}

// Two ranks read no more from each other if both reduce everything, and then neither writes to the other's
// cache.
static bool reduces_for_others(const ThreadExchange *exchange) {
    return !STEP_INFO[exchange->step->kind].source_per_rank && exchange->group.size > 2;
}

// A chunk is reduced in rank order, so all get the same bits.
static void reduce_chunks(void *argument, int64_t first, int64_t end) {
    const ThreadExchange *exchange = argument;
    bool scatters = STEP_INFO[exchange->step->kind].source_per_rank;
    for (int64_t chunk = exchange->first_chunk + first; chunk < exchange->first_chunk + end; chunk++) {
        int64_t start = chunk * CHUNK_BYTES,
                in_source = start + scatters * exchange->group.index * exchange->bytes;
        size_t bytes = (size_t)MIN(CHUNK_BYTES, exchange->bytes - start);
        char *result = buffer_of(exchange, exchange->group.index, TRANSFER_DESTINATION) + start;
        const char *so_far = buffer_of(exchange, 0, TRANSFER_SOURCE) + in_source;
        for (int i = 1; i < exchange->group.size; i++, so_far = result)
            cpu_combine(exchange->step, result, so_far, buffer_of(exchange, i, TRANSFER_SOURCE) + in_source,
                        bytes);
        for (int i = 0; i < exchange->group.size; i++)
            if ((reduces_for_others(exchange) || i == exchange->group.index) &&
                buffer_of(exchange, i, TRANSFER_DESTINATION) + start != so_far)
                memcpy(buffer_of(exchange, i, TRANSFER_DESTINATION) + start, so_far, bytes);
    }
}

static void gather_blocks(void *argument, int64_t first, int64_t end) {
    const ThreadExchange *exchange = argument;
    char *blocks = buffer_of(exchange, exchange->group.index, TRANSFER_DESTINATION);
    for (int64_t i = first; i < end; i++)
        memcpy(blocks + i * exchange->bytes, buffer_of(exchange, (int)i, TRANSFER_SOURCE),
               (size_t)exchange->bytes);
}

static void gather(Pool *pool, ThreadExchange exchange) {
    pool_run(pool, exchange.group.size, (double)exchange.bytes / sizeof(float), gather_blocks, &exchange);
}

static void reduce(Pool *pool, ThreadExchange exchange) {
    int64_t chunks = howmany(exchange.bytes, CHUNK_BYTES), end = chunks;
    if (reduces_for_others(&exchange)) {
        exchange.first_chunk = chunks * exchange.group.index / exchange.group.size;
        end = chunks * (exchange.group.index + 1) / exchange.group.size;
    }
    pool_run(pool, end - exchange.first_chunk, (double)CHUNK_BYTES / sizeof(float) * exchange.group.size,
             reduce_chunks, &exchange);
}

static void (*const TRANSFERS[STEP_KINDS])(Pool *pool, ThreadExchange exchange) = {
    [STEP_ALLREDUCE_SUM] = reduce,
    [STEP_ALLREDUCE_MAX] = reduce,
    [STEP_ALLGATHER] = gather,
    [STEP_REDUCESCATTER] = reduce,
};

// All ranks run the same steps, so all groups meet at once.
void cpu_collective(Member *member, Pool *pool, Mesh mesh, const Command *command, const char *purpose) {
    const Step *step = command->step;
    require_collective(member->context, TRANSFERS[step->kind], step->kind, "between threads");
    ThreadExchange exchange = {
        .step = step,
        .all = (const Command *const *)team_exchange(member, (void *)command, purpose),
        .group = mesh_group(mesh, step->collective.axis, member->index),
    };
    for (; exchange.transfer < step->sizes.count; exchange.transfer++) {
        exchange.bytes = command->sizes[exchange.transfer] * dtype_bytes(step->dtype);
        if (exchange.bytes > 0)
            TRANSFERS[step->kind](pool, exchange);
    }
    team_barrier(member, purpose);
}
