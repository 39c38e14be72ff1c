// Positions, as numbers and as rotations of heads.
#include "ops/row.h"

Value *build_positions(Graph *graph, Value *ids) {
    build_axis(graph, &ids->shape, -1);
    return EMIT(graph, &op_positions, ATTRIBUTES(0), ids);
}

BUILDER(call_positions) {
    return build_positions(graph, arguments[0].tensor);
}

// (ids, most, reason)
BUILDER(call_limit_positions) {
    Value *ids = arguments[0].tensor;
    Size length = ids->shape.sizes[build_axis(graph, &ids->shape, -1)];
    if (arguments[1].integer > 0)
        graph_limit(graph, length, arguments[1].integer,
                    arguments[2].given ? format_string(graph->context, "%.300s", arguments[2].text)
                                       : "the context");
    return ids;
}

static void infer_positions(Graph *graph, Op *op) {
    graph_add_result(graph, op, DTYPE_I64, *op_shape(op, 0));
}

static int ids_positions_axis(const Op *op, int slot) {
    return last_axis(op_operand(op, slot));
}

static Value *resume_positions(Graph *graph, const Op *op UNUSED, Value *const *operands,
                               const DecodingStep *step) {
    return ADD(build_positions(graph, operands[0]), step->starts);
}

DECOMPOSITION(decompose_positions) {
    return build_iota(graph, operands[0]->shape, last_axis(operands[0]));
}

static const SourceFunction POSITIONS = {
    "positions",
    call_positions,
    1,
    {TAKES(TENSOR, "ids")},
    .next = FUNCTION(
        "limit_positions", call_limit_positions, 2, TAKES(TENSOR, "ids"),
        TAKES(INTEGER, "most", .bounds = "a number of positions, or 0 for no limit", .most = INT64_MAX),
        TAKES(TEXT, "reason"))};

OP(positions, "positions", COMPOSITE, SHARED, OP_NO_TRAITS, infer_positions, .factor = factor_unless_last,
   .gradient_reads = NO_GRADIENT, .positions_axis = ids_positions_axis, .resume = resume_positions,
   .decompose = decompose_positions, .zeros = ZEROS_LOST, .cost = COST_STREAMED, .function = &POSITIONS,
   .print = print_plain_call);

Size size_of_head(Graph *graph, const char *user, const Value *x, int64_t heads) {
    require_floats(graph, user, x, 2);
    Size width = shape_last(&x->shape);
    if (!size_is_constant(width))
        GRAPH_ERROR(graph, "%s needs a constant width, but that of %s depends on a dim", user,
                    shape_text(graph->context, &x->shape));
    if (heads < 1 || size_value(width) < heads || size_value(width) % heads != 0)
        GRAPH_ERROR(graph, "%" PRId64 " heads do not divide the width %s of %s", heads, size_text(width),
                    shape_text(graph->context, &x->shape));
    return graph_size(graph, size_value(width) / heads);
}

int64_t op_heads(const Op *op, int slot) {
    return size_value(shape_last(op_shape(op, slot))) / size_value(op->type->head_size(op, slot));
}

int heads_factor(const Op *op, int slot, int axis) {
    if (slot == ATTENTION_MASK)
        return factor_unless_last(op, slot, axis);
    if (is_last(op, slot, axis))
        return FACTOR_FEATURES;
    return is_last(op, slot, axis + 1) ? FACTOR_NONE : axis;
}

void hint_whole_heads(const Op *op, CutHints *hints) {
    for (int slot = 0; slot < op->operands.count && slot < ATTENTION_MASK; slot++) {
        const Value *operand = op_operand(op, slot);
        Size size = op->type->head_size(op, slot);
        hints[operand->id].axes[operand->shape.rank - 1] =
            cut_single(size->table->context, size_divide(shape_last(&operand->shape), size), size);
        hints[operand->id].for_heads[operand->shape.rank - 1] = true;
    }
}

