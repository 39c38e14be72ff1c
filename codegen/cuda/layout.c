// How a block's threads divide a generated kernel, so that the lanes of a warp read neighbours in memory. If
// those are along a row, neighbouring threads share a row. Otherwise they take neighbouring rows, and where
// rows are few and long, the block's warps share them.
//
// Memory is at full speed only while each multiprocessor has about 40 KiB of loads on their way. So a thread
// loads several packs before it uses one. That also spreads the cost of a row's sums over more elements.
#include "codegen/cuda/layout.h"

#include <sys/param.h>

enum {
    USUAL_THREADS = 256,
    MOST_THREADS = 512,
    SHORT_ROW_THREADS = 128,
    LEAST_SKEWED_PACKS = 32, // in a run, two of which are short
    MOST_BUNDLED = 4,
    PACKS_PER_THREAD = 4,
    LEAST_PACKED_ELEMENTS = 1 << 14, // a smaller kernel would only take longer to compile
};

enum {
    LINE_PACKS = 8,             // in a cache line
    ELEMENTWISE_BYTES = 64,     // that a thread loads at once
    ROW_BYTES = 128,            // likewise, in a loop over a row
    RESIDENT_BYTES = 352,       // that a thread keeps; with what it computes from them, up to 128 registers
    GUEST_BYTES = 96,           // likewise, in a part of another kernel
    RESIDENT_ELEMENTS = 32,     // likewise, for a thread that computes much from few bytes
    MANY_OPERATIONS = 256,      // such as random words take; they need the registers, and hide the loads
    RANDOM_BYTES = 32,          // that drawing a pack's random words keeps
    MOST_SHARES = 8192,         // since one block may have to add them all
    LONG_ROW_BYTES = 128 << 10, // two such rows fill a multiprocessor's cache
};

static bool varies_along(const Kernel *kernel, int index, int axis) {
    const KernelNode *node = &kernel->nodes.items[index];
    bool varies = node_has_access(node) && !size_is(kernel->accesses.items[node->access].strides[axis], 0);
    for (int i = 0; i < node->operand_count && !varies; i++)
        varies = varies_along(kernel, node->operands[i], axis);
    return varies;
}

// What a take or a put adds to the offsets of its access: `stride` for each step of node `index`.
typedef struct {
    Size stride; // NULL for any other access
    int index;
} Indexing;

static Indexing indexing_of(const Kernel *kernel, int access) {
    VEC_EACH (node, &kernel->nodes)
        if (node->kind == NODE_TAKE && node->access == access)
            return (Indexing){node->stride, node->operands[0]};
    VEC_EACH (store, &kernel->stores)
        if (store->access == access)
            return (Indexing){store->stride, store->index};
    return (Indexing){0};
}

static bool runs_along(const View *view, int axis) {
    return dtype_is_float(view->dtype) && size_is(view->strides[axis], 1);
}

static bool is_packable(const Kernel *kernel, int access, int axis) {
    return runs_along(&kernel->accesses.items[access], axis) && !indexing_of(kernel, access).stride;
}

static bool is_broadcast(const View *view) {
    for (int axis = 0; axis < view->shape.rank; axis++)
        if (size_is(view->strides[axis], 0) && !size_is(view->shape.sizes[axis], 1))
            return true;
    return false;
}

// The access that sets the width: the first of the widest type. What is broadcast stays in the cache, so it
// does not count. NULL if there is none.
static const View *leading_access(const Kernel *kernel, int axis) {
    const View *lead = NULL;
    for (int i = 0; i < kernel->accesses.count; i++) {
        const View *view = &kernel->accesses.items[i];
        if (is_packable(kernel, i, axis) && !is_broadcast(view) &&
            (!lead || dtype_bytes(view->dtype) > dtype_bytes(lead->dtype)))
            lead = view;
    }
    return lead;
}

static bool fits_packs(const View *view, const Layout *layout) {
    if (!layout->skewed)
        return view_is_aligned(view, layout->axis, layout->width);
    for (int axis = 0; axis < view->shape.rank; axis++)
        if (!size_is_multiple(size_subtract(view->strides[axis], layout->skewed->strides[axis]),
                              layout->width))
            return false;
    return size_is_multiple(view->offset, layout->width);
}

