// Walks the steps in order. A new buffer takes the tightest gap that holds it, and the arena grows only
// when there is none. If that wastes much, as when a large gradient comes last and finds only small gaps, the
// buffers are placed again in order of size.
#include "runtime/formulas.h"

#include "runtime/device.h"
#include "runtime/packing.h"

#include <stdlib.h>
#include <sys/param.h>

// Far beyond any machine, and small enough that sums over all ranks cannot overflow.
#define MAX_ARENA_BYTES (INT64_C(1) << 46)

// Placing by size is slower than the walk, so it is tried only for such a waste.
enum { LEAST_WASTE = 16 << 20, LEAST_WASTED_PERCENT = 1 };

typedef struct {
    int step, buffer;
    bool ends; // after the step, as a buffer starts before it
} BufferEvent;

typedef struct {
    Context *context;
    VEC(Range) gaps; // in order
    int64_t top, in_use, most_in_use;
} ArenaPacker;

static int compare_events(const void *left, const void *right) {
    const BufferEvent *a = left, *b = right;
    if (a->step != b->step)
        return a->step - b->step;
    return a->ends != b->ends ? a->ends - b->ends : a->buffer - b->buffer;
}

static void remove_gap(ArenaPacker *packer, Range *gap) {
    packer->gaps.count--;
    memmove(gap, gap + 1, (size_t)(packer->gaps.items + packer->gaps.count - gap) * sizeof *gap);
}

static int64_t grow(ArenaPacker *packer, int64_t start, int64_t bytes) {
    if (bytes > MAX_ARENA_BYTES - start)
        throw_error(packer->context, "the model does not fit in memory: a rank needs at least %s",
                    format_bytes(packer->context, MAX(bytes, MAX_ARENA_BYTES)));
    packer->top = start + bytes;
    return start;
}

static int64_t take(ArenaPacker *packer, int64_t bytes) {
    Range *best = NULL, *last = NULL;
    VEC_EACH (gap, &packer->gaps) {
        if (gap->length >= bytes && (!best || gap->length < best->length))
            best = gap;
        last = gap;
    }
    if (best) {
        int64_t start = best->start;
        *best = (Range){start + bytes, best->length - bytes};
        if (best->length == 0)
            remove_gap(packer, best);
        return start;
    }
    bool open_ended = last && last->start + last->length == packer->top;
    packer->gaps.count -= open_ended;
    return grow(packer, open_ended ? last->start : packer->top, bytes);
}

static void give_back(ArenaPacker *packer, Range range) {
    VEC_PUSH(packer->context, &packer->gaps, range);
    Range *first = packer->gaps.items, *gap = first + packer->gaps.count - 1;
    for (; gap > first && gap[-1].start > range.start; gap--)
        *gap = gap[-1];
    *gap = range;
    if (gap + 1 < first + packer->gaps.count && gap->start + gap->length == gap[1].start) {
        gap->length += gap[1].length;
        remove_gap(packer, gap + 1);
    }
    if (gap > first && gap[-1].start + gap[-1].length == gap->start) {
        gap[-1].length += gap->length;
        remove_gap(packer, gap);
    }
}

// Changes the offsets of the work arena if that makes it smaller.
static void place_by_size(Context *context, const Executable *executable, ArenaPacker *packer,
                          MemoryPlan *plan) {
    int64_t waste = packer->top - packer->most_in_use;
    if (waste < LEAST_WASTE || 100 * waste < LEAST_WASTED_PERCENT * packer->top)
        return;
    Slots slots = {0};
    for (int i = 0; i < executable->buffers.count; i++) {
        const Buffer *buffer = &executable->buffers.items[i];
        if (buffer->arena == ARENA_WORK && plan->bytes[i] > 0 && !buffer->inside)
            VEC_PUSH(context, &slots,
                     (Slot){i, buffer->first_step, buffer->last_step,
                            .bytes = roundup(plan->bytes[i], BUFFER_ALIGNMENT)});
    }
    int64_t top = pack_by_size(context, &slots, packer->top);
    if (top == packer->top)
        return;
    packer->top = top;
    VEC_EACH (slot, &slots)
        plan->offsets[slot->buffer] = slot->start;
}

