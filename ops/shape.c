// Ops that rearrange elements.
#include "ops/row.h"

// A reshape may repeat a cut this often, when it merges the split axis into a small one before it.
enum { MAX_REPEATS = 8 };
// Each concat can double the parts of a cut. Past this many, the value is gathered instead.
enum { MAX_CUT_PARTS = 4096 };

#define VIEW(id, name, family, traits, ...) \
    OP(id, name, VIEW, family, OP_LINEAR | OP_ALIASES | (traits), .cost = COST_FREE, __VA_ARGS__)

Value *build_reshape(Graph *graph, Value *x, Shape shape) {
    int open_axis = NO_AXIS;
    for (int axis = 0; axis < shape.rank; axis++) {
        if (!size_is(shape.sizes[axis], -1)) {
            if (graph->level == LEVEL_LOGICAL)
                graph_require(graph, shape.sizes[axis], false);
        } else if (open_axis == NO_AXIS) {
            open_axis = axis;
        } else {
            GRAPH_ERROR(graph, "reshape takes only one -1, but the shape is %s",
                        shape_text(graph->context, &shape));
        }
    }
    if (open_axis != NO_AXIS) {
        SizeTable *sizes = graph->model->sizes;
        Shape known = shape_without(shape, open_axis);
        Size rest = graph_divide(graph, shape_elements(sizes, &x->shape), shape_elements(sizes, &known));
        if (!rest)
            GRAPH_ERROR(graph, "cannot reshape %s to %s", shape_text(graph->context, &x->shape),
                        shape_text(graph->context, &shape));
        shape.sizes[open_axis] = rest;
    }
    return EMIT(graph, &op_reshape, ATTRIBUTES(.shape = &shape), x);
}

Value *reshaped(Graph *graph, Value *x, Shape shape) {
    return shape_equal(&x->shape, &shape) ? x : build_reshape(graph, x, shape);
}

BUILDER(call_reshape) {
    return build_reshape(graph, arguments[0].tensor, arguments[1].shape);
}

static void infer_reshape(Graph *graph, Op *op) {
    const Shape *from = op_shape(op, 0), *to = op->attributes.shape;
    if (shape_elements(graph->model->sizes, from) != shape_elements(graph->model->sizes, to))
        GRAPH_ERROR(graph, "cannot reshape %s to %s", shape_text(graph->context, from),
                    shape_text(graph->context, to));
    graph_add_result(graph, op, op_operand(op, 0)->dtype, *to);
}

// A result's axis shares a factor only if it passes through unchanged; refine_reshape does the rest.
static int reshape_factor(const Op *op, int slot, int axis) {
    if (slot != SLOT_RESULT)
        return axis;
    const Shape *from = op_shape(op, 0), *to = op_shape(op, SLOT_RESULT);
    SizeTable *sizes = to->sizes[axis]->table;
    for (int source = 0; source < from->rank; source++)
        if (from->sizes[source] == to->sizes[axis] &&
            shape_product(sizes, from, 0, source) == shape_product(sizes, to, 0, axis))
            return source;
    return FACTOR_NONE;
}

static bool parts_are_alike(const Cut *cut) {
    VEC_EACH (part, cut)
        if (part->units != cut->items[0].units || part->unit != cut->items[0].unit)
            return false;
    return true;
}

// How many parts the result's axis would have, going by the axes before it; 0 if they do not line up.
static int reshaped_part_count(const Cut *cut, Size before, Size before_result) {
    if (parts_are_alike(cut) && before_result == size_scale(before, cut->count))
        return 1;
    Size repeats = size_divide_evenly(before, before_result);
    if (!repeats || !size_is_constant(repeats) || size_value(repeats) > MAX_REPEATS ||
        size_value(repeats) * cut->count > MAX_CUT_PARTS)
        return 0;
    return (int)size_value(repeats) * cut->count;
}

