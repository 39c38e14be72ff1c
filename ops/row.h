// What the rows of the op table share with each other, and with the passes that walk them.
#pragma once

#include "ops/source.h"

#include <inttypes.h>
#include <math.h>

// A row. The columns that every op must decide come first, and the others follow by name.
#define OP(id, name, class, family, traits, ...) \
    const OpType op_##id = {name, CLASS_##class, ATTRIBUTES_##family, traits, __VA_ARGS__}

// The head of a row's `term`. None looks at a placement: a fanned-out operand gets a partial sum by itself,
// and the transpose of the collective that fanned it out completes that.
#define GRADIENT_TERM(name) \
    static Value *name(Graph *graph UNUSED, const Op *op UNUSED, int slot UNUSED, Value *dy)
// The head of a row's `decompose`, which gets an op of the old graph, and its operands in the new one.
#define DECOMPOSITION(name)                                                              \
    static Value *name(Graph *graph UNUSED, const Op *op UNUSED, Value *const *operands, \
                       Decomposer *decomposer UNUSED)

// Factors up to MAX_AXES - 1 are free for leading axes.
enum { FACTOR_ROWS = MAX_AXES, FACTOR_FEATURES, FACTOR_CONTRACTED };

#define MAXIMUM_EXPRESSION "($0 > $1) | ($0 != $0) ? $0 : $1"

// The backward pass in the making. The arrays are by the id of a forward value.
struct Backward {
    Graph *graph;
    bool *active;         // it depends on something whose gradient is wanted
    Value **gradients;    // the sum of what its users have contributed so far, or NULL
    const Op **completer; // of a partial maximum: the all-reduce
    Map placed;           // the values of the backward pass that have been given a placement
};

struct Decomposer {
    bool drops_out, takes_runs; // as in the Recipe
    void **saved; // by the id of a forward op's result: what its decomposition leaves for its gradient's
    Map packed;   // by the id of an unpacked weight: what it is made from
    Map norms;    // by the input and the settings of a norm: its statistics
};

struct DecodingStep {
    Value *starts; // for each sequence, how many positions came before; it broadcasts with the first operand
    DType precision;
    Size capacity; // of the cache
};

// These throw unless x suits `user`, which the message names.
void require_floats(Graph *graph, const char *user, const Value *x, int least_rank);
void require_integers(Graph *graph, const char *user, const Value *x);
void require_fraction(Graph *graph, const char *user, double x);
// Throws unless the last axis of x is as long as that axis of the current layer's weight.
void require_features(Graph *graph, const Value *x, const Value *weight, int axis);

void infer_like_first(Graph *graph, Op *op);
void describe_axis(Text *text, const Op *op);
int factor_by_axis(const Op *op, int slot, int axis);
int factor_unless_last(const Op *op, int slot, int axis);
// An axis has the factor of the result's axis that it fills, and none where it is broadcast.
int factor_by_broadcast(const Op *op, int slot, int axis);
Shape local_result_shape(const Op *op, const Signature *signature, int index);
// For an op whose only attribute is the shape of its result.
Op *localize_shape(Graph *graph, const Op *op, const Signature *signature, Value *const *operands);

// For ops on [..., positions, heads * size], in rope.c.
Size size_of_head(Graph *graph, const char *user, const Value *x, int64_t heads);
int64_t op_heads(const Op *op, int slot);
int heads_factor(const Op *op, int slot, int axis);
void hint_whole_heads(const Op *op, CutHints *hints);

// The `term` that is dy itself.
Value *pass_gradient(Graph *graph, const Op *op, int slot, Value *dy);
// Adds a term, which is placed as the transpose of the forward value's placement says.
void contribute(Backward *backward, const Value *forward, Value *term);
// The sum of the terms so far, or zeros if there are none.
Value *gradient_of(Backward *backward, const Value *forward);
// Places a value as the gradient of `forward`. One that is already placed otherwise gets a view for that.
Value *placed_for(Backward *backward, const Value *forward, Value *gradient);

// For each element of a rank's piece, its row-major index in the whole tensor, counting only the axes from
// `first_axis` on.
Value *whole_index(Graph *graph, Shape piece, const Placement placements[PLACEMENT_AXES], int first_axis);
// For each element of a rank's piece, its index along that axis of the whole tensor.
Value *whole_position(Graph *graph, Shape piece, const Placement placements[PLACEMENT_AXES], int axis);
// Where in the rank's piece each position of the whole axis is, or -1.
Value *own_position(Graph *graph, MeshAxis mesh_axis, const Placement *split, Value *positions);
// The entries of x at the ids; zeros where the op's split, if it has one, gives them to another rank.
Value *take_owned(Graph *graph, const Op *op, Value *x, int axis, Value *ids);

// These two read a packed weight without unpacking all of it. They give NULL for any other weight.
Value *take_packed_rows(Graph *graph, const Decomposer *decomposer, const Value *table, Value *ids);
Value *multiply_packed(Graph *graph, const Decomposer *decomposer, const Op *matmul, Value *x,
                       const Value *weight);

static inline bool is_last(const Op *op, int slot, int axis) {
    return axis == op_shape(op, slot)->rank - 1;
}

static inline const Placement *signature_split(const Signature *signature) {
    return &signature->operands[signature->leader];
}

static inline int signature_ranks(const Signature *signature) {
    return mesh_degree(signature->model->mesh, signature->mesh_axis);
}

// The rank's pieces of the split among the op's attributes.
static inline Piece *pieces_of(const Graph *graph, const Op *op) {
    return cut_pieces(graph->model, op->attributes.mesh_axis, &op->attributes.split->cut);
}

// Equal runs of a whole weight, seen from the piece that a rank holds. The weight is read with its output
// features first, so a run may end in mid-row and lie on several ranks.
typedef struct {
    const Value *placed; // of the old graph
    int output_axis;
    int64_t count; // 0 for each vector of the last axis, of a tensor of any shape
} Runs;

// For each element of the piece, its place in that order.
Value *place_in_runs(Graph *graph, const Runs *runs);
int64_t whole_size(const Runs *runs, int axis);
int64_t run_length(const Runs *runs);
// The sum or the maximum of each element's run. It broadcasts with x.
Value *reduce_runs(Graph *graph, const Runs *runs, const OpType *type, Value *x);

// Completes a reduction of a value that was placed so, over the tensor's axes whose bits are set.
Value *complete_reduction(Graph *graph, const Value *placed, unsigned axes, const OpType *type, Value *x);
