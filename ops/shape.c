// Rows of the op table: ops that rearrange elements.
#include "ir/rule.h"

#include <limits.h>

// A reshape may repeat a cut this often, when it merges the split axis into a small one before it.
enum { MAX_REPEATS = 8 };
// Each concat can double the parts of a cut. Past this many, the value is gathered instead.
enum { MAX_CUT_PARTS = 4096 };

static bool append_parts(Context *context, Cut *cut, const Cut *more) {
    if (cut->count + more->count > MAX_CUT_PARTS)
        return false;
    VEC_EACH (part, more)
        VEC_PUSH(context, cut, *part);
    return true;
}

// shape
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

const OpType op_reshape = {"reshape2",
                           CLASS_VIEW,
                           infer_reshape,
                           .factor = reshape_factor,
                           .refine = refine_reshape,
                           .hint = reshape_hint,
                           .localize = localize_shape};

// Appends an axis of size 1.
static void infer_unsqueeze(Graph *graph, Op *op) {
    const Shape *shape = op_shape(op, 0);
    graph_add_result(graph, op, op_operand(op, 0)->dtype,
                     shape_inserting(*shape, shape->rank, graph_size(graph, 1)));
}

const OpType op_unsqueeze = {"unsqueeze2", CLASS_VIEW, infer_unsqueeze, .factor = factor_by_axis};

// axis, other_axis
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

const OpType op_transpose = {"transpose2",
                             CLASS_VIEW,
                             infer_transpose,
                             describe_transpose,
                             .factor = transpose_factor,
                             .attributes = ATTRIBUTES_TRANSPOSE};

// axis, sizes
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

const OpType op_split = {"split",
                         CLASS_VIEW,
                         infer_split,
                         describe_axis,
                         .factor = factor_by_axis,
                         .refine = refine_split,
                         .hint = split_hint,
                         .localize = localize_split,
                         .attributes = ATTRIBUTES_PARTS};

// axis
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

const OpType op_concat = {
    "concat", CLASS_OTHER, infer_concat, describe_axis, .factor = factor_by_axis, .refine = refine_concat};

// Along axis, from size on, to give shape.
static void infer_narrow(Graph *graph, Op *op) {
    graph_add_result(graph, op, op_operand(op, 0)->dtype, *op->attributes.shape);
}

static void describe_narrow(Text *text, const Op *op) {
    text_printf(text, "axis %d from %s", op->attributes.axis, size_text(op->attributes.narrow.start));
}

const OpType op_narrow = {"narrow", CLASS_VIEW, infer_narrow, .describe = describe_narrow,
                          .attributes = ATTRIBUTES_NARROW};
// Reverses axis.
const OpType op_flip = {"flip", CLASS_VIEW, infer_like_first, .describe = describe_axis};
