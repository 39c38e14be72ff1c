// Moves a routine's inputs and results through pinned memory, so that the host waits only once, at its end.
//
// The next inputs cannot go straight to their buffers, which the running routine still uses. So they wait in
// spare device memory, which a stream of their own fills meanwhile.
#include "runtime/cuda/state.h"

#include <sys/param.h>

// The spare memory comes out of what is reserved for the libraries, and takes at most an eighth of that.
enum { LEAST_BYTES = 16 << 10, SPARE_SHARE = 128 };

// Sizes that creep up, as a sequence's do, need few allocations.
static int64_t rounded_capacity(int64_t bytes) {
    int64_t capacity = LEAST_BYTES;
    while (capacity < bytes)
        capacity *= 2;
    return capacity;
}

// Where the system will pin no more, the area stays empty, and transfers take the plain way.
static bool pin(CudaRank *rank, PinnedArea *area, int64_t bytes) {
    *area = (PinnedArea){.owner = area->owner, .copies = {area->copies.items, 0, area->copies.capacity}};
    area->memory = memory_pin(rank, context_renew(rank->context, &area->owner), bytes);
    area->capacity = area->memory ? bytes : 0;
    return area->memory != NULL;
}

static void empty(PinnedArea *area) {
    area->used = area->copies.count = 0;
}

static void close_copy_stream(void *resource) {
    CudaRank *rank = resource;
    rank_settle(rank);
    rank->device->driver->cuStreamSynchronize(rank->transit.copy_stream);
    rank->device->driver->cuStreamDestroy(rank->transit.copy_stream);
    rank->transit.copy_stream = NULL;
}

static void reserve_spare(CudaRank *rank, int64_t bytes) {
    Transit *transit = &rank->transit;
    if (!pin(rank, &transit->held, bytes))
        return;
    Context *owner = transit->held.owner;
    transit->spare = memory_allocate(rank, owner, bytes);
    transit->spare_filled = rank_create_event(rank, owner);
    transit->spare_emptied = rank_create_event(rank, owner);
    CUDA_CALL(rank, cuStreamCreate, &transit->copy_stream, CU_STREAM_NON_BLOCKING);
    defer(owner, close_copy_stream, rank);
}

void transit_reserve(CudaRank *rank, TransitNeeds needs) {
    const CudaDevice *device = rank->device;
    Transit *transit = &rank->transit;
    transit->can_hold = transit->is_holding = false;
    empty(&transit->held);
    empty(&transit->results);
    if (MIN(needs.inputs, MOST_TRANSIT_BYTES) > transit->inputs.capacity)
        pin(rank, &transit->inputs, rounded_capacity(MIN(needs.inputs, MOST_TRANSIT_BYTES)));
    if (needs.results > transit->results.capacity)
        pin(rank, &transit->results, rounded_capacity(needs.results));
    int64_t most_spare = MIN((int64_t)rank->gpu->facts.bytes / SPARE_SHARE, MOST_TRANSIT_BYTES) /
                         howmany(device->rank_count, device->gpu_count);
    if (!needs.holds_inputs || needs.inputs > most_spare)
        return;
    if (needs.inputs > transit->held.capacity || !transit->copy_stream)
        reserve_spare(rank, needs.inputs);
    transit->can_hold = transit->copy_stream != NULL;
}

static bool has_room(const PinnedArea *area, int64_t bytes) {
    return bytes <= area->capacity - area->used;
}

// Gives the offset of the room in the area.
static int64_t take_room(PinnedArea *area, int64_t bytes) {
    int64_t offset = area->used;
    area->used = MIN(roundup(offset + bytes, BUFFER_ALIGNMENT), area->capacity);
    return offset;
}

void transit_note_commands(CudaRank *rank) {
    rank->left_commands = rank->transit.follows_commands = true;
    empty(&rank->transit.results);
}

void transit_note_idle(CudaRank *rank) {
    rank->left_commands = rank->runs_ahead = false;
    rank->transit.follows_commands = rank->transit.awaits_results = false;
    empty(&rank->transit.inputs);
}

