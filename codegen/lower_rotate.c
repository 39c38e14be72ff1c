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

static const Op *only_user(const Fuser *fuser, const Value *value) {
    const ValueState *state = &fuser->values[value->id];
    return state->uses == 1 ? state->user : NULL;
}

// The op that puts the result, or its rounding, into a cache, if its positions are known by now; or NULL.
static const Op *find_put(const Fuser *fuser, const Value *result) {
    const Op *user = only_user(fuser, result);
    const Value *kept = user && user->type->rounds_to != DTYPE_F32 ? op_result(user) : result;
    const Op *put = only_user(fuser, kept);
    if (!put || put->type != &op_put || op_operand(put, 2) != kept ||
        !strategy_tunes(&fuser->emitter->executable->strategy, TUNING_MERGE_MATMULS))
        return NULL;
    const Value *cache = op_operand(put, 0), *index = op_operand(put, 1);
    bool suits = cache->producer->type->class == CLASS_STORED && cache->stored == kept->stored &&
                 put->attributes.axis < cache->shape.rank - 1 && fuser->values[index->id].in_memory &&
                 size_is(shape_last(&index->shape), 1);
    return suits ? put : NULL;
}

// Takes over the put, and gives the form of its stores. `destination` becomes the cache's first position.
static Store absorb_put(Context *context, const OpCall *call, const Op *put, Kernel *kernel,
                        View *destination) {
    Fuser *fuser = &call->lowering->fuser;
    int axis = put->attributes.axis;
    View cache = call->results[0] = view_ahead(call->lowering, op_operand(put, 0));
    View index = fuser_view(fuser, op_operand(put, 1));
    index = emit_reshaped(call->emitter, index,
                          shape_inserting(index.shape, index.shape.rank, shape_last(&index.shape)));
    VEC_PUSH(context, &kernel->nodes, (KernelNode){NODE_LOAD, index.dtype, .access = kernel->accesses.count});
    VEC_PUSH(context, &kernel->accesses, view_broadcast(index, &kernel->domain));
    *destination = cache;
    destination->shape.sizes[axis] = size_constant(call->emitter->sizes, 1);
    if (op_operand(put, 2) != op_result(call->op))
        fuser_finish_early(fuser, op_operand(put, 2)->producer);
    fuser_finish_early(fuser, put);
    fuser_define(fuser, op_result(put), cache);
    return (Store){.index = kernel->nodes.count - 1, cache.shape.sizes[axis], cache.strides[axis]};
}

void lower_rotate(const OpCall *call) {
    Context *context = context_child(call->emitter->context);
    Size half = shape_last(&call->operands[1].shape);
    Kernel kernel = {.domain = half_of(call->operands[0], half, FIRST).shape};
    for (int i = 0; i < LOADS; i++) {
        View view = i < COSINE ? half_of(call->operands[0], half, i) : call->operands[i - 1];
        VEC_PUSH(context, &kernel.accesses, view_broadcast(view, &kernel.domain));
        VEC_PUSH(context, &kernel.nodes, (KernelNode){NODE_LOAD, DTYPE_F32, .access = i});
    }
    const Op *put = find_put(&call->lowering->fuser, op_result(call->op));
    View destination;
    Store store = {0};
    if (put)
        store = absorb_put(context, call, put, &kernel, &destination);
    else
        destination = call->results[0] = place_for_rotation(call);
    for (int side = FIRST; side <= SECOND; side++) {
        int straight = kernel_apply(context, &kernel, &op_multiply, side, COSINE);
        int across = kernel_apply(context, &kernel, &op_multiply, SECOND - side, SINE);
        const OpType *sum = (side == FIRST) == call->op->attributes.rope.reversed ? &op_add : &op_subtract;
        store.node = kernel_apply(context, &kernel, sum, straight, across);
        store.access = kernel.accesses.count;
        VEC_PUSH(context, &kernel.stores, store);
        VEC_PUSH(context, &kernel.accesses, view_broadcast(half_of(destination, half, side), &kernel.domain));
    }
    emit_kernel(call->emitter, &kernel, 0);
    context_destroy(context);
}
