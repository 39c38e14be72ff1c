// A board is a file in /dev/shm, which processes in different network namespaces share.
#include "tests/gpusim/libraries/board.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static const size_t MAPPED_BYTES = sizeof(Board) + MAX_RANKS * sizeof(Outbox);

// Unlike ftruncate, this never shrinks the file, and a full /dev/shm is an error and not a later SIGBUS.
bool board_add_outboxes(int file, int count) {
    do
        errno = posix_fallocate(file, 0, sizeof(Board) + count * sizeof(Outbox));
    while (errno == EINTR);
    return !errno;
}

Board *board_open(const char *name, int *file) {
    *file = shm_open(name, O_RDWR | O_CREAT, 0600);
    if (*file < 0)
        return NULL;
    Board *board = board_add_outboxes(*file, 0)
                       ? mmap(NULL, MAPPED_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, *file, 0)
                       : MAP_FAILED;
    if (board != MAP_FAILED)
        return board;
    int error = errno;
    close(*file);
    shm_unlink(name);
    errno = error;
    return NULL;
}

void board_close(Board *board) {
    munmap(board, MAPPED_BYTES);
}

void board_ring(Board *board) {
    board->bell++;
    syscall(SYS_futex, &board->bell, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

void board_listen(Board *board, uint32_t heard) {
    syscall(SYS_futex, &board->bell, FUTEX_WAIT, heard, &(struct timespec){.tv_nsec = 20000000}, NULL, 0);
}
