// A layer reads its packed weight as it is. What else needs the weight, such as a gradient, gets all of it
// unpacked; if nothing does, that is pruned.
#include "ops/row.h"

typedef struct {
    Value *codes, *scales, *zeros;
    int bits;
    bool by_rows; // else the scales and zeros are those of the whole weight's runs
    Runs runs;
} Packed;

static const Packed *packed_behind(const Decomposer *decomposer, const Value *weight) {
    return map_find(&decomposer->packed, &weight->id, sizeof weight->id);
}

static Value *read_codes(Graph *graph, const OpType *type, const Packed *packed, Value *scales, Value *zeros,
                         Value *other) {
    return EMIT(graph, type, ATTRIBUTES(.packed.bits = packed->bits), packed->codes, scales, zeros, other);
}

static Value *with_last_axis(Graph *graph, Value *x) {
    return EMIT(graph, &op_unsqueeze, ATTRIBUTES(0), x);
}

static Shape own_rows(const Packed *packed) {
    return shape_without(packed->codes->shape, 1);
}

// For each of the rank's rows, the place of its first element in the whole weight.
static Value *row_starts(Graph *graph, const Packed *packed) {
    Value *rows = whole_position(graph, own_rows(packed), packed->runs.placed->placement, 0);
    return MULTIPLY(rows, INTEGER(whole_size(&packed->runs, 1)));
}

static Value *run_at(Graph *graph, const Packed *packed, Value *place) {
    return quotient(graph, place, run_length(&packed->runs));
}

static Value *rows_at(Graph *graph, const Packed *packed, Value *ids) {
    if (packed->by_rows)
        return read_codes(graph, &op_packed_rows, packed, packed->scales, packed->zeros, ids);
    Value *units = build_broadcast(graph, NUMBER(1), own_rows(packed));
    Value *codes = read_codes(graph, &op_packed_rows, packed, units,
                              build_broadcast(graph, NUMBER(0), own_rows(packed)), ids);
    Shape row = shape_with(packed->codes->shape, 0, graph_size(graph, 1));
    Value *start = build_take(graph, row_starts(graph, packed), 0, with_last_axis(graph, ids));
    Value *run =
        run_at(graph, packed, ADD(start, whole_position(graph, row, packed->runs.placed->placement, 1)));
    Value *level = SUBTRACT(codes, build_take(graph, packed->zeros, 0, run));
    Value *exists = build_take(graph, units, 0, with_last_axis(graph, ids));
    return reshaped(graph, MULTIPLY(MULTIPLY(level, build_take(graph, packed->scales, 0, run)), exists),
                    codes->shape);
}

Value *take_packed_rows(Graph *graph, const Decomposer *decomposer, const Value *table, Value *ids) {
    const Packed *packed = packed_behind(decomposer, table);
    return packed ? rows_at(graph, packed, ids) : NULL;
}

// Where runs are longer than rows, a row lies in one run unless another starts in it. Only those few are
// unpacked.
static Value *product_of_long_runs(Graph *graph, const Op *op, const Packed *packed, Value *x) {
    const Runs *runs = &packed->runs;
    int64_t width = whole_size(runs, 1);
    Value *first = run_at(graph, packed, row_starts(graph, packed));
    Value *scales = build_take(graph, packed->scales, 0, first);
    Value *zeros = build_take(graph, packed->zeros, 0, first);
    Value *product = placed_as(read_codes(graph, &op_packed_matmul, packed, scales, zeros, x), op_result(op));
    if (whole_size(runs, 0) % runs->count == 0)
        return product;
    Value *starts = MULTIPLY(build_iota(graph, packed->scales->shape, 0), INTEGER(run_length(runs)));
    Value *shared = quotient(graph, starts, width);
    const Placement *split = &runs->placed->placement[MESH_TP];
    if (split->kind == PLACEMENT_SPLIT && split->axis == 0)
        shared = own_position(graph, MESH_TP, split, shared);
    Value *exact = placed_as(build_product(graph, x, rows_at(graph, packed, shared), true), op_result(op));
    Value *last = run_at(graph, packed, ADD(row_starts(graph, packed), INTEGER(width - 1)));
    return build_select(graph, first, last, product, build_take(graph, exact, last_axis(exact), last));
}

