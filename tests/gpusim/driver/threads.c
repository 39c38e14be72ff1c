// A kernel's threads, as fibers. Blocks run one at a time. In a block, each warp runs alone up to the
// next barrier, and in a warp, each lane up to the next exchange.
#include "tests/gpusim/driver/launch.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

enum { WARP_LANES = 32 };

typedef enum { READY, AT_EXCHANGE, AT_BARRIER, FINISHED } ThreadState;

// Where a fiber, or the scheduler, goes on.
typedef struct {
    void *stack, *frame, *instruction;
} Resumption;

// A fiber serves one thread after another, so a kernel without barriers needs only one.
typedef struct {
    Resumption resume;
    uintptr_t stack;
    bool started;
} Fiber;

typedef struct {
    Fiber *fiber;
    GpusimIndex index;
    ThreadState state;
    bool is_early;
    // Of the barrier or exchange that it waits at:
    int line;
    unsigned mask;
    const char *operation;
    unsigned long long offered;
    const unsigned long long *received;
} Thread;

GpusimIndex threadIdx, blockIdx, blockDim, gridDim;
uintptr_t gpusim_stack;

static const size_t ALL_STACKS_BYTES = (size_t)MAX_BLOCK_THREADS * STACK_BYTES;
static uintptr_t stacks;
static Fiber fibers[MAX_BLOCK_THREADS], *idle_fibers[MAX_BLOCK_THREADS];
static int idle_count;
static Resumption scheduler;

static const Launch *running;
static bool descending;
static Thread threads[MAX_BLOCK_THREADS], *current;
static int thread_count;
static CUresult fault;

// Unlike swapcontext, this makes no system call. Unlike longjmp, it is no call that never returns, so the
// processor still predicts the returns of lanes that run the same code.
__attribute__((noipa)) static void switch_to(Resumption *own, const Resumption *other) {
    __asm__ volatile("lea 1f(%%rip), %%rax\n"
                     "mov %%rsp, (%0); mov %%rbp, 8(%0); mov %%rax, 16(%0)\n"
                     "mov (%1), %%rsp; mov 8(%1), %%rbp; jmp *16(%1)\n"
                     "1:"
                     : "+D"(own), "+S"(other)
                     :
                     : "rax", "rbx", "rcx", "rdx", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15",
                       "memory");
}

static void make_current(Thread *thread) {
    current = thread;
    threadIdx = thread->index;
    gpusim_is_early = thread->is_early;
    gpusim_stack = thread->fiber->stack;
}

// A lane that waits hands over to the next itself, if that has begun and is ready.
static void yield(ThreadState state) {
    Resumption *own = &current->fiber->resume;
    if (gpusim_is_early)
        sim_review_early_reads();
    current->is_early = gpusim_is_early;
    current->state = state;
    ptrdiff_t index = current - threads, next = index + (descending ? -1 : 1);
    bool hands_over = state != FINISHED && next >= 0 && next < thread_count &&
                      next / WARP_LANES == index / WARP_LANES && threads[next].state == READY &&
                      threads[next].fiber;
    if (hands_over)
        make_current(&threads[next]);
    switch_to(own, hands_over ? &current->fiber->resume : &scheduler);
}

static void serve_threads(void) {
    for (;;) {
        running->entry->call(running->entry->kernel, running->arguments);
        yield(FINISHED);
    }
}

static void start_fiber(Fiber *fiber) {
    mprotect((void *)fiber->stack, PAGE_BYTES, PROT_NONE);
    fiber->started = true;
    // Stacks of equal size would compete for the same cache sets.
    size_t stagger = (size_t)(fiber - fibers) % 64 * 448;
    // As after a call, the stack's top is a null return address below an aligned one.
    void **top = (void **)(fiber->stack + STACK_BYTES - stagger) - 1;
    *top = NULL;
    fiber->resume = (Resumption){top, NULL, (void *)(uintptr_t)serve_threads};
}

