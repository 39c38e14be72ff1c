#ifndef SHARDC_SUPPORT_INTERRUPTS_H
#define SHARDC_SUPPORT_INTERRUPTS_H

#include <signal.h>

// Gives the mask to restore. Threads that start meanwhile leave requests to stop to the program's own.
sigset_t block_interrupts(void);

#endif