static void raise_in_loop(Context *context, const Evaluation *evaluation, int loop, int64_t *bytes) {
    for (int i = 0; i < evaluation->executable->buffers.count; i++) {
        const Buffer *buffer = &evaluation->executable->buffers.items[i];
        bool is_used = buffer->loop == loop && !buffer->dropped &&
                       alternative_runs(context, evaluation, buffer->alternative);
        int64_t needed = is_used ? formula_value(context, evaluation, buffer->bytes) : 0;
        bytes[i] = MAX(bytes[i], needed);
    }
}

static void raise_to_fit(Context *context, const Evaluation *evaluation, int64_t *bytes) {
    raise_in_loop(context, evaluation, 0, bytes);
    for (int loop = 1; loop <= evaluation->executable->loops.count; loop++) {
        for (int index = 0; index < chunk_count(evaluation, loop);
             index += equal_chunks(evaluation, loop, index)) {
            Context *work = context_child(context);
            Evaluation chunk = evaluate_chunk(work, evaluation, loop, index);
            raise_in_loop(work, &chunk, loop, bytes);
            context_destroy(work);
        }
    }
}

static int64_t *largest_sizes(Context *context, const Evaluation *first) {
    int64_t *bytes = NEW_ARRAY(context, int64_t, first->executable->buffers.count);
    raise_to_fit(context, first, bytes);
    for (int i = 1; i < first->batching.micro_batches; i++) {
        Context *work = context_child(context);
        Evaluation evaluation = evaluate_micro_batch(work, first, i);
        raise_to_fit(work, &evaluation, bytes);
        context_destroy(work);
    }
    return bytes;
}

MemoryPlan plan_memory(Context *context, const Evaluation *evaluation, bool reuse) {
    const Executable *executable = evaluation->executable;
    int count = executable->buffers.count, event_count = 0;
    MemoryPlan plan = {NEW_ARRAY(context, int64_t, count), .bytes = largest_sizes(context, evaluation)};
    Context *work = context_child(context);
    BufferEvent *events = NEW_ARRAY(work, BufferEvent, 2 * count);
    for (int i = 0; i < count; i++) {
        const Buffer *buffer = &executable->buffers.items[i];
        if (plan.bytes[i] == 0 || buffer->inside)
            continue;
        events[event_count++] = (BufferEvent){buffer->first_step, i, false};
        if (reuse && buffer->arena == ARENA_WORK)
            events[event_count++] = (BufferEvent){buffer->last_step, i, true};
    }
    qsort(events, (size_t)event_count, sizeof *events, compare_events);
    ArenaPacker packers[ARENAS] = {0};
    for (const BufferEvent *event = events; event < events + event_count; event++) {
        ArenaPacker *packer = &packers[executable->buffers.items[event->buffer].arena];
        packer->context = work;
        int64_t bytes = plan.bytes[event->buffer];
        bytes = bytes > MAX_ARENA_BYTES ? bytes : roundup(bytes, BUFFER_ALIGNMENT);
        if (event->ends)
            give_back(packer, (Range){plan.offsets[event->buffer], bytes});
        else
            plan.offsets[event->buffer] = take(packer, bytes);
        packer->in_use += event->ends ? -bytes : bytes;
        packer->most_in_use = MAX(packer->most_in_use, packer->in_use);
    }
    place_by_size(work, executable, &packers[ARENA_WORK], &plan);
    for (int i = 0; i < count; i++) {
        const Buffer *buffer = &executable->buffers.items[i];
        if (buffer->inside)
            plan.offsets[i] =
                plan.offsets[buffer->inside - 1] + formula_value(work, evaluation, buffer->offset);
    }
    for (Arena arena = 0; arena < ARENAS; arena++)
        plan.total_bytes += plan.arena_bytes[arena] = packers[arena].top;
    context_destroy(work);
    return plan;
}
