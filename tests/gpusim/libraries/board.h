// The shared memory in which the ranks of one unique id meet. It holds no lock, since a process may stop or
// die at any instant: a rank writes only its own places, and announces what it wrote with an atomic store.
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

enum { MAX_RANKS = 64, CHUNK_BYTES = 1 << 20, DESCRIPTION_BYTES = 128, STAMP_SLOTS = 64, NAME_BYTES = 64 };

typedef struct {
    char description[DESCRIPTION_BYTES]; // of the collective
    _Alignas(64) char bytes[CHUNK_BYTES];
} Chunk;

typedef struct {
    _Atomic uint64_t posted;              // how many chunks
    _Atomic uint64_t behind[STAMP_SLOTS]; // see deadlock.c
    // In turns. A rank posts chunk n + 2 only when all have posted n + 1, and so have read n.
    Chunk chunks[2];
} Outbox;

typedef struct {
    _Atomic int size, seated;
    _Atomic uint32_t bell;             // changes whenever there is news
    _Atomic uint32_t gpus[MAX_RANKS];  // nonzero once the rank has come
    _Atomic uint64_t hosts[MAX_RANKS]; // by NCCL_HOSTID
    _Atomic bool finalized[MAX_RANKS];
    Outbox outboxes[]; // absent until board_add_outboxes
} Board;

// Creates the board if no other process has. NULL, with errno, on failure.
Board *board_open(const char *name, int *file);
bool board_add_outboxes(int file, int count);
void board_close(Board *board);
void board_ring(Board *board);
// Returns when the bell is no longer `heard`, or after a few milliseconds.
void board_listen(Board *board, uint32_t heard);