// The split of `to` that gives every rank the same elements as `split` does of `from`, if there is one.
static bool reshape_split(const Placement *split, const Shape *from, const Shape *to, int ranks,
                          Placement *result) {
    SizeTable *sizes = from->sizes[split->axis]->table;
    Size before = shape_product(sizes, from, 0, split->axis);
    Size after = shape_product(sizes, from, split->axis + 1, from->rank);
    for (int axis = 0; axis < to->rank; axis++) {
        int count = reshaped_part_count(&split->cut, before, shape_product(sizes, to, 0, axis));
        Cut cut = {0};
        for (int i = 0; i < count; i++) {
            Part part = split->cut.items[i % split->cut.count];
            part.unit = size_multiply(part.unit, after);
            if (part_divide(&part, shape_product(sizes, to, axis + 1, to->rank), ranks))
                VEC_PUSH(sizes->context, &cut, part);
        }
        if (count > 0 && cut.count == count && cut_length(&cut) == to->sizes[axis]) {
            *result = placement_split(axis, cut);
            return true;
        }
    }
    return false;
}

static bool refine_reshape(const Op *op, Signature *signature) {
    return reshape_split(signature_split(signature), op_shape(op, 0), op_shape(op, SLOT_RESULT),
                         signature_ranks(signature), &signature->results[0]);
}

// Heads come through whole. Of any other hint only the parts do, and only if they need no repeating.
static void hint_through_reshape(const Op *op, int axis, const CutHints *after, CutHints *before) {
    // So many ranks divide no count of units, which leaves the cuts that hold at every degree.
    const int any_ranks = INT_MAX;
    Placement hinted = placement_split(axis, after->axes[axis]), split;
    bool for_heads = after->for_heads[axis];
    if (!reshape_split(&hinted, op_shape(op, SLOT_RESULT), op_shape(op, 0), any_ranks, &split) ||
        (!for_heads && (split.cut.count > hinted.cut.count || before->for_heads[split.axis])))
        return;
    if (!for_heads)
        VEC_EACH (part, &split.cut)
            *part = cut_by_elements(part_length(*part)).items[0];
    before->axes[split.axis] = split.cut;
    before->for_heads[split.axis] = for_heads;
}

static void reshape_hint(const Op *op, CutHints *hints) {
    const CutHints *after = &hints[op_result(op)->id];
    for (int axis = 0; axis < op_result(op)->shape.rank; axis++)
        if (after->axes[axis].count && reshape_factor(op, SLOT_RESULT, axis) == FACTOR_NONE)
            hint_through_reshape(op, axis, after, &hints[op_operand(op, 0)->id]);
}

GRADIENT_TERM(of_reshape) {
    return reshaped(graph, dy, *op_shape(op, 0));
}

DECOMPOSITION(decompose_reshape) {
    return reshaped(graph, operands[0], op_result(op)->shape);
}

PRINTER(print_reshape) {
    return print_call(printer, op, 1, PRINTED(", %s", shape_text(printer->context, &op_result(op)->shape)));
}

VIEW(reshape, "reshape2", SHARED, OP_RESHAPES | OP_KEEPS_VALUES, .infer = infer_reshape,
     .factor = reshape_factor, .refine = refine_reshape, .hint = reshape_hint, .localize = localize_shape,
     .gradient_reads = READS_NOTHING, .term = of_reshape, .decompose = decompose_reshape,
     .zeros = ZEROS_OF_FIRST,
     .function = FUNCTION("reshape", call_reshape, 2, TAKES(TENSOR, "x|input"), TAKES(SHAPE, "sizes|shape")),
     .print = print_reshape);

// Appends an axis of size 1.
static void infer_unsqueeze(Graph *graph, Op *op) {
    const Shape *shape = op_shape(op, 0);
    graph_add_result(graph, op, op_operand(op, 0)->dtype,
                     shape_inserting(*shape, shape->rank, graph_size(graph, 1)));
}

VIEW(unsqueeze, "unsqueeze2", SHARED, OP_RESHAPES | OP_KEEPS_VALUES, .infer = infer_unsqueeze,
     .factor = factor_by_axis, .gradient_reads = NO_GRADIENT, .zeros = ZEROS_OF_FIRST,
     .print = print_operand);

Value *build_transpose(Graph *graph, Value *x, int64_t first, int64_t second) {
    int axis = build_axis(graph, &x->shape, first), other_axis = build_axis(graph, &x->shape, second);
    return EMIT(graph, &op_transpose, ATTRIBUTES(.transpose = {axis, other_axis}), x);
}

