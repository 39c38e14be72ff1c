// Device and pinned memory. Addresses are never reused, and device memory is mapped only while the
// simulator works on it, so that the host faults on it.
#include "tests/gpusim/driver/sim.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static const size_t SPACE_BYTES = 1UL << 42, GAP_BYTES = 1 << 20;
// Allocations have the documented alignment and no more.
static const size_t ALIGNMENT = 256;

static uintptr_t space, next_free;
static Allocation **allocations; // by address
static size_t allocation_count;
static Allocation **opened;
static size_t opened_count;
static struct sigaction previous_action;

static void explain_fault(int signal, siginfo_t *fault, void *unused) {
    (void)unused;
    static const char message[] =
        "gpusim: the host touched device memory, or pinned memory that it does not own\n";
    if ((uintptr_t)fault->si_addr - space < SPACE_BYTES)
        (void)!write(STDERR_FILENO, message, sizeof message - 1);
    // The instruction faults again, into the previous handler.
    sigaction(signal, &previous_action, NULL);
}

static void *reserve(uintptr_t address, size_t bytes) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (address ? MAP_FIXED : 0);
    return mmap((void *)address, bytes, PROT_NONE, flags, -1, 0);
}

CUresult sim_reserve_address_space(void) {
    void *reserved = reserve(0, SPACE_BYTES);
    REQUIRE(reserved != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY, "cannot reserve address space: %m");
    next_free = space = (uintptr_t)reserved;
    struct sigaction action = {.sa_sigaction = explain_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    sigaction(SIGSEGV, &action, &previous_action);
    return CUDA_SUCCESS;
}

static uintptr_t mapping_of(const Allocation *allocation) {
    return allocation->begin - ALIGNMENT;
}

static size_t mapped_bytes(const Allocation *allocation) {
    return (allocation->end - mapping_of(allocation) + PAGE_BYTES - 1) / PAGE_BYTES * PAGE_BYTES;
}

static void protect(const Allocation *allocation, int protection) {
    if (mprotect((void *)mapping_of(allocation), mapped_bytes(allocation), protection)) {
        sim_report("the host cannot map %zu bytes: %m", mapped_bytes(allocation));
        abort();
    }
}

Allocation *sim_find_allocation(uintptr_t address) {
    if (address < space || address >= next_free)
        return NULL;
    size_t low = 0, high = allocation_count;
    while (high - low > 1) {
        size_t middle = (low + high) / 2;
        if (address < mapping_of(allocations[middle]) - GAP_BYTES)
            high = middle;
        else
            low = middle;
    }
    return allocations[low];
}

const char *sim_range_problem(CUcontext context, uintptr_t address, size_t bytes) {
    static char phrase[200];
    const Allocation *allocation = sim_find_allocation(address);
    if (!allocation)
        return address < PAGE_BYTES ? "a null pointer" : "host memory";
    if (allocation->freed)
        return "freed memory";
    if (allocation->on_host && context)
        return "pinned host memory";
    if (!allocation->on_host && allocation->context != context)
        snprintf(phrase, sizeof phrase, "memory of device %d, not of %s", allocation->context->device,
                 context ? "the device in use" : "the host");
    else if (address < allocation->begin || address > allocation->end || bytes > allocation->end - address)
        snprintf(phrase, sizeof phrase, "out of range: %zu bytes at offset %ld of an allocation of %zu",
                 bytes, (long)(address - allocation->begin), allocation->end - allocation->begin);
    else
        return NULL;
    return phrase;
}

CUresult sim_check_range(CUcontext context, const char *role, uintptr_t address, size_t bytes) {
    const char *problem = sim_range_problem(context, address, bytes);
    REQUIRE(!problem, CUDA_ERROR_INVALID_VALUE, "%s is %s", role, problem);
    return CUDA_SUCCESS;
}

// Poisoning a page at its first use keeps large, idle allocations free.
Page *sim_open_page(Allocation *allocation, uintptr_t address) {
    if (!allocation->open) {
        protect(allocation, PROT_READ | PROT_WRITE);
        allocation->open = true;
        opened[opened_count++] = allocation;
    }
    Page *page = &allocation->pages[(address - mapping_of(allocation)) / PAGE_BYTES];
    if (!page->poisoned)
        memset((void *)(address - address % PAGE_BYTES), POISON, PAGE_BYTES);
    page->poisoned = true;
    return page;
}

CUresult sim_open_range(CUcontext context, const char *role, uintptr_t address, size_t bytes) {
    if (sim_check_range(context, role, address, bytes))
        return CUDA_ERROR_ILLEGAL_ADDRESS;
    Allocation *allocation = sim_find_allocation(address);
    if (!allocation->on_host)
        for (uintptr_t page = address - address % PAGE_BYTES; page < address + bytes; page += PAGE_BYTES)
            sim_open_page(allocation, page);
    return CUDA_SUCCESS;
}

void sim_close_memory(void) {
    while (opened_count) {
        Allocation *allocation = opened[--opened_count];
        protect(allocation, PROT_NONE);
        allocation->open = false;
    }
}

static CUresult add_allocation(size_t bytes, bool on_host, Allocation **added) {
    PASS_ON(sim_check_unsafe_call());
    REQUIRE(bytes, CUDA_ERROR_INVALID_VALUE, "cannot allocate 0 bytes");
    if (bytes > SPACE_BYTES || next_free + bytes + 3 * GAP_BYTES > space + SPACE_BYTES ||
        (!on_host && bytes > sim_settings.memory - sim_current->allocated))
        return CUDA_ERROR_OUT_OF_MEMORY;
    uintptr_t begin = next_free + GAP_BYTES + ALIGNMENT;
    Allocation allocation = {
        .begin = begin, .end = begin + bytes, .context = sim_current, .on_host = on_host};
    next_free += mapped_bytes(&allocation) + 2 * GAP_BYTES;
    allocations = sim_resize(allocations, ++allocation_count * sizeof *allocations);
    opened = sim_resize(opened, allocation_count * sizeof *opened);
    *added = allocations[allocation_count - 1] = sim_copy(&allocation, sizeof allocation);
    return CUDA_SUCCESS;
}

static void release(Allocation *allocation) {
    reserve(mapping_of(allocation), mapped_bytes(allocation));
    for (size_t i = 0; allocation->pages && i < mapped_bytes(allocation) / PAGE_BYTES; i++)
        free(allocation->pages[i].changes);
    free(allocation->pages);
    allocation->pages = NULL;
    allocation->freed = true;
    if (!allocation->on_host)
        allocation->context->allocated -= allocation->end - allocation->begin;
}

static CUresult free_allocation(uintptr_t address, bool on_host) {
    PASS_ON(sim_check_unsafe_call());
    if (!address)
        return CUDA_SUCCESS;
    PASS_ON(sim_check_range(on_host ? NULL : sim_current, "the pointer", address, 0));
    Allocation *allocation = sim_find_allocation(address);
    REQUIRE(address == allocation->begin, CUDA_ERROR_INVALID_VALUE,
            "the pointer does not start an allocation");
    // Freeing waits for the device, and so can hang behind a collective.
    PASS_ON(sim_synchronize_context(sim_current));
    release(allocation);
    return CUDA_SUCCESS;
}

void sim_free_memory_of(CUcontext context) {
    for (size_t i = 0; i < allocation_count; i++)
        if (allocations[i]->context == context && !allocations[i]->freed)
            release(allocations[i]);
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
    CONTEXT_CALL;
    Allocation *allocation;
    PASS_ON(add_allocation(bytes, false, &allocation));
    allocation->pages = sim_resize(NULL, (mapped_bytes(allocation) / PAGE_BYTES + 1) * sizeof(Page));
    sim_current->allocated += bytes;
    *address = allocation->begin;
    return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **address, size_t bytes, unsigned flags) {
    CONTEXT_CALL;
    const unsigned known =
        CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_WRITECOMBINED | CU_MEMHOSTALLOC_DEVICEMAP;
    REQUIRE(!(flags & ~known), CUDA_ERROR_NOT_SUPPORTED, "flags %#x are not modelled", flags);
    Allocation *allocation;
    PASS_ON(add_allocation(bytes, true, &allocation));
    allocation->is_mapped = flags & CU_MEMHOSTALLOC_DEVICEMAP;
    protect(allocation, PROT_READ | PROT_WRITE);
    *address = memset((void *)allocation->begin, POISON, bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
    CONTEXT_CALL;
    return free_allocation(address, false);
}

CUresult cuMemFreeHost(void *address) {
    CONTEXT_CALL;
    return free_allocation((uintptr_t)address, true);
}

CUresult cuMemGetInfo(size_t *available, size_t *total) {
    CONTEXT_CALL;
    *total = sim_settings.memory;
    *available = *total - sim_current->allocated;
    return CUDA_SUCCESS;
}
