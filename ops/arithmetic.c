// Rows of the op table: sources of values, reductions and matmul.
#include "ir/rule.h"

#include "support/number.h"

#include <inttypes.h>

// declaration; placements
static void infer_stored(Graph *graph, Op *op) {
    const Attributes *attributes = &op->attributes;
    Shape shape = attributes->declaration->shape;
    for (MeshAxis axis = 0; attributes->stored.placements && axis < MESH_AXES; axis++)
        shape = placement_local_shape(graph->model, axis, &attributes->stored.placements[axis], shape);
    graph_add_result(graph, op, dtype_computed(attributes->declaration->declared), shape);
    if (attributes->stored.placements)
        memcpy(op_result(op)->placement, attributes->stored.placements, sizeof(Placement[MESH_AXES]));
}

static void describe_stored(Text *text, const Op *op) {
    text_add(text, op->attributes.declaration->name);
}

const OpType op_input = {"input", CLASS_STORED, infer_stored, .describe = describe_stored,
                         .attributes = ATTRIBUTES_STORED};
const OpType op_parameter = {"parameter", CLASS_STORED, infer_stored, .describe = describe_stored,
                             .attributes = ATTRIBUTES_STORED};

// integer: a StateKind
const OpType op_state = {"state", CLASS_STORED, infer_stored, .describe = describe_stored,
                         .attributes = ATTRIBUTES_STORED};

// flag: a float. A constant has number or integer; a size and a variable have size.
static void infer_scalar(Graph *graph, Op *op) {
    graph_add_result(graph, op, op->attributes.scalar.is_float ? DTYPE_F32 : DTYPE_I64, (Shape){0});
}

static void describe_constant(Text *text, const Op *op) {
    if (op->attributes.scalar.is_float)
        text_add(text, format_number(text->context, op->attributes.scalar.number));
    else
        text_printf(text, "%" PRId64, op->attributes.scalar.integer);
}

static void describe_size(Text *text, const Op *op) {
    text_add(text, size_text(op->attributes.scalar.size));
}

// shape; sizes: how much it grows with each step along each axis
static void infer_iota(Graph *graph, Op *op) {
    graph_add_result(graph, op, DTYPE_I64, *op->attributes.shape);
}

const OpType op_constant = {"constant", CLASS_GENERATED, infer_scalar, .describe = describe_constant,
                            .attributes = ATTRIBUTES_SCALAR};
const OpType op_size = {"size", CLASS_GENERATED, infer_scalar, .describe = describe_size,
                        .attributes = ATTRIBUTES_SCALAR};
// Never part of a kernel's text, so kernels that differ in nothing else are one.
const OpType op_variable = {"variable", CLASS_GENERATED, infer_scalar, .describe = describe_size,
                            .attributes = ATTRIBUTES_SCALAR};
const OpType op_iota = {"iota", CLASS_GENERATED, .infer = infer_iota, .attributes = ATTRIBUTES_IOTA};

static bool reduces(const Op *op, int axis) {
    return op->attributes.reduction.axes >> axis & 1;
}

// axes; flag: they stay, with size 1
static void infer_reduction(Graph *graph, Op *op) {
    Shape shape = *op_shape(op, 0);
    for (int axis = shape.rank - 1; axis >= 0; axis--)
        if (reduces(op, axis))
            shape = op->attributes.reduction.keeps_axes ? shape_with(shape, axis, graph_size(graph, 1))
                                                        : shape_without(shape, axis);
    graph_add_result(graph, op, op_operand(op, 0)->dtype, shape);
}

static void describe_reduction(Text *text, const Op *op) {
    text_add(text, "axes");
    for (int axis = 0; axis < MAX_AXES; axis++)
        if (reduces(op, axis))
            text_printf(text, " %d", axis);
}

static int reduction_factor(const Op *op, int slot, int axis) {
    if (slot != SLOT_RESULT)
        return axis;
    if (op->attributes.reduction.keeps_axes)
        return reduces(op, axis) ? FACTOR_NONE : axis;
    for (int skipped = 0; skipped <= axis; skipped++)
        axis += reduces(op, skipped);
    return axis;
}