BUILDER(call_transpose) {
    return build_transpose(graph, arguments[0].tensor, arguments[1].integer, arguments[2].integer);
}

static void infer_transpose(Graph *graph, Op *op) {
    const Shape *shape = op_shape(op, 0);
    int first = op->attributes.transpose.first, second = op->attributes.transpose.second;
    graph_add_result(
        graph, op, op_operand(op, 0)->dtype,
        shape_with(shape_with(*shape, first, shape->sizes[second]), second, shape->sizes[first]));
}

static void describe_transpose(Text *text, const Op *op) {
    text_printf(text, "axes %d %d", op->attributes.transpose.first, op->attributes.transpose.second);
}

static int transpose_factor(const Op *op, int slot, int axis) {
    int first = op->attributes.transpose.first, second = op->attributes.transpose.second;
    return slot == SLOT_RESULT && (axis == first || axis == second) ? first + second - axis : axis;
}

GRADIENT_TERM(of_transpose) {
    return EMIT(graph, op->type, op->attributes, dy);
}

PRINTER(print_transpose) {
    return print_call(printer, op, 1,
                      PRINTED(", %d, %d", op->attributes.transpose.first, op->attributes.transpose.second));
}

VIEW(transpose, "transpose2", TRANSPOSE, OP_NO_TRAITS, .infer = infer_transpose,
     .describe = describe_transpose, .factor = transpose_factor, .gradient_reads = READS_NOTHING,
     .term = of_transpose, .zeros = ZEROS_OF_FIRST,
     .function = FUNCTION("transpose", call_transpose, 3, TAKES(TENSOR, "x|input"), TAKES(INTEGER, "i|dim0"),
                          TAKES(INTEGER, "j|dim1")),
     .print = print_transpose);

Value *narrowed(Graph *graph, Value *x, int axis, Size start, Size length) {
    Shape shape = shape_with(x->shape, axis, length);
    return EMIT(graph, &op_narrow, ATTRIBUTES(.axis = axis, .narrow.start = start, .shape = &shape), x);
}

Value *element_of(Graph *graph, Value *vector, int index) {
    Size start = graph_size(graph, index);
    return reshaped(graph, narrowed(graph, vector, 0, start, graph_size(graph, 1)), (Shape){0});
}

static void infer_narrow(Graph *graph, Op *op) {
    graph_add_result(graph, op, op_operand(op, 0)->dtype, *op->attributes.shape);
}

static void describe_narrow(Text *text, const Op *op) {
    text_printf(text, "axis %d from %s", op->attributes.axis, size_text(op->attributes.narrow.start));
}

VIEW(narrow, "narrow", NARROW, OP_INTERNAL, .infer = infer_narrow, .describe = describe_narrow);

static void check_part_count(Graph *graph, int64_t count) {
    if (count < 1 || count > MAX_SPLIT_PARTS)
        GRAPH_ERROR(graph, "a split has from 1 to %d parts, not %" PRId64, MAX_SPLIT_PARTS, count);
}

Values build_split(Graph *graph, Value *x, Sizes sizes, int64_t axis) {
    check_part_count(graph, sizes.count);
    VEC_EACH (size, &sizes)
        graph_require(graph, *size, false);
    Attributes attributes = {.axis = build_axis(graph, &x->shape, axis), .parts.sizes = sizes};
    return graph_add(graph, &op_split, 1, &x, attributes)->results;
}

// (x, a count of equal parts or their sizes, axis)
BUILDER(call_split) {
    Value *x = arguments[0].tensor;
    int64_t count = arguments[1].integer, axis = arguments[2].integer;
    Sizes sizes = arguments[1].sizes;
    if (!arguments[1].is_list) {
        check_part_count(graph, count);
        Size length = x->shape.sizes[build_axis(graph, &x->shape, axis)];
        Size each = graph_divide(graph, length, graph_size(graph, count));
        if (!each)
            GRAPH_ERROR(graph, "cannot split %s into %" PRId64 " equal parts: the axis has %s",
                        shape_text(graph->context, &x->shape), count, size_text(length));
        while (sizes.count < count)
            VEC_PUSH(graph->context, &sizes, each);
    }
    return build_split(graph, x, sizes, axis).items[0];
}