static const RopeScaling *checked_scaling(Graph *graph, RopeScaling scaling) {
    Context *context = graph->context;
    if (!(scaling.factor > 0) || isinf(scaling.factor))
        GRAPH_ERROR(graph, "the factor of rope must be positive, not %s",
                    format_number(context, scaling.factor));
    if (scaling.original_context < 0)
        GRAPH_ERROR(graph, "the original_context of rope cannot be %" PRId64, scaling.original_context);
    if (scaling.original_context && !(scaling.low_turns < scaling.high_turns))
        GRAPH_ERROR(graph, "rope needs low_freq_factor below high_freq_factor, but they are %s and %s",
                    format_number(context, scaling.low_turns), format_number(context, scaling.high_turns));
    return scaling.factor == 1 ? NULL : duplicate(context, &scaling, 1, sizeof scaling);
}

BUILDER(call_rope) {
    Value *x = arguments[0].tensor;
    int64_t heads = arguments[1].integer;
    double base = arguments[2].number;
    RopeScaling scaling = {arguments[3].number, arguments[5].number, arguments[6].number,
                           arguments[4].integer};
    Attributes attributes = {.rope = {.base = base, .scaling = checked_scaling(graph, scaling)}};
    attributes.rope.head_size = size_of_head(graph, "rope", x, heads);
    if (size_value(attributes.rope.head_size) % 2 != 0)
        GRAPH_ERROR(graph, "rope needs an even head size, but %" PRId64 " heads of %s have %s", heads,
                    shape_text(graph->context, &x->shape), size_text(attributes.rope.head_size));
    if (!(base > 0))
        GRAPH_ERROR(graph, "the base of rope must be positive, not %s", format_number(graph->context, base));
    return EMIT(graph, &op_rope, attributes, x);
}

static Size rope_head_size(const Op *op, int slot UNUSED) {
    return op->attributes.rope.head_size;
}

static bool refine_rope(const Op *op, Signature *signature) {
    if (is_last(op, 0, signature_split(signature)->axis))
        VEC_EACH (part, &signature_split(signature)->cut)
            if (!part_divide(&(Part){part->units, .unit = part->unit}, op->attributes.rope.head_size,
                             signature_ranks(signature)))
                return false;
    return true;
}

static void describe_rope(Text *text, const Op *op) {
    text_printf(text, "head size %s, base %s", size_text(op->attributes.rope.head_size),
                format_number(text->context, op->attributes.rope.base));
    if (op->attributes.rope.scaling)
        text_printf(text, ", factor %s", format_number(text->context, op->attributes.rope.scaling->factor));
}

GRADIENT_TERM(of_rope) {
    Attributes attributes = op->attributes;
    attributes.rope.reversed = !attributes.rope.reversed;
    return EMIT(graph, &op_rope, attributes, dy);
}

static int rope_positions_axis(const Op *op, int slot) {
    return op_shape(op, slot)->rank - 2;
}

static Value *resume_rope(Graph *graph, const Op *op, Value *const *operands, const DecodingStep *step) {
    return EMIT(graph, op->type, op->attributes, operands[0], step->starts);
}

// How much of its usual speed a pair keeps. `speed` is that, in radians for each position.
static Value *rope_slowdown(Graph *graph, const RopeScaling *scaling, Value *speed) {
    Value *slowest = NUMBER(1 / scaling->factor), *one = NUMBER(1);
    if (!scaling->original_context)
        return slowest;
    Value *turns = MULTIPLY(speed, NUMBER((double)scaling->original_context / (2 * M_PI)));
    Value *above = SUBTRACT(turns, NUMBER(scaling->low_turns));
    Value *fade = DIVIDE(above, NUMBER(scaling->high_turns - scaling->low_turns));
    fade = MAXIMUM(fade, NUMBER(0));
    Value *between = ADD(slowest, MULTIPLY(fade, NUMBER(1 - 1 / scaling->factor)));
    return AT_LEAST(fade, one, one, between);
}