// Single elements beside packs leave gaps between the lanes, which the cache makes up for only in loads.
static bool stores_fit_packs(const Kernel *kernel, const Layout *layout) {
    VEC_EACH (store, &kernel->stores)
        if (is_packable(kernel, store->access, layout->axis) &&
            !fits_packs(&kernel->accesses.items[store->access], layout))
            return false;
    return true;
}

// False if the kernel is better without packs.
static bool choose_packs(const Printer *printer, const Kernel *kernel, Layout *layout) {
    const View *lead = leading_access(kernel, layout->axis);
    Size elements = shape_elements(printer->table, &kernel->domain),
         extent = kernel->domain.sizes[layout->axis];
    if (!lead || !printer_widens(printer) ||
        (size_is_constant(elements) && size_value(elements) < LEAST_PACKED_ELEMENTS))
        return false;
    layout->width = WIDEST_ACCESS_BYTES / dtype_bytes(lead->dtype);
    if (!view_is_aligned(lead, layout->axis, layout->width)) {
        if (size_is_constant(extent) && size_value(extent) < (int64_t)LEAST_SKEWED_PACKS * layout->width)
            return false;
        layout->skewed = lead;
    }
    layout->ragged = layout->skewed || !size_is_multiple(extent, layout->width);
    // A short pack takes code of its own, which has no partial result for each lane.
    return fits_packs(lead, layout) && stores_fit_packs(kernel, layout) &&
           !(layout->ragged && kernel->across_rows && kernel->passes > 0);
}

static AccessForm choose_form(const Kernel *kernel, int access, const Layout *layout) {
    const View *view = &kernel->accesses.items[access];
    if (layout->width == 1 || !runs_along(view, layout->axis) || !fits_packs(view, layout))
        return ACCESS_SINGLE;
    Indexing indexing = indexing_of(kernel, access);
    if (!indexing.stride)
        return ACCESS_PACK;
    return size_is_multiple(indexing.stride, layout->width) &&
                   !varies_along(kernel, indexing.index, layout->axis)
               ? ACCESS_INDEXED
               : ACCESS_SINGLE;
}

// Registers hold the tile of one transposed load. Bundles make its runs as long as a sector or two.
static void choose_tile(const Kernel *kernel, Layout *layout) {
    VEC_EACH (node, &kernel->nodes) {
        for (int axis = 0; node->kind == NODE_LOAD && axis < layout->axis; axis++) {
            const View *view = &kernel->accesses.items[node->access];
            Size extent = kernel->domain.sizes[axis];
            if (!runs_along(view, axis) || is_broadcast(view) ||
                layout->forms[node->access] != ACCESS_SINGLE || !size_is_multiple(extent, layout->width) ||
                !view_is_aligned(view, axis, layout->width))
                continue;
            layout->forms[node->access] = ACCESS_TILE;
            layout->cross_axis = axis;
            while (layout->bundle < MOST_BUNDLED &&
                   size_is_multiple(extent, 2 * layout->bundle * layout->width))
                layout->bundle *= 2;
            layout->packs.sizes[axis] = size_ceiling(extent, (int64_t)layout->bundle * layout->width);
            return;
        }
    }
}

bool is_streamed(const Kernel *kernel, const Layout *layout, int access) {
    return layout->forms[access] == ACCESS_PACK && !is_broadcast(&kernel->accesses.items[access]);
}

static int pack_bytes(const Kernel *kernel, const Layout *layout, int access) {
    return layout->width * dtype_bytes(kernel->accesses.items[access].dtype);
}

// Of what a thread loads from memory for each pack.
static int streamed_bytes(const Kernel *kernel, const Layout *layout) {
    int bytes = 0;
    VEC_EACH (node, &kernel->nodes)
        if (node->kind == NODE_LOAD && is_streamed(kernel, layout, node->access))
            bytes += pack_bytes(kernel, layout, node->access);
    return bytes;
}

// The two packs share the work on their indices, and often what is broadcast.
static void choose_halves(const Printer *printer, const Kernel *kernel, Layout *layout) {
    Size packs = shape_elements(printer->table, &layout->packs);
    int bytes = streamed_bytes(kernel, layout);
    if (layout->cross_axis != NO_AXIS || bytes == 0 || 2 * bytes > ELEMENTWISE_BYTES ||
        (size_is_constant(packs) && size_value(packs) < BUSY_THREADS))
        return;
    for (int axis = 0; axis <= layout->axis; axis++) {
        Size extent = layout->packs.sizes[axis];
        if (!size_is_multiple(extent, axis == layout->axis ? 2 * LINE_PACKS : 2))
            continue;
        layout->halved_axis = axis;
        layout->packs.sizes[axis] = size_quotient(extent, 2);
        return;
    }
}

