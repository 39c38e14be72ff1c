#include "runtime/cpu/collectives.h"

#include <sys/param.h>

enum { SOURCE, DESTINATION };
enum { CHUNK_BYTES = 4096 };

typedef struct {
    const Member *member;
    const Command *own;
    const Command *const *all;
    int64_t bytes, first_chunk;
} Exchange;

#define COMBINE(Type, combined)                                                    \
    for (size_t i = 0; i < bytes / sizeof(Type); i++) {                            \
        Type a = ((const Type *)left)[i], b = ((const Type *)right)[i];            \
        ((Type *)result)[i] = (combined); /* NOLINT(bugprone-macro-parentheses) */ \
    }

static void combine(const Step *step, void *result, const void *left, const void *right, size_t bytes) {
    bool sum = step->kind == STEP_ALLREDUCE_SUM;
    if (dtype_is_float(step->dtype) && sum)
        COMBINE(float, a + b)
    else if (dtype_is_float(step->dtype))
        COMBINE(float, a > b || a != a ? a : b) // NOLINT(misc-redundant-expression): true of NaN
    else if (sum)
        COMBINE(uint64_t, a + b)
    else
        COMBINE(int64_t, MAX(a, b))
}

static char *buffer_of(const Exchange *exchange, int rank, int which) {
    return (char *)exchange->all[rank]->addresses[which];
}

// One rank reduces a chunk, in rank order, and writes it to all: so all get the same bits.
static void reduce_chunks(void *argument, int64_t first, int64_t end) {
    const Exchange *exchange = argument;
    int ranks = exchange->member->count, self = exchange->member->index;
    for (int64_t chunk = exchange->first_chunk + first; chunk < exchange->first_chunk + end; chunk++) {
        int64_t start = chunk * CHUNK_BYTES;
        size_t bytes = (size_t)MIN(CHUNK_BYTES, exchange->bytes - start);
        char *result = buffer_of(exchange, self, DESTINATION) + start;
        const char *so_far = buffer_of(exchange, 0, SOURCE) + start;
        for (int rank = 1; rank < ranks; rank++, so_far = result)
            combine(exchange->own->step, result, so_far, buffer_of(exchange, rank, SOURCE) + start, bytes);
        for (int rank = 0; rank < ranks; rank++)
            if (buffer_of(exchange, rank, DESTINATION) + start != so_far)
                memcpy(buffer_of(exchange, rank, DESTINATION) + start, so_far, bytes);
    }
}

static void gather_blocks(void *argument, int64_t first, int64_t end) {
    const Exchange *exchange = argument;
    char *blocks = buffer_of(exchange, exchange->member->index, DESTINATION);
    for (int64_t rank = first; rank < end; rank++)
        memcpy(blocks + rank * exchange->bytes, buffer_of(exchange, (int)rank, SOURCE),
               (size_t)exchange->bytes);
}

void cpu_collective(Member *member, Pool *pool, const Command *command, const char *purpose) {
    Exchange exchange = {
        .member = member,
        .own = command,
        .all = (const Command *const *)team_exchange(member, (void *)command, purpose),
        .bytes = command->sizes[0] * dtype_bytes(command->step->dtype),
    };
    if (command->step->kind == STEP_ALLGATHER) {
        pool_deal(pool, member->count, (double)command->sizes[0], gather_blocks, &exchange);
    } else {
        int64_t chunks = howmany(exchange.bytes, CHUNK_BYTES);
        exchange.first_chunk = chunks * member->index / member->count;
        pool_deal(pool, chunks * (member->index + 1) / member->count - exchange.first_chunk,
                  (double)CHUNK_BYTES / sizeof(float) * member->count, reduce_chunks, &exchange);
    }
    team_barrier(member, purpose);
}
