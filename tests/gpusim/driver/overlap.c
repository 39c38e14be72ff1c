// Programmatic dependent launch. Kernels still run one after another, but a stream remembers the bytes that
// were changed by work that a GPU might not have finished. A thread may not read those before it waits, and
// may write nothing.
#include "tests/gpusim/driver/launch.h"

#include <string.h>

enum { MOST_EARLY_READS = 1 << 12, PAGE_WORDS = PAGE_BYTES / sizeof(uint64_t) };

// The compiler drops the check of a store that follows a load of the same place, so loads are looked at
// again.
typedef struct {
    const void *address;
    size_t bytes;
    uint64_t start; // up to 8 bytes
} EarlyRead;

bool gpusim_is_early, sim_has_dependents;
Overlap *sim_overlap;

static EarlyRead reads[MOST_EARLY_READS];
static int read_count;
static bool has_waited, has_started_next_early;

void sim_end_overlap(void) {
    static Overlap overlaps = OVERLAP_UNKNOWN;
    *sim_overlap = ++overlaps;
}

static Page *page_at(uintptr_t address) {
    return sim_open_page(sim_find_allocation(address), address);
}

// A byte is not 0 if it has changed.
static unsigned char *changes_of(uintptr_t address) {
    Page *page = page_at(address);
    if (!page->changes)
        page->changes = sim_resize(NULL, PAGE_BYTES);
    else if (page->changed_in != *sim_overlap)
        memset(page->changes, 0, PAGE_BYTES);
    page->changed_in = *sim_overlap;
    return page->changes;
}

void sim_note_changes(const void *page, const void *before) {
    if (!sim_has_dependents || !memcmp(page, before, PAGE_BYTES))
        return;
    uint64_t *changes = (uint64_t *)changes_of((uintptr_t)page);
    for (size_t i = 0; i < PAGE_WORDS; i++)
        changes[i] |= ((const uint64_t *)page)[i] ^ ((const uint64_t *)before)[i];
}

void sim_note_written(uintptr_t address, size_t bytes) {
    for (uintptr_t end = address + bytes; sim_has_dependents && address < end;) {
        size_t offset = address % PAGE_BYTES, rest = PAGE_BYTES - offset;
        size_t length = rest < end - address ? rest : end - address;
        memset(changes_of(address) + offset, 1, length);
        address += length;
    }
}

static uint64_t start_of(const void *address, size_t bytes) {
    uint64_t start = 0;
    memcpy(&start, address, bytes < sizeof start ? bytes : sizeof start);
    return start;
}

static _Noreturn void refuse_write(const void *address) {
    gpusim_fault(CUDA_ERROR_LAUNCH_FAILED, "it writes %p before its wait, while earlier kernels may run",
                 address);
}

void gpusim_check_early(uintptr_t address, size_t bytes, bool is_store) {
    if (!sim_find_allocation(address))
        return;
    if (is_store)
        refuse_write((const void *)address);
    if (sim_find_allocation(address)->on_host)
        gpusim_fault(CUDA_ERROR_NOT_SUPPORTED, "a read of pinned memory before the wait is not modelled");
    for (uintptr_t at = address; at < address + bytes; at++) {
        const Page *page = page_at(at);
        if (*sim_overlap == OVERLAP_UNKNOWN ||
            (page->changes && page->changed_in == *sim_overlap && page->changes[at % PAGE_BYTES]))
            gpusim_fault(
                CUDA_ERROR_LAUNCH_FAILED,
                "it reads %#lx (offset %zu of its allocation) before its wait, while earlier work may "
                "still write that",
                at, at - sim_find_allocation(at)->begin);
    }
    if (read_count < MOST_EARLY_READS)
        reads[read_count++] =
            (EarlyRead){(const void *)address, bytes, start_of((const void *)address, bytes)};
}

void sim_review_early_reads(void) {
    while (read_count > 0) {
        const EarlyRead *read = &reads[--read_count];
        if (start_of(read->address, read->bytes) != read->start)
            refuse_write(read->address);
    }
}

void sc_start_next(void) {
    has_started_next_early |= gpusim_is_early;
}

void sc_wait_for_earlier(void) {
    sim_review_early_reads();
    gpusim_is_early = false;
    has_waited = true;
}

void sim_begin_overlap(void) {
    has_waited = has_started_next_early = false;
    read_count = 0;
}

// The next kernel's wait covers only this one, and reaches further back through this one's own.
CUresult sim_settle_overlap(const Launch *launch) {
    REQUIRE(has_waited || !launch->is_dependent, CUDA_ERROR_LAUNCH_FAILED,
            "kernel %s is a dependent launch, but no thread waits", launch->name);
    if (!has_started_next_early)
        sim_end_overlap();
    return CUDA_SUCCESS;
}
