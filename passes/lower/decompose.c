// Composite ops as elementwise ops, reductions and views of a rank's own data, for the fuser to join.
#include "passes/lower/decompose.h"

#include "passes/passes.h"

// A reduction of everything goes row by row first if rows are this long, so that threads can share it.
enum { LONG_ROW = 128 };

static DECOMPOSITION(identity) {
    (void)graph;
    return operands[0];
}

static DECOMPOSITION(reshape) {
    return reshaped(graph, operands[0], op_result(op)->shape);
}

static DECOMPOSITION(reduction) {
    Value *x = operands[0];
    unsigned axes = op->attributes.reduction.axes, last = 1U << last_axis(x);
    Size row = shape_last(&x->shape);
    if (axes == 2 * last - 1 && axes != last && (!size_is_constant(row) || size_value(row) >= LONG_ROW)) {
        x = build_reduce(graph, op->type, x, last, true);
        axes &= ~last;
    }
    return reshaped(graph, build_reduce(graph, op->type, x, axes, true), op_result(op)->shape);
}

static DECOMPOSITION(positions) {
    return build_iota(graph, operands[0]->shape, last_axis(operands[0]));
}

static DECOMPOSITION(own_pieces) {
    const Placement *split = op->attributes.split;
    const Piece *pieces = pieces_of(graph, op);
    Values own = {0};
    for (int i = 0; i < split->cut.count; i++)
        VEC_PUSH(graph->context, &own,
                 narrowed(graph, operands[0], split->axis, pieces[i].start, pieces[i].length));
    if (own.count == 1)
        return own.items[0];
    return op_result(graph_add(graph, &op_concat, own.count, own.items, ATTRIBUTES(.axis = split->axis)));
}

// A micro-batch takes its piece of the total.
static DECOMPOSITION(reduce_scatter) {
    if (op->attributes.mesh_axis != MESH_MICRO)
        return op_result(graph_copy(graph, op, operands));
    Value *sum =
        EMIT(graph, &op_c_allreduce_sum, ATTRIBUTES(.mesh_axis = op->attributes.mesh_axis), operands[0]);
    return decompose_own_pieces(graph, op, &sum, decomposer);
}

// Micro-batches never exist side by side, so they are joined by adding up each one's pieces amid zeros.
static Value *join_micro_batches(Graph *graph, const Op *op, Value *x) {
    const Placement *split = op->attributes.split;
    const Piece *pieces = pieces_of(graph, op);
    Value *position = build_iota(graph, op_result(op)->shape, split->axis), *sum = NULL;
    for (const Piece *piece = pieces; piece < pieces + split->cut.count; piece++) {
        Value *own = narrowed(graph, x, split->axis, piece->local_start, piece->length);
        Value *placed = EMIT(graph, &op_take, ATTRIBUTES(.axis = split->axis), own,
                             SUBTRACT(position, build_size(graph, piece->start)));
        sum = sum ? ADD(sum, placed) : placed;
    }
    return EMIT(graph, &op_c_allreduce_sum, ATTRIBUTES(.mesh_axis = MESH_MICRO), sum);
}

// The two gathers differ only in their gradients. As one op, a value that needs both travels once.
static DECOMPOSITION(gather) {
    if (op->attributes.mesh_axis == MESH_MICRO)
        return join_micro_batches(graph, op, operands[0]);
    return EMIT(graph, &op_c_concat, op->attributes, operands[0]);
}

static const struct {
    const OpType *type;
    Value *(*decompose)(Graph *graph, const Op *op, Value *const *operands, Decomposer *decomposer);
} DECOMPOSITIONS[] = {
    {&op_c_identity, decompose_identity},
    {&op_c_split, decompose_own_pieces},
    {&op_c_reducescatter, decompose_reduce_scatter},
    {&op_c_concat, decompose_gather},
    {&op_c_allgather, decompose_gather},
    {&op_reshape, decompose_reshape},
    {&op_reduce_sum, decompose_reduction},
    {&op_reduce_max, decompose_reduction},
    {&op_positions, decompose_positions},
    {&op_dropout, decompose_dropout},
    {&op_dropout_grad, decompose_dropout},
    {&op_softmax, decompose_softmax},
    {&op_softmax_grad, decompose_softmax_grad},
    {&op_layer_norm, decompose_norm},
    {&op_rms_norm, decompose_norm},
    {&op_norm_grad, decompose_norm_grad},
    {&op_rope, decompose_rope},
    {&op_attention, decompose_attention},
    {&op_attention_grad, decompose_attention_grad},
    {&op_embedding, decompose_embedding},
    {&op_c_embedding, decompose_embedding},
    {&op_embedding_grad, decompose_embedding_grad},
    {&op_cross_entropy, decompose_cross_entropy},
    {&op_c_cross_entropy, decompose_cross_entropy},
    {&op_cross_entropy_grad, decompose_cross_entropy_grad},
    {&op_quantize, decompose_quantize},
    {&op_track_range, decompose_track_range},
    {&op_mask, decompose_mask},
    {&op_unpack, decompose_unpack},
    {&op_matmul, decompose_matmul},
};

static Values decompose(Graph *graph, const Op *op, Value *const *operands, void *state) {
    Decomposer *decomposer = state;
    for (int i = 0; i < COUNT_OF(DECOMPOSITIONS); i++) {
        if (DECOMPOSITIONS[i].type == op->type) {
            Values results = decomposer->more = (Values){0};
            VEC_PUSH(graph->context, &results, DECOMPOSITIONS[i].decompose(graph, op, operands, decomposer));
            VEC_EACH (result, &decomposer->more)
                VEC_PUSH(graph->context, &results, *result);
            return results;
        }
    }
    return graph_copy(graph, op, operands)->results;
}

Graph *pass_decompose(Graph *graph, const Recipe *recipe) {
    Decomposer decomposer = {recipe->drops_out,
                             .saved = NEW_ARRAY(graph->context, Saved *, graph->value_count),
                             .packed.context = graph->context};
    return rewrite_graph(graph, LEVEL_RANK, decompose, &decomposer);
}
