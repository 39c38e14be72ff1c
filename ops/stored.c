// Where values come from: what is stored, scalars and counters.
#include "ops/row.h"

static Value *without_operands(Graph *graph, const OpType *type, Attributes attributes) {
    return op_result(graph_add(graph, type, 0, NULL, attributes));
}

static Value *build_stored(Graph *graph, const OpType *type, const Declaration *declaration) {
    for (int axis = 0; axis < declaration->shape.rank; axis++)
        graph_require(graph, declaration->shape.sizes[axis], false);
    return without_operands(graph, type, ATTRIBUTES(.declaration = declaration));
}

Value *build_input(Graph *graph, Declaration *input) {
    VEC_PUSH(graph->context, &graph->model->inputs, input);
    return build_stored(graph, &op_input, input);
}

Value *build_parameter(Graph *graph, Declaration *parameter) {
    VEC_PUSH(graph->context, &graph->model->parameters, parameter);
    return build_stored(graph, &op_parameter, parameter);
}

Value *build_state(Graph *graph, StateKind kind, const Declaration *declaration) {
    return without_operands(graph, &op_state, ATTRIBUTES(.declaration = declaration, .stored.state = kind));
}

Value *build_placed(Graph *graph, const Value *stored, MeshAxis axis, Placement placement) {
    Placement placements[MESH_AXES];
    memcpy(placements, stored->placement, sizeof placements);
    placements[axis] = placement;
    Attributes attributes = stored->producer->attributes;
    attributes.stored.placements = placements;
    graph_locate_beside(graph, stored->producer);
    return without_operands(graph, stored->producer->type, attributes);
}

Value *build_control(Graph *graph, int clock, Control control) {
    return element_of(graph, build_state(graph, STATE_CONTROLS, &graph->model->controls),
                      clock * CONTROL_COUNT + (int)control);
}

Value *build_count(Graph *graph, int index) {
    return element_of(graph, build_state(graph, STATE_RANDOM, &graph->model->random), index);
}

Value *from_update(Graph *graph, int64_t start, Value *then, Value *before) {
    return start > 0
               ? AT_LEAST(build_count(graph, RANDOM_UPDATES), build_variable(graph, start), then, before)
               : then;
}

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

OP(input, "input", STORED, STORED, OP_ALWAYS_KEPT, infer_stored, describe_stored, .cost = COST_FREE);
OP(parameter, "parameter", STORED, STORED, OP_ALWAYS_KEPT, infer_stored, describe_stored, .cost = COST_FREE);
OP(state, "state", STORED, STORED, OP_INTERNAL, infer_stored, describe_stored, .cost = COST_FREE);

Value *build_number(Graph *graph, double number) {
    return without_operands(graph, &op_constant, ATTRIBUTES(.scalar = {.is_float = true, .number = number}));
}

Value *build_integer(Graph *graph, int64_t integer) {
    return without_operands(graph, &op_constant, ATTRIBUTES(.scalar.integer = integer));
}

Value *build_size(Graph *graph, Size size) {
    if (size_is_constant(size))
        return build_integer(graph, size_value(size));
    return without_operands(graph, &op_size, ATTRIBUTES(.scalar.size = size));
}

Value *build_variable(Graph *graph, int64_t integer) {
    return without_operands(graph, &op_variable, ATTRIBUTES(.scalar.size = graph_size(graph, integer)));
}

Value *build_float(Graph *graph, Value *x) {
    const Op *producer = x->producer;
    if (dtype_is_float(x->dtype))
        return x;
    if (producer->type == &op_constant)
        return build_number(graph, (double)producer->attributes.scalar.integer);
    if (producer->type == &op_size)
        return without_operands(
            graph, &op_size,
            ATTRIBUTES(.scalar = {.is_float = true, .size = producer->attributes.scalar.size}));
    return EMIT(graph, &op_cast, ATTRIBUTES(0), x);
}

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

PRINTER(print_constant) {
    const char *text = op->attributes.scalar.is_float ? float_text(printer, op->attributes.scalar.number)
                                                      : PRINTED("%" PRId64, op->attributes.scalar.integer);
    return (SourceExpression){text, text[0] == '-'};
}

PRINTER(print_size) {
    return (SourceExpression){
        PRINTED(op->attributes.scalar.is_float ? "1.0 * (%s)" : "%s", size_text(op->attributes.scalar.size)),
        true};
}

OP(constant, "constant", GENERATED, SCALAR, OP_NO_TRAITS, infer_scalar, describe_constant, .cost = COST_FREE,
   .print = print_constant);
OP(size, "size", GENERATED, SCALAR, OP_NO_TRAITS, infer_scalar, describe_size, .cost = COST_FREE,
   .print = print_size);
// Never part of a kernel's text, so kernels that differ in nothing else are one.
OP(variable, "variable", GENERATED, SCALAR, OP_INTERNAL, infer_scalar, .describe = describe_size);

Value *build_counter(Graph *graph, Shape shape, Sizes steps) {
    return without_operands(graph, &op_iota, ATTRIBUTES(.iota.steps = steps, .shape = &shape));
}

Value *build_iota(Graph *graph, Shape shape, int axis) {
    Sizes steps = {0};
    while (steps.count < shape.rank)
        VEC_PUSH(graph->context, &steps, graph_size(graph, steps.count == axis));
    return build_counter(graph, shape, steps);
}

static void infer_iota(Graph *graph, Op *op) {
    graph_add_result(graph, op, DTYPE_I64, *op->attributes.shape);
}

OP(iota, "iota", GENERATED, IOTA, OP_INTERNAL, .infer = infer_iota);