BUILDER(call_concat) {
    Values tensors = arguments[0].tensors;
    if (tensors.count < 1 || tensors.count > MAX_SPLIT_PARTS)
        GRAPH_ERROR(graph, "concat takes from 1 to %d tensors, not %d", MAX_SPLIT_PARTS, tensors.count);
    bool has_float = false;
    VEC_EACH (tensor, &tensors)
        has_float |= dtype_is_float((*tensor)->dtype);
    Values operands = {0};
    VEC_EACH (tensor, &tensors)
        VEC_PUSH(graph->context, &operands, has_float ? build_float(graph, *tensor) : *tensor);
    Attributes attributes = {.axis = build_axis(graph, &tensors.items[0]->shape, arguments[1].integer)};
    return op_result(graph_add(graph, &op_concat, operands.count, operands.items, attributes));
}

static bool append_parts(Context *context, Cut *cut, const Cut *more) {
    if (cut->count + more->count > MAX_CUT_PARTS)
        return false;
    VEC_EACH (part, more)
        VEC_PUSH(context, cut, *part);
    return true;
}

static void infer_split(Graph *graph, Op *op) {
    const Shape *shape = op_shape(op, 0);
    Size total = graph_size(graph, 0);
    VEC_EACH (size, &op->attributes.parts.sizes) {
        total = size_add(total, *size);
        graph_add_result(graph, op, op_operand(op, 0)->dtype, shape_with(*shape, op->attributes.axis, *size));
    }
    if (total != shape->sizes[op->attributes.axis])
        GRAPH_ERROR(graph, "the sizes of the split add up to %s, but axis %d of %s has %s", size_text(total),
                    op->attributes.axis, shape_text(graph->context, shape),
                    size_text(shape->sizes[op->attributes.axis]));
}

// Each result takes the next parts of the cut, which must end where it does.
static bool refine_split(const Op *op, Signature *signature) {
    const Placement *split = signature_split(signature);
    if (split->axis != op->attributes.axis)
        return true;
    int next = 0;
    for (int i = 0; i < op->results.count; i++) {
        Cut cut = {0};
        Size left = op->results.items[i]->shape.sizes[split->axis];
        do {
            if (next == split->cut.count)
                return false;
            left = size_subtract(left, part_length(split->cut.items[next]));
            VEC_PUSH(signature->model->context, &cut, split->cut.items[next++]);
        } while (!size_is(left, 0));
        signature->results[i].cut = cut;
    }
    return next == split->cut.count;
}

static void split_hint(const Op *op, CutHints *hints) {
    int axis = op->attributes.axis;
    Cut parts = {0};
    bool for_heads = false;
    VEC_EACH (result, &op->results) {
        Size size = (*result)->shape.sizes[axis];
        Cut hinted = hints[(*result)->id].axes[axis];
        Cut cut = hinted.count ? hinted : cut_by_elements(size);
        if (!append_parts(size->table->context, &parts, &cut))
            return;
        for_heads |= hints[(*result)->id].for_heads[axis];
    }
    hints[op_operand(op, 0)->id].axes[axis] = parts;
    hints[op_operand(op, 0)->id].for_heads[axis] = for_heads;
}

static Op *localize_split(Graph *graph, const Op *op, const Signature *signature, Value *const *operands) {
    Attributes attributes = {.axis = op->attributes.axis};
    for (int i = 0; i < op->results.count; i++)
        VEC_PUSH(graph->context, &attributes.parts.sizes,
                 local_result_shape(op, signature, i).sizes[attributes.axis]);
    return graph_add(graph, &op_split, 1, operands, attributes);
}

static void through_split(Backward *backward, const Op *op, Value *dy UNUSED) {
    Graph *graph = backward->graph;
    Values parts = {0};
    VEC_EACH (result, &op->results)
        VEC_PUSH(graph->context, &parts, gradient_of(backward, *result));
    contribute(backward, op_operand(op, 0),
               op_result(graph_add(graph, &op_concat, parts.count, parts.items,
                                   ATTRIBUTES(.axis = op->attributes.axis))));
}