const OpType op_reduce_sum = {"reduce_sum",
                              CLASS_REDUCTION,
                              infer_reduction,
                              describe_reduction,
                              "$0 + $1",
                              .to = PLACEMENT_PARTIAL_SUM,
                              .factor = reduction_factor,
                              .attributes = ATTRIBUTES_REDUCTION};
const OpType op_reduce_max = {"reduce_max",
                              CLASS_REDUCTION,
                              infer_reduction,
                              describe_reduction,
                              MAXIMUM_EXPRESSION,
                              .to = PLACEMENT_PARTIAL_MAX,
                              .factor = reduction_factor,
                              .attributes = ATTRIBUTES_REDUCTION};

static Shape batch_shape(const Shape *shape) {
    return shape_without(shape_without(*shape, shape->rank - 1), shape->rank - 2);
}

// flag: the second operand is [..., n, k]
static void infer_matmul(Graph *graph, Op *op) {
    const Shape *a = op_shape(op, 0), *b = op_shape(op, 1);
    int transposed = op->attributes.matmul.transposed;
    Shape a_batch = batch_shape(a), b_batch = batch_shape(b), shape;
    if (shape_last(a) != b->sizes[b->rank - 2 + transposed] || !shape_broadcast(&a_batch, &b_batch, &shape))
        GRAPH_ERROR(graph, "matmul cannot multiply %s by %s", shape_text(graph->context, a),
                    shape_text(graph->context, b));
    shape = shape_inserting(shape, shape.rank, a->sizes[a->rank - 2]);
    graph_add_result(graph, op, DTYPE_F32,
                     shape_inserting(shape, shape.rank, b->sizes[b->rank - 1 - transposed]));
}

static void describe_matmul(Text *text, const Op *op) {
    text_add(text, op->attributes.matmul.transposed ? "transposed" : "");
}

static int matmul_factor(const Op *op, int slot, int axis) {
    int rank = op_shape(op, slot)->rank;
    bool last = axis == rank - 1;
    if (axis < rank - 2)
        return factor_by_broadcast(op, slot, axis);
    if (slot == 1)
        return last != op->attributes.matmul.transposed ? FACTOR_FEATURES : FACTOR_CONTRACTED;
    if (!last)
        return FACTOR_ROWS;
    return slot == 0 ? FACTOR_CONTRACTED : FACTOR_FEATURES;
}

const OpType op_matmul = {"matmul",
                          CLASS_OTHER,
                          infer_matmul,
                          describe_matmul,
                          .to = PLACEMENT_PARTIAL_SUM,
                          .factor = matmul_factor,
                          .attributes = ATTRIBUTES_MATMUL};

// x at an index along axis, or 0 where that is out of range. The index broadcasts with x's other axes.
static void infer_take(Graph *graph, Op *op) {
    Shape shape = shape_with(*op_shape(op, 0), op->attributes.axis, graph_size(graph, 1));
    if (dtype_is_float(op_operand(op, 1)->dtype) || !shape_broadcast(&shape, op_shape(op, 1), &shape))
        GRAPH_ERROR(graph, "cannot index %s by %s", value_text(graph->context, op_operand(op, 0)),
                    value_text(graph->context, op_operand(op, 1)));
    graph_add_result(graph, op, op_operand(op, 0)->dtype, shape);
}

const OpType op_take = {"take", CLASS_OTHER, infer_take, .describe = describe_axis};

// (a state, an index, x): the state, with x written at the index along axis, in place. The index broadcasts
// with x, and where it is out of range nothing is written.
const OpType op_put = {"put", CLASS_OTHER, infer_like_first, .describe = describe_axis};

// (table [count, width], ids [n], rows [n, width]): the table, with each row added at its id, in order. An id
// that is out of range adds nothing.
const OpType op_scatter_add = {"scatter_add", CLASS_OTHER, .infer = infer_like_first};