// NULL unless each of the rank's rows is one stretch of the whole weight.
static Value *product_of_short_runs(Graph *graph, const Op *op, const Packed *packed, Value *x) {
    Value *places = row_starts(graph, packed);
    const Placement *split = &packed->runs.placed->placement[MESH_TP];
    if (split->kind == PLACEMENT_SPLIT && split->axis == 1) {
        if (split->cut.count > 1)
            return NULL;
        places = ADD(places, build_size(graph, cut_pieces(graph->model, MESH_TP, &split->cut)->start));
    }
    return placed_as(EMIT(graph, &op_packed_matmul,
                          ATTRIBUTES(.packed = {.bits = packed->bits, .run = run_length(&packed->runs)}),
                          packed->codes, packed->scales, packed->zeros, x, places),
                     op_result(op));
}

Value *multiply_packed(Graph *graph, const Decomposer *decomposer, const Op *matmul, Value *x,
                       const Value *weight) {
    const Packed *packed = packed_behind(decomposer, weight);
    if (!packed)
        return NULL;
    if (packed->by_rows)
        return placed_as(read_codes(graph, &op_packed_matmul, packed, packed->scales, packed->zeros, x),
                         op_result(matmul));
    if (packed->runs.count < whole_size(&packed->runs, 0))
        return product_of_long_runs(graph, matmul, packed, x);
    return decomposer->takes_runs ? product_of_short_runs(graph, matmul, packed, x) : NULL;
}

DECOMPOSITION(decompose_unpack) {
    Packed *packed = NEW(graph->context, Packed);
    Value *scales = operands[PACKED_SCALES];
    *packed = (Packed){
        operands[PACKED_CODES],
        scales,
        operands[PACKED_ZEROS],
        op->attributes.packed.bits,
        op->attributes.packed.by_rows,
        {op_operand(op, PACKED_CODES), 0, constant_size(scales->producer->attributes.declaration, 0)}};
    Value *weight = rows_at(graph, packed, build_iota(graph, own_rows(packed), 0));
    *map_slot(&decomposer->packed, &weight->id, sizeof weight->id) = packed;
    return weight;
}

static int unpack_factor(const Op *op, int slot, int axis) {
    return slot <= 0 || op->attributes.packed.by_rows ? axis : FACTOR_NONE;
}

static void infer_packed_rows(Graph *graph, Op *op) {
    const Shape *ids = op_shape(op, PACKED_OTHER);
    Size width = shape_last(op_shape(op, PACKED_CODES));
    graph_add_result(graph, op, DTYPE_F32, shape_inserting(*ids, ids->rank, width));
}

static void infer_packed_matmul(Graph *graph, Op *op) {
    const Shape *x = op_shape(op, PACKED_OTHER);
    graph_add_result(graph, op, DTYPE_F32, shape_with(*x, x->rank - 1, op_shape(op, PACKED_CODES)->sizes[0]));
}

static bool rounds_input(const Op *op UNUSED, int slot) {
    return slot == PACKED_OTHER;
}

// (codes [out, in], scales, zeros): the weight
OP(unpack, "unpack", COMPOSITE, PACKED, OP_INTERNAL, infer_like_first, .factor = unpack_factor,
   .decompose = decompose_unpack);
// (codes, a scale and a zero for each row, ids): those rows of the weight, and zeros for an id that is out of
// range
OP(packed_rows, "packed_rows", OTHER, PACKED, OP_INTERNAL | OP_HEAVY, .infer = infer_packed_rows);
// (codes, a scale and a zero for each row, x): x times the transposed weight. With a `run`, the scales and
// zeros are those of the whole weight's runs, and a fifth operand has each row's place in that weight.
OP(packed_matmul, "packed_matmul", OTHER, PACKED, OP_INTERNAL | OP_PRODUCT | OP_HEAVY, infer_packed_matmul,
   .takes_rounded = rounds_input);
