#include "runtime/cpu/collectives.h"

#include <sys/param.h>

enum { SOURCE, DESTINATION };
enum { CHUNK_BYTES = 4096 };

// One transfer of a collective, as one rank sees it.
typedef struct {
    const Step *step;
    const Command *const *all; // by rank
    Mesh mesh;
    int rank, ranks, self; // the last two within the group
    int transfer;
    int64_t bytes, first_chunk;
} Exchange;

#define COMBINE(Type, combined)                                                    \
    for (size_t i = 0; i < bytes / sizeof(Type); i++) {                            \
        Type a = ((const Type *)left)[i], b = ((const Type *)right)[i];            \
        ((Type *)result)[i] = (combined); /* NOLINT(bugprone-macro-parentheses) */ \
    }

void cpu_combine(const Step *step, void *result, const void *left, const void *right, size_t bytes) {
    bool sum = step->kind != STEP_ALLREDUCE_MAX;
    if (dtype_is_float(step->dtype) && sum)
        COMBINE(float, a + b)
    else if (dtype_is_float(step->dtype))
        COMBINE(float, a > b || a != a ? a : b) // NOLINT(misc-redundant-expression): true of NaN
    else if (sum)
        COMBINE(uint64_t, a + b)
    else
        COMBINE(int64_t, MAX(a, b))
}

static char *buffer_of(const Exchange *exchange, int index, int which) {
    int rank = mesh_peer(exchange->mesh, exchange->step->collective.axis, exchange->rank, index);
    return (char *)exchange->all[rank]->addresses[2 * exchange->transfer + which];
}

// Two ranks read no more from each other if both reduce everything, and then neither writes to the other's
// cache.
static bool reduces_for_others(const Exchange *exchange) {
    return exchange->step->kind != STEP_REDUCESCATTER && exchange->ranks > 2;
}

// A chunk is reduced in rank order, so all get the same bits.
static void reduce_chunks(void *argument, int64_t first, int64_t end) {
    const Exchange *exchange = argument;
    bool scatters = exchange->step->kind == STEP_REDUCESCATTER;
    for (int64_t chunk = exchange->first_chunk + first; chunk < exchange->first_chunk + end; chunk++) {
        int64_t start = chunk * CHUNK_BYTES, in_source = start + scatters * exchange->self * exchange->bytes;
        size_t bytes = (size_t)MIN(CHUNK_BYTES, exchange->bytes - start);
        char *result = buffer_of(exchange, exchange->self, DESTINATION) + start;
        const char *so_far = buffer_of(exchange, 0, SOURCE) + in_source;
        for (int i = 1; i < exchange->ranks; i++, so_far = result)
            cpu_combine(exchange->step, result, so_far, buffer_of(exchange, i, SOURCE) + in_source, bytes);
        for (int i = 0; i < exchange->ranks; i++)
            if ((reduces_for_others(exchange) || i == exchange->self) &&
                buffer_of(exchange, i, DESTINATION) + start != so_far)
                memcpy(buffer_of(exchange, i, DESTINATION) + start, so_far, bytes);
    }
}

static void gather_blocks(void *argument, int64_t first, int64_t end) {
    const Exchange *exchange = argument;
    char *blocks = buffer_of(exchange, exchange->self, DESTINATION);
    for (int64_t i = first; i < end; i++)
        memcpy(blocks + i * exchange->bytes, buffer_of(exchange, (int)i, SOURCE), (size_t)exchange->bytes);
}

static void run_transfer(Pool *pool, Exchange exchange) {
    if (exchange.step->kind == STEP_ALLGATHER) {
        pool_run(pool, exchange.ranks, (double)exchange.bytes / sizeof(float), gather_blocks, &exchange);
        return;
    }
    int64_t chunks = howmany(exchange.bytes, CHUNK_BYTES), end = chunks;
    if (reduces_for_others(&exchange)) {
        exchange.first_chunk = chunks * exchange.self / exchange.ranks;
        end = chunks * (exchange.self + 1) / exchange.ranks;
    }
    pool_run(pool, end - exchange.first_chunk, (double)CHUNK_BYTES / sizeof(float) * exchange.ranks,
             reduce_chunks, &exchange);
}

// All ranks run the same steps, so all groups meet at once.
void cpu_collective(Member *member, Pool *pool, Mesh mesh, const Command *command, const char *purpose) {
    const Step *step = command->step;
    Exchange exchange = {
        .step = step,
        .all = (const Command *const *)team_exchange(member, (void *)command, purpose),
        .mesh = mesh,
        .rank = member->index,
        .ranks = mesh_degree(mesh, step->collective.axis),
        .self = mesh_index(mesh, step->collective.axis, member->index),
    };
    for (; exchange.transfer < step->sizes.count; exchange.transfer++) {
        exchange.bytes = command->sizes[exchange.transfer] * dtype_bytes(step->dtype);
        if (exchange.bytes > 0)
            run_transfer(pool, exchange);
    }
    team_barrier(member, purpose);
}