PRINTER(print_split) {
    if (op->results.count == 1)
        return print_operand(printer, op);
    Text list = {.context = printer->context};
    VEC_EACH (part, &op->results)
        text_printf(&list, "%s%s", list.length ? ", " : "",
                    size_text((*part)->shape.sizes[op->attributes.axis]));
    return print_call(printer, op, 1, PRINTED(", [%s], axis = %d", text_string(&list), op->attributes.axis));
}

static const SourceFunction SPLIT = {
    "split",
    call_split,
    2,
    {TAKES(TENSOR, "x"), TAKES(PARTS, "count|sizes|parts"), TAKES(INTEGER, "axis", .absent = -1)},
    .gives_list = true};

VIEW(split, "split", PARTS, OP_PARTS, .infer = infer_split, .describe = describe_axis,
     .factor = factor_by_axis, .refine = refine_split, .hint = split_hint, .localize = localize_split,
     .gradient_reads = READS_NOTHING, .all_terms = through_split, .zeros = ZEROS_OF_FIRST, .function = &SPLIT,
     .print = print_split);

static void infer_concat(Graph *graph, Op *op) {
    const Value *first = op_operand(op, 0);
    int axis = op->attributes.axis;
    Size total = graph_size(graph, 0);
    VEC_EACH (operand, &op->operands) {
        const Shape *shape = &(*operand)->shape;
        Shape expected = shape_with(first->shape, axis, shape->sizes[axis]);
        if (!shape_equal(shape, &expected) || (*operand)->dtype != first->dtype)
            GRAPH_ERROR(graph, "cannot concatenate %s and %s along axis %d",
                        value_text(graph->context, first), value_text(graph->context, *operand), axis);
        total = size_add(total, shape->sizes[axis]);
    }
    graph_add_result(graph, op, first->dtype, shape_with(first->shape, axis, total));
}

// Along the split axis, every operand becomes parts of the result.
static bool refine_concat(const Op *op, Signature *signature) {
    Placement split = *signature_split(signature);
    if (split.axis != op->attributes.axis)
        return true;
    Cut joined = {0};
    for (int i = 0; i < op->operands.count; i++) {
        Size size = op_shape(op, i)->sizes[split.axis];
        const Placement *present = &signature->present[i];
        if (i != signature->leader)
            signature->operands[i].cut = present->kind == PLACEMENT_SPLIT && present->axis == split.axis
                                             ? present->cut
                                             : cut_by_elements(size);
        if (!append_parts(signature->model->context, &joined, &signature->operands[i].cut))
            return false;
    }
    signature->results[0].cut = joined;
    return true;
}

static void through_concat(Backward *backward, const Op *op, Value *dy) {
    Attributes attributes = {.axis = op->attributes.axis};
    VEC_EACH (operand, &op->operands)
        VEC_PUSH(backward->graph->context, &attributes.parts.sizes, (*operand)->shape.sizes[attributes.axis]);
    Values parts = graph_add(backward->graph, &op_split, 1, &dy, attributes)->results;
    for (int slot = 0; slot < parts.count; slot++)
        contribute(backward, op_operand(op, slot), parts.items[slot]);
}

PRINTER(print_concat) {
    Text list = {.context = printer->context};
    for (int slot = 0; slot < op->operands.count; slot++)
        text_printf(&list, "%s%s", slot ? ", " : "", operand_text(printer, op, slot));
    return print_call(printer, op, 0, PRINTED("[%s], axis = %d", text_string(&list), op->attributes.axis));
}

OP(concat, "concat", OTHER, SHARED, OP_LINEAR | OP_PARTS, infer_concat, describe_axis,
   .factor = factor_by_axis, .refine = refine_concat, .gradient_reads = READS_NOTHING,
   .all_terms = through_concat, .zeros = ZEROS_OF_ALL, .cost = COST_STREAMED,
   .function = FUNCTION("concat", call_concat, 1, TAKES(TENSORS, "tensors"),
                        TAKES(INTEGER, "axis", .absent = -1)),
   .print = print_concat);

// A concat that the compiler has made, and whose operands are to lie side by side even if others read them.
OP(join, "join", OTHER, SHARED, OP_INTERNAL | OP_PARTS, infer_concat, .describe = describe_axis);
