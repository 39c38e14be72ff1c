#include "codegen/cuda_layout.h"

#include <sys/param.h>

enum {
    USUAL_THREADS = 256,
    MOST_THREADS = 512,
    SHORT_ROW_THREADS = 128,
    PACKS_PER_THREAD = 4,
    LEAST_PACKED_ELEMENTS = 1 << 14, // a smaller kernel would only take longer to compile
};

bool access_is_packable(const Kernel *kernel, int access, int axis) {
    const View *view = &kernel->accesses.items[access];
    VEC_EACH (node, &kernel->nodes)
        if (node->kind == NODE_TAKE && node->access == access)
            return false;
    VEC_EACH (store, &kernel->stores)
        if (store->stride && store->access == access)
            return false;
    return dtype_is_float(view->dtype) && size_is(view->strides[axis], 1);
}

static bool is_broadcast(const View *view) {
    for (int axis = 0; axis < view->shape.rank; axis++)
        if (size_is(view->strides[axis], 0) && !size_is(view->shape.sizes[axis], 1))
            return true;
    return false;
}

// As many as fill the widest access in the widest type. What is broadcast stays in the cache, so its type
// does not count.
static int pack_width(SizeTable *sizes, const Kernel *kernel, int axis) {
    int bytes = 0;
    for (int i = 0; i < kernel->accesses.count; i++)
        if (access_is_packable(kernel, i, axis) && !is_broadcast(&kernel->accesses.items[i]))
            bytes = MAX(bytes, dtype_bytes(kernel->accesses.items[i].dtype));
    Size elements = shape_elements(sizes, &kernel->domain);
    if (bytes == 0 || (size_is_constant(elements) && size_value(elements) < LEAST_PACKED_ELEMENTS))
        return 1;
    int width = WIDEST_ACCESS_BYTES / bytes;
    for (int i = 0; i < kernel->accesses.count; i++)
        if (access_is_packable(kernel, i, axis) && !view_is_aligned(&kernel->accesses.items[i], axis, width))
            return 1;
    return width;
}

static bool can_share(Size length, int sharers) {
    return !size_is_constant(length) || sharers * PACKS_PER_THREAD < size_value(length);
}

static void share_across_rows(Layout *layout, Size rows, Size length) {
    int warps = 1;
    while (warps < MOST_THREADS / WARP && can_share(length, warps) &&
           (!size_is_constant(rows) || size_value(rows) < BUSY_THREADS / warps))
        warps *= 2;
    layout->rows = warps > 1 ? WARP : USUAL_THREADS;
    layout->sharers = warps;
}

static void share_along_rows(Layout *layout, Size rows, Size length) {
    int64_t packs = size_is_constant(length) ? size_value(length) : -1;
    layout->resident = layout->width > 1 && !layout->ragged && packs > 0 && packs <= MOST_THREADS;
    int sharers = packs < 0 ? USUAL_THREADS : layout->resident ? (int)roundup(packs, WARP) : WARP;
    while (packs > 0 && sharers < MOST_THREADS && can_share(length, sharers))
        sharers *= 2;
    while (!size_is(rows, 1) && packs > 0 && sharers / 2 >= packs)
        sharers /= 2;
    layout->rows = sharers <= WARP && !size_is(rows, 1) ? SHORT_ROW_THREADS / sharers : 1;
    layout->sharers = sharers;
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

Layout choose_layout(SizeTable *sizes, const Kernel *kernel) {
    Layout layout = {.axis = (kernel->across_rows ? kernel->row_axes : kernel->domain.rank) - 1};
    Size extent = kernel->domain.sizes[layout.axis];
    layout.width = pack_width(sizes, kernel, layout.axis);
    layout.ragged = !size_divide_evenly(extent, size_constant(sizes, layout.width));
    // A short pack takes code of its own, which is for padded rows. It has no partial result for each lane.
    if (layout.ragged && kernel->across_rows && (kernel->passes > 0 || kernel->domain.rank == 1)) {
        layout.width = 1;
        layout.ragged = false;
    }
    layout.packs = shape_with(kernel->domain, layout.axis, size_ceiling(extent, layout.width));
    Size rows = shape_product(sizes, &layout.packs, 0, kernel->row_axes);
    Size length = shape_product(sizes, &layout.packs, kernel->row_axes, layout.packs.rank);
    if (kernel->across_rows)
        share_across_rows(&layout, rows, length);
    else
        (kernel->passes == 1 && !kernel->shares ? share_for_one_pass : share_along_rows)(&layout, rows,
                                                                                         length);
    return layout;
}
