// The models of a process run on its GPUs at once, except where NVIDIA's libraries forbid that. NCCL may
// deadlock if another thread uses NCCL, or frees memory, on the same GPUs. And cublasLtDestroy waits for the
// whole GPU, which spoils another thread's capture. So a model that uses NCCL, or is ending, runs alone.
//
// The GPUs belong to the process, so this queue for them is global.
#include "runtime/cuda/state.h"

static struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    unsigned tickets, admitted;
    int holders;
    Turn held;
    CudaDevice *unfinished; // has left collectives running; only a holder of TURN_ALONE touches this
} queue = {PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

void turn_take(CudaDevice *device, Turn turn) {
    if (device->has_turn)
        return;
    pthread_mutex_lock(&queue.lock);
    unsigned ticket = queue.tickets++;
    while (ticket != queue.admitted || (queue.holders && (turn == TURN_ALONE || queue.held == TURN_ALONE)))
        pthread_cond_wait(&queue.changed, &queue.lock);
    queue.admitted++;
    queue.holders++;
    queue.held = turn;
    pthread_cond_broadcast(&queue.changed);
    pthread_mutex_unlock(&queue.lock);
    device->has_turn = true;
}

void turn_end(CudaDevice *device) {
    device->has_turn = false;
    pthread_mutex_lock(&queue.lock);
    queue.holders--;
    pthread_cond_broadcast(&queue.changed);
    pthread_mutex_unlock(&queue.lock);
}

static void enter(void *user, bool ends_team) {
    CudaDevice *device = user;
    turn_take(device, device->nccl || ends_team ? TURN_ALONE : TURN_SHARED);
    if (device->nccl) {
        if (queue.unfinished && queue.unfinished != device)
            gpus_await_ranks(queue.unfinished);
        queue.unfinished = NULL;
    }
    device->ranks[0].left_commands = false;
    // A task that threw has left its step behind.
    for (int i = 0; i < device->rank_count; i++)
        device->ranks[i].step = NULL;
}

// One task starts a training step and another waits for it. Its collectives run in between.
//
// Steps of generation run on until the user's next call, which may never come. All ranks have queued them, so
// they end by themselves, and the next model that uses NCCL waits for that.
static void leave(void *user, bool goes_on) {
    CudaDevice *device = user;
    for (int i = 0; i < device->rank_count && goes_on && device->nccl; i++)
        if (device->ranks[i].runs_ahead)
            queue.unfinished = device;
    if (!goes_on || !device->nccl || !device->ranks[0].left_commands)
        turn_end(device);
}

Gate turns_gate(CudaDevice *device) {
    return (Gate){enter, leave, device};
}
