// What the decompositions share. Each gets an op of the old graph, and its operands in the new one.
#ifndef SHARDC_PASSES_LOWER_DECOMPOSE_H
#define SHARDC_PASSES_LOWER_DECOMPOSE_H

#include "ops/tiled.h"
#include "passes/algebra.h"

// What a forward op leaves for its gradient.
typedef struct {
    Value *largest, *total;    // cross-entropy: each row's largest logit, and its sum of exponentials
    Value *slots[TILED_SLOTS]; // attention
} Saved;

typedef struct {
    bool drops_out;
    Saved **saved; // by the id of the forward op's result
    Values more;   // a decomposition's results after the one it returns
    Map packed;    // by the id of an unpacked weight: what it is made from
} Decomposer;

#define DECOMPOSITION(name)                                                                             \
    Value *decompose_##name(Graph *graph, const Op *op __attribute__((unused)), Value *const *operands, \
                            Decomposer *decomposer __attribute__((unused)))

// Of an op with a split among its attributes.
static inline Piece *pieces_of(const Graph *graph, const Op *op) {
    return cut_pieces(graph->model, op->attributes.mesh_axis, &op->attributes.split->cut);
}

// decompose_neural.c
DECOMPOSITION(softmax);
DECOMPOSITION(softmax_grad);
DECOMPOSITION(norm);
DECOMPOSITION(norm_grad);
DECOMPOSITION(rope);
DECOMPOSITION(attention);
DECOMPOSITION(attention_grad);
DECOMPOSITION(dropout);

// decompose_ids.c
DECOMPOSITION(embedding);
DECOMPOSITION(embedding_grad);
DECOMPOSITION(cross_entropy);
DECOMPOSITION(cross_entropy_grad);

// compress/
DECOMPOSITION(quantize);
DECOMPOSITION(track_range);
DECOMPOSITION(mask);
DECOMPOSITION(unpack);
DECOMPOSITION(matmul);
// If the table is a packed weight: its rows at the ids, without unpacking the others. Else NULL.
Value *take_packed_rows(Graph *graph, const Decomposer *decomposer, const Value *table, Value *ids);

// whole_index.c
// For each element of a rank's piece, its row-major index in the whole tensor, counting only the axes from
// `first_axis` on.
Value *whole_index(Graph *graph, Shape piece, const Placement placements[PLACEMENT_AXES], int first_axis);
// Likewise for the index along one axis.
Value *whole_position(Graph *graph, Shape piece, const Placement placements[PLACEMENT_AXES], int axis);
// The other way: where in the rank's piece each position of the whole axis is, or -1.
Value *own_position(Graph *graph, MeshAxis mesh_axis, const Placement *split, Value *positions);

#endif
