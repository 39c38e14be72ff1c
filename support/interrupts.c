#include "support/interrupts.h"

sigset_t block_interrupts(void) {
    sigset_t interrupts, usual;
    sigemptyset(&interrupts);
    sigaddset(&interrupts, SIGINT);
    sigaddset(&interrupts, SIGTERM);
    sigaddset(&interrupts, SIGHUP);
    sigaddset(&interrupts, SIGALRM);
    pthread_sigmask(SIG_BLOCK, &interrupts, &usual);
    return usual;
}