static bool can_share(Size length, int sharers) {
    return !size_is_constant(length) || sharers * PACKS_PER_THREAD < size_value(length);
}

// Stretches of columns are many, and smaller blocks fill a multiprocessor's registers better.
static void share_across_rows(const Kernel *kernel, Layout *layout, Size rows, Size length) {
    int warps = 1;
    while (warps < (kernel->whole_length ? USUAL_THREADS : MOST_THREADS) / WARP && can_share(length, warps) &&
           (!size_is_constant(rows) || size_value(rows) < BUSY_THREADS / warps))
        warps *= 2;
    layout->rows = warps > 1 ? WARP : USUAL_THREADS;
    layout->sharers = warps;
}

// What a thread keeps for each of its packs: the loads, the state of random words, and the sums of columns.
static int resident_bytes(const Kernel *kernel, const Layout *layout) {
    int bytes = 0;
    VEC_EACH (node, &kernel->nodes)
        if (node_loads(node) && node->varies)
            bytes += pack_bytes(kernel, layout, node->access);
        else if (node->type == &op_random)
            bytes += RANDOM_BYTES;
    VEC_EACH (store, &kernel->stores)
        bytes += store->sums_rows ? pack_bytes(kernel, layout, store->access) : 0;
    return bytes;
}

// False if a row does not fit in the registers of a block.
static bool share_resident_row(const Kernel *kernel, Layout *layout, Size rows, int64_t packs) {
    int bytes = resident_bytes(kernel, layout), most = RESIDENT_ELEMENTS / layout->width;
    while (most > 1 && most * bytes > RESIDENT_BYTES)
        most--;
    if (packs > (int64_t)most * MOST_THREADS)
        return false;
    bool is_serial = size_is(rows, 1); // nothing would hide the wait for a further pack
    VEC_EACH (node, &kernel->nodes)
        is_serial |= node->kind == NODE_TAKE && node->varies;
    int slots = is_serial || most < 2 ? 1 : MIN(most, PACKS_PER_THREAD), wanted = (int)howmany(packs, slots);
    int sharers = MIN(roundup(wanted, WARP), MOST_THREADS);
    while (!size_is(rows, 1) && sharers / 2 >= MAX(wanted, MIN(packs, LINE_PACKS)))
        sharers /= 2;
    layout->sharers = sharers;
    layout->resident = (int)howmany(packs, sharers);
    return true;
}

static void share_along_rows(const Kernel *kernel, Layout *layout, Size rows, Size length) {
    int64_t packs = size_is_constant(length) ? size_value(length) : -1;
    if (layout->width == 1 || layout->ragged || packs <= 0 ||
        !share_resident_row(kernel, layout, rows, packs)) {
        layout->sharers = packs < 0 ? USUAL_THREADS : WARP;
        // A later pass finds a long row in the cache only if a multiprocessor has no other.
        bool is_long = (double)packs * streamed_bytes(kernel, layout) > LONG_ROW_BYTES;
        int most = layout->width == 1 || is_long ? MOST_THREADS : USUAL_THREADS;
        while (packs > 0 && layout->sharers < most && can_share(length, layout->sharers))
            layout->sharers *= 2;
        while (!size_is(rows, 1) && packs > 0 && layout->sharers / 2 >= packs)
            layout->sharers /= 2;
    }
    layout->rows = layout->sharers <= WARP && !size_is(rows, 1) ? SHORT_ROW_THREADS / layout->sharers : 1;
}

// With one pass there is nothing to keep in registers. All such kernels have the usual block, so that they
// can share a launch, as those of the gradient's norm do.
static void share_for_one_pass(Layout *layout, Size rows, Size length) {
    bool is_few = size_is_constant(rows) && size_value(rows) < BUSY_THREADS / USUAL_THREADS;
    bool is_long = !size_is_constant(length) ||
                   size_value(length) > (is_few ? 1 : USUAL_THREADS / WARP) * PACKS_PER_THREAD * WARP;
    layout->sharers = is_long ? USUAL_THREADS : WARP;
    while (!is_long && layout->sharers > 1 && layout->sharers / 2 >= size_value(length))
        layout->sharers /= 2;
    layout->rows = USUAL_THREADS / layout->sharers;
}

