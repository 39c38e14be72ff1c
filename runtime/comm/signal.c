#include "runtime/comm/team.h"

#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

// Longer than the usual gap between ranks at a collective, and short beside a time slice.
static const double SPIN_SECONDS = 1e-3;
static const double POLLING_SECONDS = 5e-5;
enum { SPINS_BETWEEN_CLOCKS = 256 };

void pause_polling(double waited) {
    if (waited < SPIN_SECONDS)
        sched_yield();
    else
        sleep_seconds(POLLING_SECONDS);
}

void signal_raise(Signal *signal) {
    atomic_fetch_add(&signal->count, 1);
    if (atomic_load(&signal->sleepers))
        syscall(SYS_futex, &signal->count, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

static bool changes_while_spinning(Signal *signal, unsigned seen) {
    for (int i = 0; i < SPINS_BETWEEN_CLOCKS; i++) {
        if (atomic_load(&signal->count) != seen)
            return true;
#ifdef __x86_64__
        __builtin_ia32_pause();
#endif
    }
    // Another program may want this core, or a peer may have been put on it.
    sched_yield();
    return false;
}

bool signal_wait(Signal *signal, unsigned seen, bool spin, double timeout) {
    double start = monotonic_seconds();
    while (spin && monotonic_seconds() - start < SPIN_SECONDS)
        if (changes_while_spinning(signal, seen))
            return true;
    while (atomic_load(&signal->count) == seen) {
        double left = fmin(timeout - (monotonic_seconds() - start), 3600);
        if (left <= 0)
            return false;
        struct timespec nap = timespec_of(left);
        atomic_fetch_add(&signal->sleepers, 1);
        syscall(SYS_futex, &signal->count, FUTEX_WAIT_PRIVATE, seen, &nap, NULL, 0);
        atomic_fetch_sub(&signal->sleepers, 1);
    }
    return true;
}

int background_start(BackgroundThread *background, void *(*run)(void *), void *argument) {
    sigset_t usual = block_interrupts();
    int failure = pthread_create(&background->thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &usual, NULL);
    background->runs = failure == 0;
    return failure;
}

bool background_sleep(BackgroundThread *background, double seconds) {
    return !signal_wait(&background->stop, 0, false, seconds);
}

void background_stop(void *background) {
    BackgroundThread *stopped = background;
    signal_raise(&stopped->stop);
    if (stopped->runs)
        pthread_join(stopped->thread, NULL);
    stopped->runs = false;
}
