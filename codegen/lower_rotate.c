// Rope's kernel. It takes both numbers of a pair together, so it can write them where it has read them.
#include "codegen/lower.h"

enum { FIRST, SECOND, COSINE, SINE, LOADS };

// Of each head, as [..., positions, heads, half].
static View half_of(View view, Size half, int side) {
    int last = view.shape.rank - 1;
    Size head = size_scale(half, 2), heads = size_divide(shape_last(&view.shape), head);
    view = view_stretches(view, last, heads, size_multiply(head, view.strides[last]), head);
    return view_narrow(view, last + 1, size_scale(half, side), half);
}

static int add_applying(Context *context, Kernel *kernel, const OpType *type, int left, int right) {
    VEC_PUSH(context, &kernel->nodes,
             (KernelNode){NODE_APPLY, DTYPE_F32, type, 2, .operands = {left, right}});
    return kernel->nodes.count - 1;
}

void lower_rotate(const OpCall *call) {
    Context *context = context_child(call->emitter->context);
    Size half = shape_last(&call->operands[1].shape);
    call->results[0] = place_for_rotation(call);
    Kernel kernel = {.domain = half_of(call->operands[0], half, FIRST).shape};
    for (int i = 0; i < LOADS; i++) {
        View view = i < COSINE ? half_of(call->operands[0], half, i) : call->operands[i - 1];
        VEC_PUSH(context, &kernel.accesses, view_broadcast(view, &kernel.domain));
        VEC_PUSH(context, &kernel.nodes, (KernelNode){NODE_LOAD, DTYPE_F32, .access = i});
    }
    for (int side = FIRST; side <= SECOND; side++) {
        int straight = add_applying(context, &kernel, &op_multiply, side, COSINE);
        int across = add_applying(context, &kernel, &op_multiply, SECOND - side, SINE);
        const OpType *sum = (side == FIRST) == call->op->attributes.rope.reversed ? &op_add : &op_subtract;
        int node = add_applying(context, &kernel, sum, straight, across);
        VEC_PUSH(context, &kernel.stores, (Store){.access = kernel.accesses.count, .node = node});
        VEC_PUSH(context, &kernel.accesses,
                 view_broadcast(half_of(call->results[0], half, side), &kernel.domain));
    }
    emit_kernel(call->emitter, &kernel, 0);
    context_destroy(context);
}