static CUresult run_thread(Thread *thread) {
    if (!thread->fiber)
        thread->fiber = idle_fibers[--idle_count];
    if (!thread->fiber->started)
        start_fiber(thread->fiber);
    make_current(thread);
    switch_to(&scheduler, &thread->fiber->resume);
    if (current->state == FINISHED) {
        idle_fibers[idle_count++] = current->fiber;
        current->fiber = NULL;
    }
    return fault;
}

// Also abandons the fibers of a launch that faulted.
static void reset_fibers(void) {
    madvise(SHADOW_OF(stacks), ALL_STACKS_BYTES / 8, MADV_DONTNEED);
    for (idle_count = 0; idle_count < MAX_BLOCK_THREADS; idle_count++) {
        fibers[idle_count] = (Fiber){.stack = stacks + (size_t)idle_count * STACK_BYTES};
        idle_fibers[idle_count] = &fibers[idle_count];
    }
}

static CUresult create_fibers(void) {
    const int access = PROT_READ | PROT_WRITE, flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    void *memory = mmap(NULL, ALL_STACKS_BYTES + STACK_BYTES, access, flags, -1, 0);
    REQUIRE(memory != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY, "cannot map the threads' stacks: %m");
    uintptr_t aligned = ((uintptr_t)memory / STACK_BYTES + 1) * STACK_BYTES;
    madvise(memory, ALL_STACKS_BYTES + STACK_BYTES, MADV_NOHUGEPAGE);
    memory = mmap(SHADOW_OF(aligned), ALL_STACKS_BYTES / 8, access, flags | MAP_FIXED_NOREPLACE, -1, 0);
    REQUIRE(memory != MAP_FAILED || errno == EEXIST, CUDA_ERROR_OUT_OF_MEMORY, "cannot map the shadow: %m");
    stacks = aligned;
    reset_fibers();
    return CUDA_SUCCESS;
}

static void report_thread(const Thread *thread, const char *problem) {
    sim_report("kernel %s, block (%u,%u,%u), thread (%u,%u,%u): %s", running->name, blockIdx.x, blockIdx.y,
               blockIdx.z, thread->index.x, thread->index.y, thread->index.z, problem);
}

