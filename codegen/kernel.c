#include "codegen/kernel.h"

#include <sys/param.h>

typedef struct {
    Size extent;
    int source; // the axis whose strides it takes, or NO_AXIS
} Loop;

static bool continues(const Kernel *kernel, int outer, int inner) {
    VEC_EACH (access, &kernel->accesses)
        if (access->strides[outer] != size_multiply(access->strides[inner], kernel->domain.sizes[inner]))
            return false;
    return true;
}

// Appends at least one loop for the chosen axes, merging those that every access walks evenly.
static int add_loops(SizeTable *sizes, const Kernel *kernel, unsigned axes, Loop *loops, int count) {
    int first = count;
    for (int axis = 0; axis < kernel->domain.rank; axis++) {
        Size extent = kernel->domain.sizes[axis];
        if (!(axes >> axis & 1) || size_is(extent, 1))
            continue;
        if (count > first && continues(kernel, loops[count - 1].source, axis))
            extent = size_multiply(loops[--count].extent, extent);
        loops[count++] = (Loop){extent, axis};
    }
    if (count == first)
        loops[count++] = (Loop){size_constant(sizes, 1), NO_AXIS};
    return count;
}

static void arrange_axes(SizeTable *sizes, Kernel *kernel, unsigned reduced) {
    Loop loops[MAX_AXES + 1];
    int count = kernel->row_axes = add_loops(sizes, kernel, ~reduced, loops, 0);
    if (reduced)
        count = add_loops(sizes, kernel, reduced, loops, count);
    kernel->across_rows = loops[kernel->row_axes - 1].source >= loops[count - 1].source;
    kernel->domain = (Shape){.rank = count};
    for (int i = 0; i < count; i++)
        kernel->domain.sizes[i] = loops[i].extent;
    VEC_EACH (access, &kernel->accesses) {
        View before = *access;
        access->shape = kernel->domain;
        for (int i = 0; i < count; i++)
            access->strides[i] =
                loops[i].source == NO_AXIS ? size_constant(sizes, 0) : before.strides[loops[i].source];
    }
}

static bool access_varies(const Kernel *kernel, int access) {
    for (int axis = kernel->row_axes; axis < kernel->domain.rank; axis++)
        if (!size_is(kernel->accesses.items[access].strides[axis], 0))
            return true;
    return false;
}

void kernel_schedule(SizeTable *sizes, Kernel *kernel, unsigned reduced) {
    arrange_axes(sizes, kernel, reduced);
    VEC_EACH (node, &kernel->nodes) {
        node->varies = node->kind <= NODE_OFFSET && access_varies(kernel, node->access);
        for (int i = 0; i < node->operand_count; i++) {
            const Node *operand = &kernel->nodes.items[node->operands[i]];
            node->varies |= operand->varies && node->kind != NODE_REDUCE;
            node->pass = MAX(node->pass, operand->pass + (node->kind == NODE_REDUCE));
        }
        kernel->passes = MAX(kernel->passes, node->pass);
    }
    VEC_EACH (store, &kernel->stores) {
        const Node *node = &kernel->nodes.items[store->node];
        store->varies = node->varies || access_varies(kernel, store->access);
        if (store->varies)
            kernel->passes = MAX(kernel->passes, node->pass + 1);
    }
}
