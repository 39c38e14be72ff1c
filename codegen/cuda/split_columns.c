// A few long columns would keep only a few blocks of a GPU busy. So one kernel reduces each stretch of them,
// and another reduces those results, both in a fixed order.
#include "codegen/cuda/parts.h"

enum { STRETCH = 128, LEAST_STRETCHES = 8, LEAST_COLUMNS = 64 };

bool has_few_long_columns(const OpCall *call) {
    const Kernel *kernel = call->kernel;
    if (!kernel->across_rows || kernel->passes != 1 || kernel->domain.rank != kernel->row_axes + 1 ||
        kernel->domain.rank == MAX_AXES)
        return false;
    VEC_EACH (store, &kernel->stores)
        if (!store->varies && kernel->nodes.items[store->node].kind != NODE_REDUCE)
            return false;
    Size columns = shape_product(call->emitter->sizes, &kernel->domain, 0, kernel->row_axes);
    Size length = shape_last(&kernel->domain);
    return (!size_is_constant(length) || size_value(length) >= LEAST_STRETCHES * STRETCH) &&
           (!size_is_constant(columns) ||
            (size_value(columns) >= LEAST_COLUMNS && size_value(columns) < BUSY_THREADS));
}

void emit_totals(Emitter *emitter, const OpType *reduction, View parts, View totals) {
    Kernel kernel = kernel_reducing(emitter->context, reduction, parts, view_broadcast(totals, &parts.shape));
    kernel_schedule(emitter->sizes, &kernel, 1);
    emit_scheduled(emitter, &kernel, TOTALS_KERNEL);
}

void emit_split_columns(const OpCall *call) {
    Emitter *emitter = call->emitter;
    const Kernel *kernel = call->kernel;
    int last = kernel->row_axes;
    Size stretch = size_constant(emitter->sizes, STRETCH);
    Kernel split = *kernel;
    split.whole_length = kernel->domain.sizes[last];
    split.domain = shape_inserting(shape_with(kernel->domain, last, stretch), 0,
                                   size_ceiling(split.whole_length, STRETCH));
    split.row_axes++;
    View *accesses = split.accesses.items = NEW_ARRAY(emitter->context, View, kernel->accesses.count);
    for (int i = 0; i < kernel->accesses.count; i++) {
        View whole = kernel->accesses.items[i];
        accesses[i] = view_stretches(whole, 0, split.domain.sizes[0],
                                     size_multiply(whole.strides[last], stretch), whole.shape.sizes[0]);
        accesses[i].shape = split.domain;
    }
    Shape parts = shape_with(split.domain, last + 1, size_constant(emitter->sizes, 1));
    VEC_EACH (store, &kernel->stores)
        if (!store->varies)
            accesses[store->access] =
                view_broadcast(emit_buffer(emitter, accesses[store->access].dtype, parts), &split.domain);
    emit_scheduled(emitter, &split, "reduction");
    VEC_EACH (store, &kernel->stores) {
        if (store->varies)
            continue;
        View own_parts = accesses[store->access];
        own_parts.shape = parts;
        emit_totals(emitter, kernel->nodes.items[store->node].type, own_parts,
                    kernel->accesses.items[store->access]);
    }
}
