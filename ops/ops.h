// The op table. An op is a name in OP_TYPES and a row in one of the ops_*.c files. One that is not a
// primitive also has an entry in passes/lower/decompose.c, and one that a model can use has a gradient: in
// its row, or in passes/derive/gradients.c.
#ifndef SHARDC_OPS_OPS_H
#define SHARDC_OPS_OPS_H

#include "ir/graph.h"
#include "support/text.h"

// clang-format off
#define OP_TYPES(X) \
    X(input) X(parameter) X(state) X(assign) X(constant) X(size) X(variable) X(iota) \
    X(add) X(subtract) X(multiply) X(divide) X(maximum) X(select) X(at_least) X(negate) X(cast) X(broadcast) \
    X(exp) X(log) X(sqrt) X(rsqrt) X(tanh) X(sigmoid) X(relu) X(silu) X(gelu) X(gelu_tanh) \
    X(sin) X(cos) X(rotary_angle) X(round_bf16) X(round_f16) X(random) X(dropout) \
    X(reduce_sum) X(reduce_max) X(softmax) X(matmul) X(take) X(put) X(scatter_add) \
    X(reshape) X(unsqueeze) X(transpose) X(split) X(concat) X(narrow) X(flip) \
    X(embedding) X(positions) X(layer_norm) X(rms_norm) X(rope) X(attention) X(cross_entropy) \
    X(dropout_grad) X(softmax_grad) X(embedding_grad) X(norm_grad) X(attention_grad) X(cross_entropy_grad) \
    X(tiled_attention) X(tiled_attention_grad) \
    X(quantize) X(track_range) X(mask) X(unpack) X(packed_rows) X(packed_matmul) \
    X(rint) X(rounded_product) X(quotient) X(order) \
    X(c_identity) X(c_allreduce_sum) X(c_allreduce_max) X(c_concat) X(c_split) X(c_allgather) \
    X(c_reducescatter) X(c_embedding) X(c_cross_entropy)
// clang-format on

typedef enum {
    CLASS_STORED,      // an input, a parameter or a state
    CLASS_GENERATED,   // computed from nothing, wherever it is needed
    CLASS_ELEMENTWISE, // with broadcasting
    CLASS_REDUCTION,
    CLASS_VIEW,      // moves no data
    CLASS_OTHER,     // any other primitive
    CLASS_COMPOSITE, // decomposed before code generation
    CLASS_COLLECTIVE,
} OpClass;

// The sharding rule is an einsum: each axis of each operand and of the results has a factor, a small
// number. Splitting one axis splits every axis with its factor; operands without it are fanned out,
// and results without it are partial.
enum { SLOT_RESULT = -1, FACTOR_NONE = -1 };

enum { ATTENTION_Q, ATTENTION_K, ATTENTION_V, ATTENTION_MASK };
enum { PACKED_CODES, PACKED_SCALES, PACKED_ZEROS, PACKED_OTHER };
enum { MAX_HEAD_SIZE = 512 };

// The placements that follow from one operand's split.
typedef struct {
    const Model *model;
    MeshAxis mesh_axis;
    int leader;               // that operand
    const Placement *present; // of the operands as they come
    Placement *operands, *results;
} Signature;

// The cut that a value's users would like on each axis; an empty one is no preference.
typedef struct {
    Cut axes[MAX_AXES];
    bool for_heads[MAX_AXES]; // the cut keeps heads whole, and does not merely name parts
} CutHints;

struct OpType {
    const char *name;
    OpClass class;
    // Adds the results, or throws.
    void (*infer)(Graph *graph, Op *op);
    // Appends the attributes, for people.
    void (*describe)(Text *text, const Op *op);
    // Elementwise ops and reductions: the expression in C and CUDA, with $0, $1, ... for operands.
    const char *expression;
    bool floats_only;
    AttributeFamily attributes;
    // A unary function: the op that takes its operand and its result's gradient. A collective: its transpose.
    const OpType *gradient;
    // Collectives that change a placement, and what a contracted factor leaves pending.
    PlacementKind from, to;

    int (*factor)(const Op *op, int slot, int axis);
    // The rest is optional. Corrects a signature where cuts change on the way through; false refuses it.
    bool (*refine)(const Op *op, Signature *signature);
    // Adds its own hints for the operands, which are indexed by value id.
    void (*hint)(const Op *op, CutHints *hints);
    // Adds the op for one rank's pieces, where that is not simply the same op.
    Op *(*localize)(Graph *graph, const Op *op, const Signature *signature, Value *const *operands);
};

#define DECLARE_OP_TYPE(name) extern const OpType op_##name;
OP_TYPES(DECLARE_OP_TYPE)
#undef DECLARE_OP_TYPE

// Applies an op's rule to the split that operand `leader` has in `present`. False if the op does not accept
// it.
bool op_signature(const Model *model, MeshAxis mesh_axis, const Op *op, const Placement *present, int leader,
                  Signature *signature);

// Or NO_AXIS.
int op_axis_of_factor(const Op *op, int slot, int factor);

static inline bool op_is_collective_on(const Op *op, MeshAxis axis) {
    return op->type->class == CLASS_COLLECTIVE && op->attributes.mesh_axis == axis;
}

// c_identity and c_split do not.
static inline bool op_communicates(const Op *op) {
    return op->type->class == CLASS_COLLECTIVE && op->type->from != PLACEMENT_REPLICATED;
}

// Or NULL, for f32.
static inline const OpType *rounding_op(DType precision) {
    return precision == DTYPE_BF16 ? &op_round_bf16 : precision == DTYPE_F16 ? &op_round_f16 : NULL;
}

static inline Value *op_operand(const Op *op, int index) {
    return op->operands.items[index];
}

static inline Value *op_result(const Op *op) {
    return op->results.items[0];
}

static inline const Shape *op_shape(const Op *op, int slot) {
    return slot == SLOT_RESULT ? &op_result(op)->shape : &op_operand(op, slot)->shape;
}

#endif