Layout choose_layout(const Printer *printer, const Kernel *kernel) {
    SizeTable *sizes = printer->table;
    const Layout unpacked = {.axis = (kernel->across_rows ? kernel->row_axes : kernel->domain.rank) - 1,
                             .width = 1,
                             .cross_axis = NO_AXIS,
                             .halved_axis = NO_AXIS,
                             .bundle = 1};
    Layout layout = unpacked;
    if (!choose_packs(printer, kernel, &layout))
        layout = unpacked;
    layout.forms = NEW_ARRAY(printer->context, AccessForm, kernel->accesses.count);
    for (int i = 0; i < kernel->accesses.count; i++)
        layout.forms[i] = choose_form(kernel, i, &layout);
    Size span = size_add(kernel->domain.sizes[layout.axis],
                         size_constant(sizes, layout.skewed ? layout.width - 1 : 0));
    // Along a row, the elements of short packs are taken apart from the others.
    layout.packs = shape_with(kernel->domain, layout.axis,
                              (kernel->across_rows ? size_ceiling : size_quotient)(span, layout.width));
    if (layout.width > 1 && !layout.ragged && kernel->passes == 0) {
        choose_tile(kernel, &layout);
        choose_halves(printer, kernel, &layout);
    }
    Size rows = shape_product(sizes, &layout.packs, 0, kernel->row_axes);
    Size length = shape_product(sizes, &layout.packs, kernel->row_axes, layout.packs.rank);
    if (kernel->across_rows)
        share_across_rows(kernel, &layout, rows, length);
    else if (kernel->passes == 1 && !kernel->shares)
        share_for_one_pass(&layout, rows, length);
    else
        share_along_rows(kernel, &layout, rows, length);
    return layout;
}

Layout layout_for_block(const Printer *printer, const Kernel *kernel, int threads) {
    Layout layout = choose_layout(printer, kernel);
    Size length = shape_product(printer->table, &layout.packs, kernel->row_axes, layout.packs.rank);
    bool may_stay = layout.width > 1 && !layout.ragged && size_is_constant(length);
    int64_t slots = may_stay ? howmany(size_value(length), threads) : 0;
    layout.rows = 1;
    layout.sharers = threads;
    int bytes = resident_bytes(kernel, &layout), fitting = GUEST_BYTES / MAX(bytes, WIDEST_ACCESS_BYTES);
    layout.resident = slots <= fitting ? (int)slots : 0;
    layout.guest_slots = MAX(fitting * 2 / 3, 1); // a loop takes registers too
    return layout;
}

bool rereads_rows(const Kernel *kernel, const Layout *layout) {
    return kernel->passes > 1 && !kernel->across_rows && !layout->resident && layout->width > 1 &&
           !layout->guest_slots;
}

// A kernel that reads rows again must have few of them under way, so each needs more loads.
int slots_in_pass(Printer *printer, const Layout *layout, int pass) {
    const Kernel *kernel = printer->kernel;
    int bytes = 0;
    for (int i = 0; i < kernel->accesses.count; i++)
        if (is_streamed(kernel, layout, i) && printer_loads(printer, pass, i))
            bytes += pack_bytes(kernel, layout, i);
    if (bytes == 0)
        return 1;
    if (layout->guest_slots)
        return layout->guest_slots;
    int most = kernel_operations(kernel) > MANY_OPERATIONS
                   ? 2
                   : PACKS_PER_THREAD * (rereads_rows(kernel, layout) ? 2 : 1);
    int slots = MAX(MIN(ROW_BYTES / bytes, most), 1);
    Size packs = shape_product(printer->table, &layout->packs, kernel->row_axes, layout->packs.rank);
    if (!size_is_constant(packs))
        return slots;
    int64_t own = MAX(howmany(size_value(packs), layout->sharers), 1), rounds = howmany(own, slots);
    return (int)howmany(own, rounds);
}

// A multiprocessor runs MOST_THREADS of 128 registers.
int busy_blocks(const Layout *layout) {
    return MOST_THREADS / (layout->rows * layout->sharers);
}

int busy_shares(const Layout *layout) {
    return MIN(MULTIPROCESSORS * busy_blocks(layout) * layout->rows, MOST_SHARES);
}