static void hold(CudaRank *rank, DevicePointer destination, const void *source, int64_t bytes) {
    PinnedArea *held = &rank->transit.held;
    if (!has_room(held, bytes))
        rank_fail(rank, "copying the next batch", "it is larger than planned, which is a fault of shardc");
    int64_t offset = take_room(held, bytes);
    memcpy(held->memory + offset, source, (size_t)bytes);
    // A large input comes in chunks.
    VEC_EACH (copy, &held->copies) {
        if (copy->offset + copy->bytes == offset &&
            copy->address + (DevicePointer)copy->bytes == destination) {
            copy->bytes += bytes;
            return;
        }
    }
    VEC_PUSH(rank->context, &held->copies, (PinnedCopy){destination, offset, bytes});
}

bool transit_upload(CudaRank *rank, DevicePointer destination, const void *source, int64_t bytes) {
    Transit *transit = &rank->transit;
    if (transit->is_holding) {
        hold(rank, destination, source, bytes);
        return true;
    }
    empty(&transit->results);
    if (bytes > transit->inputs.capacity)
        return false;
    // Commands may have left a collective on the other stream.
    if (transit->follows_commands || !has_room(&transit->inputs, bytes))
        rank_wait(rank);
    void *pinned = transit->inputs.memory + take_room(&transit->inputs, bytes);
    memcpy(pinned, source, (size_t)bytes);
    CUDA_CALL(rank, cuMemcpyHtoDAsync, destination, pinned, (size_t)bytes, rank->stream);
    return true;
}

// The first stream waits for the copy, so that the routine's one wait also frees the pinned memory.
static void send_held(CudaRank *rank) {
    Transit *transit = &rank->transit;
    if (transit->held.used == 0)
        return;
    CUDA_CALL(rank, cuStreamWaitEvent, transit->copy_stream, transit->spare_emptied, 0);
    CUDA_CALL(rank, cuMemcpyHtoDAsync, transit->spare, transit->held.memory, (size_t)transit->held.used,
              transit->copy_stream);
    CUDA_CALL(rank, cuEventRecord, transit->spare_filled, transit->copy_stream);
    CUDA_CALL(rank, cuStreamWaitEvent, rank->stream, transit->spare_filled, 0);
}

void transit_hold_uploads(CudaRank *rank, void (*upload)(Context *, void *), void *argument) {
    Transit *transit = &rank->transit;
    empty(&transit->held);
    if (!transit->can_hold)
        return;
    transit->is_holding = true;
    Status status = context_try(rank->context, upload, argument);
    transit->is_holding = false;
    if (status != STATUS_OK) {
        empty(&transit->held);
        throw_message(rank->context, status, context_message(rank->context));
    }
    send_held(rank);
}

bool transit_apply_uploads(CudaRank *rank) {
    Transit *transit = &rank->transit;
    if (transit->held.copies.count == 0)
        return false;
    if (transit->follows_commands)
        rank_wait(rank);
    empty(&transit->results);
    VEC_EACH (copy, &transit->held.copies)
        CUDA_CALL(rank, cuMemcpyDtoDAsync, copy->address, transit->spare + (DevicePointer)copy->offset,
                  (size_t)copy->bytes, rank->stream);
    CUDA_CALL(rank, cuEventRecord, transit->spare_emptied, rank->stream);
    empty(&transit->held);
    return true;
}

void transit_expect(CudaRank *rank, DevicePointer source, int64_t bytes) {
    PinnedArea *results = &rank->transit.results;
    if (bytes == 0 || !has_room(results, bytes))
        return;
    int64_t offset = take_room(results, bytes);
    CUDA_CALL(rank, cuMemcpyDtoHAsync, results->memory + offset, source, (size_t)bytes, rank->stream);
    rank->transit.awaits_results = true;
    VEC_PUSH(rank->context, &results->copies, (PinnedCopy){source, offset, bytes});
}

bool transit_download(CudaRank *rank, void *destination, DevicePointer source, int64_t bytes) {
    const PinnedArea *results = &rank->transit.results;
    VEC_EACH (copy, &results->copies) {
        if (source < copy->address || (int64_t)(source - copy->address) + bytes > copy->bytes)
            continue;
        if (rank->transit.awaits_results)
            rank_wait(rank);
        memcpy(destination, results->memory + copy->offset + (source - copy->address), (size_t)bytes);
        return true;
    }
    return false;
}
