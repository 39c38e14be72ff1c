// What a kernel may touch, and the record of the pages it did touch, which lets it run twice.
#include "tests/gpusim/driver/launch.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_SHARED_ARRAYS = 128, SHARED_SLOT_BYTES = 256 * 1024 + MAX_STATIC_SHARED_BYTES };

typedef struct {
    const void *site;
    const char *name;
    char *memory; // in the middle of its slot, so that an overrun lands in no other array
    size_t bytes;
    uint64_t block; // the last one that it was poisoned for
} SharedArray;

// The compiler drops the check of a store that follows a load of the same place, so every page that is
// touched counts as written.
typedef struct {
    unsigned char *page;
    unsigned char *saved; // its first contents, and after the first run, that run's
} TouchedPage;

Span gpusim_allowed[ALLOWED_SLOTS];

static const Launch *running;
static uint32_t launch_number;
static uint64_t block_number;
static TouchedPage *touched;
static size_t touched_count, touched_capacity;
static SharedArray shared_arrays[MAX_SHARED_ARRAYS];
static int shared_count;
static size_t shared_bytes;
static _Alignas(PAGE_BYTES) char shared_slots[MAX_SHARED_ARRAYS][SHARED_SLOT_BYTES];

void sim_begin_block(void) {
    block_number++;
}

static void *shared_array(const void *site, const char *name, size_t bytes, size_t alignment,
                          bool is_static) {
    int slot = 0;
    while (slot < shared_count && shared_arrays[slot].site != site)
        slot++;
    if (slot == shared_count) {
        shared_bytes += is_static ? bytes : 0;
        if (shared_bytes > MAX_STATIC_SHARED_BYTES || slot == MAX_SHARED_ARRAYS)
            gpusim_fault(CUDA_ERROR_LAUNCH_FAILED, "shared array '%s' exceeds %d bytes or %d arrays in all",
                         name, MAX_STATIC_SHARED_BYTES, MAX_SHARED_ARRAYS);
        if (shared_bytes + running->dynamic_shared_bytes > running->most_shared_bytes)
            gpusim_fault(CUDA_ERROR_LAUNCH_FAILED,
                         "with '%s', static and dynamic shared memory exceed %u bytes", name,
                         running->most_shared_bytes);
        char *memory = shared_slots[slot] + MAX_STATIC_SHARED_BYTES / 2 + alignment;
        shared_arrays[shared_count++] = (SharedArray){site, name, memory, bytes, 0};
    }
    SharedArray *array = &shared_arrays[slot];
    if (array->block != block_number)
        memset(array->memory, POISON, bytes);
    array->block = block_number;
    return array->memory;
}

void *gpusim_shared_array(const void *site, const char *name, unsigned long bytes, unsigned long alignment) {
    return shared_array(site, name, bytes, alignment, true);
}

void *gpusim_dynamic_shared(const char *name) {
    return shared_array(running, name, running->dynamic_shared_bytes, 16, false);
}

static Span check_shared(uintptr_t address, size_t bytes) {
    size_t slot = (address - (uintptr_t)shared_slots) / SHARED_SLOT_BYTES;
    const SharedArray *array = &shared_arrays[slot];
    uintptr_t begin = (uintptr_t)array->memory;
    if (address < begin || address + bytes > begin + array->bytes)
        gpusim_fault(CUDA_ERROR_ILLEGAL_ADDRESS,
                     "%zu bytes at offset %ld are outside shared array '%s' of %zu", bytes,
                     (long)(address - begin), array->name, array->bytes);
    return (Span){begin, begin + array->bytes};
}

static void save_page(Allocation *allocation, uintptr_t address) {
    Page *page = sim_open_page(allocation, address);
    if (page->saved_by == launch_number)
        return;
    page->saved_by = launch_number;
    if (touched_count == touched_capacity) {
        touched_capacity = 2 * touched_capacity + 64;
        touched = sim_resize(touched, touched_capacity * sizeof *touched);
    }
    touched[touched_count++] = (TouchedPage){(unsigned char *)address, sim_copy((void *)address, PAGE_BYTES)};
}

static Span check_global(uintptr_t address, size_t bytes) {
    Allocation *allocation = sim_find_allocation(address);
    bool is_mapped = allocation && allocation->is_mapped;
    const char *problem = sim_range_problem(is_mapped ? NULL : running->context, address, bytes);
    if (problem || !allocation)
        gpusim_fault(CUDA_ERROR_ILLEGAL_ADDRESS, "address %#lx is %s", address, problem);
    // The host may be using other bytes of the page, so it is not restored for the second run.
    if (is_mapped)
        return (Span){allocation->begin, allocation->end};
    uintptr_t begin = address - address % PAGE_BYTES, end = begin;
    for (; end < address + bytes; end += PAGE_BYTES)
        save_page(allocation, end);
    return (Span){begin > allocation->begin ? begin : allocation->begin,
                  end < allocation->end ? end : allocation->end};
}

void gpusim_check_access(uintptr_t address, size_t bytes) {
    Span *allowed = &gpusim_allowed[address / PAGE_BYTES % ALLOWED_SLOTS];
    if (address - (uintptr_t)shared_slots < (size_t)shared_count * SHARED_SLOT_BYTES)
        *allowed = check_shared(address, bytes);
    else if (address >= running->image.begin && address < running->image.end)
        *allowed = running->image;
    else
        *allowed = check_global(address, bytes);
}

static void swap_with_saved(const TouchedPage *entry) {
    unsigned char result[PAGE_BYTES];
    memcpy(result, entry->page, PAGE_BYTES);
    memcpy(entry->page, entry->saved, PAGE_BYTES);
    memcpy(entry->saved, result, PAGE_BYTES);
}

static CUresult compare_with_saved(const TouchedPage *entry) {
    if (!memcmp(entry->page, entry->saved, PAGE_BYTES))
        return CUDA_SUCCESS;
    size_t offset = 0;
    while (entry->page[offset] == entry->saved[offset])
        offset++;
    uintptr_t address = (uintptr_t)entry->page + offset;
    sim_report(
        "kernel %s has a race: its result at %#lx (offset %zu of its allocation) depends on the order of "
        "its threads",
        running->name, address, address - sim_find_allocation(address)->begin);
    return CUDA_ERROR_LAUNCH_FAILED;
}

static CUresult run_both_orders(void) {
    sim_begin_overlap();
    PASS_ON(sim_run_grid(running, false));
    PASS_ON(sim_settle_overlap(running));
    for (size_t i = 0; i < touched_count; i++) {
        sim_note_changes(touched[i].page, touched[i].saved);
        swap_with_saved(&touched[i]);
    }
    PASS_ON(sim_run_grid(running, true));
    for (size_t i = 0; i < touched_count; i++)
        PASS_ON(compare_with_saved(&touched[i]));
    return CUDA_SUCCESS;
}

CUresult sim_run_launch(const Launch *launch) {
    running = launch;
    launch_number++;
    shared_count = 0;
    shared_bytes = 0;
    memset(gpusim_allowed, 0, sizeof gpusim_allowed);
    CUresult status = run_both_orders();
    while (touched_count)
        free(touched[--touched_count].saved);
    running = NULL;
    return status;
}