void gpusim_fault(CUresult status, const char *format, ...) {
    char problem[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(problem, sizeof problem, format, arguments);
    va_end(arguments);
    report_thread(current, problem);
    fault = status;
    switch_to(&current->fiber->resume, &scheduler);
    __builtin_unreachable();
}

static CUresult report_divergence(const Thread *waiting, const Thread *other) {
    char problem[256], elsewhere[64] = "has returned";
    if (other->state != FINISHED)
        snprintf(elsewhere, sizeof elsewhere, "is at %s on line %d", other->operation, other->line);
    snprintf(problem, sizeof problem, "divergent %s on line %d: thread %td %s", waiting->operation,
             waiting->line, other - threads, elsewhere);
    report_thread(waiting, problem);
    return CUDA_ERROR_LAUNCH_FAILED;
}

float gpusim_mma_gain(void) {
    if (sim_settings.fault == FAULT_MMA_CRASHES)
        gpusim_fault(CUDA_ERROR_ILLEGAL_ADDRESS, "a tensor core has crashed, as GPUSIM_FAULT asks");
    return sim_settings.fault == FAULT_MMA_WRONG && gpusim_lane() == 0 ? 0 : 1;
}

int gpusim_lane(void) {
    return (int)((size_t)(current - threads) % WARP_LANES);
}

void gpusim_block_barrier(int line) {
    current->operation = "__syncthreads";
    current->line = line;
    yield(AT_BARRIER);
}

const unsigned long long *gpusim_warp_exchange(const char *operation, unsigned mask, unsigned long long value,
                                               int line) {
    if (!(mask >> gpusim_lane() & 1))
        gpusim_fault(CUDA_ERROR_LAUNCH_FAILED, "the mask of %s on line %d lacks its caller", operation, line);
    current->operation = operation;
    current->mask = mask;
    current->offered = value;
    current->line = line;
    yield(AT_EXCHANGE);
    return current->received;
}

// A lane of the waiter's mask that has neither returned nor come to the same exchange.
static const Thread *find_straggler(const Thread *warp, int lanes, const Thread *waiter) {
    for (int lane = 0; lane < lanes; lane++) {
        const Thread *other = &warp[lane];
        if (waiter->mask >> lane & 1 && other->state != FINISHED &&
            (other->state != AT_EXCHANGE || other->mask != waiter->mask ||
             other->operation != waiter->operation))
            return other;
    }
    return NULL;
}

static void complete_exchange(Thread *warp, int lanes, unsigned mask, unsigned long long *values) {
    for (int lane = 0; lane < WARP_LANES; lane++) {
        values[lane] = ~0ULL;
        if (lane < lanes && mask >> lane & 1 && warp[lane].state == AT_EXCHANGE) {
            values[lane] = warp[lane].offered;
            warp[lane].received = values;
            warp[lane].state = READY;
        }
    }
}

static int in_order(int i, int count) {
    return descending ? count - 1 - i : i;
}

static CUresult run_warp(Thread *warp, int lanes) {
    static unsigned long long exchanged[WARP_LANES][WARP_LANES];
    for (;;) {
        for (int i = 0; i < lanes; i++)
            if (warp[in_order(i, lanes)].state == READY)
                PASS_ON(run_thread(&warp[in_order(i, lanes)]));
        const Thread *stuck = NULL;
        bool progress = false;
        for (int lane = 0; lane < lanes; lane++) {
            if (warp[lane].state != AT_EXCHANGE)
                continue;
            if (find_straggler(warp, lanes, &warp[lane])) {
                stuck = &warp[lane];
            } else {
                complete_exchange(warp, lanes, warp[lane].mask, exchanged[lane]);
                progress = true;
            }
        }
        if (!progress)
            return stuck ? report_divergence(stuck, find_straggler(warp, lanes, stuck)) : CUDA_SUCCESS;
    }
}

static CUresult run_block(void) {
    sim_begin_block();
    for (int i = 0; i < thread_count; i++)
        threads[i].is_early = running->is_dependent && !descending;
    int warps = (thread_count + WARP_LANES - 1) / WARP_LANES;
    for (;;) {
        for (int i = 0; i < thread_count; i++)
            threads[i].state = READY;
        for (int i = 0; i < warps; i++) {
            int first = in_order(i, warps) * WARP_LANES, rest = thread_count - first;
            PASS_ON(run_warp(&threads[first], rest < WARP_LANES ? rest : WARP_LANES));
        }
        const Thread *waiter = threads, *end = threads + thread_count;
        while (waiter < end && waiter->state != AT_BARRIER)
            waiter++;
        if (waiter == end)
            return CUDA_SUCCESS;
        for (const Thread *other = threads; other < end; other++)
            if (other->state != AT_BARRIER || other->line != waiter->line)
                return report_divergence(waiter, other);
    }
}

static GpusimIndex index_in(GpusimIndex size, uint64_t linear) {
    return (GpusimIndex){linear % size.x, linear / size.x % size.y, linear / size.x / size.y};
}

CUresult sim_run_grid(const Launch *launch, bool in_descending_order) {
    if (!stacks)
        PASS_ON(create_fibers());
    running = launch;
    descending = in_descending_order;
    fault = CUDA_SUCCESS;
    gridDim = launch->grid;
    blockDim = launch->block;
    thread_count = (int)(blockDim.x * blockDim.y * blockDim.z);
    for (int i = 0; i < thread_count; i++)
        threads[i] = (Thread){.index = index_in(blockDim, i)};
    uint64_t blocks = (uint64_t)gridDim.x * gridDim.y * gridDim.z;
    CUresult status = CUDA_SUCCESS;
    for (uint64_t i = 0; i < blocks && !status; i++) {
        blockIdx = index_in(gridDim, descending ? blocks - 1 - i : i);
        status = run_block();
    }
    if (status)
        reset_fibers();
    running = NULL;
    return status;
}
