// Rows of the op table: quantisers, masks and packed weights. Where a statistic spans ranks, the op's
// decomposition completes it, so a split passes through as it would through an elementwise op.
#include "ir/compression.h"
#include "ir/rule.h"

#include <inttypes.h>

static int factor_of_first(const Op *op, int slot, int axis) {
    (void)op;
    return slot <= 0 ? axis : FACTOR_NONE;
}

static void describe_quantizer(Text *text, const Op *op) {
    const Quantizer *quantizer = op->attributes.quantize.quantizer;
    text_add(text, quantizer->asymmetric ? "asymmetric" : "symmetric");
    int bits = 0;
    VEC_EACH (phase, &quantizer->phases) {
        if (phase->bits != bits)
            text_printf(text, ", %d bits from step %" PRId64, phase->bits, phase->start);
        bits = phase->bits;
    }
    if (quantizer->groups)
        text_printf(text, ", groups %" PRId64, quantizer->groups);
}

// (x, its range if that is stored); quantizer
const OpType op_quantize = {"quantize",         CLASS_COMPOSITE,           infer_like_first,
                            describe_quantizer, .factor = factor_of_first, .attributes = ATTRIBUTES_QUANTIZE};

static void infer_range(Graph *graph, Op *op) {
    graph_add_result(graph, op, DTYPE_F32, *op_shape(op, 1));
    op_result(op)->differentiable = false;
}

static int range_factor(const Op *op, int slot, int axis) {
    (void)op;
    return slot == 0 ? axis : FACTOR_NONE;
}

// (x, a range): that range, moved towards x's own; quantizer; declaration: where it is stored
const OpType op_track_range = {"track_range",
                               CLASS_COMPOSITE,
                               infer_range,
                               .to = PLACEMENT_REPLICATED,
                               .factor = range_factor,
                               .attributes = ATTRIBUTES_QUANTIZE};

static void describe_mask(Text *text, const Op *op) {
    const Pruner *pruner = op->attributes.mask.pruner;
    text_printf(text, "keep %" PRId64 " from step %" PRId64, pruner->keep, pruner->start);
}

// (learned scores, or a mask): the mask in force; pruner
const OpType op_mask = {"prune_mask",  CLASS_COMPOSITE,          infer_like_first,
                        describe_mask, .factor = factor_by_axis, .attributes = ATTRIBUTES_MASK};

static int unpack_factor(const Op *op, int slot, int axis) {
    return slot <= 0 || op->attributes.packed.by_rows ? axis : FACTOR_NONE;
}

// (codes [out, in], scales, zeros): the weight; integer: the bits; flag: there is a scale for each row
const OpType op_unpack = {"unpack", CLASS_COMPOSITE, infer_like_first, .factor = unpack_factor,
                          .attributes = ATTRIBUTES_PACKED};

static void infer_packed_rows(Graph *graph, Op *op) {
    const Shape *ids = op_shape(op, PACKED_OTHER);
    Size width = shape_last(op_shape(op, PACKED_CODES));
    graph_add_result(graph, op, DTYPE_F32, shape_inserting(*ids, ids->rank, width));
}

static void infer_packed_matmul(Graph *graph, Op *op) {
    const Shape *x = op_shape(op, PACKED_OTHER);
    graph_add_result(graph, op, DTYPE_F32, shape_with(*x, x->rank - 1, op_shape(op, PACKED_CODES)->sizes[0]));
}

// (codes, a scale and a zero for each row, ids): those rows of the weight, and zeros for an id that is out of
// range; integer: the bits
const OpType op_packed_rows = {"packed_rows", CLASS_OTHER, .infer = infer_packed_rows,
                               .attributes = ATTRIBUTES_PACKED};
// (those three, x): x times the transposed weight; integer: the bits
const OpType op_packed_matmul = {"packed_matmul", CLASS_OTHER, .infer = infer_packed_matmul,
                                 .attributes = ATTRIBUTES_PACKED};
