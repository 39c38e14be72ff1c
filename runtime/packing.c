// A segment tree over the steps holds the addresses that are taken. Neighbours join into one range, so a
// slot passes the activations of all earlier layers in a few moves.
#include "runtime/packing.h"

#include "runtime/io/tensors.h"

#include <stdlib.h>
#include <sys/param.h>

// In order, and none touches another.
typedef VEC(Range) Ranges;

// What is taken during a node's steps. What its ancestors hold throughout is left to them.
typedef struct {
    Ranges throughout, sometimes;
} Node;

// The nodes of one lifetime: those that tile it, and those above its two ends.
typedef struct {
    VEC(Node *) tiles, above;
} Lifetime;

typedef struct {
    const Range *next, *end;
} Cursor;

typedef struct {
    Context *context;
    Node *nodes; // the root is 1, and the children of n are 2n and 2n + 1
    int leaves;
    Lifetime lifetime;
    VEC(Cursor) cursors;
} Packer;

static int64_t end_of(Range range) {
    return range.start + range.length;
}

static int compare_sizes(const void *left, const void *right) {
    const Slot *a = left, *b = right;
    return a->bytes != b->bytes ? (a->bytes < b->bytes) - (a->bytes > b->bytes) : a->buffer - b->buffer;
}

static void find_lifetime(Packer *packer, const Slot *slot) {
    Lifetime *lifetime = &packer->lifetime;
    int first = packer->leaves + slot->first_step + 1, last = packer->leaves + slot->last_step + 1;
    lifetime->tiles.count = lifetime->above.count = 0;
    for (int from = first, to = last + 1; from < to; from /= 2, to /= 2) {
        if (from % 2)
            VEC_PUSH(packer->context, &lifetime->tiles, &packer->nodes[from++]);
        if (to % 2)
            VEC_PUSH(packer->context, &lifetime->tiles, &packer->nodes[--to]);
    }
    for (first /= 2, last /= 2; first > 0; first /= 2, last /= 2) {
        VEC_PUSH(packer->context, &lifetime->above, &packer->nodes[first]);
        if (last != first)
            VEC_PUSH(packer->context, &lifetime->above, &packer->nodes[last]);
    }
}

static void add_cursor(Packer *packer, const Ranges *taken) {
    if (taken->count)
        VEC_PUSH(packer->context, &packer->cursors, (Cursor){taken->items, taken->items + taken->count});
}

static int64_t lowest_free(Packer *packer, int64_t bytes) {
    packer->cursors.count = 0;
    VEC_EACH (node, &packer->lifetime.tiles)
        add_cursor(packer, &(*node)->sometimes);
    VEC_EACH (node, &packer->lifetime.above)
        add_cursor(packer, &(*node)->throughout);
    int64_t start = 0, before = -1;
    while (start != before) {
        before = start;
        VEC_EACH (cursor, &packer->cursors)
            for (; cursor->next < cursor->end && cursor->next->start < start + bytes; cursor->next++)
                start = MAX(start, end_of(*cursor->next));
    }
    return start;
}

static void take(Context *context, Ranges *taken, Range range) {
    int first = 0;
    for (int high = taken->count; first < high;) {
        int middle = (first + high) / 2;
        if (end_of(taken->items[middle]) < range.start)
            first = middle + 1;
        else
            high = middle;
    }
    int after = first;
    for (; after < taken->count && taken->items[after].start <= end_of(range); after++) {
        int64_t start = MIN(range.start, taken->items[after].start);
        range = (Range){start, MAX(end_of(range), end_of(taken->items[after])) - start};
    }
    int later = taken->count - after;
    if (after == first)
        VEC_PUSH(context, taken, range);
    if (after != first + 1)
        memmove(taken->items + first + 1, taken->items + after, (size_t)later * sizeof range);
    taken->items[first] = range;
    taken->count = first + 1 + later;
}

static int64_t place(Packer *packer, Slot *slot) {
    find_lifetime(packer, slot);
    slot->start = lowest_free(packer, slot->bytes);
    Range range = {slot->start, slot->bytes};
    VEC_EACH (node, &packer->lifetime.tiles) {
        take(packer->context, &(*node)->throughout, range);
        take(packer->context, &(*node)->sometimes, range);
    }
    VEC_EACH (node, &packer->lifetime.above)
        take(packer->context, &(*node)->sometimes, range);
    return end_of(range);
}

int64_t pack_by_size(Context *context, const Slots *slots, int64_t bound) {
    Packer packer = {context_child(context), .leaves = 1};
    VEC_EACH (slot, slots)
        while (packer.leaves <= slot->last_step + 1)
            packer.leaves *= 2;
    packer.nodes = NEW_ARRAY(packer.context, Node, 2 * packer.leaves);
    qsort(slots->items, (size_t)slots->count, sizeof *slots->items, compare_sizes);
    int64_t top = 0;
    for (int i = 0; i < slots->count && top < bound; i++) {
        int64_t end = place(&packer, &slots->items[i]);
        top = MAX(top, end);
    }
    context_destroy(packer.context);
    return MIN(top, bound);
}