static Value *rope_angles(Graph *graph, const Op *op, Value *const *operands, Shape table) {
    Value *position = build_iota(graph, table, 0);
    if (op->operands.count > 1) {
        Shape starts = operands[1]->shape;
        starts = shape_inserting(starts, starts.rank, graph_size(graph, 1));
        position = ADD(position, reshaped(graph, operands[1], starts));
    }
    position = build_float(graph, position);
    Value *pair = build_float(graph, build_iota(graph, table, 2));
    Value *base = NUMBER(op->attributes.rope.base);
    Value *pair_count = build_float(graph, build_size(graph, shape_last(&table)));
    if (op->attributes.rope.scaling) {
        Value *speed = EMIT(graph, &op_rotary_angle, ATTRIBUTES(0), NUMBER(1), base, pair, pair_count);
        position = MULTIPLY(position, rope_slowdown(graph, op->attributes.rope.scaling, speed));
    }
    return EMIT(graph, &op_rotary_angle, ATTRIBUTES(0), position, base, pair, pair_count);
}

DECOMPOSITION(decompose_rope) {
    Value *x = operands[0];
    Size half = size_divide(op->attributes.rope.head_size, graph_size(graph, 2));
    Shape table = {3, {x->shape.sizes[last_axis(x) - 1], graph_size(graph, 1), half}};
    Value *angle = rope_angles(graph, op, operands, table);
    Value *cosine = build_unary(graph, &op_cos, angle), *sine = build_unary(graph, &op_sin, angle);
    return EMIT(graph, &op_rotate, ATTRIBUTES(.rope.reversed = op->attributes.rope.reversed), x, cosine,
                sine);
}

PRINTER(print_rope) {
    const RopeScaling *scaling = op->attributes.rope.scaling;
    const char *more =
        PRINTED(", %" PRId64 ", base = %s", op_heads(op, 0), float_text(printer, op->attributes.rope.base));
    if (scaling)
        more = PRINTED("%s, factor = %s, original_context = %" PRId64
                       ", low_freq_factor = %s, high_freq_factor = %s",
                       more, float_text(printer, scaling->factor), scaling->original_context,
                       float_text(printer, scaling->low_turns), float_text(printer, scaling->high_turns));
    return print_call(printer, op, 1, more);
}

// (x, the first position if it is not 0). No partial sum meets the second, which is added after sharding.
OP(rope, "rope", COMPOSITE, ROPE, OP_LINEAR, infer_like_first, describe_rope, .factor = heads_factor,
   .refine = refine_rope, .hint = hint_whole_heads, .head_size = rope_head_size,
   .gradient_reads = READS_NOTHING, .term = of_rope, .positions_axis = rope_positions_axis,
   .resume = resume_rope, .decompose = decompose_rope, .zeros = ZEROS_OF_FIRST, .cost = COST_STREAMED,
   .function = FUNCTION("rope", call_rope, 2, TAKES(TENSOR, "x"), TAKES(INTEGER, "heads"),
                        TAKES(NUMBER, "base", .absent = 10000), TAKES(NUMBER, "factor", .absent = 1),
                        TAKES(INTEGER, "original_context"), TAKES(NUMBER, "low_freq_factor", .absent = 1),
                        TAKES(NUMBER, "high_freq_factor", .absent = 4)),
   .print = print_rope);

// A gradient that has been summed across ranks comes in f32, and rounding it first would take a kernel.
static bool rotate_takes_rounded(const Op *op, int slot) {
    return slot == 0 && !op->attributes.rope.reversed;
}

static void describe_rotate(Text *text, const Op *op) {
    text_add(text, op->attributes.rope.reversed ? "reversed" : "");
}

// (x, cosines, sines), with tables of [..., positions, 1, half]. A number in the first half of a head makes a
// pair with its like in the second half, which is multiplied by a 2 x 2 matrix.
OP(rotate, "rotate", OTHER, ROPE, OP_INTERNAL | OP_PRODUCT, infer_like_first, describe_rotate,
   .takes_rounded = rotate_takes_rounded);
